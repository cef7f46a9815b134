//! Receives from the AF_XDP sockets that feed one of the port's queues.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::bpf::Hook;
use super::checksums::finish_seeded;
use super::queues::Queue;
use super::shared::Shared;
use super::socket::XdpRing;
use crate::buffer::{Entry, Received};
use crate::drivers::linux::cause;
use crate::drivers::linux::site::Site;
use crate::drivers::linux::waiter::Waiter;
use crate::drivers::listed::Source;
use crate::ring::Cursor;
use crate::{Batch, Result};

const PEER_OFFLOADS: &str = "the other end of the veth pair has transmit offloads on, with which \
    VLAN tags and coalesced frames are lost; run `ethtool -K PEER tx off txvlan off` there";

/// A cursor has the socket to look at first, and then the position in each socket's receive ring.
const TURN: usize = 0;
const POSITIONS: usize = 1;

pub(super) struct XdpSource {
    port: Arc<Shared>,
    /// The port's receive queues take the bound queues in turns, and this one has every `step`th.
    first: usize,
    step: usize,
    /// Frames may come from this machine, whose stack leaves their checksums to "the device".
    has_local_frames: bool,
    is_veth: bool,
    waiter: Waiter,
}

pub(super) struct Item {
    socket: usize,
    position: u32,
    descriptors: u32,
}

impl XdpSource {
    pub fn new(port: &Arc<Shared>, queue: usize, site: &Site) -> Self {
        let is_veth = port.state.interface.driver().is_some_and(|driver| driver == "veth");
        Self {
            port: port.clone(),
            first: queue,
            step: site.config.rx_queues,
            has_local_frames: is_veth || port.hook == Hook::Generic,
            is_veth,
            waiter: site.waiter(queue),
        }
    }

    #[inline]
    fn queues(&self) -> impl Iterator<Item = &Queue> + Clone {
        let indices = (self.first..self.port.queues.len()).step_by(self.step);
        indices.map(|index| self.port.queues.get(index))
    }

    #[inline]
    fn ring(&self, socket: usize) -> &XdpRing {
        &self.port.queues.get(self.first + socket * self.step).rings.rx
    }

    /// Ends the loan of a descriptor's buffer. Returns that, and the bytes' offset and number.
    #[inline]
    fn recall(&self, ring: &XdpRing, position: u32) -> Option<(u32, usize, usize)> {
        let (start, len) = (ring.address(position), ring.len(position));
        let buffer = self.port.loans.recall(start)?;
        let end = self.port.state.pool.store().extent(buffer).end;
        Some((buffer, start, if len <= end - start { len } else { 0 }))
    }

