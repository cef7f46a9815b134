//! A NIC's transmit ring.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::descriptors::{Backing, Descriptors};
use super::format::Format;
use super::path::{Path, Run};
use crate::buffer::{BLOCK, Cache, Entry};
use crate::bus::barrier;
use crate::{Batch, Result};

/// The shadow entry of a context descriptor.
const NO_BUFFER: u32 = u32::MAX;

/// Slots are numbered like receive ids. Those from `clean` to `next` are in flight, and the ring
/// owns their buffers, which are never large ones.
///
/// The last slot of each block and of each send asks for a write-back, so buffers come back a block
/// at a time, and all of them once the queue is idle.
pub(super) struct TxRing {
    pub slots: Descriptors,
    mask: u64,
    next: u64,
    clean: u64,
    /// From here on, each slot in flight is one whole frame.
    plain_from: u64,
    /// The offload context that the chip holds.
    context: Option<[u64; 2]>,
    /// Empty; kept so that cutting up a frame allocates nothing.
    pub scratch: Vec<u32>,
    pub progress: Arc<Progress>,
}

/// What the port's counters read while the queue runs.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Progress {
    /// The ring's `next`, stored before each doorbell.
    pub queued: AtomicU64,
    /// The slots before `queued` that do not stand for a sent frame.
    pub not_frames: AtomicU64,
}

impl TxRing {
    pub fn new(backing: Backing<'_>, size: usize, tail: u32) -> Result<Self> {
        Ok(Self {
            slots: Descriptors::new(backing, size, tail)?,
            mask: size as u64 - 1,
            next: 0,
            clean: 0,
            plain_from: 0,
            context: None,
            scratch: Vec::with_capacity(size),
            progress: Arc::default(),
        })
    }

    #[inline(always)]
    pub fn in_flight(&self) -> usize {
        (self.next - self.clean) as usize
    }

    /// One slot stays empty, or a full ring would look empty to the chip.
    #[inline(always)]
    pub fn usable(&self) -> usize {
        self.mask as usize
    }

    #[inline(always)]
    pub fn free(&self) -> usize {
        self.usable() - self.in_flight()
    }

    #[inline(always)]
    fn index(&self, slot: u64) -> usize {
        (slot & self.mask) as usize
    }

    /// Takes frames from the batch's front, and returns how many.
    ///
    /// # Safety
    ///
    /// The processor must have the path's instructions, and the batch be of the ring's pool.
    #[inline(always)]
    pub unsafe fn send<F: Format, P: Path>(&mut self, batch: &mut Batch) -> usize {
        let (len, burst, first) = (batch.len(), batch.burst(), self.next);
        // Looking at a descriptor that the chip is about to write costs a cache miss, so only look
        // when the next receive needs buffers or this send needs slots.
        while (batch.cache().len() < burst || self.free() < len)
            // SAFETY: the caller's promise.
            && unsafe { self.reclaim_block::<F>(batch.cache()) }
        {}
        // SAFETY: the caller's promises. The rows that went into slots are forgotten below.
        let taken = unsafe {
            match self.queue_plain::<F, P>(batch, 0) {
                taken if taken == len => taken,
                taken => self.queue_rest::<F, P>(batch, taken),
            }
        };
        batch.forget_rows(0, taken);
        if self.next != first {
            self.ask_for_reports::<F>(first);
            self.progress.queued.store(self.next, Release);
            self.slots.tail.ring(self.index(self.next) as u32);
        }
        taken
    }

    /// Queues rows from `row` until the ring is full or wraps, or a frame needs care.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send). The caller must forget as many rows as this returns.
    #[inline(always)]
    pub unsafe fn queue_plain<F: Format, P: Path>(
        &mut self,
        batch: &mut Batch,
        row: usize,
    ) -> usize {
        let run = self.room_for(batch, row);
        // SAFETY: the caller's promises, and the run was just made.
        unsafe { self.queue_run::<F, P>(run) }
    }

    /// The rows from `row` on for which there are free slots before the ring wraps.
    #[inline(always)]
    pub fn room_for(&self, batch: &mut Batch, row: usize) -> Run {
        let index = self.index(self.next);
        let count = (batch.len() - row).min(self.free()).min(self.usable() + 1 - index);
        // SAFETY: only a pointer is taken.
        self.slots.run(index, unsafe { batch.parts_mut() }.0, row, count)
    }

    /// Queues the rows of `run` up to one that needs care, and returns how many that was.
    ///
    /// # Safety
    ///
    /// As for [`queue_plain`](Self::queue_plain). The run must be, or begin, the latest
    /// [`room_for`](Self::room_for), with nothing queued since.
    #[inline(always)]
    pub unsafe fn queue_run<F: Format, P: Path>(&mut self, run: Run) -> usize {
        // SAFETY: the slots are free and adjacent, and the rows are live and only read.
        let count = unsafe { P::fill::<F>(run) };
        self.next += count as u64;
        count
    }

    /// Queues a context descriptor, unless the chip holds it already. There must be room for it
    /// and for a frame, which must follow in the same send.
    pub fn queue_context(&mut self, context: [u64; 2]) {
        if self.context.replace(context) != Some(context) {
            self.write(context, NO_BUFFER);
        }
    }

    /// Queues one frame. There must be room.
    ///
    /// # Safety
    ///
    /// The entry must lie in an ordinary buffer of the ring's pool, which the caller gives up.
    pub unsafe fn queue_one<F: Format>(&mut self, entry: Entry) {
        let address = self.slots.pool_address + u64::from(entry.start);
        let command = F::tx_command(entry.length() as u32);
        self.write([address, command], entry.buffer);
    }

