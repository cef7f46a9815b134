//! What a scheduler reports.

use std::time::Duration;

/// A scheduler's totals since it was made.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Short and long sleeps.
    pub sleeps: u64,
    /// Waits on an idle source.
    pub parks: u64,
    /// The CPU time of all workers, at most a few batches or a millisecond out of date. Zero if
    /// the clock does not know it.
    pub cpu_time: Duration,
    /// The time since the scheduler was made.
    pub elapsed: Duration,
    /// The figures of each queue.
    pub queues: Vec<QueueStats>,
}

impl Stats {
    /// The workers' CPU use, where 1 is a whole core.
    pub fn cpu_use(&self) -> f64 {
        if self.elapsed.is_zero() { 0.0 } else { self.cpu_time.div_duration_f64(self.elapsed) }
    }
}

/// The figures of one queue. A *cycle* is a vacation and the busy period after it; time spent
/// parked is in neither.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct QueueStats {
    /// The current estimate of the share of time in which the queue is being served, from 0 to 1.
    pub load: f64,
    /// The current short timeout.
    pub short_timeout: Duration,
    /// Items polled.
    pub items: u64,
    /// Cycles completed.
    pub cycles: u64,
    /// The sum of their vacations.
    pub vacation_time: Duration,
    /// The sum of their busy periods.
    pub busy_time: Duration,
    /// Tries for the queue's lock that succeeded.
    pub won_races: u64,
    /// Tries that found another thread serving the queue.
    pub lost_races: u64,
    /// Lost races after which the loser joined in.
    pub joins: u64,
}

impl QueueStats {
    /// The mean vacation, or zero before the first.
    pub fn mean_vacation(&self) -> Duration {
        self.vacation_time.div_f64(self.cycles.max(1) as f64)
    }

    /// The mean busy period, or zero before the first.
    pub fn mean_busy_period(&self) -> Duration {
        self.busy_time.div_f64(self.cycles.max(1) as f64)
    }
}
