//! The Metronome scheduler of a run, and its part of the report.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use ixy_metronome::{Config, Scheduler, Sleeper, SystemClock, SystemSleeper};

use super::input::Input;
use crate::{Error, ErrorKind, Result};

/// What the workers of a run share.
pub(super) struct Metronome {
    /// One for all workers, or one for each where they have queues of their own.
    schedulers: Vec<Scheduler>,
    target: Duration,
    sleeper: OnceLock<&'static str>,
}

impl Metronome {
    pub fn new(
        config: &Config,
        inputs: &[Input],
        workers: usize,
        own_queues: bool,
    ) -> Result<Self> {
        let groups = if own_queues { workers } else { 1 };
        let scheduler = |group| {
            let inputs = inputs.iter().filter(|input| input.owner(groups) == group);
            let rings: Vec<_> = inputs.map(|input| input.rx.ring_size()).collect();
            Scheduler::new(config, workers / groups, &rings, SystemClock::new())
                .map_err(failure(ErrorKind::InvalidInput))
        };
        Ok(Self {
            schedulers: (0..groups).map(scheduler).collect::<Result<_>>()?,
            target: config.vacation,
            sleeper: OnceLock::new(),
        })
    }

    pub fn set_workers(&self, workers: usize) {
        self.schedulers.iter().for_each(|it| it.set_threads(workers / self.schedulers.len()));
    }

    /// The calling worker's schedule, and the best way to sleep that its thread has.
    pub fn join(&self, worker: usize) -> Result<(ixy_metronome::Worker, SystemSleeper)> {
        let sleeper = SystemSleeper::best().map_err(failure(ErrorKind::Io))?;
        self.sleeper.get_or_init(|| sleeper.name());
        Ok((self.schedulers[worker % self.schedulers.len()].worker(), sleeper))
    }

    pub fn report(&self, inputs: &[Input]) -> MetronomeReport {
        let stats: Vec<_> = self.schedulers.iter().map(Scheduler::stats).collect();
        let mut groups: Vec<_> = stats.iter().map(|stats| stats.queues.iter()).collect();
        let queues =
            inputs.iter().filter_map(|it| Some((groups[it.owner(stats.len())].next()?, it)));
        let queues = queues.map(|(queue, input)| MetronomeQueueReport {
            port: input.origin.port.into(),
            queue: input.origin.queue.into(),
            load: queue.load,
            short_timeout_seconds: queue.short_timeout.as_secs_f64(),
            cycles: queue.cycles,
            mean_vacation_seconds: queue.mean_vacation().as_secs_f64(),
            mean_busy_seconds: queue.mean_busy_period().as_secs_f64(),
            won_races: queue.won_races,
            lost_races: queue.lost_races,
            joins: queue.joins,
        });
        MetronomeReport {
            sleeper: self.sleeper.get().copied().unwrap_or("none"),
            target_vacation_seconds: self.target.as_secs_f64(),
            long_timeout_seconds: self.schedulers[0].long_timeout().as_secs_f64(),
            parks: stats.iter().map(|stats| stats.parks).sum(),
            queues: queues.collect(),
        }
    }
}

pub(super) fn failure(kind: ErrorKind) -> impl Fn(ixy_metronome::Error) -> Error {
    move |error| Error::new(kind, "metronome", error)
}

/// What [`Poll::Metronome`](crate::Poll::Metronome) adds to a [`Report`](crate::Report).
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MetronomeReport {
    /// How the workers sleep: `hr_sleep`, the kernel module, or `nanosleep`; `none` until one has
    /// started.
    pub sleeper: &'static str,
    /// The mean vacation that was asked for.
    pub target_vacation_seconds: f64,
    /// How long a backup sleeps.
    pub long_timeout_seconds: f64,
    /// How often a worker has waited on idle ports instead of polling them.
    pub parks: u64,
    /// Each receive queue of each port.
    pub queues: Vec<MetronomeQueueReport>,
}

/// One receive queue in a [`MetronomeReport`].
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MetronomeQueueReport {
    /// The index of its port.
    pub port: usize,
    /// Its index on that port.
    pub queue: usize,
    /// The latest estimate of the share of time in which it is being served, from 0 to 1.
    pub load: f64,
    /// The latest sleep that it asked of the worker that emptied it.
    pub short_timeout_seconds: f64,
    /// Vacations that have ended, each with the busy period after it. Parks are not counted.
    pub cycles: u64,
    /// The mean time for which it was unattended.
    pub mean_vacation_seconds: f64,
    /// The mean time that it then took to empty.
    pub mean_busy_seconds: f64,
    /// How often a worker came and found it unattended.
    pub won_races: u64,
    /// How often a worker came and found another one there.
    pub lost_races: u64,
    /// How often such a worker joined in, because the backlog was growing.
    pub joins: u64,
}

/// Several lines, with no newline after the last.
impl fmt::Display for MetronomeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, sleeper) = (self.target_vacation_seconds * 1e6, self.sleeper);
        write!(f, "metronome: target {target:.0} µs, sleeper {sleeper}, {} parks", self.parks)?;
        for queue in &self.queues {
            write!(
                f,
                "\n  port {} queue {}: load {:.2}, vacation {:.1} µs, busy {:.1} µs, \
                 {} of {} races lost, {} joined",
                queue.port,
                queue.queue,
                queue.load,
                queue.mean_vacation_seconds * 1e6,
                queue.mean_busy_seconds * 1e6,
                queue.lost_races,
                queue.won_races + queue.lost_races,
                queue.joins,
            )?;
        }
        Ok(())
    }
}
