//! Timing workers that drain a ring which the software 82599 has filled beforehand.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ixy_experiments::{BusyWork, cache_line_round_trip, interleaved, median, pin_to_core};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, Pool, Port, PortConfig, Rss, RxQueue};

/// The frames of one round, which fit one ring.
pub const FRAMES: usize = 8000;
const RING: usize = 8192;
const BURST: usize = 32;

/// The stateful part of a worker. It is given each batch and the time.
pub type Task = Box<dyn FnMut(&Batch, Duration) -> Result<()> + Send>;
/// Puts a round's frames on the wire, and says how many.
pub type Source<'a> = Box<dyn FnMut(&SoftNic) -> usize + 'a>;

/// Aligned, so that two workers share no cache line by accident.
#[repr(align(128))]
struct Worker {
    rx: RxQueue,
    batch: Batch,
    task: Task,
}

/// One technique, on a NIC of its own.
pub struct Rig<'a> {
    nic: SoftNic,
    _port: Port,
    workers: Vec<Worker>,
    source: Source<'a>,
    work: BusyWork,
    epoch: Instant,
}

impl<'a> Rig<'a> {
    /// One or two workers with `work` nanoseconds of other work per packet. With two `queues` each
    /// has its own.
    pub fn new(
        tasks: Vec<Task>,
        queues: usize,
        rss: Rss,
        work: u64,
        source: Source<'a>,
    ) -> Result<Self> {
        let mut config = PortConfig::default();
        (config.rx_ring_size, config.rx_queues, config.rss) = (RING, queues, Some(rss));
        let pool = Pool::builder().buffers(config.buffers() + 4 * Batch::buffers(BURST)).build()?;
        let nic = SoftNic::from_name("emu:82599")?;
        let port = nic.open(&pool, &config)?;
        nic.advance(Duration::from_millis(10));
        let worker = |(index, task)| {
            Ok(Worker { rx: port.rx_queue(index % queues)?, batch: pool.batch(BURST), task })
        };
        let workers = tasks.into_iter().enumerate().map(worker).collect::<Result<_>>()?;
        let work = BusyWork::nanoseconds(work);
        Ok(Self { nic, _port: port, workers, source, work, epoch: Instant::now() })
    }

    /// Fills the ring and drains it. Returns millions of packets per second.
    fn round(&mut self, second_core: usize) -> Result<f64> {
        let sent = (self.source)(&self.nic);
        while self.nic.step() {}
        let (work, epoch, absent) = (self.work, self.epoch, AtomicUsize::new(self.workers.len()));
        let drain = |Worker { rx, batch, task }: &mut Worker| -> Result<(usize, Instant, Instant)> {
            absent.fetch_sub(1, Ordering::AcqRel);
            while absent.load(Ordering::Acquire) > 0 {
                std::hint::spin_loop();
            }
            let (start, mut frames) = (Instant::now(), 0);
            while rx.recv(batch)? > 0 {
                // As the runner's handler for SCR does, and here for every technique alike.
                std::hint::black_box(batch.iter().fold(0, |sum, frame| sum ^ frame[0]));
                task(batch, epoch.elapsed())?;
                work.run(batch.len());
                frames += batch.len();
                batch.clear();
            }
            Ok((frames, start, Instant::now()))
        };
        let (first, second) = self.workers.split_at_mut(1);
        let (ours, theirs) = thread::scope(|scope| {
            // A new thread starts on its parent's core, so the parent sleeps until it has moved.
            let (moved, has_moved) = std::sync::mpsc::channel();
            let peer = second.first_mut().map(move |worker| {
                scope.spawn(move || {
                    let pinned = pin_to_core(second_core);
                    drop(moved);
                    drain(worker).and_then(|result| pinned.map(|()| result))
                })
            });
            let _: Result<(), _> = has_moved.recv();
            (drain(&mut first[0]), peer.map(|peer| peer.join().expect("no worker panics")))
        });
        let (mut frames, mut start, mut end) = ours?;
        if let Some(peer) = theirs.transpose()? {
            (frames, start, end) = (frames + peer.0, start.min(peer.1), end.max(peer.2));
        }
        ensure!(frames == sent, "the workers got {frames} of {sent} frames");
        Ok(frames as f64 / (end - start).as_secs_f64() / 1e6)
    }
}

/// How rigs are compared.
pub struct Bench {
    pub cores: [usize; 2],
    pub rounds: usize,
}

pub struct Comparison {
    /// Each rig's median, in millions of packets per second.
    pub rates: Vec<f64>,
    /// Each rig's median ratio to the first rig in the same round.
    pub speedups: Vec<f64>,
    /// Of a cache line, in nanoseconds: before and after.
    pub round_trip: String,
}

impl Bench {
    pub fn compare(&self, mut rigs: Vec<Rig>) -> Result<Comparison> {
        let round_trip =
            || cache_line_round_trip(self.cores[0], self.cores[1]).map(|it| it.as_nanos());
        let before = round_trip()?;
        let indices: Vec<_> = (0..rigs.len()).collect();
        let rounds = interleaved(self.rounds, &indices, |&rig| rigs[rig].round(self.cores[1]))?;
        let speedup =
            |rates: &Vec<f64>| median(rates.iter().zip(&rounds[0]).map(|(it, base)| it / base));
        Ok(Comparison {
            rates: rounds.iter().map(|rates| median(rates.iter().copied())).collect(),
            speedups: rounds.iter().map(speedup).collect(),
            round_trip: format!("{before}, {}", round_trip()?),
        })
    }
}
