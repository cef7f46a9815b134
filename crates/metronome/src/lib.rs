//! A polling scheduler that sleeps in step with the load.
//!
//! This is Metronome (Faltelli et al., CoNEXT 2020). Several threads sleep, wake and race for each
//! queue's lock. The winner empties the queue and takes a *short* sleep, whose length follows the
//! load; a thread that won nothing takes a *long* one, and so stands by as a backup. The time for
//! which a queue is unattended, its *vacation*, is held near a target: that target is the latency
//! that you trade for CPU time.
//!
//! - A [`Source`] is anything that can be polled. Each thread has its own handle to it.
//! - A [`Scheduler`] is what the threads share. It makes a [`Worker`] for each, and reports
//!   [`Stats`].
//! - The [`Clock`] and the [`Sleeper`] are passed in, and [`Worker::step`] never blocks, so any
//!   number of workers can run on one thread in virtual time.
//!
//! [`Config`] describes the steps beyond the paper: feedback, the overflow guard, joining in and
//! parking.
//!
//! ```
//! use std::collections::VecDeque;
//! use std::sync::Mutex;
//! use std::time::Duration;
//!
//! use ixy_metronome::{Config, Error, Scheduler, Source, SystemClock, SystemSleeper};
//!
//! struct Jobs<'a>(&'a Mutex<VecDeque<u32>>);
//!
//! impl Source for Jobs<'_> {
//!     type Error = Error;
//!
//!     fn poll(&mut self, _queue: usize) -> Result<usize, Error> {
//!         Ok(self.0.lock().unwrap().pop_front().map_or(0, |_job| 1))
//!     }
//! }
//!
//! let jobs = Mutex::new((0..1000).collect::<VecDeque<u32>>());
//! let mut config = Config::default();
//! config.vacation = Duration::from_micros(200);
//! let scheduler = Scheduler::new(&config, 3, &[1024], SystemClock::new())?;
//!
//! let work = || -> Result<(), Error> {
//!     let (mut worker, mut sleeper) = (scheduler.worker(), SystemSleeper::best()?);
//!     while !jobs.lock().unwrap().is_empty() {
//!         worker.turn(&mut Jobs(&jobs), &mut sleeper, Duration::from_millis(100))?;
//!     }
//!     Ok(())
//! };
//! std::thread::scope(|scope| {
//!     [(); 3].map(|()| scope.spawn(work)).into_iter().try_for_each(|thread| thread.join().unwrap())
//! })?;
//! assert_eq!(scheduler.stats().queues[0].items, 1000);
//! # Ok::<(), Error>(())
//! ```

mod clock;
mod config;
mod error;
mod precision;
mod queue;
mod scheduler;
mod shared;
mod sleeper;
mod source;
mod stats;
mod timeout;
mod worker;

pub use clock::{Clock, SystemClock};
pub use config::Config;
pub use error::Error;
pub use precision::Precision;
pub use scheduler::Scheduler;
pub use sleeper::{Sleeper, SystemSleeper};
pub use source::Source;
pub use stats::{QueueStats, Stats};
pub use worker::{Step, Worker};
