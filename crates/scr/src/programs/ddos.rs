//! Packets per source, against a limit.

use std::time::Duration;

use super::{Action, DEFAULT_CAPACITY};
use crate::packet::{Address, Headers};
use crate::program::nanos;
use crate::{FlowTable, Program, Stamp};

/// Settings of [`Ddos`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DdosConfig {
    /// The packets that a source may send in one window. Default 100,000.
    pub limit: u64,
    /// The length of a window, which starts with the source's first packet. Default 1 s.
    pub window: Duration,
    /// The most sources remembered. Default 65,536.
    pub capacity: usize,
}

impl Default for DdosConfig {
    fn default() -> Self {
        Self { limit: 100_000, window: Duration::from_secs(1), capacity: DEFAULT_CAPACITY }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Window {
    start: u64,
    packets: u64,
}

/// A DDoS mitigator: drops what a source sends beyond its limit, until its window ends.
///
/// Its control event pardons a source, whose count starts again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ddos {
    limit: u64,
    window: u64,
    sources: FlowTable<Address, Window>,
}

impl Ddos {
    /// A mitigator that has seen nothing.
    pub fn new(config: &DdosConfig) -> Self {
        let sources = FlowTable::new(config.capacity, config.window);
        Self { limit: config.limit, window: nanos(config.window), sources }
    }

    /// The sources over the limit, each with the packets of its latest window.
    pub fn blocked(&self) -> impl Iterator<Item = (Address, u64)> {
        let counts = self.sources.iter().map(|(&source, window)| (source, window.packets));
        counts.filter(|&(_, packets)| packets > self.limit)
    }

    /// The number of sources remembered.
    pub fn tracked(&self) -> usize {
        self.sources.iter().count()
    }
}

impl Default for Ddos {
    fn default() -> Self {
        Self::new(&DdosConfig::default())
    }
}

impl Program for Ddos {
    type Event = Address;
    type Verdict = Action;
    type Control = Address;

    #[inline(always)]
    fn event(frame: &[u8], _port: usize) -> Option<Address> {
        Some(Headers::parse(frame)?.flow.source)
    }

    #[inline]
    fn prefetch(&self, sources: &[Self::Event]) {
        self.sources.prefetch(sources);
    }

    #[inline(always)]
    fn apply(&mut self, source: &Address, stamp: Stamp) -> Action {
        let fresh = || Window { start: stamp.time(), packets: 0 };
        let window = self.sources.entry(*source, stamp.time(), fresh);
        if stamp.time().saturating_sub(window.start) >= self.window {
            *window = fresh();
        }
        window.packets += 1;
        Action::pass_if(window.packets <= self.limit)
    }

    fn tick(&mut self, stamp: Stamp) {
        self.sources.expire(stamp.time());
    }

    fn control(&mut self, pardoned: &Address, _stamp: Stamp) {
        self.sources.remove(pardoned);
    }
}
