//! What a handler can do, on the test bench.

use std::collections::VecDeque;
use std::time::Duration;

use ixy_nf::emu::{Chip, Fault, Nic, SoftNic};
use ixy_nf::{
    Batch, Context, ErrorKind, Frame, Handler, HandlerResult, Runner, TestBench, Verdict,
    handler_fn,
};

use crate::{CHIPS, number_of, numbered, wire};

fn feed<H: Handler>(bench: &mut TestBench<H>, port: usize, frames: u64) {
    (0..frames).for_each(|number| bench.receive(port, &numbered(number)));
}

fn numbers<H: Handler>(bench: &mut TestBench<H>, port: usize) -> Vec<u64> {
    bench.sent(port).iter().map(|frame| number_of(frame)).collect()
}

#[test]
fn every_verdict_is_in_the_books() {
    let sorter = |_| {
        handler_fn(|batch, cx| {
            cx.dispatch(batch, |frame, cx| match number_of(frame) % 8 {
                port @ 0..4 => Verdict::Send(port as usize),
                4 => Verdict::Drop("four"),
                5 => {
                    cx.create(cx.port(), &numbered(9999));
                    cx.count("answers", 2);
                    Verdict::Consume
                }
                _ => Verdict::Keep,
            });
            batch.retain(|frame| number_of(frame) % 8 == 6);
            Ok(())
        })
    };
    for (chip, ordered) in CHIPS.into_iter().zip([false, true]) {
        let settings = Runner::builder().ports([chip; 4]).workers(3).ordered(ordered);
        let mut bench = TestBench::with(settings, sorter).unwrap();
        feed(&mut bench, 3, 800);
        bench.run().unwrap();
        for port in 0..4 {
            let mut sent = numbers(&mut bench, port);
            sent.sort_unstable();
            let answers = std::iter::repeat_n(9999, if port == 3 { 100 } else { 0 });
            assert_eq!(sent, (port as u64..800).step_by(8).chain(answers).collect::<Vec<_>>());
        }
        let report = bench.finish().unwrap();
        assert_eq!((report.rx_packets, report.tx_packets), (800, 500));
        assert_eq!((report.created, report.consumed), (100, 100));
        assert_eq!(report.dropped, [("four", 100), ("unhandled", 200)].into());
        assert_eq!(report.counters, [("answers", 200)].into());
        assert!(report.is_balanced() && report.workers.iter().all(|worker| worker.packets > 0));
    }
}

/// From batches that all go one way to those with no usual way, with and without kept frames.
#[test]
fn dispatch_keeps_order_and_ids_wherever_the_exceptions_lie() {
    const FRAMES: u64 = 4000;
    fn verdict(number: u64) -> Verdict {
        let (stretch, mut random) = (number as usize / 100, fastrand::Rng::with_seed(number));
        let odd = [Verdict::Send(0), Verdict::Send(2), Verdict::Drop("odd"), Verdict::Keep];
        match random.u8(..100) < [0, 3, 10, 50, 100][stretch % 5] {
            true => odd[random.usize(..3 + stretch % 2)],
            false => Verdict::Send(stretch % 3),
        }
    }
    let handler = handler_fn(|batch, cx| {
        cx.dispatch(batch, |frame, _| verdict(number_of(frame)));
        assert!(batch.iter().all(|frame| frame.id() == Some(number_of(&frame))));
        cx.send(3, batch);
        Ok(())
    });
    let mut bench = TestBench::new(4, handler).unwrap();
    feed(&mut bench, 0, FRAMES);
    bench.run().unwrap();
    let those =
        |wanted| (0..FRAMES).filter(|&number| verdict(number) == wanted).collect::<Vec<_>>();
    for port in 0..3 {
        assert_eq!(numbers(&mut bench, port), those(Verdict::Send(port)));
    }
    assert_eq!(numbers(&mut bench, 3), those(Verdict::Keep));
    let dropped = those(Verdict::Drop("odd")).len() as u64;
    assert_eq!(bench.finish().unwrap().dropped, [("odd", dropped)].into());
}

/// Keeps frames, sends one at each tick, and the rest at the end.
#[derive(Default)]
struct Drip {
    kept: VecDeque<Frame>,
    ticks: Vec<Duration>,
}

impl Handler for Drip {
    fn handle(&mut self, batch: &mut Batch, _: &mut Context) -> HandlerResult {
        self.kept.extend(std::iter::from_fn(|| batch.take(0)));
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(10))
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.ticks.push(cx.now());
        self.kept.pop_front().into_iter().for_each(|frame| cx.send_frame(0, frame));
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.kept.pop_back().into_iter().for_each(|frame| cx.discard_frame(frame, "last"));
        self.kept.drain(..).for_each(|frame| cx.send_frame(0, frame));
        Ok(())
    }
}

#[test]
fn frames_can_be_kept_and_sent_on_ticks() {
    let settings = Runner::builder().port("emu:82599").spare_buffers(2000);
    let mut bench = TestBench::with(settings, |_| Drip::default()).unwrap();
    feed(&mut bench, 0, 2000);
    bench.advance(Duration::from_secs(35)).unwrap();
    assert_eq!(bench.handler(0).ticks, [10, 20, 30].map(Duration::from_secs));
    assert_eq!(numbers(&mut bench, 0), [0, 1, 2]);
    let report = bench.finish().unwrap();
    assert_eq!((report.tx_packets, report.created), (1999, 0));
    assert_eq!(report.dropped, [("last", 1)].into());
}

