//! The control plane of an AF_XDP port: its mode, the kernel's counts, and queues that are added.

use std::sync::{Arc, Mutex};

use super::bpf::Hook;
use super::queues::Queue;
use super::rx::XdpSource;
use super::shared::Shared;
use super::tx::Senders;
use crate::drivers::linux::cause;
use crate::drivers::linux::control::Sockets;
use crate::drivers::linux::sys::lock;
use crate::{Capabilities, Error, ErrorKind, Result};

pub(super) struct Xdp {
    pub port: Arc<Shared>,
    pub senders: Arc<Senders>,
    /// No queues were chosen, so those that are added are bound too.
    pub takes_all_queues: bool,
    pub takes_all_flows: bool,
    /// Arrival times were asked for, and the program cannot note them.
    pub lacks_stamps: bool,
    /// Only the control plane takes this.
    pub counted: Mutex<Counted>,
}

/// The kernel's counts, as far as they are in the port's counters.
#[derive(Default)]
pub(super) struct Counted {
    for_lack_of_room: u64,
    dropped: u64,
    /// `None` while the port is not receiving.
    on_unbound_queues: Option<u64>,
}

impl Xdp {
    fn steer(&self, queue: &Queue, on: bool) -> Result<()> {
        let socket = on.then_some(&queue.rings.socket);
        let result = self.port.program.set_socket(queue.number as u32, socket);
        result.map_err(|errno| self.port.state.interface.error("steer a queue", errno))
    }

    fn bind_new_queues(&self) -> Result<()> {
        let Shared { state, queues, loans, .. } = &*self.port;
        let present = state.interface.channels().map_or(0, |channels| channels.rx);
        for number in queues.len()..present {
            if queues.is_full() {
                let cause = format!("the interface has grown beyond {number} queues");
                return Err(Error::new(ErrorKind::Unsupported, &state.name, cause)
                    .with_remedy("open the port again, or choose some with `queues=`"));
            }
            let lend = |queue: &Queue| _ = self.port.refill(queue, &mut state.pool.batch(1));
            queues.add(&state.interface, loans, number, lend)?;
            if lock(&self.counted).on_unbound_queues.is_some() {
                self.steer(queues.get(number), true)?;
            }
            // Sleeping workers have to add the new socket to what they wait for.
            state.bells.iter().for_each(|bell| bell.ring());
            tracing::info!("{}: the interface has a new queue {number}, now bound", state.name);
        }
        Ok(())
    }
}

impl Sockets for Xdp {
    type Source = XdpSource;

    fn describe(&self) -> String {
        let Shared { state, queues, loans, hook, .. } = &*self.port;
        let mode = match hook {
            Hook::Generic => "generic XDP, copy mode",
            Hook::Native if queues.zero_copy => "native XDP, zero-copy",
            Hook::Native if state.pool.store().is_page_aligned() => "native XDP, copy mode",
            Hook::Native if state.interface.device_ring_size() == 0 => "native XDP, copy mode",
            Hook::Native => "native XDP, copy mode (zero-copy needs a page-aligned pool)",
        };
        let buffers = if loans.needs_multi_buffer() { ", multi-buffer" } else { "" };
        let stamps = if self.lacks_stamps { ", no kernel time stamps" } else { "" };
        format!("{mode}{buffers}{stamps}, queues bound: {}", queues.len())
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { zero_copy: self.port.queues.zero_copy, ..Capabilities::default() }
    }

    fn set_receiving(&self, on: bool) -> Result<()> {
        self.port.queues.iter().try_for_each(|queue| self.steer(queue, on))?;
        lock(&self.counted).on_unbound_queues = on.then(|| self.port.program.unbound_frames());
        Ok(())
    }

    fn count(&self) {
        let (state, mut counted) = (&self.port.state, lock(&self.counted));
        let (mut no_room, mut all) = (0, 0);
        for kernel in self.port.queues.iter().map(|queue| queue.rings.statistics()) {
            // `rx_dropped` has the frames that found no buffer, and those that were too long.
            no_room += kernel.rx_ring_full + kernel.rx_dropped.min(kernel.rx_fill_ring_empty_descs);
            all += kernel.rx_ring_full + kernel.rx_dropped;
        }
        let new = all.saturating_sub(counted.dropped);
        let new_no_room = no_room.saturating_sub(counted.for_lack_of_room).min(new);
        state.drop_rx(cause::RX_RING_FULL, new_no_room);
        state.drop_rx(cause::RX_OVERSIZE, new - new_no_room);
        counted.for_lack_of_room += new_no_room;
        counted.dropped += new;
        if let Some(before) = counted.on_unbound_queues.as_mut().filter(|_| self.takes_all_queues) {
            let now = self.port.program.unbound_frames().max(*before);
            state.drop_rx(cause::RX_UNBOUND_QUEUE, now - std::mem::replace(before, now));
        }
    }

    /// In zero-copy mode it is the NIC that drops a frame for which we have lent no buffer.
    fn answers_for_the_nic(&self) -> bool {
        self.port.queues.zero_copy || (self.takes_all_queues && self.takes_all_flows)
    }

    fn attend(&self) -> Result<()> {
        for Queue { rings, .. } in self.port.queues.iter() {
            rings.socket.clear_error();
            // A driver that has run out of buffers just as the last worker fell asleep needs this.
            rings.wake_receiver();
            let kernel = rings.statistics();
            if kernel.rx_invalid_descs + kernel.tx_invalid_descs > 0 {
                let cause = "the kernel has refused descriptors, whose frames are lost";
                return Err(Error::new(ErrorKind::DeviceFault, &self.port.state.name, cause)
                    .with_remedy("open it with `mode=generic`, or as `af_packet:`"));
            }
        }
        if self.takes_all_queues { self.bind_new_queues() } else { Ok(()) }
    }

    fn flush(&self) {
        self.senders.flush();
    }
}
