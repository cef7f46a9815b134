//! One thread's loop, as a state machine: a *round* is one *visit* to each queue, then a pause.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::shared::Shared;
use crate::timeout::SHORTEST;
use crate::{Error, Sleeper, Source};

/// A visit ends after this share of a queueful, so that a queue that never empties starves no other.
const VISIT_DIVISOR: usize = 4;
/// The inverse weight of one sleep in a worker's mean lateness.
const LATENESS_SMOOTHING: u32 = 16;
/// Rounds for which a worker that joined in keeps to the short timeout, as it may be needed again.
const ROUNDS_ON_CALL: u8 = 8;
/// Reading a thread's CPU time is a system call, so it is done no more often than this.
const CPU_SAMPLE_INTERVAL: Duration = Duration::from_millis(1);

/// What a worker's thread is to do before its next [`step`](Worker::step).
///
/// A pause may be cut short, for a timer of the caller's or to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Nothing: there is more to poll.
    Continue,
    /// Sleep for this long.
    Sleep(Duration),
    /// Call [`Source::park`].
    Park,
}

/// One thread's part in a [`Scheduler`](crate::Scheduler).
///
/// Between steps that return [`Step::Continue`] it may hold a queue's lock, which dropping it
/// releases.
pub struct Worker {
    shared: Arc<Shared>,
    round: Round,
    visit: Option<Visit>,
    pause: Option<Pause>,
    /// How much longer than asked this thread's sleeps last.
    lateness: Duration,
    rounds_on_call: u8,
    /// When the thread's CPU time was last read, and what it was.
    cpu_sample: Option<(Duration, Duration)>,
}

#[derive(Default)]
struct Round {
    queue: usize,
    /// The earliest time at which a queue that this worker emptied wants its next visit.
    due: Option<Duration>,
    lost_a_race: bool,
    left_items: bool,
}

struct Visit {
    holds_lock: bool,
    items: usize,
}

enum Pause {
    Sleep { until: Duration },
    Park,
}

