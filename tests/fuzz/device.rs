//! A chip that lies: in its descriptors, its firmware's replies or its registers.
//!
//! Each part of an input is one lie: two bytes for when it is told, two for where, and then the
//! bits to flip.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashSet};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::{Device, MacAddress, Pool, Port, Result, Simd, open_device};

use crate::engine::{Input, Outcomes, Target, leave};
use crate::packets::{LINK_TIME, TICK, small_rings};
use crate::tampered::{Tamper, Tampered};
use crate::traffic;

const ROUNDS: usize = 8;
const RING_LEN: usize = 64 * 16;
// The head of the X710's command ring, and the layout of the driver's admin memory.
const PF_ATQH: u32 = 0x8_0300;
const ADMIN_DESCRIPTOR_LEN: usize = 32;
const EVENT_RING: usize = 4096;
const COMMAND_BUFFER: usize = 2 * 4096;
/// About as many as a start and a few rounds take.
const COMMANDS: usize = 32;

pub const DESCRIPTORS: Target = Target {
    seeds: || seeds(ROUNDS, 2 * RING_LEN),
    mend: leave,
    run: |lies, outcomes| both_chips(Medium::Descriptors, lies, outcomes),
    brief: 30,
};
pub const ADMIN_REPLIES: Target = Target {
    seeds: || seeds(COMMANDS, 96),
    mend: leave,
    run: |lies, outcomes| drive(Chip::X710, Medium::Admin, lies, outcomes),
    brief: 60,
};
pub const REGISTERS: Target = Target {
    seeds: || seeds(1000, 4),
    mend: leave,
    run: |lies, outcomes| both_chips(Medium::Registers, lies, outcomes),
    brief: 40,
};

fn seeds(times: usize, places: usize) -> Vec<Input> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut lie = |_| {
        let [time, place] = [times, places].map(|limit| rng.u16(..limit as u16).to_le_bytes());
        [time, place, rng.u16(..).to_le_bytes()].concat()
    };
    (1..=8).map(|count| (0..count).map(&mut lie).collect()).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Medium {
    Descriptors,
    Admin,
    Registers,
}

struct Liar {
    medium: Medium,
    lies: Input,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The address and length of each mapping, in the order in which they were made.
    memory: BTreeMap<u64, (usize, usize)>,
    time: usize,
    command_head: u64,
}

impl Liar {
    /// Moves time on, and gives the place and bits of each lie that is due.
    fn due(
        &self,
        state: &mut State,
        period: usize,
    ) -> impl Iterator<Item = (usize, &[u8])> + use<'_> {
        let now = state.time;
        state.time += 1;
        self.lies.iter().filter_map(move |lie| {
            let (&[a, b, c, d], bits) = lie.split_first_chunk()?;
            let [time, place] =
                [[a, b], [c, d]].map(|bytes| usize::from(u16::from_le_bytes(bytes)));
            (time % period == now).then_some((place, bits))
        })
    }

    /// The receive and the transmit ring are mapped last.
    fn spoil_descriptors(&self) {
        let state = &mut *self.state.lock().unwrap();
        for (place, bits) in self.due(state, ROUNDS) {
            state.flip(state.memory.len() - 1 - place / RING_LEN % 2, place % RING_LEN, bits);
        }
    }

    /// The admin queue's memory is mapped first.
    fn spoil_reply(&self, state: &mut State, head: usize) {
        for (place, bits) in self.due(state, COMMANDS) {
            let offset = match place.checked_sub(ADMIN_DESCRIPTOR_LEN) {
                None => head.saturating_sub(1) * ADMIN_DESCRIPTOR_LEN + place,
                Some(place @ ..4096) => COMMAND_BUFFER + place,
                Some(place) => EVENT_RING + place % (4 * ADMIN_DESCRIPTOR_LEN),
            };
            state.flip(0, offset, bits);
        }
    }
}

