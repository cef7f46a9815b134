//! Real workers on one thread, against queues with Poisson arrivals.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ixy_metronome::{Clock, Config, Scheduler, Source, Stats, Step, Worker};

const BATCH: usize = 32;
const POLL_COST: Duration = Duration::from_nanos(30);

#[derive(Clone, Default)]
pub struct VirtualClock(Arc<Mutex<Duration>>);

impl VirtualClock {
    pub fn set(&self, now: Duration) {
        *self.0.lock().unwrap() = now;
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        *self.0.lock().unwrap()
    }
}

#[derive(Clone)]
pub struct Machine {
    pub threads: usize,
    pub queues: usize,
    pub capacity: usize,
    /// Whether several threads may poll a queue at once.
    pub shared: bool,
    /// The time to handle one item.
    pub service: Duration,
    /// Waking takes from half to one and a half times this.
    pub wake_latency: Duration,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            threads: 3,
            queues: 1,
            capacity: 4096,
            shared: false,
            service: Duration::from_nanos(200),
            wake_latency: Duration::from_micros(5),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    future: VecDeque<Duration>,
    waiting: VecDeque<Duration>,
    pub served: usize,
    pub lost: usize,
    pub longest_wait: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Sleeping(Duration),
    Parked,
    Stopped,
}

pub struct Thread {
    worker: Worker,
    pub state: State,
    next_step: Duration,
}

pub struct Simulation {
    machine: Machine,
    clock: VirtualClock,
    random: fastrand::Rng,
    pub scheduler: Scheduler,
    pub queues: Vec<Queue>,
    pub threads: Vec<Thread>,
}

struct Handle<'a> {
    machine: &'a Machine,
    clock: &'a VirtualClock,
    queues: &'a mut [Queue],
    woke_peers: bool,
}

impl Handle<'_> {
    fn queue(&mut self, index: usize) -> &mut Queue {
        let (queue, now) = (&mut self.queues[index], self.clock.now());
        while let Some(arrival) = queue.future.pop_front_if(|arrival| *arrival <= now) {
            if queue.waiting.len() < self.machine.capacity {
                queue.waiting.push_back(arrival);
            } else {
                queue.lost += 1;
            }
        }
        queue
    }
}

impl Source for Handle<'_> {
    type Error = Infallible;

    fn poll(&mut self, queue: usize) -> Result<usize, Infallible> {
        let now = self.clock.now();
        let queue = self.queue(queue);
        let items = queue.waiting.len().min(BATCH);
        if let Some(oldest) = queue.waiting.drain(..items).next() {
            queue.longest_wait = queue.longest_wait.max(now.saturating_sub(oldest));
        }
        queue.served += items;
        self.clock.set(now + POLL_COST + self.machine.service * items as u32);
        Ok(items)
    }

    fn backlog(&mut self, queue: usize) -> Option<usize> {
        self.machine.shared.then(|| self.queue(queue).waiting.len())
    }

    fn can_park(&self) -> bool {
        true
    }

    fn wake_peers(&mut self) {
        self.woke_peers = true;
    }
}

impl Simulation {
    pub fn new(config: &Config, machine: &Machine) -> Self {
        let clock = VirtualClock::default();
        let capacities = vec![machine.capacity; machine.queues];
        let scheduler =
            Scheduler::new(config, machine.threads, &capacities, clock.clone()).unwrap();
        let thread = |index| Thread {
            worker: scheduler.worker(),
            state: State::Running,
            next_step: Duration::from_micros(3) * index as u32,
        };
        Self {
            machine: machine.clone(),
            clock,
            random: fastrand::Rng::with_seed(1),
            queues: capacities.iter().map(|_| Queue::default()).collect(),
            threads: (0..machine.threads).map(thread).collect(),
            scheduler,
        }
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Adds arrivals after those already offered, at `load` times what one thread can handle.
    pub fn offer(&mut self, queue: usize, load: f64, during: Range<Duration>) {
        let mut time = during.start;
        loop {
            time += self.machine.service.mul_f64(-(1.0 - self.random.f64()).ln() / load);
            if time >= during.end {
                return;
            }
            self.queues[queue].future.push_back(time);
        }
    }

    pub fn run_until(&mut self, end: Duration) -> Stats {
        loop {
            let awake =
                self.threads.iter().enumerate().filter(|(_, thread)| {
                    matches!(thread.state, State::Running | State::Sleeping(_))
                });
            let step = awake.map(|(index, thread)| (thread.next_step, index)).min();
            let (step_time, index) = step.unwrap_or((Duration::MAX, 0));
            match self.interrupt() {
                Some((time, parked)) if time < step_time.min(end) => self.wake(parked, time),
                _ if step_time < end => self.step(index),
                _ => break,
            }
        }
        self.clock.set(end);
        self.scheduler.stats()
    }

    /// When an arrival wakes a parked thread. Like a consumed interrupt, it wakes only one, and
    /// only if no other is about to poll.
    fn interrupt(&self) -> Option<(Duration, usize)> {
        let parked = self.threads.iter().position(|thread| thread.state == State::Parked)?;
        if self.threads.iter().any(|thread| thread.state == State::Running) {
            return None;
        }
        let arrivals = self.queues.iter().filter_map(|queue| queue.future.front());
        Some((*arrivals.min()?, parked))
    }

    fn wake(&mut self, index: usize, time: Duration) {
        let latency = self.machine.wake_latency.mul_f64(0.5 + self.random.f64());
        self.threads[index].state = State::Running;
        self.threads[index].next_step = time + latency;
    }

    fn step(&mut self, index: usize) {
        let Self { machine, clock, queues, threads, .. } = self;
        clock.set(threads[index].next_step);
        let mut handle = Handle { machine, clock, queues, woke_peers: false };
        let Ok(step) = threads[index].worker.step(&mut handle);
        let (now, woke_peers) = (clock.now(), handle.woke_peers);
        threads[index].next_step = now;
        self.threads[index].state = match step {
            Step::Continue => State::Running,
            Step::Park => State::Parked,
            Step::Sleep(timeout) => {
                self.wake(index, now + timeout);
                State::Sleeping(timeout)
            }
        };
        for peer in 0..self.threads.len() {
            if woke_peers && self.threads[peer].state == State::Parked {
                self.wake(peer, now);
            }
        }
    }
}
