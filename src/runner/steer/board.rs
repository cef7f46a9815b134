//! What the balancer and the workers tell each other.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::buckets::{BUCKETS, State};
use super::plan::Move;
use super::settings::Balancing;
use crate::runner::books::Count;
use crate::{Rss, lock};

pub(in crate::runner) struct Board {
    pub(super) settings: Balancing,
    pub(super) first_rss: Rss,
    /// A worker whose hold is full stops receiving, and drops nothing.
    pub(super) is_lossless: bool,
    /// For each worker, the frames that it has received in each bucket.
    pub(super) arrivals: Vec<Arrivals>,
    /// Grows with each change of the round. Workers take the lock only when it has.
    edition: AtomicU64,
    round: Mutex<Round>,
}

#[repr(align(128))]
pub(super) struct Arrivals(pub [Count; BUCKETS]);

/// The moves under way. The next ones are planned when none is left.
#[derive(Default)]
pub(super) struct Round {
    pub moves: Vec<(Move, Stage)>,
    /// A worker has left, so the run is ending and no more moves begin.
    pub is_last: bool,
}

pub(super) enum Stage {
    /// The card may still put the bucket's frames into the old worker's ring.
    Announced,
    /// It has put in the last.
    Settled,
    /// The old worker has handled the last.
    HandedOver(State),
}

impl Board {
    pub fn new(settings: Balancing, first_rss: Rss, workers: usize, is_lossless: bool) -> Self {
        let arrivals = (0..workers).map(|_| Arrivals(std::array::from_fn(|_| Count::default())));
        let (edition, round) = Default::default();
        Self { settings, first_rss, is_lossless, arrivals: arrivals.collect(), edition, round }
    }

    /// The worker that a bucket starts with.
    pub fn first_owner(&self, bucket: usize) -> usize {
        self.first_rss.table[bucket].into()
    }

    pub fn is_moving(&self) -> bool {
        self.with_round(|round| !round.moves.is_empty())
    }

    #[inline]
    pub(super) fn edition(&self) -> u64 {
        self.edition.load(Ordering::Acquire)
    }

    /// Uses the round in a way that no worker needs to hear of.
    pub(super) fn with_round<T>(&self, work: impl FnOnce(&mut Round) -> T) -> T {
        work(&mut lock(&self.round))
    }

    /// Changes the round, so that every worker looks at it again.
    pub(super) fn publish<T>(&self, change: impl FnOnce(&mut Round) -> T) -> T {
        let result = self.with_round(change);
        self.edition.fetch_add(1, Ordering::SeqCst);
        result
    }
}
