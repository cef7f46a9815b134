//! The scheduler's settings.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Error;

const VACATIONS: RangeInclusive<Duration> = Duration::from_micros(1)..=Duration::from_secs(1);
const LEAST_DEFAULT_LONG_TIMEOUT: Duration = Duration::from_micros(500);
/// Backups join in only when their long timeout ends, so its default must not grow with their number.
const MOST_THREADS_COUNTED: usize = 3;
const LONGEST_LONG_TIMEOUT: Duration = Duration::from_secs(3600);

/// Settings of a [`Scheduler`](crate::Scheduler).
///
/// ```
/// let mut config = ixy_metronome::Config::default();
/// config.vacation = std::time::Duration::from_micros(200);
/// config.join_in = false;
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The mean time for which a queue is left unattended, from 1 µs to 1 s. Default 100 µs.
    pub vacation: Duration,
    /// How long a backup sleeps, and so the longest that a stopped primary delays a queue. By
    /// default the larger of 500 µs and five [`vacation`](Self::vacation)s for each thread, counting
    /// no more than three threads.
    pub long_timeout: Option<Duration>,
    /// Correct the short timeout by the measured vacation. The paper's formula alone misses its
    /// target, since waking takes time. Default on.
    pub feedback: bool,
    /// Sleep no longer than a queue takes to fill half-way at the measured rate. Default on.
    pub overflow_guard: bool,
    /// A thread that loses the race for a queue whose [backlog](crate::Source::backlog) is growing
    /// polls it beside the winner. Default on.
    pub join_in: bool,
    /// Once nothing has arrived for this long, [park](crate::Source::park) on the source instead of
    /// polling it. `None` never parks. Default 2 ms.
    pub park_after: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vacation: Duration::from_micros(100),
            long_timeout: None,
            feedback: true,
            overflow_guard: true,
            join_in: true,
            park_after: Some(Duration::from_millis(2)),
        }
    }
}

impl Config {
    /// The algorithm as published: a target of 10 µs, and every extension off.
    pub fn published() -> Self {
        Self {
            vacation: Duration::from_micros(10),
            long_timeout: None,
            feedback: false,
            overflow_guard: false,
            join_in: false,
            park_after: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let vacation = self.vacation;
        if !VACATIONS.contains(&vacation) {
            return Err(Error::Config(format!(
                "a vacation of {vacation:?} is out of range; choose one from {:?} to {:?}",
                VACATIONS.start(),
                VACATIONS.end()
            )));
        }
        match self.long_timeout {
            Some(long) if !(vacation..=LONGEST_LONG_TIMEOUT).contains(&long) => {
                Err(Error::Config(format!(
                    "a long timeout of {long:?} is out of range; choose one from the vacation, \
                     {vacation:?}, to {LONGEST_LONG_TIMEOUT:?}"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn long_timeout_for(&self, threads: usize) -> Duration {
        self.long_timeout.unwrap_or_else(|| {
            let longest_short = self.vacation * threads.min(MOST_THREADS_COUNTED) as u32;
            (5 * longest_short).max(LEAST_DEFAULT_LONG_TIMEOUT)
        })
    }
}
