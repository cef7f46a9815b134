//! Sets up the queues, makes their workers and reports on them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::queue::{AtomicDuration, Queue};
use crate::shared::Shared;
use crate::timeout::ShortTimeout;
use crate::{Clock, Config, Error, Stats, Worker};

/// The locks, estimates and figures of a set of queues. Clones share them.
#[derive(Clone)]
pub struct Scheduler(Arc<Shared>);

impl Scheduler {
    /// A scheduler for `threads` workers over queues that hold `capacities` items each.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or there are no threads, no queues or a queue with no room.
    pub fn new(
        config: &Config,
        threads: usize,
        capacities: &[usize],
        clock: impl Clock + 'static,
    ) -> Result<Self, Error> {
        config.check()?;
        if threads == 0 || capacities.is_empty() || capacities.contains(&0) {
            return Err(Error::Config(format!(
                "cannot schedule {threads} threads over queues of {capacities:?} items; give at \
                 least one thread, one queue and one slot in each queue"
            )));
        }
        let queue = |&capacity| {
            let timeout = ShortTimeout::new(config, threads, capacities.len(), capacity);
            CachePadded::new(Queue::new(capacity, timeout))
        };
        let shared = Shared {
            config: config.clone(),
            long_timeout: AtomicDuration::default(),
            queues: capacities.iter().map(queue).collect(),
            started: clock.now(),
            clock: Box::new(clock),
            last_work: AtomicDuration::default(),
            parked: AtomicUsize::new(0),
            parks: AtomicU64::new(0),
            sleeps: AtomicU64::new(0),
            cpu_time: AtomicDuration::default(),
        };
        shared.long_timeout.set(config.long_timeout_for(threads));
        shared.last_work.set(shared.started);
        Ok(Self(Arc::new(shared)))
    }

    /// Fits the timeouts to another number of threads, at least one, after some have come or gone.
    pub fn set_threads(&self, threads: usize) {
        let (Shared { config, queues, long_timeout, .. }, threads) = (&*self.0, threads.max(1));
        long_timeout.set(config.long_timeout_for(threads));
        queues.iter().for_each(|queue| queue.set_threads(config, threads, queues.len()));
    }

    /// The state of one of the threads.
    pub fn worker(&self) -> Worker {
        Worker::new(Arc::clone(&self.0))
    }

    /// How long a backup sleeps.
    pub fn long_timeout(&self) -> Duration {
        self.0.long_timeout.get()
    }

    /// The figures so far. Reading them delays no worker.
    pub fn stats(&self) -> Stats {
        let shared = &*self.0;
        Stats {
            sleeps: shared.sleeps.load(Relaxed),
            parks: shared.parks.load(Relaxed),
            cpu_time: shared.cpu_time.get(),
            elapsed: shared.clock.now().saturating_sub(shared.started),
            queues: shared.queues.iter().map(|queue| queue.stats()).collect(),
        }
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Scheduler").field("config", &self.0.config).finish_non_exhaustive()
    }
}
