//! Numbered frames through workers that share one queue: none may be lost, doubled or corrupted,
//! and every buffer must come home. `cargo xtask test` runs it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use ixy_nf::emu::wire::{Next, Sink, Source};
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::{Pool, PortConfig, RxQueue, TxQueue};

/// Far more than the rings hold, and than a descheduled worker can fall behind.
const WINDOW: u64 = 1 << 26;
const STALL_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Options {
    /// Half of them go through each chip.
    #[arg(long, default_value_t = 100_000_000)]
    packets: u64,
    #[arg(long, default_value_t = 4)]
    workers: usize,
}

fn main() -> Result<()> {
    let Options { packets, workers } = Options::parse();
    for chip in [Chip::I82599, Chip::X710] {
        let start = Instant::now();
        let resident = run(chip, packets / 2, workers)?;
        let (half, seconds) = (packets / 2, start.elapsed().as_secs_f64());
        println!(
            "{chip}: {half} frames whole in {seconds:.1} s; resident KiB by tenth: {resident:?}"
        );
    }
    Ok(())
}

/// Every word depends on the number. The workers flip the last byte.
fn frame(number: u64) -> [u8; 64] {
    let mut frame = [0xff; 64];
    for (index, word) in frame[16..].chunks_exact_mut(8).enumerate() {
        word.copy_from_slice(&number.rotate_left(9 * index as u32).to_le_bytes());
    }
    frame
}

fn number_of(frame: &[u8]) -> u64 {
    u64::from_le_bytes(*frame[16..].first_chunk().expect("frames are padded to 60 bytes"))
}

struct Numbers {
    next: u64,
    end: u64,
    frame: [u8; 64],
}

impl Source for Numbers {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        if self.next == self.end {
            return Ok(Next::Ended);
        }
        self.frame = frame(self.next);
        self.next += 1;
        Ok(Next::Frame(&self.frame))
    }

    fn is_endless(&self) -> bool {
        false
    }
}

/// A bit for each number of a window, whose sense flips on each lap. They start as ones, so that
/// their pages are resident from the start and do not look like a leak.
struct Checker(Vec<u64>, Arc<AtomicU64>);

impl Sink for Checker {
    fn send(&mut self, sent: &[u8], _now: Duration) -> io::Result<()> {
        let (number, Self(seen, count)) = (number_of(sent), self);
        let mut expected = frame(number);
        expected[63] ^= 0xff;
        let word = &mut seen[(number % WINDOW / 64) as usize];
        if sent != expected || *word >> (number % 64) & 1 == (number / WINDOW) & 1 {
            return Err(io::Error::other(format!("frame {number} is corrupt, doubled or astray")));
        }
        *word ^= 1 << (number % 64);
        count.store(count.load(Relaxed) + 1, Relaxed);
        Ok(())
    }
}

fn run(chip: Chip, packets: u64, workers: usize) -> Result<Vec<u64>> {
    let left = Arc::new(AtomicU64::new(0));
    let model = Nic::builder(chip)
        .source(Box::new(Numbers { next: 0, end: packets, frame: [0; 64] }))
        .sink(Box::new(Checker(vec![u64::MAX; WINDOW as usize / 64], left.clone())));
    let nic = SoftNic::new("stress", model.build()?);
    let mut config = PortConfig::default();
    (config.tx_queues, config.rx_ring_size, config.tx_ring_size) = (workers, 2048, 2048);
    // The ids wrap early in the run.
    config.first_id = 0_u64.wrapping_sub(1 << 20);
    let pool = Pool::builder().buffers(config.buffers() + 512 * workers).build()?;
    let mut port = nic.open(&pool, &config)?;
    nic.device().delay(Duration::from_secs(1));

    let (finished, failure) = (AtomicBool::new(false), Mutex::new(None));
    let mut resident = Vec::new();
    thread::scope(|scope| {
        let mut drive = || {
            for worker in 0..workers {
                let (rx, tx) = (port.rx_queue(0)?, port.tx_queue(worker)?);
                let (pool, finished, failure) = (&pool, &finished, &failure);
                // Bursts that are no multiple of a vector or of a cache line.
                let burst = [32, 61, 7, 128][worker % 4];
                scope.spawn(move || {
                    if let Err(error) = work(&rx, tx, pool, burst, config.first_id, finished) {
                        *failure.lock().unwrap() = Some(error);
                        finished.store(true, Relaxed);
                    }
                });
            }
            let mut last_move = Instant::now();
            while left.load(Relaxed) < packets && !finished.load(Relaxed) {
                if nic.advance(Duration::from_micros(50)) {
                    last_move = Instant::now();
                } else {
                    nic.check()?;
                    ensure!(last_move.elapsed() < STALL_DEADLINE, "frames were lost");
                    thread::yield_now();
                }
                if left.load(Relaxed) * 10 / packets > resident.len() as u64 {
                    resident.push(resident_kib()?);
                }
            }
            nic.check().map_err(anyhow::Error::from)
        };
        let outcome = drive();
        finished.store(true, Relaxed);
        outcome
    })?;
    failure.into_inner().unwrap().map_or(Ok(()), Err)?;

    let counters = port.control().counters();
    ensure!((counters.rx_packets, counters.tx_packets) == (packets, packets), "{counters:?}");
    drop(port);
    ensure!(pool.available() == pool.capacity(), "buffers are missing: {pool:?}");
    Ok(resident)
}

fn work(
    rx: &RxQueue,
    mut tx: TxQueue,
    pool: &Pool,
    burst: usize,
    first_id: u64,
    finished: &AtomicBool,
) -> Result<()> {
    let mut batch = pool.batch(burst);
    while !finished.load(Relaxed) {
        if batch.is_empty() && rx.recv(&mut batch)? > 0 {
            for mut frame in batch.iter_mut() {
                let id = first_id.wrapping_add(number_of(&frame));
                ensure!(frame.id() == Some(id), "{frame:?} should have the id {id}");
                frame[63] ^= 0xff;
            }
        }
        if tx.send(&mut batch)? == 0 {
            thread::yield_now();
        }
    }
    Ok(())
}

fn resident_kib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or_default();
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