    fn write(&mut self, words: [u64; 2], shadow: u32) {
        assert!(self.free() > 0);
        let index = self.index(self.next);
        self.slots.all()[index][0].store(words[0], Relaxed);
        self.slots.all()[index][1].store(words[1], Relaxed);
        // SAFETY: the index is within the ring, whose shadow is ours alone.
        unsafe { *self.slots.shadow(index) = shadow };
        self.next += 1;
        if shadow == NO_BUFFER {
            self.plain_from = self.next;
            self.progress.not_frames.fetch_add(1, Release);
        }
    }

    #[inline(always)]
    fn second_word(&self, slot: u64) -> &AtomicU64 {
        // SAFETY: the mask keeps the index within the ring.
        unsafe { &self.slots.all().get_unchecked(self.index(slot))[1] }
    }

    #[inline(always)]
    fn shadow(&self, slot: u64) -> u32 {
        // SAFETY: the mask keeps the index within the ring, whose shadow is ours alone.
        unsafe { *self.slots.shadow(self.index(slot)) }
    }

    /// Asks for the write-backs of the slots from `first` on, whose doorbell has not been rung.
    #[inline(always)]
    fn ask_for_reports<F: Format>(&self, first: u64) {
        let (mut block_end, last) = (first | (BLOCK as u64 - 1), self.next - 1);
        while block_end < last {
            self.report::<F>(self.reporter(block_end));
            block_end += BLOCK as u64;
        }
        self.report::<F>(last);
    }

    /// A context descriptor has no write-back, but the frame after it does.
    #[inline(always)]
    fn reporter(&self, slot: u64) -> u64 {
        slot + u64::from(slot < self.plain_from && self.shadow(slot) == NO_BUFFER)
    }

    /// Asks for a write-back, in a slot whose doorbell has not been rung.
    #[inline(always)]
    fn report<F: Format>(&self, slot: u64) {
        let word = self.second_word(slot);
        word.store(word.load(Relaxed) | F::TX_REPORT, Relaxed);
    }

    #[inline(always)]
    fn is_sent<F: Format>(&self, slot: u64) -> bool {
        let sent = self.second_word(slot).load(Acquire) & F::TX_DONE == F::TX_DONE;
        barrier::after_device_write();
        sent
    }

    /// Frees the oldest block, if it has been sent.
    ///
    /// # Safety
    ///
    /// The cache must be of the ring's pool.
    #[inline(always)]
    unsafe fn reclaim_block<F: Format>(&mut self, cache: &mut Cache) -> bool {
        let last = self.clean | (BLOCK as u64 - 1);
        if last >= self.next {
            return false;
        }
        if self.clean.is_multiple_of(BLOCK as u64) && self.clean >= self.plain_from {
            let sent = self.is_sent::<F>(last);
            if sent {
                // SAFETY: the block is within the ring, and the chip is done with its buffers.
                unsafe { cache.give::<BLOCK>(&*self.slots.shadow(self.index(self.clean)).cast()) };
                self.clean = last + 1;
            }
            return sent;
        }
        let sent = self.is_sent::<F>(self.reporter(last));
        if sent {
            // SAFETY: the chip is done with these slots, and the caller's promise.
            unsafe { self.free_until(last + 1, cache) };
        }
        sent
    }

    /// Frees every buffer that is known to have been sent.
    ///
    /// # Safety
    ///
    /// The cache must be of the ring's pool.
    #[inline]
    pub unsafe fn reclaim<F: Format>(&mut self, cache: &mut Cache) {
        // SAFETY: the caller's promise, and the chip sends in order.
        unsafe {
            while self.reclaim_block::<F>(cache) {}
            if self.in_flight() > 0 && self.is_sent::<F>(self.next - 1) {
                self.free_until(self.next, cache);
            }
        }
    }

    /// # Safety
    ///
    /// The chip must be done with the slots before `end`, and the cache be of the ring's pool.
    #[inline(never)]
    unsafe fn free_until(&mut self, end: u64, cache: &mut Cache) {
        for shadow in (self.clean..end).map(|slot| self.shadow(slot)) {
            if shadow != NO_BUFFER {
                // SAFETY: the ring owned the buffer, and forgets it below.
                unsafe { cache.give_one(shadow) };
            }
        }
        self.clean = end;
    }

    /// Frees everything and goes back to slot 0. Returns how many frames had not left, going by the
    /// write-backs and by the chip's last known `head`.
    ///
    /// # Safety
    ///
    /// The device must be stopped.
    pub unsafe fn clear(&mut self, head: Option<usize>, done: u64) -> u64 {
        let behind = head.map(|head| self.index(self.next.wrapping_sub(head as u64)));
        let unsent = (self.clean..self.next)
            .rev()
            .take(behind.unwrap_or(usize::MAX))
            .take_while(|&slot| self.second_word(slot).load(Acquire) & done != done)
            .filter(|&slot| self.shadow(slot) != NO_BUFFER)
            .count() as u64;
        // SAFETY: the caller's promise, and the cache is of the ring's pool.
        unsafe { self.free_until(self.next, self.slots.pool.batch(1).cache()) };
        self.slots.all().iter().flatten().for_each(|word| word.store(0, Relaxed));
        let lap = self.next.next_multiple_of(self.mask + 1);
        self.progress.not_frames.fetch_add(unsent + lap - self.next, Relaxed);
        self.progress.queued.store(lap, Relaxed);
        (self.next, self.clean, self.context) = (lap, lap, None);
        unsent
    }
}
