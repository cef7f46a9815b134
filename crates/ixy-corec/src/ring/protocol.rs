//! The protocol by which any number of threads share one receive ring. It knows no device.
//!
//! It follows COREC (Faltelli et al., 2024): every slot has a 64-bit id whose high bits are its
//! epoch, one compare-and-swap claims a run of ids, and a bitmap marks the slots that are done.
//! `docs/shared-queue.md` gives the rules, and the reason for each.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::sync::AtomicU64;

/// One thread's access to the slots behind a [`Ring`], for the length of one receive.
pub(crate) trait Slots: HandBack {
    /// The length of the unbroken run of ready slots from `index`, at most `limit`, for which
    /// replacement buffers are in hand. The run never wraps. Others may be rewriting the slots, so
    /// nothing else that is read here counts.
    fn ready(&mut self, index: usize, limit: usize) -> usize;

    /// Takes and refills `count` slots from `index`, which are now the caller's alone. The first
    /// has the id `id`. Must not panic, or the ring stops.
    fn take(&mut self, id: u64, index: usize, count: usize);
}

/// The last step of a claim, which may fall to another thread than the one that made it.
pub(crate) trait HandBack {
    /// Gives the finished ids `from..to` back to the device. Both are multiples of the granule.
    /// Calls come one at a time and in order, after everything that `take` did to those slots.
    fn hand_back(&mut self, from: u64, to: u64);
}

/// Ids from `start` up to `end`, which may have wrapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ids {
    pub start: u64,
    pub end: u64,
}

impl Ids {
    pub fn none_at(id: u64) -> Self {
        Self { start: id, end: id }
    }

    pub fn len(self) -> u64 {
        self.end.wrapping_sub(self.start)
    }
}

pub(crate) struct Ring {
    cursors: CachePadded<Cursors>,
    /// A bit for each slot that finished out of turn and has not been released.
    done: Box<[AtomicU64]>,
    size: u64,
    granule: u64,
    /// The ids that resets skipped since the last claim. The next claim includes them.
    skipped_start: AtomicU64,
    skipped_end: AtomicU64,
}

/// A receive writes both in quick succession, so they share a cache line.
struct Cursors {
    /// The first id that nobody has claimed.
    claimed: AtomicU64,
    /// The first id that has not been released, shifted left, and `SWEEPING`.
    ///
    /// Every change is a read-modify-write. Of two threads that finish at once, the later one
    /// thereby sees what the earlier one marked or released, and so no release is lost.
    released: AtomicU64,
}

/// One thread is clearing marks and handing their slots back.
const SWEEPING: u64 = 1;

/// The claim that keeps everybody out of a ring.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Closed(pub Ids);

