//! Fixed and balanced steering, and the reports that A-TFN needs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etherparse::PacketBuilder;
use ixy_nf::emu::{Chip, Nic, SoftNic, steering};
use ixy_nf::{
    Balancing, Batch, Context, Handler, HandlerResult, Poll, Report, Runner, RunnerBuilder, Steer,
    TestBench, handler_fn,
};

use crate::support::{example, padded, run, wait_until};

const FLOWS: usize = 1024;
const NUMBER_AT: usize = 42;
const STEP: Duration = Duration::from_micros(10);

/// Frames in each bucket.
type Totals = Arc<Mutex<BTreeMap<usize, u64>>>;

#[derive(Default)]
struct Bucket {
    frames: u64,
    /// The number of the last frame from each port.
    last: [Option<u64>; 2],
}

/// Counts each bucket's frames in that bucket's state, and fails if their numbers do not rise.
struct Census(Totals);

impl Handler for Census {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let port = cx.port();
        for frame in batch.iter() {
            let number = Some(u64::from_be_bytes(*frame[NUMBER_AT..].first_chunk().unwrap()));
            let hash = frame.rss_hash().ok_or("no hash")?;
            let bucket = cx.bucket_state::<Bucket>(hash).ok_or("not this worker's bucket")?;
            if std::mem::replace(&mut bucket.last[port], number) >= number {
                return Err("out of order".into());
            }
            bucket.frames += 1;
        }
        cx.consume(batch);
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        for (number, bucket) in cx.bucket_states::<Bucket>() {
            assert_eq!(self.0.lock().unwrap().insert(number, bucket.frames), None);
        }
        Ok(())
    }
}

/// Numbered UDP frames.
struct Traffic {
    flows: Vec<Vec<u8>>,
    sent: u64,
}

impl Traffic {
    fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        let flow = |_| {
            let ip = PacketBuilder::ethernet2([2; 6], [4; 6]);
            let ip = ip.ipv4(random.u32(..).to_be_bytes(), [10, 0, 0, 1], 64);
            let mut frame = Vec::new();
            ip.udp(random.u16(..), 9).write(&mut frame, &[0; 18]).unwrap();
            // No checksum, so that the number can change.
            frame[NUMBER_AT - 2..NUMBER_AT].fill(0);
            frame
        };
        Self { flows: (0..FLOWS).map(flow).collect(), sent: 0 }
    }

    fn next(&mut self, flow: usize) -> &[u8] {
        self.sent += 1;
        self.flows[flow][NUMBER_AT..][..8].copy_from_slice(&self.sent.to_be_bytes());
        &self.flows[flow]
    }
}

fn balanced(interval: Duration, settling_time: Duration) -> Balancing {
    let mut balancing = Balancing::default();
    (balancing.interval, balancing.settling_time) = (interval, settling_time);
    balancing
}

/// A card that shows each frame 30 µs after choosing its queue.
fn slow_card(chip: Chip) -> RunnerBuilder {
    let model = Nic::builder(chip).write_back_delay(3 * STEP).build().unwrap();
    Runner::builder().manual_nic(SoftNic::new("slow", model)).ring_size(2048)
}

fn bench(settings: RunnerBuilder, workers: usize, steer: Steer) -> (TestBench<Census>, Totals) {
    let (settings, totals) = (settings.workers(workers).steer(steer), Totals::default());
    let mut bench = TestBench::with(settings, |_| Census(totals.clone())).unwrap();
    bench.run().unwrap();
    (bench, totals)
}

fn moves(report: &Report) -> u64 {
    report.counters.get("bucket_moves").copied().unwrap_or(0)
}

/// Sends a few hot flows, which keep changing, until `enough` says so. Now and then one of the
/// eight workers stalls for much longer than a move takes. Returns each frame's flow.
fn shift_load(bench: &mut TestBench<Census>, enough: impl Fn(&Report) -> bool) -> Vec<usize> {
    let (mut traffic, mut random) = (Traffic::new(), fastrand::Rng::with_seed(1));
    let (mut hot, mut sent) = ([0; 24], Vec::new());
    for step in 0.. {
        if step % 10 == 0 {
            hot.fill_with(|| random.usize(..FLOWS));
        }
        if step % 200 == 0 && enough(&bench.report()) {
            break;
        }
        assert!(step < 200_000, "the moves have stopped: {}", bench.report());
        for _ in 0..24 {
            let flow = hot[random.usize(..hot.len())];
            bench.receive(0, traffic.next(flow));
            sent.push(flow);
        }
        bench.step_nics(STEP);
        let stalled = (step % 200 < 30).then_some(step / 200 % 8);
        (0..8).filter(|&it| Some(it) != stalled).for_each(|worker| bench.step_worker(worker));
    }
    sent
}

