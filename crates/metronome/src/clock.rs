//! Where the scheduler's time comes from.

use std::time::{Duration, Instant};

use nix::time::ClockId;

/// A clock that all workers of a scheduler share.
pub trait Clock: Send + Sync {
    /// The time since any fixed moment.
    fn now(&self) -> Duration;

    /// The CPU time that the calling thread has used, if the clock knows it.
    fn thread_cpu_time(&self) -> Option<Duration> {
        None
    }
}

/// The system's monotonic clock.
#[derive(Debug, Clone, Copy)]
pub struct SystemClock(Instant);

impl SystemClock {
    /// A clock that starts at zero.
    pub fn new() -> Self {
        Self(Instant::now())
    }
}

impl Default for SystemClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn thread_cpu_time(&self) -> Option<Duration> {
        ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok().map(Duration::from)
    }
}
