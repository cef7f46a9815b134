//! The choice of steering.

use std::time::Duration;

use super::buckets::BUCKETS;
use crate::{Batch, Error, ErrorKind, FlowDirector, PortConfig, Result, Rss};

const LONGEST_SETTLING: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_micros(10);
const MOST_HELD: usize = 1 << 20;

/// Which worker gets which frame.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steer {
    /// All workers serve all queues. No frame waits while a worker is idle, but any worker may get
    /// any flow.
    #[default]
    Shared,
    /// Each worker has a queue of its own on every port. A flow stays with one worker and in order,
    /// and waits for that worker however idle the others are.
    Fixed,
    /// Like `Fixed`, but buckets of flows move from busy workers to idle ones, in order and with
    /// their [state](crate::Context::bucket_state). It needs ports whose RSS table can be set.
    ///
    /// Frames that were held during a move reach the handler in batches that have no claim. The run
    /// owns the RSS settings, so do not call [`set_rss`](crate::PortControl::set_rss) meanwhile.
    Balanced(Balancing),
}

/// The settings of [`Steer::Balanced`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Balancing {
    /// How often the workers' loads are compared, from 10 µs. Default 10 ms.
    pub interval: Duration,
    /// The longest that a card takes from choosing a frame's queue to showing it in that ring, up to
    /// 1 s. A frame that takes longer during a move is dropped as `bucket_gone`. Default 200 µs.
    pub settling_time: Duration,
    /// The most frames that a worker holds for buckets on their way to it. Further ones are dropped
    /// as `bucket_hold_full`. If all ports are software NICs and
    /// [`tx_timeout`](crate::RunnerBuilder::tx_timeout) is not zero, the worker stops receiving
    /// instead, so that no frame of a capture is lost. Default 2,048.
    pub max_held: usize,
}

impl Default for Balancing {
    fn default() -> Self {
        let (interval, settling_time) = (Duration::from_millis(10), Duration::from_micros(200));
        Self { interval, settling_time, max_held: 2048 }
    }
}

impl Balancing {
    pub(in crate::runner) fn check(&self, ports: &PortConfig) -> Result<()> {
        let has_long_table = ports.rss.as_ref().is_some_and(|rss| rss.table.len() > BUCKETS);
        let mistakes = [
            (self.interval < SHORTEST_INTERVAL, "`interval` is too short", "give it 10 µs or more"),
            (
                self.settling_time > LONGEST_SETTLING,
                "`settling_time` is too long",
                "give it up to 1 s",
            ),
            (
                !(1..=MOST_HELD).contains(&self.max_held),
                "`max_held` is out of range",
                "give it 1 to 1048576",
            ),
            (has_long_table, "the RSS table is too long", "give it at most 128 entries"),
        ];
        match mistakes.into_iter().find(|mistake| mistake.0) {
            Some((_, cause, remedy)) => Err(refusal(cause, remedy)),
            None if ports.flow_director != FlowDirector::Off => Err(Self::rival_steering()),
            None => Ok(()),
        }
    }

    pub(in crate::runner) fn rival_steering() -> Error {
        refusal("the card steers single flows itself", "turn that off, or use fixed steering")
    }

    /// The buffers that one worker needs for holding.
    pub(in crate::runner) fn buffers(&self, burst: usize) -> usize {
        self.max_held + burst + Batch::buffers(burst)
    }

    /// The user's RSS settings, with an entry for every bucket.
    pub(in crate::runner) fn first_rss(chosen: Option<Rss>, workers: usize) -> Rss {
        let mut rss = chosen.unwrap_or_default();
        if rss.table.is_empty() {
            rss.table = (0..workers as u16).collect();
        }
        rss.table = rss.table.iter().copied().cycle().take(BUCKETS).collect();
        rss
    }
}

fn refusal(cause: &str, remedy: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, "balanced steering", cause).with_remedy(remedy)
}
