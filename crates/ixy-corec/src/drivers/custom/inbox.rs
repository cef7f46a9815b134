//! The receive ring of a custom port, which one thread fills as a NIC would.
#![allow(unsafe_code)]

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use crossbeam_utils::CachePadded;

use crate::buffer::{BLOCK, ETHERNET_HEADER, Entry, Received};
use crate::drivers::listed::Source;
use crate::port::{PortState, cause};
use crate::ring::Cursor;
use crate::{Batch, Result};

/// The cursor's one word: how many frames have been listed.
const POSITION: usize = 0;

/// It owns the buffers of the frames from `released` up to `added` that no claim has taken.
pub(super) struct Inbox {
    port: Arc<PortState>,
    /// A buffer, above the length of its frame.
    slots: Box<[AtomicU64]>,
    added: CachePadded<AtomicU64>,
    released: CachePadded<AtomicU64>,
    /// A worker is about to sleep, and wants the bell rung.
    armed: AtomicBool,
    /// Whether a [`Filler`] exists.
    is_being_filled: AtomicBool,
}

impl Inbox {
    pub fn new(port: &Arc<PortState>, size: usize) -> Self {
        Self {
            port: port.clone(),
            slots: (0..size).map(|_| AtomicU64::new(0)).collect(),
            added: CachePadded::default(),
            released: CachePadded::default(),
            armed: AtomicBool::new(false),
            is_being_filled: AtomicBool::new(false),
        }
    }

    /// The right to add frames, which one thread at a time can have.
    pub fn filler(&self) -> Option<Filler<'_>> {
        let is_ours = !self.is_being_filled.swap(true, Acquire);
        is_ours.then(|| Filler { inbox: self, batch: self.port.pool.batch(BLOCK) })
    }

    fn slot(&self, position: u64) -> &AtomicU64 {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        for position in self.released.load(Relaxed)..self.added.load(Relaxed) {
            let buffer = (self.slot(position).load(Relaxed) >> 32) as u32;
            // SAFETY: no claim is in flight, so the frames that were not released were not taken.
            unsafe { self.port.pool.store().give_one(buffer) };
        }
    }
}

impl Source for Inbox {
    type Item = u64;
    const COPIES: bool = false;

    fn cursor_words(&self) -> usize {
        1
    }

    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize {
        limit.min(self.added.load(Acquire).saturating_sub(cursor.get(POSITION)) as usize)
    }

    fn next(&self, cursor: &Cursor, _: &mut Batch) -> Option<u64> {
        let position = cursor.get(POSITION);
        (position < self.added.load(Acquire)).then(|| cursor.set(POSITION, position + 1))?;
        Some(position)
    }

    unsafe fn take(&self, position: u64, notes: Received, batch: &mut Batch) -> u32 {
        let slot = self.slot(position).load(Relaxed);
        let entry = Entry::new(self.port.pool.store(), (slot >> 32) as u32, slot as u32 as usize);
        // SAFETY: `push` left a frame of this length in this buffer, and the claim makes it ours.
        unsafe { batch.adopt(entry.received(notes)) };
        0
    }

    fn release(&self, _: u32) {
        self.released.store(self.released.load(Relaxed) + 1, Release);
    }

    fn arm(&self) -> Result<bool> {
        self.armed.store(true, Relaxed);
        // With the fence in `announce`: either we see the frame, or its thread sees us armed.
        fence(SeqCst);
        Ok(true)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.port.bells[0].as_fd()
    }
}

pub(super) struct Filler<'a> {
    inbox: &'a Inbox,
    /// Holds the buffers in hand, and a frame only while it is being copied.
    batch: Batch,
}

impl Filler<'_> {
    /// `None` while the ring is full or the pool is empty.
    pub fn arrivals(&mut self) -> Option<Arrivals<'_>> {
        let Self { inbox, batch } = self;
        let waiting = inbox.added.load(Relaxed) - inbox.released.load(Acquire);
        let free_slots = (inbox.slots.len() - waiting as usize).min(BLOCK);
        let room = batch.cache().reserve(free_slots);
        if room == 0 {
            inbox.port.pool_empty.fetch_add((free_slots > 0).into(), Relaxed);
            batch.release_cache();
            return None;
        }
        Some(Arrivals { inbox, batch, room, offered: 0 })
    }
}

impl Drop for Filler<'_> {
    fn drop(&mut self) {
        self.inbox.is_being_filled.store(false, Release);
    }
}

/// Where a [`CustomPort`](crate::CustomPort) puts the frames that it has received.
pub struct Arrivals<'a> {
    inbox: &'a Inbox,
    batch: &'a mut Batch,
    /// Free slots, each with a buffer in hand.
    room: usize,
    offered: usize,
}

impl Arrivals<'_> {
    /// How many more frames fit. It starts at one or more.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Copies an Ethernet frame, without its CRC, into the port's queue.
    ///
    /// One that finds no room, is longer than the MTU allows or has no whole header is counted in
    /// [`Counters::rx_dropped`](crate::Counters::rx_dropped).
    pub fn push(&mut self, frame: &[u8]) {
        let Inbox { port, added, .. } = self.inbox;
        self.offered += 1;
        if frame.len() < ETHERNET_HEADER {
            return port.drop_rx(cause::RX_ERROR, 1);
        } else if !port.pool.store().within_mtu(frame) {
            return port.drop_rx(cause::RX_OVERSIZE, 1);
        } else if self.room == 0 || self.batch.push_bytes(frame).is_err() {
            return port.drop_rx(cause::RX_RING_FULL, 1);
        }
        let (buffer, position) = (self.batch.columns().get(0).buffer, added.load(Relaxed));
        self.batch.forget_rows(0, 1);
        self.inbox.slot(position).store(u64::from(buffer) << 32 | frame.len() as u64, Relaxed);
        added.store(position + 1, Release);
        self.room -= 1;
        if self.offered == 1 {
            // The call may go on waiting for more.
            self.announce();
        }
    }

    /// Wakes sleeping workers if any frame has come, and says whether one has.
    pub(super) fn announce(&self) -> bool {
        fence(SeqCst);
        if self.offered > 0 && self.inbox.armed.swap(false, Relaxed) {
            self.inbox.port.bells[0].ring();
        }
        self.offered > 0
    }
}

impl fmt::Debug for Arrivals<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arrivals").field("room", &self.room).finish_non_exhaustive()
    }
}
