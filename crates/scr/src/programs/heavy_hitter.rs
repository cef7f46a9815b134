//! Bytes per flow, against a threshold.

use std::time::Duration;

use super::DEFAULT_CAPACITY;
use crate::packet::{Flow, Headers};
use crate::{FlowTable, Program, Stamp};

/// Settings of [`HeavyHitter`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeavyHitterConfig {
    /// The bytes, counted in whole frames, from which a flow is heavy. Default 1,000,000.
    pub threshold: u64,
    /// How long a silent flow is remembered. Default 60 s.
    pub idle_timeout: Duration,
    /// The most flows remembered. Default 65,536.
    pub capacity: usize,
}

impl Default for HeavyHitterConfig {
    fn default() -> Self {
        let idle_timeout = Duration::from_secs(60);
        Self { threshold: 1_000_000, idle_timeout, capacity: DEFAULT_CAPACITY }
    }
}

/// A heavy-hitter monitor. Its verdict is whether the frame's flow has reached the threshold.
///
/// Its control event is a new threshold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeavyHitter {
    threshold: u64,
    bytes: FlowTable<Flow, u64>,
}

impl HeavyHitter {
    /// A monitor that has seen nothing.
    pub fn new(config: &HeavyHitterConfig) -> Self {
        Self {
            threshold: config.threshold,
            bytes: FlowTable::new(config.capacity, config.idle_timeout),
        }
    }

    /// The heavy flows, each with its bytes.
    pub fn heavy(&self) -> impl Iterator<Item = (Flow, u64)> {
        let flows = self.bytes.iter().map(|(&flow, &bytes)| (flow, bytes));
        flows.filter(|&(_, bytes)| bytes >= self.threshold)
    }

    /// The number of flows remembered.
    pub fn tracked(&self) -> usize {
        self.bytes.iter().count()
    }
}

impl Default for HeavyHitter {
    fn default() -> Self {
        Self::new(&HeavyHitterConfig::default())
    }
}

impl Program for HeavyHitter {
    type Event = (Flow, u32);
    type Verdict = bool;
    type Control = u64;

    #[inline(always)]
    fn event(frame: &[u8], _port: usize) -> Option<Self::Event> {
        Some((Headers::parse(frame)?.flow, frame.len().try_into().ok()?))
    }

    #[inline]
    fn prefetch(&self, events: &[Self::Event]) {
        self.bytes.prefetch(events.iter().map(|(flow, _)| flow));
    }

    #[inline(always)]
    fn apply(&mut self, &(flow, length): &Self::Event, stamp: Stamp) -> bool {
        let bytes = self.bytes.entry(flow, stamp.time(), || 0);
        *bytes = bytes.saturating_add(length.into());
        *bytes >= self.threshold
    }

    fn tick(&mut self, stamp: Stamp) {
        self.bytes.expire(stamp.time());
    }

    fn control(&mut self, threshold: &u64, _stamp: Stamp) {
        self.threshold = *threshold;
    }
}
