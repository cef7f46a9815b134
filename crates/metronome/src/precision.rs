//! Measuring a sleeper.

use std::fmt;
use std::time::Duration;

use crate::{Clock, Error, Sleeper, SystemClock};

/// How long a sleeper's sleeps really take on this machine.
///
/// ```
/// use std::time::Duration;
///
/// use ixy_metronome::{Precision, SystemSleeper};
///
/// let asked = Duration::from_micros(50);
/// let precision = Precision::measure(&mut SystemSleeper::best()?, asked, 100)?;
/// assert!(precision.shortest >= asked);
/// println!("{precision}");
/// # Ok::<(), ixy_metronome::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Precision {
    /// The sleeper's name.
    pub sleeper: &'static str,
    /// The length that was asked for.
    pub asked: Duration,
    /// The shortest sleep.
    pub shortest: Duration,
    /// The median sleep.
    pub median: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The mean CPU time of going to sleep and waking.
    pub cpu_per_sleep: Duration,
}

impl Precision {
    /// Sleeps `sleeps` times, and at least once, on the calling thread.
    ///
    /// # Errors
    ///
    /// The sleeper's.
    pub fn measure(
        sleeper: &mut impl Sleeper,
        asked: Duration,
        sleeps: u32,
    ) -> Result<Self, Error> {
        let (clock, sleeps) = (SystemClock::new(), sleeps.max(1));
        let cpu_time = || clock.thread_cpu_time().unwrap_or_default();
        let cpu_before = cpu_time();
        let mut lengths = (0..sleeps)
            .map(|_| {
                let start = clock.now();
                sleeper.sleep(asked).map(|()| clock.now() - start)
            })
            .collect::<Result<Vec<_>, _>>()?;
        let cpu_per_sleep = cpu_time().saturating_sub(cpu_before) / sleeps;
        lengths.sort_unstable();
        let percentile = |percent| lengths[lengths.len() * percent / 100];
        Ok(Self {
            sleeper: sleeper.name(),
            asked,
            shortest: percentile(0),
            median: percentile(50),
            p99: percentile(99),
            cpu_per_sleep,
        })
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sleeper, asked, median, p99, cpu_per_sleep, .. } = self;
        write!(
            formatter,
            "{sleeper}: a sleep of {asked:.0?} takes {median:.1?} (99% within {p99:.1?}) and \
             {cpu_per_sleep:.1?} of CPU"
        )
    }
}
