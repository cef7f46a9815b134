//! The event loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ixy_nf::emu::{Chip, SoftNic};
use ixy_nf::metronome::{self, Scheduler, Step};
use ixy_nf::{Batch, Pool, PortConfig, RxQueue, TxQueue};

const LINK_TIME: Duration = Duration::from_secs(5);
/// A run in which no frame arrives or is handled for this long has lost some.
const PATIENCE: Duration = Duration::from_secs(5);
/// The CPU time that a sleeping worker is charged for each wake-up, which also delays it.
const WAKE_UP: Duration = Duration::from_micros(2);

/// Frames to send at once, each with its transmit queue.
pub type Replies = Vec<(usize, Vec<u8>)>;

/// The traffic, and what the workers do with it.
pub trait Workload {
    /// Writes the next frame into an empty buffer, and says when it arrives. `None` is the end.
    fn next_frame(&mut self, frame: &mut Vec<u8>) -> Option<Duration>;

    /// A worker starts on a frame. Returns how long that will take.
    fn handle(&mut self, worker: usize, frame: &[u8], replies: &mut Replies) -> Duration;

    /// A worker has handled the last frame of its batch.
    fn finish_batch(&mut self, _now: Duration, _worker: usize) {}
}

/// How workers look for frames.
#[derive(Debug, Clone)]
pub enum Polling {
    /// Worker `n` spins on queue `n`, modulo the number of queues.
    Busy,
    /// All workers serve all queues, and sleep as the scheduler says.
    Metronome(metronome::Config),
}

#[derive(Clone, Default)]
struct Clock(Arc<AtomicU64>);

impl metronome::Clock for Clock {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}

/// A worker's handles, and the batch that it is working on.
struct Hands {
    queues: Vec<RxQueue>,
    batch: Batch,
    from_queue: usize,
    handled: usize,
}

impl metronome::Source for Hands {
    type Error = ixy_nf::Error;

    fn poll(&mut self, queue: usize) -> ixy_nf::Result<usize> {
        (self.from_queue, self.handled) = (queue, 0);
        self.queues[queue].recv(&mut self.batch)
    }

    fn backlog(&mut self, queue: usize) -> Option<usize> {
        Some(self.queues[queue].backlog())
    }
}

struct Worker {
    hands: Hands,
    schedule: Option<metronome::Worker>,
}

/// Simulated workers on a port of the software NIC. A frame that finds its ring full waits on the
/// wire, with all those behind it.
pub struct Bench {
    nic: SoftNic,
    workers: Vec<Worker>,
    transmit: Vec<TxQueue>,
    outgoing: Batch,
    /// When each worker that is busy or asleep has its next turn.
    turns: BinaryHeap<Reverse<(Duration, usize)>>,
    /// For each queue, the workers that spin on it while it is empty.
    spinning: Vec<Vec<usize>>,
    has_news: bool,
    is_steered: bool,
    now: Duration,
    nic_time: Duration,
    clock: Clock,
    /// The time spent handling frames and waking up.
    worked: Duration,
    unhandled: u64,
    last_progress: Duration,
}

impl Bench {
    /// Opens a port on `nic`, for workers that take up to `burst` frames at a time.
    ///
    /// # Errors
    ///
    /// If the driver or the scheduler refuses a setting.
    pub fn new(
        nic: SoftNic,
        config: &PortConfig,
        workers: usize,
        burst: usize,
        polling: &Polling,
    ) -> Result<Self> {
        let buffers = config.buffers() + (workers + 1) * Batch::buffers(burst);
        let pool = Pool::builder().buffers(buffers).build()?;
        let mut port = nic.open(&pool, config)?;
        nic.advance(LINK_TIME);
        let queues = (0..config.rx_queues).map(|queue| port.rx_queue(queue));
        let queues: Vec<_> = queues.collect::<Result<_, _>>()?;
        let transmit = (0..config.tx_queues).map(|queue| port.tx_queue(queue));

        let (clock, rings) = (Clock::default(), vec![config.rx_ring_size; queues.len()]);
        let scheduler = match polling {
            Polling::Busy => None,
            Polling::Metronome(config) => {
                Some(Scheduler::new(config, workers, &rings, clock.clone())?)
            }
        };
        let worker = |_| Worker {
            hands: Hands {
                queues: queues.clone(),
                batch: pool.batch(burst),
                from_queue: 0,
                handled: 0,
            },
            schedule: scheduler.as_ref().map(Scheduler::worker),
        };
        Ok(Self {
            workers: (0..workers).map(worker).collect(),
            transmit: transmit.collect::<Result<_, _>>()?,
            outgoing: pool.batch(burst),
            turns: (0..workers).map(|worker| Reverse((Duration::ZERO, worker))).collect(),
            spinning: vec![Vec::new(); queues.len()],
            has_news: false,
            is_steered: nic.model().steering_stats().is_some(),
            now: Duration::ZERO,
            nic_time: Duration::ZERO,
            clock,
            worked: Duration::ZERO,
            unhandled: 0,
            last_progress: Duration::ZERO,
            nic,
        })
    }

