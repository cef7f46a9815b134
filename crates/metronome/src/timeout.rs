//! The short timeout of one queue: the paper's formula, the feedback and the overflow guard.
//!
//! Times are seconds in this file.

use std::time::Duration;

use crate::Config;

/// The weight of one cycle in the load estimate, as in the authors' code.
const LOAD_WEIGHT: f64 = 0.25;
/// The share of a vacation's error that goes into the correction.
const FEEDBACK_GAIN: f64 = 1.0 / 16.0;
/// The weight of a lower sample in the arrival rate. A higher one replaces it.
const RATE_DECAY: f64 = 1.0 / 16.0;
/// The share of a queue that may fill during a sleep. The rest is for bursts and late wake-ups.
const SAFE_FILL: f64 = 0.5;
/// No timeout is shorter, so that a worker always calls its sleeper.
pub(crate) const SHORTEST: Duration = Duration::from_micros(1);
/// The first timeout after a park, when nothing is known of the rate.
const FIRST_AFTER_PARK: f64 = 8e-6;

/// The paper's equation 12, for `threads` threads to a queue.
fn published_timeout(target: f64, threads: f64, load: f64) -> f64 {
    let unattended = 1.0 - load.powf(threads);
    // At full load the quotient is 0/0, and its limit is 1/threads.
    if unattended < 1e-9 { target } else { threads * target * (1.0 - load) / unattended }
}

/// A vacation and the busy period after it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cycle {
    pub vacation: Duration,
    pub busy: Duration,
}

#[derive(Debug)]
pub(crate) struct ShortTimeout {
    target: f64,
    longest: f64,
    threads_per_queue: f64,
    load: f64,
    /// What feedback adds to the published timeout.
    correction: Option<f64>,
    guard: Option<OverflowGuard>,
}

impl ShortTimeout {
    pub fn new(config: &Config, threads: usize, queues: usize, capacity: usize) -> Self {
        Self {
            target: config.vacation.as_secs_f64(),
            longest: config.long_timeout_for(threads).as_secs_f64(),
            threads_per_queue: (threads as f64 / queues as f64).max(1.0),
            load: 0.0,
            correction: config.feedback.then_some(0.0),
            guard: config.overflow_guard.then(|| OverflowGuard::new(capacity)),
        }
    }

    /// Keeps what has been learnt of the load.
    pub fn set_threads(&mut self, config: &Config, threads: usize, queues: usize) {
        let Self { longest, threads_per_queue, correction, .. } =
            Self::new(config, threads, queues, 0);
        (self.longest, self.threads_per_queue, self.correction) =
            (longest, threads_per_queue, correction);
    }

    pub fn load(&self) -> f64 {
        self.load
    }

    /// The timeout for a thread whose sleeps end `lateness` after they should.
    pub fn get(&self, lateness: Duration) -> Duration {
        let wanted = self.published() + self.correction.unwrap_or(0.0);
        let timeout = wanted.min(self.ceiling(lateness.as_secs_f64()));
        Duration::from_secs_f64(timeout.max(0.0)).max(SHORTEST)
    }

    pub fn observe_load(&mut self, cycle: Cycle) {
        let length = cycle.vacation + cycle.busy;
        if !length.is_zero() {
            self.load += LOAD_WEIGHT * (cycle.busy.div_duration_f64(length) - self.load);
        }
    }

    /// Integrates the error, which brings the mean vacation to the target.
    pub fn observe_vacation(&mut self, vacation: Duration) {
        let (published, ceiling) = (self.published(), self.ceiling(0.0));
        let Some(correction) = &mut self.correction else { return };
        // No timeout explains a vacation beyond the longest one: that was a stall.
        let error = self.target - vacation.as_secs_f64().min(2.0 * self.longest);
        let wanted = published + *correction;
        // An error that the timeout cannot follow must not pile up.
        *correction += (FEEDBACK_GAIN * error).clamp(-wanted.max(0.0), (ceiling - wanted).max(0.0));
    }

    pub fn observe_arrivals(&mut self, items: u64, during: Duration) {
        if let Some(guard) = &mut self.guard {
            guard.observe(items as f64, during.as_secs_f64(), self.target);
        }
    }

    /// What comes after a silence may be a burst at any rate.
    pub fn observe_park(&mut self) {
        if let Some(guard) = &mut self.guard {
            guard.watched = 0.0;
        }
    }

    fn published(&self) -> f64 {
        published_timeout(self.target, self.threads_per_queue, self.load)
    }

    fn ceiling(&self, lateness: f64) -> f64 {
        self.guard.as_ref().map_or(self.longest, |guard| guard.ceiling(lateness).min(self.longest))
    }
}

/// Estimates how long a queue can be left before it is in danger.
#[derive(Debug)]
struct OverflowGuard {
    safe_items: f64,
    /// Items a second, leaning to recent peaks.
    rate: f64,
    /// The sample being gathered: a single short cycle says little about the rate.
    items: f64,
    time: f64,
    /// For how long the rate has been watched since the start or the last park.
    watched: f64,
}

impl OverflowGuard {
    fn new(capacity: usize) -> Self {
        let safe_items = SAFE_FILL * capacity as f64;
        Self { safe_items, rate: 0.0, items: 0.0, time: 0.0, watched: 0.0 }
    }

    fn observe(&mut self, items: f64, time: f64, window: f64) {
        self.items += items;
        self.time += time;
        self.watched += time;
        if self.time > 0.0 && (self.time >= window || self.items >= self.safe_items / 4.0) {
            let sample = self.items / self.time;
            self.rate = sample.max(self.rate + RATE_DECAY * (sample - self.rate));
            (self.items, self.time) = (0.0, 0.0);
        }
    }

    fn ceiling(&self, lateness: f64) -> f64 {
        // A rate is trusted only as far ahead as it has been watched.
        (self.safe_items / self.rate - lateness).min(self.watched.max(FIRST_AFTER_PARK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formula_gives_the_reference_values() {
        for (load, micros) in [(0.0, 30.0), (0.25, 22.86), (0.5, 17.14), (0.9, 11.07), (1.0, 10.0)]
        {
            let timeout = published_timeout(10e-6, 3.0, load) * 1e6;
            assert!((timeout - micros).abs() < 0.005, "{timeout} at load {load}");
        }
    }

    #[test]
    fn a_cycle_has_a_quarter_of_the_weight() {
        let mut timeout = ShortTimeout::new(&Config::published(), 3, 1, 512);
        let half = Duration::from_micros(10);
        timeout.observe_load(Cycle { vacation: half, busy: half });
        assert_eq!(timeout.load(), 0.125);
        timeout.observe_load(Cycle { vacation: Duration::ZERO, busy: Duration::ZERO });
        assert_eq!(timeout.load(), 0.125);
        timeout.observe_load(Cycle { vacation: Duration::ZERO, busy: half });
        assert_eq!(timeout.load(), 0.343_75);
    }

    #[test]
    fn feedback_recovers_quickly_from_a_target_out_of_reach() {
        let config = Config { feedback: true, ..Config::published() };
        let mut timeout = ShortTimeout::new(&config, 1, 1, 512);
        for _ in 0..10_000 {
            timeout.observe_vacation(Duration::from_micros(80));
        }
        assert_eq!(timeout.get(Duration::ZERO), SHORTEST);
        for _ in 0..100 {
            timeout.observe_vacation(timeout.get(Duration::ZERO));
        }
        assert!(timeout.get(Duration::ZERO) > Duration::from_nanos(9_900));
    }
}