impl State {
    fn flip(&self, mapping: usize, offset: usize, bits: &[u8]) {
        let &(start, len) = self.memory.values().nth(mapping).unwrap();
        for (offset, bits) in (offset..len).zip(bits) {
            // SAFETY: the byte is mapped for the device, and this thread alone runs it and its driver.
            unsafe { *std::ptr::with_exposed_provenance_mut::<u8>(start + offset) ^= bits };
        }
    }
}

impl Tamper for Arc<Liar> {
    fn read(&self, offset: u32, value: u64) -> u64 {
        let state = &mut *self.state.lock().unwrap();
        match (self.medium, offset) {
            (Medium::Admin, PF_ATQH)
                if std::mem::replace(&mut state.command_head, value) != value =>
            {
                self.spoil_reply(state, value as usize);
            }
            (Medium::Descriptors | Medium::Admin, _) => {}
            (Medium::Registers, _) => {
                let mask = |bits: &[u8]| bits.iter().fold(0, |mask, &it| mask << 8 | u32::from(it));
                let lies =
                    self.due(state, 4096).map(|(at, bits)| mask(bits).rotate_left(8 * at as u32));
                return lies.fold(value, |value, mask| value ^ u64::from(mask));
            }
        }
        value
    }

    fn mapped(&self, address: u64, memory: Option<NonNull<[u8]>>) {
        let known = &mut self.state.lock().unwrap().memory;
        match memory {
            Some(it) => known.insert(address, (it.as_ptr().expose_provenance(), it.len())),
            None => known.remove(&address),
        };
    }
}

fn both_chips(medium: Medium, lies: &Input, outcomes: &mut Outcomes) {
    [Chip::I82599, Chip::X710].into_iter().for_each(|chip| drive(chip, medium, lies, outcomes));
}

/// The port may fail. It must not panic, hang, or lose or double a buffer.
fn drive(chip: Chip, medium: Medium, lies: &Input, outcomes: &mut Outcomes) {
    let nic = SoftNic::new("card", Nic::builder(chip).build().unwrap());
    let liar = Arc::new(Liar { medium, lies: lies.clone(), state: Mutex::default() });
    let device: Arc<dyn Device> = Arc::new(Tampered(nic.device(), liar.clone()));
    let (pool, mut config) = small_rings(1);
    config.simd = if lies.len().is_multiple_of(2) { Simd::Portable } else { Simd::Best };
    if let Some(mut port) = outcomes.check(open_device(device, &pool, &config)) {
        nic.advance(LINK_TIME);
        outcomes.check(forward(&nic, &liar, &mut port, &pool));
        let control = port.control();
        outcomes.check(control.add_address(MacAddress([2; 6])).and(control.link()));
        outcomes.note(control.describe());
        control.counters().rx_dropped.iter().for_each(|(cause, _)| outcomes.note(cause));
        outcomes.check(control.reset());
    }
    assert_eq!(pool.available(), pool.capacity(), "buffers are missing");
}

fn forward(nic: &SoftNic, liar: &Liar, port: &mut Port, pool: &Pool) -> Result<()> {
    let (rx, mut tx, mut batch) = (port.rx_queue(0)?, port.tx_queue(0)?, pool.batch(64));
    let frame = traffic::udp(traffic::V4, 7, b"payload");
    for round in 0..ROUNDS {
        (0..20).for_each(|_| nic.model().inject(&frame));
        nic.model().set_link(round != ROUNDS - 2);
        nic.advance(TICK);
        if liar.medium == Medium::Descriptors {
            liar.spoil_descriptors();
        }
        rx.recv(&mut batch)?;
        assert!(rx.backlog() <= rx.ring_size());
        assert!(batch.iter().all(|frame| (14..=pool.mtu() + 22).contains(&frame.len())));
        let buffers: HashSet<_> = batch.iter().map(|frame| frame.as_ptr()).collect();
        assert_eq!(buffers.len(), batch.len(), "a buffer was received twice");
        tx.send(&mut batch)?;
        tx.reclaim(&mut batch)?;
        port.control().check()?;
    }
    Ok(())
}
