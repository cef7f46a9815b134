//! A rate and a burst per flow.

use std::time::Duration;

use super::{Action, DEFAULT_CAPACITY};
use crate::packet::{Flow, Headers};
use crate::program::nanos;
use crate::{FlowTable, Program, Stamp};

/// Settings of [`TokenBucket`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenBucketConfig {
    /// The time that one token takes to arrive. Default 1024 ns.
    pub interval: Duration,
    /// The tokens in a full bucket. The frames of a batch share one stamp, so no more than this
    /// many of one flow pass per batch. Default 16.
    pub depth: u32,
    /// How long a silent flow is remembered, if its bucket has filled by then. Default 10 s.
    pub idle_timeout: Duration,
    /// The most flows remembered. Default 65,536.
    pub capacity: usize,
}

impl Default for TokenBucketConfig {
    fn default() -> Self {
        Self {
            interval: Duration::from_nanos(1024),
            depth: 16,
            idle_timeout: Duration::from_secs(10),
            capacity: DEFAULT_CAPACITY,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Bucket {
    /// When it will be full again. Keeping a time, not a count, loses no fraction of a token.
    full_at: u64,
    dropped: u64,
}

/// A token-bucket policer: each packet takes a token from its flow's bucket, or is dropped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenBucket {
    interval: u64,
    time_to_fill: u64,
    buckets: FlowTable<Flow, Bucket>,
}

impl TokenBucket {
    /// A policer whose buckets are all full.
    pub fn new(config: &TokenBucketConfig) -> Self {
        let time_to_fill = config.interval.saturating_mul(config.depth);
        Self {
            interval: nanos(config.interval),
            time_to_fill: nanos(time_to_fill),
            buckets: FlowTable::new(config.capacity, config.idle_timeout.max(time_to_fill)),
        }
    }

    /// The flows that have lost packets, each with how many.
    pub fn policed(&self) -> impl Iterator<Item = (Flow, u64)> {
        let flows = self.buckets.iter().map(|(&flow, bucket)| (flow, bucket.dropped));
        flows.filter(|&(_, dropped)| dropped > 0)
    }

    /// The number of flows remembered.
    pub fn tracked(&self) -> usize {
        self.buckets.iter().count()
    }
}

impl Default for TokenBucket {
    fn default() -> Self {
        Self::new(&TokenBucketConfig::default())
    }
}

impl Program for TokenBucket {
    type Event = Flow;
    type Verdict = Action;
    type Control = ();

    #[inline(always)]
    fn event(frame: &[u8], _port: usize) -> Option<Flow> {
        Some(Headers::parse(frame)?.flow)
    }

    #[inline]
    fn prefetch(&self, flows: &[Self::Event]) {
        self.buckets.prefetch(flows);
    }

    #[inline(always)]
    fn apply(&mut self, flow: &Flow, stamp: Stamp) -> Action {
        let now = stamp.time();
        let bucket = self.buckets.entry(*flow, now, Bucket::default);
        let full_at = bucket.full_at.max(now).saturating_add(self.interval);
        let has_token = full_at - now <= self.time_to_fill;
        if has_token {
            bucket.full_at = full_at;
        } else {
            bucket.dropped += 1;
        }
        Action::pass_if(has_token)
    }

    fn tick(&mut self, stamp: Stamp) {
        self.buckets.expire(stamp.time());
    }
}
