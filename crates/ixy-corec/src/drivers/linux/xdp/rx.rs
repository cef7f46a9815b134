//! Receives from AF_XDP sockets, and keeps their fill rings full.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Xdp;
use super::socket::XdpSocket;
use crate::buffer::{Entry, Received};
use crate::drivers::linux::cause;
use crate::drivers::linux::waiter::Waiter;
use crate::drivers::listed::Source;
use crate::offload::Headers;
use crate::ring::Cursor;
use crate::{Batch, Result};

const PEER_OFFLOADS: &str = "the other end of the veth pair has transmit offloads on, with which \
    VLAN tags and coalesced frames are lost; run `ethtool -K PEER tx off txvlan off` there";

/// Its cursor has the position in each socket's receive ring, and then the socket to look at first.
pub(super) struct XdpSource {
    port: Arc<Xdp>,
    /// The interface's queues that feed this one.
    queues: Range<usize>,
    /// The buffers that each of them is lent.
    share: u32,
    /// A veth pair passes on frames whose checksum the sender left to "the device".
    is_veth: bool,
    /// One worker at a time hands buffers to the kernel, and nobody waits for a turn.
    refilling: AtomicBool,
    waiter: Waiter,
}

pub(super) struct Item {
    address: usize,
    len: usize,
    socket: usize,
}

impl XdpSource {
    /// `None` if the pool cannot lend each queue its `share`.
    pub fn new(
        port: &Arc<Xdp>,
        queues: Range<usize>,
        share: usize,
        waiter: Waiter,
    ) -> Option<Self> {
        let is_veth = port.state.interface.driver().is_some_and(|driver| driver == "veth");
        let (port, share, refilling) = (port.clone(), share as u32, AtomicBool::new(false));
        let source = Self { port, queues, share, is_veth, refilling, waiter };
        let mut batch = source.port.state.pool.batch(1);
        source.tend(&mut batch, false);
        source.rings().iter().all(|socket| source.shortfall(socket) == 0).then_some(source)
    }

    fn rings(&self) -> &[XdpSocket] {
        &self.port.sockets[self.queues.clone()]
    }

    /// How many more buffers the socket's fill ring should get now.
    fn shortfall(&self, socket: &XdpSocket) -> u32 {
        let lent = socket.fill.produced();
        // The kernel may be late in saying what it has taken off the ring.
        let room = socket.fill.size.saturating_sub(lent.wrapping_sub(socket.fill.consumed()));
        socket.rx.consumed().wrapping_add(self.share).wrapping_sub(lent).min(room)
    }

    /// Only while `refilling` is ours. False if the pool ran empty.
    fn refill(&self, socket: &XdpSocket, batch: &mut Batch) -> bool {
        let (start, wanted) = (socket.fill.produced(), self.shortfall(socket));
        let mut lent = 0;
        while lent < wanted
            && let Some(buffer) = self.port.loans.lend_free(batch.cache())
        {
            let chunk = self.port.state.pool.store().extent(buffer).start;
            socket.fill.set_address(start.wrapping_add(lent), chunk);
            lent += 1;
        }
        if lent > 0 {
            socket.fill.set_produced(start.wrapping_add(lent));
        }
        lent == wanted
    }

    /// Adds the frame to the batch, or says why it is dropped.
    fn deliver(&self, item: &Item, notes: Received, batch: &mut Batch) -> Result<(), &'static str> {
        let (&Item { address, len, .. }, row) = (item, batch.len());
        let store = self.port.state.pool.store();
        let buffer = self.port.loans.recall(address).ok_or(cause::RX_BAD_DESCRIPTOR)?;
        let fits = len <= store.extent(buffer).end - address;
        let entry = Entry::new(store, buffer, if fits { len } else { 0 }).received(notes);
        // SAFETY: the buffer is ours again, the frame lies within it, and only `take` calls this,
        // with a batch of the port's pool.
        unsafe { batch.adopt(Entry { start: address as u32, ..entry }) };
        match batch.get_mut(row).filter(|frame| fits && store.within_mtu(frame)) {
            Some(mut frame) if self.is_veth => self.finish_checksum(&mut frame),
            Some(_) => {}
            None => {
                batch.truncate(row);
                return Err(cause::RX_OVERSIZE);
            }
        }
        Ok(())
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
                self.port.state.advise(|| PEER_OFFLOADS.into());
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
    type Item = Item;
    const COPIES: bool = false;

    fn cursor_words(&self) -> usize {
        self.queues.len() + 1
    }

    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize {
        let waiting = |(number, socket): (usize, &XdpSocket)| {
            socket.rx.produced().wrapping_sub(cursor.get(number) as u32) as usize
        };
        limit.min(self.rings().iter().enumerate().map(waiting).sum())
    }

    fn next(&self, cursor: &Cursor, _: &mut Batch) -> Option<Item> {
        let rings = self.rings();
        let turn = cursor.get(rings.len()) as usize;
        let has_frame = |&socket: &usize| rings[socket].rx.produced() != cursor.get(socket) as u32;
        let socket = (turn..rings.len()).chain(0..turn).find(has_frame)?;
        let (rx, position) = (&rings[socket].rx, cursor.get(socket) as u32);
        cursor.set(socket, position.wrapping_add(1).into());
        cursor.set(rings.len(), socket as u64 + 1);
        let address = rx.address(position);
        prefetch(self.port.state.pool.store().base().as_ptr().wrapping_add(address));
        Some(Item { address, len: rx.len(position), socket })
    }

    unsafe fn take(&self, item: Item, notes: Received, batch: &mut Batch) -> u32 {
        if let Err(cause) = self.deliver(&item, notes, batch) {
            self.port.state.drop_rx(cause, 1);
        }
        item.socket as u32
    }

    fn release(&self, socket: u32) {
        let rx = &self.rings()[socket as usize].rx;
        rx.set_consumed(rx.consumed().wrapping_add(1));
    }

    fn tend(&self, batch: &mut Batch, _: bool) {
        // The turn is taken only with work to do and a buffer to do it with, so never by a worker
        // that polls an idle queue. What a loser leaves undone, the next poll does.
        if self.rings().iter().any(|socket| self.shortfall(socket) > 0) {
            let mut enough = batch.cache().reserve(1) == 1;
            if enough && !self.refilling.swap(true, Acquire) {
                enough = self.rings().iter().all(|socket| self.refill(socket, batch));
                self.refilling.store(false, Release);
            }
            if !enough {
                self.port.state.pool_empty.fetch_add(1, Relaxed);
            }
        }
        let sleeping = self.rings().iter().filter(|socket| socket.fill.needs_wakeup());
        sleeping.for_each(XdpSocket::wake_receiver);
    }

    fn arm(&self) -> Result<bool> {
        self.waiter.arm(&self.port.state, self.rings().iter().map(|rings| &rings.socket))?;
        Ok(self.rings().iter().all(|socket| socket.fill.produced() != socket.rx.produced()))
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.waiter.fd()
    }
}
