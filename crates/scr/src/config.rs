//! Settings of a group of replicas.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Error;
use crate::program::nanos;

/// Settings that all replicas of a program share.
///
/// ```
/// let mut config = ixy_scr::Config::default();
/// config.in_turns = true;
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The first id of each receive queue, for claims that do not
    /// [state it themselves](crate::log::Claim::with_first_id) as the runner's do. Default: one
    /// queue, from 0.
    pub first_ids: Vec<u64>,
    /// Keep one copy of the state, at which the workers take turns in the order of their claims.
    /// The results are the same. Nothing is replayed and memory is spent once, but only one worker
    /// applies events at a time, and one that stalls in its turn stops them all. Default off.
    pub in_turns: bool,
    /// What is added to the workers' clock. A run that goes on from a
    /// [snapshot](crate::log::Controller::snapshot_with_time) needs it, since the deadlines in
    /// that are times of the old run. By default nothing is added, except that the runner's
    /// `scr::start` keeps one clock for all the runs of a process.
    pub start_time: Option<Duration>,
    /// How long a replica waits for a stalled peer before it goes on without it, at the price of
    /// that peer's packets. Default 1 s.
    pub patience: Duration,
    /// Roughly how many events a replica may fall behind before it is put out, from 16 to 2^24.
    /// Small batches count as eight events. Default 131,072.
    pub log_events: usize,
    /// The time between ticks. Default 100 ms.
    pub tick_interval: Duration,
    /// The source of [`Stamp::random`](crate::Stamp::random). Default: random.
    pub seed: u64,
    /// The number of the first frame of a [`spray::Sequencer`](crate::spray::Sequencer). Default 0.
    pub first_sequence: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            first_ids: vec![0],
            in_turns: false,
            start_time: None,
            patience: Duration::from_secs(1),
            log_events: 1 << 17,
            tick_interval: Duration::from_millis(100),
            seed: random_seed(),
            first_sequence: 0,
        }
    }
}

impl Config {
    pub(crate) fn start_nanos(&self) -> u64 {
        self.start_time.map_or(0, nanos)
    }

    pub(crate) fn validate(&self, replicas: usize) -> Result<(), Error> {
        within("the number of replicas", replicas, 1..=128)?;
        within("the number of queues (first_ids)", self.first_ids.len(), 1..=1 << 16)?;
        within("log_events", self.log_events, 16..=1 << 24)
    }
}

pub(crate) fn within(
    setting: &'static str,
    value: usize,
    allowed: RangeInclusive<usize>,
) -> Result<(), Error> {
    if allowed.contains(&value) { Ok(()) } else { Err(Error::Setting { setting, value, allowed }) }
}

pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one(0)
}