impl Ring {
    /// A ring of `size` slots that hands them back in multiples of `granule`. Both are powers of
    /// two, and `first_id` is a multiple of `granule`.
    pub fn new(size: usize, granule: usize, first_id: u64) -> Self {
        assert!(size.is_power_of_two() && granule.is_power_of_two() && granule <= size);
        assert!(first_id.is_multiple_of(granule as u64));
        let (claimed, released) = (AtomicU64::new(first_id), AtomicU64::new(first_id << 1));
        Self {
            cursors: CachePadded::new(Cursors { claimed, released }),
            done: (0..size.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            size: size as u64,
            granule: granule as u64,
            skipped_start: AtomicU64::new(first_id),
            skipped_end: AtomicU64::new(first_id),
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// The slot that holds `id`.
    #[inline]
    pub fn index(&self, id: u64) -> usize {
        (id & (self.size - 1)) as usize
    }

    /// The slot for a NIC's tail register once everything before `to` is handed back: the last
    /// refilled one, since a tail that meets the head tells the NIC that it owns nothing.
    #[inline]
    pub fn tail(&self, to: u64) -> usize {
        self.index(to.wrapping_sub(1))
    }

    /// The first unclaimed id.
    #[inline(always)]
    pub fn next_id(&self) -> u64 {
        self.cursors.claimed.load(Acquire)
    }

    /// The first unclaimed id, and how many slots from there on may be examined.
    ///
    /// A claimed slot looks ready until it is refilled, so a scan must never come round to one
    /// that has not been handed back.
    #[inline(always)]
    pub fn window(&self) -> (u64, usize) {
        let claimed = self.next_id();
        (claimed, self.room_from(claimed))
    }

    /// How many ids from `claimed` on can be claimed before they meet those of the lap before.
    #[inline(always)]
    pub(super) fn room_from(&self, claimed: u64) -> usize {
        let handed_back = (self.cursors.released.load(Acquire) >> 1) & !(self.granule - 1);
        // `released` lacks the id's top bit, so the difference is a signed 63-bit number.
        let room = (handed_back.wrapping_add(self.size).wrapping_sub(claimed) << 1).cast_signed();
        (room >> 1).max(0) as usize
    }

    /// Claims, takes and releases up to `limit` ready slots. Never waits for another thread.
    #[inline(always)]
    pub fn receive(&self, limit: usize, slots: &mut impl Slots) -> Option<Ids> {
        loop {
            let start = self.next_id();
            let ids = self.try_receive(start, limit, slots);
            // Slots also look empty once a quicker thread has taken them.
            if ids.is_some() || self.next_id() == start {
                return ids;
            }
        }
    }

    /// One attempt at [`receive`](Self::receive). It fails if `start`, which is from
    /// [`next_id`](Self::next_id), has been claimed since.
    #[inline(always)]
    pub fn try_receive(&self, start: u64, limit: usize, slots: &mut impl Slots) -> Option<Ids> {
        let (index, room) = (self.index(start), self.room_from(start));
        let count = slots.ready(index, limit.min(room).min(self.size() - index));
        if count == 0 {
            return None;
        }
        let end = start.wrapping_add(count as u64);
        self.cursors.claimed.compare_exchange(start, end, AcqRel, Relaxed).ok()?;
        slots.take(start, index, count);
        let follows_reset = start == self.skipped_end.load(Relaxed);
        let first = if follows_reset { self.skipped_start.load(Relaxed) } else { start };
        self.release(start, end, slots);
        Some(Ids { start: first, end })
    }

    /// Finishes a claim that does not pass the end of the ring.
    #[inline(always)]
    pub(super) fn release(&self, start: u64, end: u64, slots: &mut impl HandBack) {
        // The oldest claim needs neither marks nor a lock: nobody can pass its unmarked slots.
        if self.cursors.released.load(Acquire) == start << 1 {
            self.advance(start, end, slots);
            if self.is_marked(end) {
                self.sweep(end, slots);
            }
        } else {
            self.release_out_of_turn(start, end, slots);
        }
    }

    #[inline(always)]
    fn advance(&self, start: u64, end: u64, slots: &mut impl HandBack) {
        let (from, to) = (start & !(self.granule - 1), end & !(self.granule - 1));
        if from != to {
            slots.hand_back(from, to);
        }
        self.cursors.released.swap(end << 1, AcqRel);
    }

    #[inline(never)]
    fn release_out_of_turn(&self, start: u64, end: u64, slots: &mut impl HandBack) {
        let mut id = start;
        while id != end {
            let (word, bit) = self.mark_of(id);
            let count = end.wrapping_sub(id).min(64 - bit);
            word.fetch_or(ones(count) << bit, Release);
            id = id.wrapping_add(count);
        }
        let released = self.cursors.released.fetch_add(0, AcqRel);
        if released & SWEEPING == 0 {
            // It is at most a lap from `start`, which supplies the id's top bit.
            let distance = released.wrapping_sub(start << 1).cast_signed() >> 1;
            self.sweep(start.wrapping_add_signed(distance), slots);
        }
    }

    /// Releases the marked slots from `start` on, unless somebody else has begun to.
    #[inline(never)]
    fn sweep(&self, mut start: u64, slots: &mut impl HandBack) {
        let released = &self.cursors.released;
        while self.is_marked(start)
            && released.compare_exchange(start << 1, start << 1 | SWEEPING, AcqRel, Relaxed).is_ok()
        {
            let mut end = start;
            loop {
                let (word, bit) = self.mark_of(end);
                let count = u64::from((word.load(Acquire) >> bit).trailing_ones());
                if count == 0 {
                    break;
                }
                word.fetch_and(!(ones(count) << bit), Relaxed);
                end = end.wrapping_add(count);
            }
            self.advance(start, end, slots);
            start = end;
        }
    }

    #[inline(always)]
    fn is_marked(&self, id: u64) -> bool {
        let (word, bit) = self.mark_of(id);
        word.load(Relaxed) >> bit & 1 != 0
    }

    #[inline(always)]
    fn mark_of(&self, id: u64) -> (&AtomicU64, u64) {
        let index = self.index(id);
        (&self.done[index / 64], index as u64 % 64)
    }

    /// How many ids have been released since `origin`.
    pub fn released_since(&self, origin: u64) -> u64 {
        self.cursors.released.load(Acquire).wrapping_sub(origin << 1) >> 1
    }

    /// Keeps new claims out, by claiming more than a lap. The ring must be open.
    pub fn close(&self) -> Closed {
        let lap_after = |id: u64| id.wrapping_add(2 * self.size - 1) & !(self.size - 1);
        let (Ok(start) | Err(start)) =
            self.cursors.claimed.fetch_update(AcqRel, Acquire, |id| Some(lap_after(id)));
        Closed(Ids { start, end: lap_after(start) })
    }

    /// Whether every claim from before the closing is over. The slots are then the closer's.
    pub fn is_idle(&self, closed: Closed) -> bool {
        self.cursors.released.load(Acquire) == closed.0.start << 1
    }

    /// Opens the ring as it was; the closer must not have touched the slots.
    pub fn resume(&self, closed: Closed) {
        self.cursors.claimed.swap(closed.0.start, AcqRel);
    }

    /// Opens an idle ring at slot 0 of a later epoch. The device must own every slot afresh.
    pub fn restart(&self, closed: Closed) {
        if self.skipped_end.load(Relaxed) != closed.0.start {
            self.skipped_start.store(closed.0.start, Relaxed);
        }
        self.skipped_end.store(closed.0.end, Relaxed);
        self.cursors.released.swap(closed.0.end << 1, AcqRel);
    }
}

/// `count` is from 1 to 64.
#[inline]
fn ones(count: u64) -> u64 {
    u64::MAX >> (64 - count)
}
