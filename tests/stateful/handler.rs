//! The runner's handler: real drivers, several ports and queues, and every way of polling.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ixy_nf::scr::programs::{Action, PortKnock};
use ixy_nf::scr::{self, Config, Program, Replicated, Stamp, log};
use ixy_nf::{Poll, PortConfig, Runner, TestBench, Verdict};

use crate::support::{DEADLINE, wait_until};
use crate::syn;

/// Counts each flow's frames on each port, and checks that they come in the generator's order.
#[derive(Clone, Default)]
struct Census {
    last_numbers: std::collections::BTreeMap<(u8, [u8; 4]), u64>,
    frames: u64,
    ticks: u64,
    mark: u8,
}

impl Program for Census {
    type Event = ((u8, [u8; 4]), u64);
    type Verdict = u64;
    type Control = u8;

    fn event(frame: &[u8], port: usize) -> Option<Self::Event> {
        let number = u64::from_be_bytes(*frame[42..].first_chunk()?);
        Some(((port as u8, *frame[26..].first_chunk()?), number))
    }

    fn apply(&mut self, &(flow, number): &Self::Event, _stamp: Stamp) -> u64 {
        assert!(self.last_numbers.insert(flow, number) < Some(number), "out of order");
        self.frames += 1;
        self.frames
    }

    fn tick(&mut self, _stamp: Stamp) {
        self.ticks += 1;
    }

    fn control(&mut self, mark: &u8, _stamp: Stamp) {
        self.mark = *mark;
    }
}

fn every_frame_gets_its_own_place(poll: Poll, in_turns: bool) {
    const FRAMES: u64 = 20_000;
    let mut ports = PortConfig::default();
    ports.first_id = 0_u64.wrapping_sub(2048);
    let names = ["82599", "x710"].map(|chip| format!("emu:{chip},gen=60,flows=16,count={FRAMES}"));
    let builder = Runner::builder().port_config(ports).ports(names).queues(2).workers(3).poll(poll);
    let mut config = Config::default();
    (config.patience, config.log_events, config.in_turns) = (DEADLINE, 256, in_turns);
    let places = Arc::new(Mutex::new(Vec::new()));
    let seen = places.clone();
    let (running, controller) =
        scr::start(builder.open().unwrap(), Census::default(), &config, move |_, place, cx| {
            seen.lock().unwrap().push(*place.unwrap());
            Verdict::Send(cx.paired_port())
        })
        .unwrap();
    assert_eq!(running.join().unwrap().tx_packets, 2 * FRAMES);
    assert_eq!(controller.snapshot().unwrap().frames, 2 * FRAMES);
    let mut places = places.lock().unwrap();
    places.sort_unstable();
    assert!(places.iter().copied().eq(1..=2 * FRAMES));
}

#[test]
fn one_order_with_busy_workers() {
    every_frame_gets_its_own_place(Poll::Busy, false);
}

#[test]
fn one_order_with_workers_that_take_turns() {
    every_frame_gets_its_own_place(Poll::Busy, true);
}

#[test]
fn one_order_with_parked_workers() {
    every_frame_gets_its_own_place(Poll::Interrupt, false);
}

#[test]
fn one_order_with_metronomes_sleeping_workers() {
    every_frame_gets_its_own_place(Poll::Metronome(Default::default()), false);
}

#[test]
fn ticks_and_control_events_reach_an_idle_link() {
    let runner = Runner::builder().port("emu:82599").workers(2).poll(Poll::Interrupt);
    let mut config = Config::default();
    config.tick_interval = Duration::from_millis(2);
    let (_running, controller) =
        scr::start(runner.open().unwrap(), Census::default(), &config, |_, _, _| Verdict::Consume)
            .unwrap();
    controller.send(&7).unwrap();
    wait_until("time passes", || controller.snapshot().unwrap().ticks >= 5);
    assert_eq!(controller.snapshot().unwrap().mark, 7);
}

