//! One queue's lock, and the record of its cycles that the lock's holder keeps.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::Config;
use crate::QueueStats;
use crate::timeout::{Cycle, ShortTimeout};

/// A duration that any thread can read without waiting.
#[derive(Debug, Default)]
pub(crate) struct AtomicDuration(AtomicU64);

impl AtomicDuration {
    pub fn get(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }

    pub fn set(&self, value: Duration) {
        self.0.store(value.as_nanos() as u64, Relaxed);
    }

    pub fn add(&self, value: Duration) {
        self.0.fetch_add(value.as_nanos() as u64, Relaxed);
    }
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// Never polled.
    Fresh,
    /// Found empty at `since`, when the scheduler had counted `parks` parks.
    Vacation { since: Duration, parks: u64 },
    /// Not found empty since `since`. A busy period that follows a park has no `vacation`.
    Busy { since: Duration, vacation: Option<Duration> },
}

#[derive(Debug)]
struct Record {
    phase: Phase,
    timeout: ShortTimeout,
    /// The time and the item count up to which `timeout` knows of arrivals.
    observed: (Duration, u64),
}

#[derive(Debug, Default)]
struct Figures {
    load_bits: AtomicU64,
    short_timeout: AtomicDuration,
    items: AtomicU64,
    cycles: AtomicU64,
    vacation_time: AtomicDuration,
    busy_time: AtomicDuration,
    won_races: AtomicU64,
    lost_races: AtomicU64,
    joins: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Queue {
    capacity: usize,
    locked: AtomicBool,
    /// The backlog that the lock's last winner found.
    first_backlog: AtomicUsize,
    /// Only the holder of `locked` takes this, and a change in the number of threads.
    record: Mutex<Record>,
    figures: Figures,
}

impl Queue {
    pub fn new(capacity: usize, timeout: ShortTimeout) -> Self {
        let figures = Figures::default();
        figures.short_timeout.set(timeout.get(Duration::ZERO));
        let record = Record { phase: Phase::Fresh, timeout, observed: (Duration::ZERO, 0) };
        Self {
            capacity,
            locked: AtomicBool::new(false),
            first_backlog: AtomicUsize::new(0),
            record: Mutex::new(record),
            figures,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set_threads(&self, config: &Config, threads: usize, queues: usize) {
        self.record().timeout.set_threads(config, threads, queues);
    }

    pub fn try_lock(&self) -> bool {
        let won = self.locked.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        if won { &self.figures.won_races } else { &self.figures.lost_races }.fetch_add(1, Relaxed);
        won
    }

    pub fn unlock(&self) {
        self.locked.store(false, Release);
    }

    /// The winner ends the vacation, or goes on with a busy period that another visit left open.
    pub fn begin_visit(&self, now: Duration, parks_now: u64, backlog: Option<usize>) {
        let mut record = self.record();
        let vacation = match record.phase {
            Phase::Busy { .. } => return,
            Phase::Vacation { since, parks } if parks == parks_now => {
                Some(now.saturating_sub(since))
            }
            Phase::Fresh | Phase::Vacation { .. } => {
                record.timeout.observe_park();
                record.observed.0 = now;
                None
            }
        };
        record.phase = Phase::Busy { since: now, vacation };
        self.first_backlog.store(backlog.unwrap_or(0), Relaxed);
    }

    /// The holder is about to leave a queue that is not empty.
    pub fn interrupt_visit(&self, now: Duration) {
        let mut record = self.record();
        // Under overload no cycle ever ends, so the estimates move on once a queueful.
        if self.figures.items.load(Relaxed) - record.observed.1 >= self.capacity as u64 {
            if let Phase::Busy { since, vacation } = record.phase {
                let (vacation, busy) = (vacation.unwrap_or_default(), now.saturating_sub(since));
                record.timeout.observe_load(Cycle { vacation, busy });
            }
            self.update_timeout(&mut record, now, Duration::ZERO);
        }
    }

    /// The holder has found the queue empty. Returns its short timeout.
    pub fn end_visit(&self, now: Duration, parks: u64, lateness: Duration) -> Duration {
        let mut record = self.record();
        if let Phase::Busy { since, vacation: Some(vacation) } = record.phase {
            let busy = now.saturating_sub(since);
            record.timeout.observe_load(Cycle { vacation, busy });
            record.timeout.observe_vacation(vacation);
            self.figures.cycles.fetch_add(1, Relaxed);
            self.figures.vacation_time.add(vacation);
            self.figures.busy_time.add(busy);
        }
        record.phase = Phase::Vacation { since: now, parks };
        self.update_timeout(&mut record, now, lateness)
    }

    /// Whether a loser that sees this backlog should help the holder. Counts it if so.
    pub fn try_join(&self, backlog: usize) -> bool {
        // A full queue cannot grow any more.
        let growing = backlog > self.first_backlog.load(Relaxed).min(self.capacity / 2);
        self.figures.joins.fetch_add(u64::from(growing), Relaxed);
        growing
    }

    pub fn count_items(&self, items: usize) {
        self.figures.items.fetch_add(items as u64, Relaxed);
    }

    pub fn short_timeout(&self) -> Duration {
        self.figures.short_timeout.get()
    }

    pub fn stats(&self) -> QueueStats {
        let figures = &self.figures;
        QueueStats {
            load: f64::from_bits(figures.load_bits.load(Relaxed)),
            short_timeout: figures.short_timeout.get(),
            items: figures.items.load(Relaxed),
            cycles: figures.cycles.load(Relaxed),
            vacation_time: figures.vacation_time.get(),
            busy_time: figures.busy_time.get(),
            won_races: figures.won_races.load(Relaxed),
            lost_races: figures.lost_races.load(Relaxed),
            joins: figures.joins.load(Relaxed),
        }
    }

    fn update_timeout(&self, record: &mut Record, now: Duration, lateness: Duration) -> Duration {
        let items = self.figures.items.load(Relaxed);
        let (then, items_then) = std::mem::replace(&mut record.observed, (now, items));
        record.timeout.observe_arrivals(items - items_then, now.saturating_sub(then));
        let timeout = record.timeout.get(lateness);
        self.figures.load_bits.store(record.timeout.load().to_bits(), Relaxed);
        self.figures.short_timeout.set(timeout);
        timeout
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
