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

type Entries = Vec<(&'static str, Arc<PaddedCount>)>;

/// Counts whose names turn up during the run.
#[derive(Debug, Default)]
pub(super) struct NamedCounts(Mutex<Entries>);

impl NamedCounts {
    pub fn add_to(&self, totals: &mut BTreeMap<&'static str, u64>) {
        for (name, count) in lock(&self.0).iter() {
            let total = totals.entry(name).or_default();
            *total = total.wrapping_add(count.0.get());
        }
    }
}

/// The writer's side of [`NamedCounts`], which locks only at a name's first use.
#[derive(Debug)]
pub(super) struct Tally {
    known: Entries,
    shared: Arc<NamedCounts>,
}

impl Tally {
    pub fn new(shared: &Arc<NamedCounts>) -> Self {
        Self { known: Vec::new(), shared: shared.clone() }
    }

    /// Names are told apart by address here, and merged by text in the report.
    #[inline]
    pub fn add(&mut self, name: &'static str, amount: u64) {
        match self.known.iter().find(|(known, _)| std::ptr::eq(*known, name)) {
            Some((_, count)) => count.0.add(amount),
            None => self.introduce(name, amount),
        }
    }

    #[cold]
    fn introduce(&mut self, name: &'static str, amount: u64) {
        let count = Arc::new(PaddedCount(Count(AtomicU64::new(amount))));
        lock(&self.shared.0).push((name, count.clone()));
        self.known.push((name, count));
    }
}