#[test]
fn a_handler_that_hoards_frames_empties_the_pool_and_then_recovers() {
    let mut bench = TestBench::new(1, Drip::default()).unwrap();
    feed(&mut bench, 0, 1400);
    bench.run().unwrap();
    let hoarded = bench.handler(0).kept.len();
    assert!(hoarded < 1400 && bench.report().ports[0].pool_empty > 0);
    bench.handler(0).kept.clear();
    let report = bench.finish().unwrap();
    assert_eq!(report.dropped, [("last", 1), ("unhandled", hoarded as u64)].into());
    assert_eq!(report.tx_packets, 1399 - hoarded as u64);
}

#[test]
fn frames_pushed_onto_a_batch_count_as_created() {
    let doubler = handler_fn(|batch, cx| {
        for _ in 0..batch.len() {
            batch.push_bytes(&numbered(7))?;
        }
        cx.create(0, &[0; 20_000]);
        cx.send(0, batch);
        Ok(())
    });
    let mut bench = TestBench::new(1, doubler).unwrap();
    feed(&mut bench, 0, 1);
    let report = bench.finish().unwrap();
    assert_eq!((report.created, report.tx_packets), (2, 2));
    assert_eq!(report.dropped, [("tx_oversize", 1)].into());
}

#[test]
fn a_claim_without_frames_reaches_the_handler() {
    let nic = SoftNic::from_name("emu:82599").unwrap();
    let counter = |_| {
        handler_fn(|batch, cx| {
            cx.count("empty_claims", u64::from(batch.is_empty() && batch.claim().is_some()));
            Ok(())
        })
    };
    let mut bench = TestBench::with(Runner::builder().soft_nic(nic.clone()), counter).unwrap();
    nic.model().inject_fault(Fault::ImpossibleLength);
    feed(&mut bench, 0, 1);
    let report = bench.finish().unwrap();
    assert_eq!(report.counters["empty_claims"], 1);
    assert_eq!(report.dropped, [("rx_bad_descriptor", 1)].into());
}

#[test]
fn a_stuck_ring_costs_counted_frames() {
    let nic = SoftNic::new("stuck", Nic::builder(Chip::I82599).build().unwrap());
    let settings = Runner::builder().soft_nic(nic.clone()).tx_timeout(Duration::from_millis(1));
    let mut bench = TestBench::with(settings, wire).unwrap();
    nic.model().inject_fault(Fault::StuckTransmit);
    feed(&mut bench, 0, 1000);
    bench.run().unwrap();
    nic.model().clear_faults();
    let report = bench.finish().unwrap();
    assert!(report.tx_packets > 400 && report.dropped["tx_ring_full"] > 400, "{report}");
    assert!(report.is_balanced() && report.dropped.len() == 1, "{report}");
}

#[test]
fn a_port_that_does_not_exist_ends_the_run() {
    let stray = handler_fn(|batch, cx| {
        cx.send(2, batch);
        Ok(())
    });
    let mut bench = TestBench::new(2, stray).unwrap();
    feed(&mut bench, 0, 3);
    let failure = bench.finish().unwrap_err();
    assert!(failure.to_string().contains("sent to port 2"), "{failure}");
    assert_eq!(failure.report.dropped, [("tx_failed", 3)].into());
}

#[test]
fn settings_beyond_the_limits_are_refused() {
    let one_port = || Runner::builder().port("emu:82599");
    for (settings, cause) in [
        (Runner::builder(), "0 ports"),
        (one_port().workers(65), "65 workers"),
        (one_port().burst(257), "257 frames in a burst"),
        (one_port().buffers(600), "600 buffers are too few"),
        (one_port().spare_buffers(usize::MAX), "buffer count"),
    ] {
        let error = settings.open().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn new_frames_do_not_cancel_against_lost_ones() {
    let handler = handler_fn(|batch, cx| {
        let copy = || batch.get(0).unwrap().copy();
        cx.send_frame(0, copy()?);
        cx.discard_frame(copy()?, "unwanted");
        let mut own = cx.pool().batch(8);
        own.push(copy()?).unwrap();
        own.push_bytes(&numbered(1))?;
        cx.dispatch(&mut own, |_, _| Verdict::Send(0));
        own.push_zeroed(60)?;
        cx.consume(&mut own);
        batch.retain(|_| false);
        Ok(())
    });
    let mut bench = TestBench::new(1, handler).unwrap();
    (0..7).for_each(|number| bench.receive(0, &numbered(number)));
    bench.run().unwrap();
    assert_eq!(bench.report().created, 5);
    let report = bench.finish().unwrap();
    assert_eq!((report.created, report.tx_packets, report.consumed), (5, 3, 1));
    assert_eq!(report.dropped, [("unhandled", 7), ("unwanted", 1)].into());
}

#[test]
fn gauges_and_labelled_counters_add_up_over_the_workers() {
    let settings = Runner::builder().port("emu:82599").workers(2).burst(1);
    let mut bench = TestBench::with(settings, |worker| {
        handler_fn(move |batch, cx| {
            let number = number_of(&batch.get(0).unwrap());
            cx.counter("frames", &[("parity", &(number % 2).to_string())]).add(1);
            cx.counter("all", &[]).add(1);
            cx.gauge("size", worker as f64 + 1.5);
            if number == 4 {
                (0..10_005)
                    .for_each(|flow| cx.counter("flood", &[("flow", &flow.to_string())]).add(1));
            }
            cx.consume(batch);
            Ok(())
        })
    })
    .unwrap();
    (0..5).for_each(|number| bench.receive(0, &numbered(number)));
    let report = bench.finish().unwrap();
    assert_eq!((report.gauges["size"], report.counters["all"]), (4.0, 5));
    let counts = |name| {
        let counters = report.labelled_counters.iter().filter(|counter| counter.name == name);
        counters.map(|counter| counter.count).collect::<Vec<_>>()
    };
    assert_eq!(counts("frames"), [3, 2]);
    assert!(counts("flood").len() <= 10_000 && counts("flood").iter().sum::<u64>() == 10_005);
}
