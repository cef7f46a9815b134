//! Receives from AF_XDP sockets, and keeps their fill rings full.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Xdp;
use super::socket::XdpSocket;
use crate::Batch;
use crate::buffer::{Entry, Received};
use crate::drivers::linux::cause;
use crate::drivers::linux::queue::Source;
use crate::drivers::linux::sys::Socket;
use crate::offload::Headers;

const PEER_OFFLOADS: &str = "the other end of the veth pair has transmit offloads on, with which \
    VLAN tags and coalesced frames are lost; run `ethtool -K PEER tx off txvlan off` there";

pub(super) struct XdpSource {
    port: Arc<Xdp>,
    /// The interface's queues that feed this one.
    queues: Range<usize>,
    /// The buffers that each of them is lent.
    share: u32,
    /// A veth pair passes on frames whose checksum the sender left to "the device".
    is_veth: bool,
}

pub(super) struct Reader {
    /// How far each socket's receive ring has been listed.
    positions: Vec<u32>,
    /// The socket to look at first.
    turn: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Item {
    address: usize,
    len: usize,
    socket: usize,
}

impl XdpSource {
    /// `None` if the pool cannot lend each queue its `share`.
    pub fn new(port: &Arc<Xdp>, queues: Range<usize>, share: usize) -> Option<(Self, Reader)> {
        let reader = Reader { positions: vec![0; queues.len()], turn: 0 };
        let is_veth = port.state.interface.driver().is_some_and(|driver| driver == "veth");
        let (port, share) = (port.clone(), share as u32);
        let source = Self { port, queues, share, is_veth };
        let mut batch = source.port.state.pool.batch(1);
        source.refill(&reader, &mut batch).then_some((source, reader))
    }

    fn rings(&self) -> &[XdpSocket] {
        &self.port.sockets[self.queues.clone()]
    }

    /// False if the pool ran empty.
    fn refill(&self, reader: &Reader, batch: &mut Batch) -> bool {
        let mut enough = true;
        for (socket, listed) in self.rings().iter().zip(&reader.positions) {
            let (start, full) = (socket.fill.produced(), listed.wrapping_add(self.share));
            // The kernel may be late in saying what it has taken off the ring.
            let room = socket.fill.size - start.wrapping_sub(socket.fill.consumed());
            let mut end = start;
            while end != full && end.wrapping_sub(start) < room {
                let Some(buffer) = self.port.loans.lend_free(batch.cache()) else {
                    enough = false;
                    break;
                };
                socket.fill.set_address(end, self.port.state.pool.store().extent(buffer).start);
                end = end.wrapping_add(1);
            }
            if end != start {
                socket.fill.set_produced(end);
            }
            if socket.fill.needs_wakeup() {
                socket.wake_receiver();
            }
        }
        enough
    }

    /// AF_XDP has no flag for an unfinished checksum, but the field then holds its seed.
    fn finish_checksum(&self, frame: &mut [u8]) {
        let Some(headers) = Headers::locate(frame) else { return };
        let Some(transport) = headers.transport else { return };
        let seed = headers.pseudo_header_sum(frame, headers.end - headers.l4).to_be_bytes();
        let field = headers.l4 + transport.checksum_offset();
        if frame[field..].starts_with(&seed) {
            headers.finish_transport_checksum(frame);
            // One finished checksum in 65,536 equals its seed.
            if !frame[field..].starts_with(&seed) {
                self.port.state.advice.get_or_init(|| PEER_OFFLOADS.into());
            }
        }
    }
}

/// Another core has just written the frame, so fetching a batch's headers together saves most of
/// their latency.
fn prefetch(_header: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses no memory, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_header.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}

impl Source for XdpSource {
    type Reader = Reader;
    type Item = Item;
    const COPIES: bool = false;

    fn next(&self, reader: &mut Reader, _: &mut Batch) -> Option<Item> {
        let rings = self.rings();
        let has_frame = |&socket: &usize| rings[socket].rx.produced() != reader.positions[socket];
        let socket = (reader.turn..rings.len()).chain(0..reader.turn).find(has_frame)?;
        let (rx, position) = (&rings[socket].rx, reader.positions[socket]);
        (reader.positions[socket], reader.turn) = (position.wrapping_add(1), socket + 1);
        let address = rx.address(position);
        prefetch(self.port.state.pool.store().base().as_ptr().wrapping_add(address));
        Some(Item { address, len: rx.len(position), socket })
    }

    fn tend(&self, reader: &mut Reader, batch: &mut Batch, _: usize) {
        if !self.refill(reader, batch) {
            self.port.state.pool_empty.fetch_add(1, Relaxed);
        }
    }

    fn backlog(&self, reader: &Reader, limit: usize) -> usize {
        let waiting =
            |(socket, &listed): (&XdpSocket, _)| socket.rx.produced().wrapping_sub(listed);
        limit.min(self.rings().iter().zip(&reader.positions).map(waiting).sum::<u32>() as usize)
    }

    fn is_starved(&self) -> bool {
        self.rings().iter().any(|socket| socket.fill.produced() == socket.rx.produced())
    }

    unsafe fn take(&self, Item { address, len, .. }: Item, notes: Received, batch: &mut Batch) {
        let (state, row) = (&self.port.state, batch.len());
        let store = state.pool.store();
        let Some(buffer) = self.port.loans.recall(address) else {
            return state.drop_rx(cause::RX_BAD_DESCRIPTOR, 1);
        };
        let fits = len <= store.extent(buffer).end - address;
        let entry = Entry::new(store, buffer, if fits { len } else { 0 }).received(notes);
        // SAFETY: the buffer is ours again, and the frame lies within it.
        unsafe { batch.adopt(Entry { start: address as u32, ..entry }) };
        match batch.get_mut(row).filter(|frame| fits && store.within_mtu(frame)) {
            Some(mut frame) if self.is_veth => self.finish_checksum(&mut frame),
            Some(_) => {}
            None => {
                batch.truncate(row);
                state.drop_rx(cause::RX_OVERSIZE, 1);
            }
        }
    }

    fn release(&self, item: Item) {
        let rx = &self.rings()[item.socket].rx;
        rx.set_consumed(rx.consumed().wrapping_add(1));
    }

    fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.rings().iter().map(|rings| &rings.socket)
    }
}
