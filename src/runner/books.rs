//! A worker's counts, which it alone writes and anybody reads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::lock;

/// The drop causes that the runner itself gives.
pub(crate) mod cause {
    /// The handler did not say what was to become of the frame.
    pub const UNHANDLED: &str = "unhandled";
    /// The transmit ring stayed full.
    pub const TX_RING_FULL: &str = "tx_ring_full";
    /// The port has failed, or does not exist.
    pub const TX_FAILED: &str = "tx_failed";
    /// A new frame is longer than any buffer.
    pub const TX_OVERSIZE: &str = "tx_oversize";
    /// There was no buffer for a new frame.
    pub const POOL_EMPTY: &str = "pool_empty";
}

/// A count with one writer, so that adding to it needs no locked instruction.
#[derive(Debug, Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Books {
    pub received: Count,
    pub batches: Count,
    /// Frames that a transmit queue has taken.
    pub sent: Count,
    pub created: Count,
    pub consumed: Count,
    pub sleeps: Count,
    pub cpu_nanoseconds: Count,
    pub dropped: Arc<NamedCounts>,
    pub counters: Arc<NamedCounts>,
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct PaddedCount(Count);

type Entry = (&'static str, Arc<PaddedCount>);

/// Counts whose names turn up during the run.
#[derive(Debug, Default)]
pub(super) struct NamedCounts(Mutex<Vec<Entry>>);

impl NamedCounts {
    pub fn add_to(&self, totals: &mut BTreeMap<&'static str, u64>) {
        for (name, count) in lock(&self.0).iter() {
            let total = totals.entry(name).or_default();
            *total = total.wrapping_add(count.0.get());
        }
    }
}

/// The writer's side of [`NamedCounts`], which locks only at a name's first use.
///
/// Names are told apart by address here, and merged by text in the report.
#[derive(Debug)]
pub(super) struct Tally {
    /// A hash table with linear probing, whose size is a power of two and which stays mostly empty.
    slots: Box<[Option<Entry>]>,
    shared: Arc<NamedCounts>,
}

impl Tally {
    const SLOTS_PER_NAME: usize = 4;

    pub fn new(shared: &Arc<NamedCounts>) -> Self {
        Self { slots: Box::new([None]), shared: shared.clone() }
    }

    #[inline]
    pub fn add(&mut self, name: &'static str, amount: u64) {
        match self.slots.get(self.home_of(name)) {
            Some(Some((known, count))) if std::ptr::eq(*known, name) => count.0.add(amount),
            _ => self.add_further_on(name, amount),
        }
    }

    #[inline]
    fn home_of(&self, name: &str) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let hash = (name.as_ptr().addr() as u64).wrapping_mul(GOLDEN_RATIO) >> 32;
        hash as usize & self.slots.len().wrapping_sub(1)
    }

    /// The slot that holds `name`, or else the empty one where it belongs.
    fn slot_of(&self, name: &str) -> usize {
        let mut slot = self.home_of(name);
        while self.slots[slot].as_ref().is_some_and(|(known, _)| !std::ptr::eq(*known, name)) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline(never)]
    fn add_further_on(&mut self, name: &'static str, amount: u64) {
        match &self.slots[self.slot_of(name)] {
            Some((_, count)) => count.0.add(amount),
            None => self.introduce(name, amount),
        }
    }

    #[cold]
    fn introduce(&mut self, name: &'static str, amount: u64) {
        let shared = self.shared.clone();
        let mut all = lock(&shared.0);
        all.push((name, Arc::new(PaddedCount(Count(AtomicU64::new(amount))))));
        let size = (all.len() * Self::SLOTS_PER_NAME).next_power_of_two();
        let mut missing = &all[all.len() - 1..];
        if size > self.slots.len() {
            (self.slots, missing) = (vec![None; size].into(), &all[..]);
        }
        for entry in missing {
            self.slots[self.slot_of(entry.0)] = Some(entry.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_of_names_keep_their_counts_and_are_found_at_once() {
        let names: Vec<&'static str> =
            (0..3000).map(|number| &*format!("n{number}").leak()).collect();
        let shared = Arc::default();
        let mut tally = Tally::new(&shared);
        for _ in 0..3 {
            names.iter().zip(1..).for_each(|(name, amount)| tally.add(name, amount));
        }
        // These share their address, or their text, with another name.
        tally.add(&names[100][..2], 7);
        tally.add(&names[100][..1], 5);

        let mut totals = BTreeMap::new();
        shared.add_to(&mut totals);
        assert_eq!((totals.len(), totals["n"], totals["n1"]), (3001, 5, 3 * 2 + 7));
        assert!(names.iter().zip(1..).skip(2).all(|(name, amount)| totals[name] == 3 * amount));
        let mask = tally.slots.len() - 1;
        let detour = |name| tally.slot_of(name).wrapping_sub(tally.home_of(name)) & mask;
        assert!(names.iter().map(|name| detour(name)).sum::<usize>() < 4 * names.len());
    }
}
