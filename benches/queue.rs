//! The queues' cost for each chip and instruction set. The software NIC's own work is not timed.

#![allow(missing_docs)]

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, Pool, PortConfig, RxQueue, Simd, TxQueue};

const ROUND: usize = 256;

struct Rig {
    nic: SoftNic,
    rx: RxQueue,
    tx: TxQueue,
    batch: Batch,
}

impl Rig {
    fn new(chip: &str, simd: Simd, burst: usize) -> Self {
        let (pool, mut config) = (Pool::builder().build().unwrap(), PortConfig::default());
        config.simd = simd;
        let nic = SoftNic::from_name(format!("emu:{chip},gen=60")).unwrap();
        let mut port = nic.open(&pool, &config).unwrap();
        // The link takes a moment to come up.
        nic.device().delay(Duration::from_secs(1));
        let (rx, tx) = (port.rx_queue(0).unwrap(), port.tx_queue(0).unwrap());
        Self { nic, rx, tx, batch: pool.batch(burst) }
    }

    /// Times `rounds` drainings of the ring, in which `handle` must empty each batch.
    fn time(&mut self, rounds: u64, handle: impl Fn(&mut Batch, &mut TxQueue)) -> Duration {
        let round = |_| {
            self.nic.model().transmit_now();
            assert_eq!(self.nic.model().receive_now(ROUND), ROUND);
            let start = Instant::now();
            while self.rx.recv(&mut self.batch).unwrap() > 0 {
                handle(&mut self.batch, &mut self.tx);
            }
            start.elapsed()
        };
        (0..rounds).map(round).sum()
    }
}

fn forward(batch: &mut Batch, tx: &mut TxQueue) {
    batch.iter_mut().for_each(|mut frame| frame[11] ^= 1);
    tx.send(batch).unwrap();
    assert!(batch.is_empty());
}

fn queue(criterion: &mut Criterion) {
    for chip in ["82599", "x710"] {
        let mut group = criterion.benchmark_group(chip);
        // The NIC's untimed work takes far longer than what is measured.
        group.warm_up_time(Duration::from_millis(50)).measurement_time(Duration::from_millis(500));

        let mut rig = Rig::new(chip, Simd::Best, 32);
        group.bench_function("empty poll", |bencher| bencher.iter(|| rig.rx.recv(&mut rig.batch)));
        group.throughput(Throughput::Elements(ROUND as u64));
        group.bench_function("receive and drop", |bencher| {
            bencher.iter_custom(|rounds| rig.time(rounds, |batch, _| batch.clear()));
        });
        for simd in [Simd::Portable, Simd::Avx2, Simd::Best] {
            for burst in [1, 8, 32] {
                let mut rig = Rig::new(chip, simd, burst);
                group.bench_function(format!("forward/{simd:?}/burst {burst}"), |bencher| {
                    bencher.iter_custom(|rounds| rig.time(rounds, forward));
                });
            }
        }
        group.finish();
    }
}

criterion_group!(benches, queue);
criterion_main!(benches);
