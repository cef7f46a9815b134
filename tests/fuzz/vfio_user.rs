//! A vfio-user client's messages, which also reach the models' registers and rings.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ixy_nf::emu::vfio_user::Server;
use ixy_nf::emu::{Chip, Nic};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::engine::{Input, Outcomes, Target};
use crate::traffic;

const MAP: u32 = 2;
const SET_INTERRUPTS: u32 = 8;
const WRITE: u32 = 10;

pub const MESSAGES: Target = Target { seeds, mend, run, brief: 100 };

fn message(command: u32, body: &[u32]) -> Vec<u8> {
    let header = [command << 16, 16 + 4 * body.len() as u32, 0, 0];
    header.iter().chain(body).copied().flat_map(u32::to_le_bytes).collect()
}

/// The first part is the guest's memory, which is mapped at 0x8000.
fn seeds() -> Vec<Input> {
    let session = |memory: &[u64], registers: &[(u32, u32)]| {
        let mut parts = vec![
            memory.iter().copied().flat_map(u64::to_le_bytes).collect(),
            message(MAP, &[32, 3, 0, 0, 0x8000, 0, 0x2000, 0]),
            message(SET_INTERRUPTS, &[20, 0x24, 2, 0, 1]),
            message(WRITE, &[4, 0, 7, 4, 6]),
        ];
        parts.extend(registers.iter().map(|&(at, value)| message(WRITE, &[at, 0, 0, 4, value])));
        parts
    };
    // An 82599 sends a frame, and an X710 is asked for its firmware's version.
    let transmit = [(0x4a80, 1), (0x6000, 0x8000), (0x6008, 128), (0x6028, 1 << 25), (0x6018, 1)];
    let ask = [(0x8_0000, 0x8000), (0x8_0200, 1 << 31 | 8), (0x8_0400, 1)];
    let questions = vec![
        Vec::new(),
        message(1, &[0]),
        message(4, &[16, 0, 0, 0]),
        message(5, &[32, 0, 0, 0, 0, 0, 0, 0]),
        message(7, &[16, 0, 2, 0]),
        message(9, &[0, 0, 7, 4]),
        message(9, &[8, 0, 0, 8]),
        message(3, &[24, 0, 0x8000, 0, 0x1000, 0]),
        message(13, &[]),
    ];
    let descriptor = [0x8800, 0x2b30_0000 | 64 | 64 << 46];
    vec![session(&descriptor, &transmit), session(&[0x1_2000, 0, 0, 0], &ask), questions]
}

fn mend(message: &mut [u8], _rng: &mut fastrand::Rng) {
    let len = message.len() as u32;
    message.get_mut(4..8).into_iter().for_each(|field| field.copy_from_slice(&len.to_le_bytes()));
}

fn run(parts: &Input, outcomes: &mut Outcomes) {
    for chip in [Chip::I82599, Chip::X710] {
        let (nic, memory) = (Nic::builder(chip).build().unwrap(), tempfile::tempfile().unwrap());
        memory.set_len(0x2000).unwrap();
        memory.write_all_at(&parts[0], 0).unwrap();
        nic.inject(&traffic::udp(traffic::V4, 7, b"payload"));
        let mut server = Server::new(nic.clone());
        for (message, step) in parts[1..].iter().zip(1..) {
            let descriptor: OwnedFd = match message.get(2).copied().map(u32::from) {
                Some(SET_INTERRUPTS) => EventFd::from_flags(EfdFlags::EFD_NONBLOCK).unwrap().into(),
                _ => memory.try_clone().unwrap().into(),
            };
            if let Some(Some(reply)) = outcomes.check(server.handle(message, vec![descriptor])) {
                let len = (reply.len() as u32).to_le_bytes();
                assert_eq!(reply[..8], [&message[..4], &len].concat());
                let error = nix::errno::Errno::from_raw(reply[12].into());
                outcomes.note(format_args!("{} {error:?}", char::from(b'a' + reply[2].min(20))));
            }
            nic.step(Duration::from_millis(step));
        }
        nic.violations().iter().for_each(|it| outcomes.note(format_args!("{:?}", it.rule)));
    }
}