    /// Runs until every frame has been handled. Returns the mean number of workers that were
    /// neither asleep nor spinning.
    ///
    /// # Errors
    ///
    /// If the port fails, the driver breaks a rule of the chip, or a frame is lost.
    pub fn run(&mut self, workload: &mut impl Workload) -> Result<f64> {
        let mut frame = Vec::new();
        let mut arrival = workload.next_frame(&mut frame);
        while arrival.is_some() || self.unhandled > 0 {
            let turn = self.turns.peek().map(|&Reverse((time, _))| time);
            let timer = self.timer();
            let next = [arrival, turn, timer].into_iter().flatten().min();
            let next = next.filter(|&next| next < self.last_progress + PATIENCE);
            self.now = next.with_context(|| format!("{} frames were lost", self.unhandled))?;
            self.clock.0.store(self.now.as_nanos() as u64, Relaxed);

            if next == arrival {
                self.nic.model().inject(&frame);
                (self.unhandled, self.last_progress) = (self.unhandled + 1, self.now);
                self.step_nic();
                frame.clear();
                arrival = workload.next_frame(&mut frame);
            } else if next == timer {
                self.step_nic();
            } else if let Some(Reverse((_, worker))) = self.turns.pop() {
                self.turn(worker, workload)?;
            }
            self.wake_spinners(workload)?;
        }
        self.nic.check()?;
        Ok(self.worked.div_duration_f64(self.now))
    }

    /// When A-TFN next releases frames by the clock.
    fn timer(&self) -> Option<Duration> {
        let deadline = self.is_steered.then(|| self.nic.model().next_deadline())??;
        deadline.checked_sub(LINK_TIME).filter(|&time| time > self.nic_time)
    }

    fn step_nic(&mut self) {
        self.has_news |= self.nic.advance(self.now - self.nic_time);
        self.nic_time = self.now;
        if self.nic.model().chip() == Chip::X710 {
            // It would hold back descriptors until it has four.
            self.nic.model().receive_now(0);
        }
    }

    fn wake_spinners(&mut self, workload: &mut impl Workload) -> Result<()> {
        while std::mem::take(&mut self.has_news) {
            for queue in 0..self.spinning.len() {
                while let Some(worker) = self.spinning[queue].pop() {
                    self.turn(worker, workload)?;
                    if self.spinning[queue].last() == Some(&worker) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes a worker up to the next thing that costs it time.
    fn turn(&mut self, index: usize, workload: &mut impl Workload) -> Result<()> {
        let hands = &self.workers[index].hands;
        if !hands.batch.is_empty() && hands.handled == hands.batch.len() {
            workload.finish_batch(self.now, index);
            self.finish_batch(index);
        }
        let Worker { hands, schedule } = &mut self.workers[index];
        while hands.batch.is_empty() {
            let Some(schedule) = schedule else {
                let queue = index % hands.queues.len();
                if metronome::Source::poll(hands, queue)? == 0 {
                    self.spinning[queue].push(index);
                    return Ok(());
                }
                continue;
            };
            if let Step::Sleep(time) = schedule.step(hands)? {
                self.worked += WAKE_UP;
                self.turns.push(Reverse((self.now + time + WAKE_UP, index)));
                return Ok(());
            }
        }

        let mut replies = Replies::new();
        let frame = hands.batch.get(hands.handled).context("a batch has shrunk")?;
        let time = workload.handle(index, &frame, &mut replies);
        hands.handled += 1;
        self.worked += time;
        self.turns.push(Reverse((self.now + time, index)));
        for (queue, reply) in replies {
            self.outgoing.push_bytes(&reply)?;
            ensure!(self.transmit[queue].send(&mut self.outgoing)? == 1, "a Tx ring is full");
            self.step_nic();
        }
        Ok(())
    }

    fn finish_batch(&mut self, index: usize) {
        let Hands { batch, from_queue, .. } = &mut self.workers[index].hands;
        if let Some(claim) = batch.claim() {
            self.nic.model().finished(*from_queue, claim.end());
        }
        (self.unhandled, self.last_progress) = (self.unhandled - batch.len() as u64, self.now);
        batch.clear();
        // Frames may be waiting for this report, or for the slots that the batch has freed.
        if self.unhandled > 0 {
            self.step_nic();
        }
    }
}