#[test]
fn divergence_ends_the_run() {
    #[derive(Clone)]
    struct SharedCounter(Arc<AtomicU64>);

    impl Program for SharedCounter {
        type Event = ();
        type Verdict = u64;
        type Control = ();

        fn event(_frame: &[u8], _port: usize) -> Option<()> {
            Some(())
        }

        fn apply(&mut self, (): &(), _stamp: Stamp) -> u64 {
            self.0.fetch_add(1, Relaxed)
        }
    }

    let runner = Runner::builder().port("emu:82599,gen=60,rate=1000").workers(2);
    let runner = runner.poll(Poll::Interrupt).duration(DEADLINE).open().unwrap();
    let program = SharedCounter(Arc::default());
    let (running, _) =
        scr::start(runner, program, &Config::default(), |_, _, _| Verdict::Consume).unwrap();
    let error = running.join().unwrap_err().to_string();
    assert!(error.contains("replicas gave different verdicts"), "{error}");
}

#[test]
fn a_knock_expires_in_virtual_time() {
    let mut config = Config::default();
    config.tick_interval = Duration::from_secs(600);
    let (mut replicas, _) = log::replicate(PortKnock::default(), 2, &config).unwrap();
    let builder = Runner::builder().ports(["emu:82599"; 2]).workers(2);
    let mut bench = TestBench::with(builder, |_| {
        Replicated::new(replicas.remove(0), |_, action, cx| match action {
            Some(Action::Pass) => Verdict::Send(cx.paired_port()),
            _ => Verdict::Drop("closed"),
        })
    })
    .unwrap();
    for (port, knock) in [(0, 100), (1, 101), (0, 102)] {
        bench.receive(port, &syn(1, knock));
        bench.run().unwrap();
    }
    assert_eq!(bench.sent(1), [syn(1, 102)]);
    let mut admitted_after = |seconds| {
        bench.advance(Duration::from_secs(seconds)).unwrap();
        [0, 1].map(|worker| bench.handler(worker).replica().state().admitted().count())
    };
    assert_eq!([admitted_after(3000), admitted_after(1300)], [[1; 2], [0; 2]]);
}

#[test]
fn a_step_before_sequencing_can_decapsulate_and_dispose_of_frames() {
    let (mut replicas, _) = log::replicate(PortKnock::default(), 2, &Config::default()).unwrap();
    let mut ports = PortConfig::default();
    ports.first_id = 1 << 40;
    let builder = Runner::builder().port_config(ports).ports(["emu:82599"; 2]).workers(2);
    let tunnel = [0xee; 16];
    let mut bench = TestBench::with(builder, |_| {
        let replicated = Replicated::new(replicas.remove(0), |_, action, cx| match action {
            Some(Action::Pass) => Verdict::Send(cx.paired_port()),
            Some(Action::Drop) => Verdict::Drop("closed"),
            None => Verdict::Consume,
        });
        replicated.prepared(move |frame, cx| {
            if !frame.starts_with(&tunnel) {
                return Err(Verdict::Drop("not_tunnelled"));
            }
            frame.shrink_front(tunnel.len());
            PortKnock::event(frame, cx.port()).ok_or(Verdict::Keep)
        })
    })
    .unwrap();
    let wrapped = |frame: Vec<u8>| [&tunnel[..], &frame].concat();
    let knocks = [100, 101, 102].map(|port| wrapped(syn(1, port)));
    for frame in [&knocks[0], &syn(1, 22), &wrapped(vec![0; 60]), &knocks[1], &knocks[2]] {
        bench.receive(0, frame);
    }
    bench.run().unwrap();
    assert_eq!(bench.sent(1), [syn(1, 102)]);
    let report = bench.finish().unwrap();
    assert_eq!((report.dropped["closed"], report.dropped["not_tunnelled"]), (2, 1));
    assert_eq!((report.consumed, report.counters.get("scr_timeouts")), (1, None));
}

#[test]
fn the_runs_of_a_process_share_one_clock() {
    let last_time_of_a_run = |milliseconds| {
        let runner = Runner::builder().port("emu:82599").poll(Poll::Interrupt).open().unwrap();
        let mut config = Config::default();
        config.tick_interval = Duration::from_millis(1);
        let (_running, controller) =
            scr::start(runner, Census::default(), &config, |_, _, _| Verdict::Consume).unwrap();
        wait_until("time passes", || controller.inspect(|it| it.ticks).unwrap() >= milliseconds);
        controller.snapshot_with_time().unwrap().1
    };
    assert!(last_time_of_a_run(100) < last_time_of_a_run(1));
}
