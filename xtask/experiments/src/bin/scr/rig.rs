//! Timing workers that drain a ring which the software 82599 has filled beforehand.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ixy_experiments::{BusyWork, NEAR, median};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, Pool, Port, PortConfig, Rss, RxQueue};

use crate::partner::Partner;

const RING: usize = 8192;
const BURST: usize = 32;

/// Rounds after the timed ones, in which verdicts are written down and compared.
const CHECKED_ROUNDS: usize = 2;

/// Other rounds may outnumber the wanted near ones by this factor, and are then reported instead.
const PATIENCE: usize = 4;
/// After such a round, the host gets so many chances to move the cores.
const NAPS: usize = 20;

/// The stateful part of a worker. It is given each batch and the time.
pub type Task = Box<dyn FnMut(&Batch, Duration, &mut Verdicts) -> Result<()> + Send>;
/// Puts a round's frames on the wire, and says how many.
pub type Source = Box<dyn FnMut(&SoftNic) -> usize>;

/// The time of the frame with this number. It is the same under every technique, and so are the
/// verdicts that depend on it.
pub fn time_of(number: u64) -> Duration {
    Duration::from_nanos(100 * (number - number % BURST as u64))
}

pub fn figure(value: f64) -> String {
    format!("{value:.2}")
}

/// A hash of each verdict with its frame's number, in the rounds that are checked.
#[derive(Default)]
pub struct Verdicts(Option<Vec<(u64, u64)>>);

impl Verdicts {
    pub fn are_wanted(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub fn note<V: Hash>(&mut self, verdicts: impl Iterator<Item = (u64, V)>) {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        if let Some(noted) = &mut self.0 {
            noted.extend(verdicts.map(|(number, verdict)| (number, hasher.hash_one(verdict))));
        }
    }
}

/// Aligned, so that two workers share no cache line by accident.
#[repr(align(128))]
struct Worker {
    rx: RxQueue,
    batch: Batch,
    task: Task,
    verdicts: Verdicts,
}

impl Worker {
    /// Begins when nobody is `absent` any more. Returns its frames, its start and its end.
    fn drain(
        &mut self,
        work: BusyWork,
        epoch: Instant,
        absent: &AtomicUsize,
    ) -> Result<(usize, Instant, Instant)> {
        let Self { rx, batch, task, verdicts } = self;
        absent.fetch_sub(1, Ordering::AcqRel);
        while absent.load(Ordering::Acquire) > 0 {
            std::hint::spin_loop();
        }
        let (start, mut frames) = (Instant::now(), 0);
        while rx.recv(batch)? > 0 {
            // As the runner's handler for SCR does, and here for every technique alike.
            std::hint::black_box(batch.iter().fold(0, |sum, frame| sum ^ frame[0]));
            // A real worker reads the clock, which takes time.
            std::hint::black_box(epoch.elapsed());
            task(batch, time_of(batch.claim().map_or(0, |claim| claim.start())), verdicts)?;
            work.run(batch.len());
            frames += batch.len();
            batch.clear();
        }
        Ok((frames, start, Instant::now()))
    }
}

/// One technique, on a NIC of its own.
pub struct Rig {
    nic: SoftNic,
    _port: Port,
    workers: Vec<Worker>,
    source: Source,
    work: BusyWork,
    epoch: Instant,
}

impl Rig {
    /// One or two workers with `work` nanoseconds of other work per packet. With two `queues` each
    /// has its own.
    pub fn new(
        tasks: Vec<Task>,
        queues: usize,
        rss: Rss,
        work: u64,
        source: Source,
    ) -> Result<Self> {
        let mut config = PortConfig::default();
        (config.rx_ring_size, config.rx_queues, config.rss) = (RING, queues, Some(rss));
        let pool = Pool::builder().buffers(config.buffers() + 4 * Batch::buffers(BURST)).build()?;
        let nic = SoftNic::from_name("emu:82599")?;
        let port = nic.open(&pool, &config)?;
        nic.advance(Duration::from_millis(10));
        let worker = |(index, task)| {
            let (rx, batch) = (port.rx_queue(index % queues)?, pool.batch(BURST));
            Ok(Worker { rx, batch, task, verdicts: Verdicts::default() })
        };
        let workers = tasks.into_iter().enumerate().map(worker).collect::<Result<_>>()?;
        let work = BusyWork::nanoseconds(work);
        Ok(Self { nic, _port: port, workers, source, work, epoch: Instant::now() })
    }

