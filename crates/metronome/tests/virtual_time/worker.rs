//! Failures, and what a worker does with its sleeper and its clock.

use std::io;
use std::time::Duration;

use ixy_metronome::{Clock, Config, Error, Scheduler, Sleeper, Source, Step};

use crate::simulation::VirtualClock;
use crate::{micros, millis};

/// Every poll yields this many items, or fails.
struct Constant(Option<usize>);

impl Source for Constant {
    type Error = Error;

    fn poll(&mut self, _queue: usize) -> Result<usize, Error> {
        self.0.ok_or(Error::Config("the source failed".into()))
    }
}

/// Advances the clock, if it has one, and otherwise fails.
struct VirtualSleeper(Option<VirtualClock>);

impl Sleeper for VirtualSleeper {
    fn sleep(&mut self, duration: Duration) -> Result<(), Error> {
        let cause = io::Error::from(io::ErrorKind::Unsupported);
        let clock = self.0.as_ref().ok_or(Error::Sleep { sleeper: self.name(), cause })?;
        clock.set(clock.now() + duration);
        Ok(())
    }

    fn name(&self) -> &'static str {
        "virtual"
    }
}

fn scheduler(clock: impl Clock + 'static) -> Scheduler {
    Scheduler::new(&Config::default(), 2, &[512], clock).unwrap()
}

#[test]
fn a_worker_that_fails_or_is_dropped_releases_its_queue() {
    let scheduler = scheduler(VirtualClock::default());
    let [mut first, mut second, mut third, mut fourth] = [(); 4].map(|()| scheduler.worker());
    assert_eq!(first.step(&mut Constant(Some(1))).unwrap(), Step::Continue);
    // A loser does not poll, so it does not meet the failure.
    assert_eq!(second.step(&mut Constant(None)).unwrap(), Step::Continue);
    assert_eq!(second.step(&mut Constant(None)).unwrap(), Step::Sleep(scheduler.long_timeout()));
    drop(first);
    assert!(third.step(&mut Constant(None)).is_err());
    assert!(fourth.step(&mut Constant(None)).is_err());
    let queue = &scheduler.stats().queues[0];
    assert_eq!((queue.won_races, queue.lost_races, queue.items), (3, 1, 1));
}

#[test]
fn a_sleeper_that_fails_is_an_error() {
    let mut worker = scheduler(VirtualClock::default()).worker();
    let mut turn = || worker.turn(&mut Constant(Some(0)), &mut VirtualSleeper(None), millis(1));
    assert!(matches!(turn().and_then(|()| turn()), Err(Error::Sleep { .. })));
}

#[test]
fn a_source_that_cannot_park_is_polled_and_no_pause_passes_the_limit() {
    let clock = VirtualClock::default();
    let scheduler = scheduler(clock.clone());
    let (mut worker, mut sleeper) = (scheduler.worker(), VirtualSleeper(Some(clock.clone())));
    while clock.now() < millis(10) {
        let before = clock.now();
        worker.turn(&mut Constant(Some(0)), &mut sleeper, micros(30)).unwrap();
        assert!(clock.now() - before <= micros(30));
    }
    assert_eq!(scheduler.stats().parks, 0);
}

#[test]
fn cpu_use_comes_from_the_clock() {
    struct QuarterBusy(VirtualClock);
    impl Clock for QuarterBusy {
        fn now(&self) -> Duration {
            self.0.now()
        }
        fn thread_cpu_time(&self) -> Option<Duration> {
            Some(Duration::from_secs(7) + self.now() / 4)
        }
    }

    let clock = VirtualClock::default();
    let scheduler = scheduler(QuarterBusy(clock.clone()));
    let (mut worker, mut sleeper) = (scheduler.worker(), VirtualSleeper(Some(clock.clone())));
    while clock.now() < millis(200) {
        worker.turn(&mut Constant(Some(0)), &mut sleeper, Duration::MAX).unwrap();
    }
    assert!((scheduler.stats().cpu_use() - 0.25).abs() < 0.005);
}

#[test]
fn bad_settings_are_refused() {
    let refusal = |vacation, long_timeout, threads, capacities: &[usize]| {
        let mut config = Config::default();
        (config.vacation, config.long_timeout) = (vacation, long_timeout);
        let scheduler = Scheduler::new(&config, threads, capacities, VirtualClock::default());
        scheduler.unwrap_err().to_string()
    };
    assert!(refusal(micros(0), None, 1, &[8]).contains("vacation of 0ns"));
    assert!(refusal(Duration::MAX, None, 1, &[8]).contains("from 1µs to 1s"));
    assert!(refusal(micros(9), Some(micros(8)), 1, &[8]).contains("long timeout of 8µs"));
    assert!(refusal(micros(9), None, 0, &[8]).contains("0 threads"));
    assert!(refusal(micros(9), None, 1, &[]).contains("queues of []"));
    assert!(refusal(micros(9), None, 1, &[8, 0]).contains("queues of [8, 0]"));
}
