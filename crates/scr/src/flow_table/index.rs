//! Buckets that grow with the table, a little with each insert.
//!
//! The larger set of buckets is built beside the one in use, which answers every look-up until the
//! new one is complete. So look-ups know nothing of growth, and no insert waits for it.

use super::buckets::Buckets;

const FIRST_BUCKETS: usize = 64;
/// What one insert does for the larger set. Growth starts at 2.5 entries for each bucket, and at
/// this pace it has ended before there are 3.
const BUCKETS_PER_STEP: usize = 64;
const ENTRIES_PER_STEP: usize = 8;

#[derive(Clone)]
struct Growth {
    buckets: Buckets,
    /// The new buckets have the entries at all places below this one.
    copied: usize,
}

#[derive(Clone)]
pub(super) struct Index {
    pub(super) buckets: Buckets,
    growth: Option<Growth>,
}

impl Index {
    pub(super) fn new() -> Self {
        let mut buckets = Buckets::reserve(FIRST_BUCKETS);
        buckets.prepare(FIRST_BUCKETS);
        Self { buckets, growth: None }
    }

    pub(super) fn insert(&mut self, hash: u64, place: usize) {
        self.buckets.insert(hash, place);
        if let Some(growth) = self.growth.as_mut().filter(|growth| place < growth.copied) {
            growth.buckets.insert(hash, place);
        }
    }

    pub(super) fn remove(&mut self, hash: u64, place: usize) {
        self.buckets.remove(hash, place);
        if let Some(growth) = self.growth.as_mut().filter(|growth| place < growth.copied) {
            growth.buckets.remove(hash, place);
        }
    }

    /// Takes a step, if one is due, for a table that now has `len` entries of at most `capacity`.
    pub(super) fn grow(&mut self, len: usize, capacity: usize, hash_at: impl Fn(usize) -> u64) {
        let count = self.buckets.count();
        if self.growth.is_none() && 2 * len > 5 * count && capacity > 3 * count {
            self.growth = Some(Growth { buckets: Buckets::reserve(2 * count), copied: 0 });
        }
        let Some(growth) = &mut self.growth else { return };
        if growth.buckets.prepare(BUCKETS_PER_STEP) {
            for place in (growth.copied..len).take(ENTRIES_PER_STEP) {
                growth.buckets.insert(hash_at(place), place);
                growth.copied += 1;
            }
            if let Some(complete) = self.growth.take_if(|growth| growth.copied >= len) {
                self.buckets = complete.buckets;
            }
        }
    }
}