    /// Fills the ring and drains it. Returns millions of packets per second.
    fn round(&mut self, partner: &Partner) -> Result<f64> {
        let sent = (self.source)(&self.nic);
        while self.nic.step() {}
        let (work, epoch) = (self.work, self.epoch);
        let absent = Arc::new(AtomicUsize::new(self.workers.len()));
        let (frames, start, end) = if self.workers.len() == 1 {
            self.workers[0].drain(work, epoch, &absent)?
        } else {
            let (mut second, also_absent) = (self.workers.remove(1), absent.clone());
            let ((theirs, second), ours) = partner.beside(
                move || (second.drain(work, epoch, &also_absent), second),
                || self.workers[0].drain(work, epoch, &absent),
            )?;
            self.workers.push(second);
            let (ours, theirs) = (ours?, theirs?);
            (ours.0 + theirs.0, ours.1.min(theirs.1), ours.2.max(theirs.2))
        };
        ensure!(frames == sent, "the workers got {frames} of {sent} frames");
        Ok(frames as f64 / (end - start).as_secs_f64() / 1e6)
    }

    /// The verdicts of further rounds, by frame. None if the technique promises no sequential ones.
    fn verdicts(&mut self, partner: &Partner) -> Result<Vec<(u64, u64)>> {
        self.workers.iter_mut().for_each(|worker| worker.verdicts.0 = Some(Vec::new()));
        (0..CHECKED_ROUNDS).try_for_each(|_| self.round(partner).map(drop))?;
        let workers = self.workers.iter_mut().filter_map(|worker| worker.verdicts.0.take());
        let mut verdicts: Vec<_> = workers.flatten().collect();
        verdicts.sort_unstable();
        Ok(verdicts)
    }
}

/// How rigs are compared.
pub struct Bench {
    pub partner: Partner,
    pub rounds: usize,
}

pub struct Comparison {
    /// The median of the faster baseline, in millions of packets per second.
    pub one_worker: f64,
    /// Each other rig's median ratio to that baseline in the same round.
    pub speedups: Vec<f64>,
    /// Of a cache line, in the median round.
    pub round_trip_ns: u64,
}

impl Bench {
    /// The first two rigs are baselines, and the first has the verdicts that the others must give.
    pub fn compare(&self, mut rigs: Vec<Rig>) -> Result<Comparison> {
        let rounds = self.rounds(&mut rigs)?;
        let expected = rigs[0].verdicts(&self.partner)?;
        ensure!(!expected.is_empty(), "the baseline gave no verdicts");
        for (index, rig) in rigs.iter_mut().enumerate().skip(1) {
            let verdicts = rig.verdicts(&self.partner)?;
            let agree = verdicts.is_empty() || verdicts == expected;
            ensure!(agree, "the verdicts of technique {index} are not those of a sequential run");
        }

        let rate = |rig: usize| median(rounds.iter().map(|round| round.rates[rig]));
        let base = usize::from(rate(1) > rate(0));
        let speedup = |rig| median(rounds.iter().map(|round| round.rates[rig] / round.rates[base]));
        let round_trip_ns =
            median(rounds.iter().map(|round| round.round_trip.as_nanos() as f64)) as u64;
        Ok(Comparison {
            one_worker: rate(base),
            speedups: (2..rigs.len()).map(speedup).collect(),
            round_trip_ns,
        })
    }

    /// A host moves virtual processors about. So rounds are sorted by whether the cores shared a
    /// cache throughout, and those of one sort are returned: the near ones, if enough come soon.
    fn rounds(&self, rigs: &mut [Rig]) -> Result<Vec<Round>> {
        let (mut near, mut others) = (Vec::new(), Vec::new());
        while near.len() < self.rounds && others.len() < PATIENCE * self.rounds {
            let (mut rates, mut trips) = (Vec::new(), vec![self.partner.round_trip()?]);
            for rig in &mut *rigs {
                rates.push(rig.round(&self.partner)?);
                trips.push(self.partner.round_trip()?);
            }
            match trips.iter().find(|trip| !NEAR.contains(trip)) {
                None => near.push(Round { rates, round_trip: trips[0] }),
                Some(&round_trip) => {
                    others.push(Round { rates, round_trip });
                    self.wait_for_near_cores()?;
                }
            }
        }
        Ok(if near.len() == self.rounds { near } else { others })
    }

    fn wait_for_near_cores(&self) -> Result<()> {
        for _ in 0..NAPS {
            if NEAR.contains(&self.partner.round_trip()?) {
                break;
            }
            self.partner.nap()?;
        }
        Ok(())
    }
}

struct Round {
    /// For each rig, in millions of packets per second.
    rates: Vec<f64>,
    /// Of a cache line.
    round_trip: Duration,
}
