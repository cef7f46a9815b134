//! How one receive queue scales over workers, lock-free and behind a spin-lock.
//!
//! Workers drain pre-filled rings. The software NIC works between the timed stretches.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use ixy_experiments::{
    BusyWork, Table, cache_line_round_trip, cores, interleaved, median, pin_to_core,
};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, Pool, PortConfig, RxQueue, TxQueue};

const RING: usize = 4096;
const FILL: usize = RING - 64;

/// A host moves virtual cores about. Runs with a longer round trip than this get their own rows.
const FAR: Duration = Duration::from_nanos(200);

#[derive(Parser)]
struct Options {
    /// How often each variant is measured.
    #[arg(long, default_value_t = 15)]
    rounds: usize,
}

#[derive(Clone, Copy)]
struct Variant {
    workers: usize,
    locked: bool,
}

struct Run {
    nanoseconds: f64,
    /// A cache line's round trip between the cores, before and after.
    trips: [Duration; 2],
}

/// How much is drained at a stretch, and how often.
#[derive(Clone, Copy)]
struct Load {
    rings: usize,
    fillings: usize,
}

fn main() -> Result<()> {
    let Options { rounds } = Options::parse();
    let cores = &cores(2)?[..2];
    let short = Load { rings: 1, fillings: 24 };
    // Long enough for the kernel to preempt workers that share a core.
    let long = Load { rings: 16, fillings: 4 };
    let mut table = Table::new([
        "Whole cost, ns",
        "Threads on two cores",
        "Lock-free",
        "Spin-lock",
        "Cache line round trip, ns",
    ]);
    for (cost, workers, load) in [(0, 2, short), (57, 2, short), (197, 2, short), (197, 8, long)] {
        let alone = Variant { workers: 1, locked: false };
        let work = work_for(cost, |work| drain(alone, load, work, cores))?;
        let variants =
            [alone, Variant { workers, locked: false }, Variant { workers, locked: true }];
        let round_trip = || cache_line_round_trip(cores[0], cores[1]);
        let runs = interleaved(rounds, &variants, |&variant| {
            let before = round_trip()?;
            Ok(Run {
                nanoseconds: drain(variant, load, &work, cores)?,
                trips: [before, round_trip()?],
            })
        })?;
        for far in [false, true] {
            let placed = |run: &&Run| run.trips.iter().all(|&trip| (trip > FAR) == far);
            let speed_up = |variant: usize| {
                let pairs = runs[0].iter().zip(&runs[variant]).filter(|(_, shared)| placed(shared));
                let ratios = pairs.map(|(alone, shared)| alone.nanoseconds / shared.nanoseconds);
                format!("{:.2} ({})", median(ratios.clone()), ratios.count())
            };
            let trips = runs[1].iter().filter(placed).map(|run| run.trips[0].as_nanos() as f64);
            if trips.clone().count() > 0 {
                table.row([
                    format!("{:.0}", median(runs[0].iter().map(|run| run.nanoseconds))),
                    workers.to_string(),
                    speed_up(1),
                    speed_up(2),
                    format!("{:.0}", median(trips)),
                ]);
            }
        }
    }
    println!("Speed-up over one worker, at burst 32, and the number of runs\n\n{table}");
    Ok(())
}

/// The work that brings one worker's whole cost for a packet to `cost` nanoseconds.
fn work_for(cost: u64, measure: impl Fn(&BusyWork) -> Result<f64>) -> Result<BusyWork> {
    let bare = measure(&BusyWork::nanoseconds(0))?;
    Ok(BusyWork::nanoseconds(cost.saturating_sub(bare.round() as u64)))
}

#[repr(align(128))]
#[derive(Default)]
struct Lock(AtomicBool);

struct Ring {
    nic: SoftNic,
    rx: RxQueue,
    lock: Lock,
}

impl Ring {
    #[inline]
    fn recv(&self, batch: &mut Batch, locked: bool) -> ixy_nf::Result<usize> {
        if !locked {
            return self.rx.recv(batch);
        }
        while self.lock.0.swap(true, Acquire) {
            while self.lock.0.load(Relaxed) {
                std::hint::spin_loop();
            }
        }
        let received = self.rx.recv(batch);
        self.lock.0.store(false, Release);
        received
    }
}

/// The median nanoseconds for each packet.
fn drain(variant: Variant, load: Load, work: &BusyWork, cores: &[usize]) -> Result<f64> {
    let mut config = PortConfig::default();
    (config.rx_ring_size, config.tx_ring_size, config.tx_queues) = (RING, RING, variant.workers);
    let pool = Pool::builder().buffers(config.buffers() * load.rings + RING).build()?;
    let mut outputs: Vec<Vec<TxQueue>> = (0..variant.workers).map(|_| Vec::new()).collect();
    let mut rings = Vec::new();
    for _ in 0..load.rings {
        let nic = SoftNic::from_name("emu:82599,gen=60")?;
        let mut port = nic.open(&pool, &config)?;
        nic.device().delay(Duration::from_secs(1));
        for (queue, output) in outputs.iter_mut().enumerate() {
            output.push(port.tx_queue(queue)?);
        }
        rings.push(Ring { nic, rx: port.rx_queue(0)?, lock: Lock::default() });
    }

    let arrivals = AtomicUsize::new(0);
    let meet = || {
        let all = (arrivals.fetch_add(1, AcqRel) / variant.workers + 1) * variant.workers;
        while arrivals.load(Acquire) < all {
            if variant.workers > cores.len() {
                std::thread::yield_now();
            }
        }
    };
    // A worker that gave up would leave the others waiting, so a failure ends the process.
    let worker = |index: usize, mut output: Vec<TxQueue>| {
        pin_to_core(cores[index % cores.len()]).unwrap_or_else(give_up);
        let mut batch = pool.batch(32);
        let filling = |_| {
            for ring in rings.iter().filter(|_| index == 0) {
                ring.nic.model().transmit_now();
                ring.nic.model().receive_now(FILL);
            }
            meet();
            let start = Instant::now();
            for (ring, tx) in rings.iter().zip(&mut output) {
                forward(ring, tx, &mut batch, variant.locked, work).unwrap_or_else(give_up);
            }
            meet();
            start.elapsed().as_nanos() as f64 / (FILL * load.rings) as f64
        };
        // The first fillings touch the pool's pages.
        median((0..load.fillings + 3).map(filling).collect::<Vec<_>>().split_off(3))
    };
    let time = std::thread::scope(|scope| {
        let spawn = |(index, output)| scope.spawn(move || worker(index, output));
        let workers: Vec<_> = outputs.into_iter().enumerate().map(spawn).collect();
        workers.into_iter().filter_map(|worker| worker.join().ok()).fold(0.0, f64::max)
    });
    for Ring { nic, .. } in &rings {
        nic.model().transmit_now();
        nic.check()?;
        let sent = nic.model().stats().tx_packets;
        ensure!(sent == (FILL * (load.fillings + 3)) as u64, "only {sent} frames were forwarded");
    }
    Ok(time)
}

fn forward(
    ring: &Ring,
    tx: &mut TxQueue,
    batch: &mut Batch,
    locked: bool,
    work: &BusyWork,
) -> Result<()> {
    while let count @ 1.. = ring.recv(batch, locked)? {
        batch.iter_mut().for_each(|mut frame| frame[11] ^= 1);
        work.run(count);
        ensure!(tx.send(batch)? == count, "a transmit ring was full");
    }
    Ok(())
}

fn give_up(error: anyhow::Error) {
    eprintln!("{error}");
    std::process::exit(1);
}