fn ten_thousand_moves_reorder_nothing(chip: Chip) {
    let steer = Steer::Balanced(balanced(5 * STEP, 6 * STEP));
    let (mut moving, totals) = bench(slow_card(chip), 8, steer.clone());
    let sent = shift_load(&mut moving, |report| moves(report) >= 10_000);
    let report = moving.finish().unwrap();
    assert_eq!((report.consumed, report.total_dropped()), (sent.len() as u64, 0), "{report}");

    let (mut alone, expected) = bench(slow_card(chip), 1, steer);
    let mut traffic = Traffic::new();
    for flows in sent.chunks(1024) {
        flows.iter().for_each(|&flow| alone.receive(0, traffic.next(flow)));
        alone.run().unwrap();
    }
    alone.finish().unwrap();
    assert_eq!(*totals.lock().unwrap(), *expected.lock().unwrap());
}

#[test]
fn ten_thousand_moves_reorder_nothing_on_the_82599() {
    ten_thousand_moves_reorder_nothing(Chip::I82599);
}

#[test]
fn ten_thousand_moves_reorder_nothing_on_the_x710() {
    ten_thousand_moves_reorder_nothing(Chip::X710);
}

#[test]
fn a_card_slower_than_assumed_or_a_full_hold_costs_counted_frames_and_no_order() {
    let hasty = balanced(5 * STEP, Duration::ZERO);
    let mut cramped = balanced(5 * STEP, 6 * STEP);
    cramped.max_held = 4;
    let cases = [
        (hasty, Duration::ZERO, vec!["bucket_gone"]),
        (cramped.clone(), Duration::ZERO, vec!["bucket_hold_full"]),
        // A run that must lose nothing pauses the worker instead.
        (cramped, Duration::from_secs(1), vec![]),
    ];
    for (balancing, tx_timeout, causes) in cases {
        let settings = slow_card(Chip::I82599).tx_timeout(tx_timeout);
        let (mut bench, _) = bench(settings, 8, Steer::Balanced(balancing));
        shift_load(&mut bench, |report| moves(report) >= 100);
        let report = bench.finish().unwrap();
        assert!(report.is_balanced());
        assert!(
            report.dropped.iter().filter(|it| *it.1 > 0).map(|it| it.0).eq(&causes),
            "{report}"
        );
    }
}

#[test]
fn the_busiest_of_eight_workers_comes_near_the_mean() {
    let busiest_over_mean = |steer| {
        let (mut bench, _) = bench(slow_card(Chip::I82599), 8, steer);
        let (mut traffic, mut random) = (Traffic::new(), fastrand::Rng::with_seed(1));
        let mut before = [0; 8];
        // Two dozen heavy flows, and then others. The worse of the two periods counts.
        let periods = [0, 24].map(|heavy| {
            for _ in 0..500 {
                (0..32).for_each(|_| bench.receive(0, traffic.next(heavy + random.usize(..24))));
                bench.step_nics(STEP);
                (0..8).for_each(|worker| bench.step_worker(worker));
            }
            let workers = bench.report().workers.into_iter().zip(&mut before);
            let carried: Vec<_> = workers
                .map(|(it, before)| it.packets - std::mem::replace(before, it.packets))
                .collect();
            8.0 * *carried.iter().max().unwrap() as f64 / carried.iter().sum::<u64>() as f64
        });
        periods[0].max(periods[1])
    };
    let fixed = busiest_over_mean(Steer::Fixed);
    let balanced = busiest_over_mean(Steer::Balanced(balanced(25 * STEP, 6 * STEP)));
    println!("{fixed} with fixed RSS, and {balanced} balanced");
    assert!(fixed >= 1.5 && balanced <= 1.15);
}

#[test]
fn buckets_move_between_threads_on_two_ports_however_they_poll() {
    for poll in [Poll::Busy, Poll::Interrupt, Poll::Metronome(Default::default())] {
        let nics = ["emu:82599", "emu:x710"].map(|name| SoftNic::from_name(name).unwrap());
        let settings = nics.iter().cloned().fold(Runner::builder(), RunnerBuilder::soft_nic);
        let steer = Steer::Balanced(balanced(50 * STEP, 20 * STEP));
        let runner = settings.workers(3).poll(poll).steer(steer).open().unwrap();
        let totals = Totals::default();
        let running = runner.start(|_| Census(totals.clone())).unwrap();
        let (handle, mut traffic) = (running.handle(), Traffic::new());
        let mut random = fastrand::Rng::with_seed(1);
        wait_until("buckets move", || {
            let hot = [(); 6].map(|()| random.usize(..FLOWS));
            (0..600).for_each(|it| nics[it / 6 % 2].model().inject(traffic.next(hot[it % 6])));
            moves(&handle.report()) >= 20 || handle.wait(Duration::ZERO)
        });
        wait_until("the frames arrive", || handle.report().rx_packets == traffic.sent);
        handle.stop();
        let report = running.join().unwrap();
        assert_eq!(report.consumed, traffic.sent, "{report}");
        assert_eq!(totals.lock().unwrap().values().sum::<u64>(), traffic.sent);
    }
}