impl Worker {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            round: Round::default(),
            visit: None,
            pause: None,
            lateness: Duration::ZERO,
            rounds_on_call: 0,
            cpu_sample: None,
        }
    }

    /// Takes a [`step`](Self::step), and the pause that it asks for, up to `longest_pause`.
    ///
    /// # Errors
    ///
    /// If polling, sleeping or parking fails.
    pub fn turn<S: Source<Error: From<Error>>>(
        &mut self,
        source: &mut S,
        sleeper: &mut impl Sleeper,
        longest_pause: Duration,
    ) -> Result<(), S::Error> {
        match self.step(source)? {
            Step::Continue => {}
            Step::Sleep(timeout) => sleeper.sleep(timeout.min(longest_pause))?,
            Step::Park => source.park(longest_pause).map_err(Error::Park)?,
        }
        Ok(())
    }

    /// Polls at most one batch, without blocking, and says what to do next.
    ///
    /// # Errors
    ///
    /// The source's. The worker can go on afterwards, with the next queue.
    #[inline]
    pub fn step<S: Source>(&mut self, source: &mut S) -> Result<Step, S::Error> {
        if self.visit.is_none() {
            self.end_pause();
            if self.round.queue == self.shared.queues.len() {
                return Ok(self.end_round(source.can_park()));
            }
            self.begin_visit(source);
        }
        let Some(visit) = &mut self.visit else { return Ok(Step::Continue) };
        match source.poll(self.round.queue) {
            Ok(0) => self.end_visit(true),
            Ok(items) => {
                if visit.items == 0 && self.shared.parked.load(Relaxed) > 0 {
                    // The peers must not find the source quiet, and park again.
                    self.shared.last_work.set(self.shared.clock.now());
                    source.wake_peers();
                }
                visit.items += items;
                if visit.items >= self.shared.queues[self.round.queue].capacity() / VISIT_DIVISOR {
                    self.end_visit(false);
                }
            }
            Err(error) => {
                self.end_visit(false);
                return Err(error);
            }
        }
        Ok(Step::Continue)
    }

    fn end_pause(&mut self) {
        match self.pause.take() {
            None => {}
            Some(Pause::Park) => _ = self.shared.parked.fetch_sub(1, Relaxed),
            Some(Pause::Sleep { until }) => {
                let late = self.shared.clock.now().saturating_sub(until);
                let kept = self.lateness * (LATENESS_SMOOTHING - 1);
                self.lateness =
                    (kept + late.min(self.shared.long_timeout.get())) / LATENESS_SMOOTHING;
            }
        }
    }

    fn begin_visit(&mut self, source: &mut impl Source) {
        let (shared, index) = (&*self.shared, self.round.queue);
        let queue = &shared.queues[index];
        let mut backlog = || shared.config.join_in.then(|| source.backlog(index)).flatten();
        if queue.try_lock() {
            self.visit = Some(Visit { holds_lock: true, items: 0 });
            queue.begin_visit(shared.clock.now(), shared.parks.load(Relaxed), backlog());
            return;
        }
        self.round.lost_a_race = true;
        if backlog().is_some_and(|backlog| queue.try_join(backlog)) {
            self.visit = Some(Visit { holds_lock: false, items: 0 });
            self.rounds_on_call = ROUNDS_ON_CALL;
        } else {
            if self.rounds_on_call > 0 {
                self.round.return_by(shared.clock.now() + queue.short_timeout());
            }
            self.round.queue += 1;
        }
    }

    fn end_visit(&mut self, emptied: bool) {
        let Some(visit) = self.visit.take() else { return };
        let shared = &*self.shared;
        let (queue, now) = (&shared.queues[self.round.queue], shared.clock.now());
        if visit.items > 0 {
            queue.count_items(visit.items);
            shared.last_work.set(now);
        }
        match (visit.holds_lock, emptied) {
            (true, true) => {
                let timeout = queue.end_visit(now, shared.parks.load(Relaxed), self.lateness);
                self.round.return_by(now + timeout);
            }
            (true, false) => queue.interrupt_visit(now),
            (false, _) => self.round.return_by(now + queue.short_timeout()),
        }
        if visit.holds_lock {
            queue.unlock();
        }
        self.round.left_items |= !emptied;
        self.round.queue += 1;
    }

    fn end_round(&mut self, can_park: bool) -> Step {
        let round = std::mem::take(&mut self.round);
        let now = self.shared.clock.now();
        self.sample_cpu_time(now);
        if round.left_items {
            return Step::Continue;
        }
        self.rounds_on_call = self.rounds_on_call.saturating_sub(1);

        let shared = &*self.shared;
        let quiet_for = now.saturating_sub(shared.last_work.get());
        let quiet = shared.config.park_after.is_some_and(|spell| quiet_for >= spell);
        if quiet && can_park && !round.lost_a_race {
            shared.parked.fetch_add(1, Relaxed);
            shared.parks.fetch_add(1, Relaxed);
            self.pause = Some(Pause::Park);
            return Step::Park;
        }
        let timeout = round
            .due
            .map_or(shared.long_timeout.get(), |due| due.saturating_sub(now).max(SHORTEST));
        shared.sleeps.fetch_add(1, Relaxed);
        self.pause = Some(Pause::Sleep { until: now + timeout });
        Step::Sleep(timeout)
    }

    fn sample_cpu_time(&mut self, now: Duration) {
        if self.cpu_sample.is_some_and(|(then, _)| now < then + CPU_SAMPLE_INTERVAL) {
            return;
        }
        let Some(used) = self.shared.clock.thread_cpu_time() else { return };
        if let Some((_, used_then)) = self.cpu_sample.replace((now, used)) {
            self.shared.cpu_time.add(used.saturating_sub(used_then));
        }
    }
}

impl Round {
    fn return_by(&mut self, time: Duration) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end_visit(false);
        self.end_pause();
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Worker").field("queue", &self.round.queue).finish_non_exhaustive()
    }
}
