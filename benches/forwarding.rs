//! The whole forwarding loop: the runner, a handler and the driver, from one port to another.
//!
//! The software NICs work between the timed stretches, on the worker's thread.
#![allow(missing_docs, reason = "criterion generates a public function")]

use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, Context, Handler, HandlerResult, Runner, Verdict};

/// The frames of one timed stretch: half a ring.
const FILL: usize = 256;

struct Timed<F> {
    forward: F,
    nics: [SoftNic; 2],
    fillings: u64,
    waiting: usize,
    began: Instant,
    times: Sender<Duration>,
}

impl<F> Timed<F> {
    fn refill(&mut self) {
        self.nics[1].model().transmit_now();
        self.waiting = self.nics[0].model().receive_now(FILL);
        assert_eq!(self.waiting, FILL);
        self.began = Instant::now();
    }
}

impl<F: Fn(&mut Batch, &mut Context) + Send + 'static> Handler for Timed<F> {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        self.waiting -= batch.len();
        (self.forward)(batch, cx);
        if self.waiting == 0 {
            self.times.send(self.began.elapsed())?;
            self.fillings -= 1;
            if self.fillings == 0 { cx.stop() } else { self.refill() }
        }
        Ok(())
    }
}

fn time<F>(chip: &str, fillings: u64, forward: F) -> Duration
where
    F: Fn(&mut Batch, &mut Context) + Copy + Send + 'static,
{
    let nics =
        [format!("{chip},gen=60"), chip.into()].map(|name| SoftNic::from_name(name).unwrap());
    let runner = nics.iter().cloned().fold(Runner::builder(), |ports, nic| ports.manual_nic(nic));
    let runner = runner.open().unwrap();
    // Links take a moment to come up.
    nics.iter().for_each(|nic| nic.device().delay(Duration::from_secs(1)));
    let (times, measured) = channel();
    let running = runner.start(|_| {
        let (nics, times, began) = (nics.clone(), times.clone(), Instant::now());
        let mut handler = Timed { forward, nics, fillings, waiting: 0, began, times };
        handler.refill();
        // The first filling would include the start of the thread.
        handler.fillings += 1;
        handler
    });
    assert_eq!(running.unwrap().join().unwrap().tx_packets, (fillings + 1) * FILL as u64);
    measured.try_iter().skip(1).sum()
}

fn forwarding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("forwarding");
    // The model takes many times as long as what is timed.
    group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1));
    group.sample_size(20).throughput(Throughput::Elements(FILL as u64));
    for chip in ["emu:82599", "emu:x710"] {
        group.bench_function(BenchmarkId::new("send", chip), |bencher| {
            bencher.iter_custom(|fillings| time(chip, fillings, |batch, cx| cx.send(1, batch)));
        });
        group.bench_function(BenchmarkId::new("dispatch", chip), |bencher| {
            bencher.iter_custom(|fillings| {
                time(chip, fillings, |batch, cx| cx.dispatch(batch, |_, _| Verdict::Send(1)))
            });
        });
    }
}

criterion_group!(benches, forwarding);
criterion_main!(benches);