#[test]
fn a_panic_during_a_move_ends_the_run_and_the_held_frames_are_counted() {
    let nic = SoftNic::from_name("emu:82599").unwrap();
    let settings = Runner::builder().soft_nic(nic.clone()).workers(3).poll(Poll::Interrupt);
    let runner = settings.steer(Steer::Balanced(balanced(50 * STEP, 2000 * STEP))).open().unwrap();
    let dislikes_held_frames = |batch: &mut Batch, cx: &mut Context| {
        assert!(batch.claim().is_some(), "these frames were held");
        cx.consume(batch);
        Ok(())
    };
    let running = runner.start(|_| handler_fn(dislikes_held_frames)).unwrap();
    let (mut traffic, mut random) = (Traffic::new(), fastrand::Rng::with_seed(1));
    wait_until("the run ends", || {
        let first_hot = random.usize(..3) * 4;
        (0..400).for_each(|it| nic.model().inject(traffic.next(first_hot + it % 4)));
        running.handle().wait(Duration::ZERO)
    });
    let failure = running.join().unwrap_err();
    assert!(failure.to_string().contains("these frames were held"), "{failure}");
    assert!(failure.report.is_balanced() && failure.report.dropped["unhandled"] > 0);
}

#[test]
fn the_command_line_gives_each_sleeping_worker_a_queue() {
    let options = "emu:x710,gen=60,flows=64,count=5000 --workers 3 --burst 4 --long-timeout 700";
    for steer in ["fixed", "balanced"] {
        let mut command = example("stateful");
        command.args(["heavy-hitter", "--json", "--steer", steer]).args(options.split(' '));
        let finished = run(&mut command);
        if steer == "balanced" {
            assert!(finished.error().contains("use shared or fixed steering"));
            continue;
        }
        let report = finished.json();
        assert_eq!(report["metronome"]["long_timeout_seconds"], 700e-6);
        for index in 0..3 {
            let worker = &report["workers"][index];
            assert_eq!(worker["packets"], report["ports"][0]["rx_queue_packets"][index]);
            assert!(4 * worker["batches"].as_u64().unwrap() >= worker["packets"].as_u64().unwrap());
            let queue = &report["metronome"]["queues"][index];
            assert!(queue["won_races"] != 0 && queue["lost_races"] == 0, "{queue}");
        }
    }
}

#[test]
fn balanced_steering_refuses_a_card_that_steers_flows_itself() {
    let settings = Runner::builder().port("emu:82599,steering=atfn").workers(2);
    let runner = settings.steer(Steer::Balanced(Balancing::default())).open().unwrap();
    let error = runner.start(|_| Census(Totals::default())).unwrap_err();
    assert!(error.to_string().contains("steers single flows"), "{error}");
}

/// A segment of one connection.
fn segment(is_inward: bool, is_syn: bool, acknowledges: bool) -> Vec<u8> {
    let (client, server) = (([10, 0, 0, 1], 4000), ([10, 0, 0, 2], 80));
    let (from, to) = if is_inward { (client, server) } else { (server, client) };
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(from.0, to.0, 64);
    let mut tcp = ip.tcp(from.1, to.1, u32::from(!is_syn), 1000);
    tcp = if is_syn { tcp.syn() } else { tcp };
    tcp = if acknowledges { tcp.ack(1) } else { tcp };
    let mut frame = Vec::new();
    tcp.write(&mut frame, &[]).unwrap();
    padded(frame)
}

#[test]
fn the_runner_reports_drains_to_atfn() {
    let mut config = steering::Config::default();
    config.release = steering::Release::OnDrain { deadline: Duration::from_secs(3600) };
    let nic = SoftNic::new("atfn", Nic::builder(Chip::I82599).steering(config).build().unwrap());
    let settings = Runner::builder().manual_nic(nic.clone()).ports(["emu:82599"]).workers(2);
    // What comes in by the second port, on queue 0, goes out by the first as the server's answer.
    let server = |batch: &mut Batch, cx: &mut Context| {
        if cx.port() == 1 {
            cx.send(0, batch)
        } else {
            cx.consume(batch)
        }
        Ok(())
    };
    let (mut config, mut rss) = (ixy_nf::PortConfig::default(), ixy_nf::Rss::default());
    rss.table = vec![1];
    config.rss = Some(rss.clone());
    let settings = settings.port_config(config).steer(Steer::Fixed);
    let mut bench = TestBench::with(settings, |_| handler_fn(server)).unwrap();
    let (data, answer) = (segment(true, false, true), segment(false, false, true));
    for (port, frame) in
        [(0, &segment(true, true, false)), (1, &segment(false, true, true)), (0, &data)]
    {
        bench.receive(port, frame);
        bench.run().unwrap();
    }

    // The server moves to worker 0 while worker 1 has a frame waiting.
    rss.table = vec![0];
    bench.ports()[1].set_rss(&rss).unwrap();
    let mut without_worker_1 = |port, frame| {
        bench.receive(port, frame);
        for _ in 0..2 {
            bench.step_nics(STEP);
            bench.step_worker(0);
        }
    };
    [(0, &data), (1, &answer), (0, &data)]
        .into_iter()
        .for_each(|(port, it)| without_worker_1(port, it));
    assert_eq!(nic.model().steering_stats().unwrap().held, 1);
    bench.run().unwrap();
    assert_eq!((nic.model().steering_stats().unwrap().held, bench.report().consumed), (0, 4));
}