    /// Adds the frame to the batch, or says why it is dropped.
    ///
    /// # Safety
    ///
    /// As for [`Source::take`].
    unsafe fn deliver(
        &self,
        item: &Item,
        notes: Received,
        batch: &mut Batch,
    ) -> Result<(), &'static str> {
        let (store, ring, row) =
            (self.port.state.pool.store(), self.ring(item.socket), batch.len());
        let first = self.recall(ring, item.position);
        let mut len = first.map_or(0, |(_, _, len)| len);
        let mut outcome = if len > 0 { Ok(()) } else { Err(cause::RX_BAD_DESCRIPTOR) };
        // One frame is one buffer, so the other parts of a jumbo frame are copied behind the first.
        for position in (1..item.descriptors).map(|part| item.position.wrapping_add(part)) {
            let part = self.recall(ring, position);
            match (first, part) {
                (Some((buffer, start, _)), Some((_, from, more @ 1..))) => {
                    if start + len + more <= store.extent(buffer).end {
                        let base = store.base().as_ptr();
                        // SAFETY: both buffers are ours again, and the ranges lie within them.
                        unsafe {
                            base.add(from).copy_to_nonoverlapping(base.add(start + len), more)
                        };
                        len += more;
                    } else {
                        outcome = Err(cause::RX_OVERSIZE);
                    }
                }
                _ => outcome = Err(cause::RX_BAD_DESCRIPTOR),
            }
            if let Some((buffer, ..)) = part {
                // SAFETY: the buffer is ours again, and the batch is of the port's pool.
                unsafe { batch.cache().give_one(buffer) };
            }
        }
        let Some((buffer, start, _)) = first else { return outcome };
        let arrival = notes.arrival.map(|now| self.arrival_time(buffer).unwrap_or(now).min(now));
        let entry = Entry::new(store, buffer, len).received(Received { arrival, ..notes });
        // SAFETY: the buffer is ours again, the frame lies within it, and the batch is of the port's
        // pool.
        unsafe { batch.adopt(Entry { start: start as u32, ..entry }) };
        if let Some(mut frame) = batch.get_mut(row).filter(|_| outcome.is_ok()) {
            if !store.within_mtu(&frame) {
                outcome = Err(cause::RX_OVERSIZE);
            } else if self.has_local_frames && finish_seeded(&mut frame) && self.is_veth {
                self.port.state.advise(|| PEER_OFFLOADS.into());
            }
        }
        outcome.inspect_err(|_| batch.truncate(row))
    }

    /// The program's stamp on a buffer that has been recalled. Not every driver lets it make one.
    fn arrival_time(&self, buffer: u32) -> Option<u64> {
        let origin = self.port.clock_origin?;
        // SAFETY: the buffer is ours again, and has the headroom since there is an origin.
        u64::from_ne_bytes(unsafe { self.port.stamp_of(buffer).read() }).checked_sub(origin)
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

/// The descriptors behind the cursor in the ring of this socket.
#[inline]
fn waiting(cursor: &Cursor, socket: usize, queue: &Queue) -> u32 {
    queue.rings.rx.produced().wrapping_sub(cursor.get(POSITIONS + socket) as u32)
}

impl Source for XdpSource {
    type Item = Item;
    const COPIES: bool = false;

    fn cursor_words(&self) -> usize {
        POSITIONS + self.port.queues.capacity().div_ceil(self.step)
    }

    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize {
        let waiting = |(socket, queue)| waiting(cursor, socket, queue) as usize;
        limit.min(self.queues().enumerate().map(waiting).sum())
    }

    fn next(&self, cursor: &Cursor, _: &mut Batch) -> Option<Item> {
        let (sockets, turn) = (self.queues().enumerate(), cursor.get(TURN) as usize);
        let mut in_turn = sockets.clone().skip(turn).chain(sockets.take(turn));
        let (socket, queue) =
            in_turn.find(|&(socket, queue)| waiting(cursor, socket, queue) > 0)?;
        let (ring, position) = (&queue.rings.rx, cursor.get(POSITIONS + socket) as u32);
        let is_last = |&count: &u32| !ring.is_continued(position.wrapping_add(count - 1));
        let descriptors = (1..=waiting(cursor, socket, queue).min(ring.size)).find(is_last)?;
        cursor.set(POSITIONS + socket, position.wrapping_add(descriptors).into());
        cursor.set(TURN, socket as u64 + 1);
        prefetch(self.port.state.pool.store().base().as_ptr().wrapping_add(ring.address(position)));
        Some(Item { socket, position, descriptors })
    }

    unsafe fn take(&self, item: Item, notes: Received, batch: &mut Batch) -> u32 {
        // SAFETY: these are the promises of our own caller.
        if let Err(cause) = unsafe { self.deliver(&item, notes, batch) } {
            self.port.state.drop_rx(cause, 1);
        }
        item.descriptors << u16::BITS | item.socket as u32
    }

    fn release(&self, receipt: u32) {
        let ring = self.ring((receipt as u16).into());
        ring.set_consumed(ring.consumed().wrapping_add(receipt >> u16::BITS));
    }

    fn tend(&self, batch: &mut Batch, _: bool) {
        let mut has_enough = true;
        for queue in self.queues() {
            has_enough &= self.port.refill(queue, batch);
            queue.rings.wake_receiver();
        }
        if !has_enough {
            self.port.state.pool_empty.fetch_add(1, Relaxed);
        }
    }

    fn arm(&self) -> Result<bool> {
        self.waiter.arm(&self.port.state, self.queues().map(|queue| &queue.rings.socket))?;
        Ok(self.queues().all(|queue| queue.rings.fill.produced() != queue.rings.rx.produced()))
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.waiter.fd()
    }
}
