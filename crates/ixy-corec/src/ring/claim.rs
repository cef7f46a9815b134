//! The slots that one receive took.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::protocol::Ids;

/// Tells one receive queue from every other in the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueId(
    /// A serial number, above the logarithm of the ring's size.
    u64,
);

impl QueueId {
    pub(crate) fn new(ring_size: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed) << 8 | u64::from(ring_size.ilog2()))
    }

    pub(crate) fn ring_size(self) -> usize {
        1 << (self.0 & 0xff)
    }
}

/// A run of ring slots that one thread took from a queue.
///
/// Each slot has an id, one more than the slot before; after `u64::MAX` comes 0. A queue's claims
/// cover its ids with no gap and no overlap, also over a reset. A slot yields zero or more frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim {
    queue: QueueId,
    start: u64,
    end: u64,
}

impl Claim {
    pub(crate) const NONE: Self = Self { queue: QueueId(0), start: 0, end: 0 };

    /// Empties the claim, ahead of a receive from `queue`.
    #[inline]
    pub(crate) fn begin(&mut self, queue: QueueId) {
        *self = Self { queue, ..Self::NONE };
    }

    #[inline]
    pub(crate) fn set(&mut self, ids: Ids) {
        (self.start, self.end) = (ids.start, ids.end);
    }

    /// Adds `next` if that begins where this one ends, and says whether it does.
    pub(crate) fn extend(&mut self, next: Self) -> bool {
        let follows = (self.queue, self.end) == (next.queue, next.start);
        if follows {
            self.end = next.end;
        }
        follows
    }

    /// The queue that it is from.
    #[inline]
    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// The first id.
    #[inline]
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The id after the last, where the queue's next claim starts.
    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many ids it covers; at least one.
    #[inline]
    pub fn slots(&self) -> u64 {
        self.end.wrapping_sub(self.start)
    }

    /// The lap of the ring that its first id belongs to.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.start / self.queue.ring_size() as u64
    }
}
