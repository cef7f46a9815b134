//! A-TFN in the software 82599, under a driver that knows nothing of it.

use std::time::Duration;

use etherparse::PacketBuilder;
use ixy_nf::emu::steering::{Config, Release};
use ixy_nf::emu::wire::{Next, Source};
use ixy_nf::emu::{Chip, DropCause, NicBuilder, SoftNic, SourceStatus};
use ixy_nf::{ErrorKind, Pool, PortConfig, Rss};

use crate::frames::{OWN_ADDRESS, numbered};
use crate::rig::{Card, Rig, TICK, config, is_quirky, model};
use crate::support;

const TIMER: Duration = Duration::from_millis(1);
const ON_DRAIN: Release = Release::OnDrain { deadline: Duration::from_secs(3600) };
const FIRST_SEQUENCE: u32 = 100;

/// A segment of the one connection. Its payload is its sequence number's low byte.
fn segment(inward: bool, sequence: u32) -> Vec<u8> {
    let mut ends = [([10, 0, 0, 1], 4000), ([10, 0, 0, 2], 80)];
    ends.rotate_left(usize::from(!inward));
    let [(from, from_port), (to, to_port)] = ends;
    let mut tcp = PacketBuilder::ethernet2([2; 6], OWN_ADDRESS)
        .ipv4(from, to, 64)
        .tcp(from_port, to_port, sequence, 1000);
    if sequence == FIRST_SEQUENCE {
        tcp = tcp.syn();
    }
    if sequence != FIRST_SEQUENCE || !inward {
        tcp = tcp.ack(FIRST_SEQUENCE + 1);
    }
    let mut frame = Vec::new();
    tcp.write(&mut frame, &[sequence as u8; 8]).unwrap();
    frame
}

fn data(numbers: impl IntoIterator<Item = u8>) -> Vec<Vec<u8>> {
    numbers.into_iter().map(|number| segment(true, 256 + u32::from(number))).collect()
}

/// RSS sends everything to queue 0.
fn port_config() -> PortConfig {
    let mut rss = Rss::default();
    rss.table = vec![0];
    config(|config| {
        (config.rx_queues, config.tx_queues, config.rx_ring_size) = (2, 4, 64);
        (config.rss, config.first_id) = (Some(rss), 0u64.wrapping_sub(128));
    })
}

fn steered(release: Release, max_held: usize) -> NicBuilder {
    let mut config = Config::default();
    (config.release, config.max_held) = (release, max_held);
    model(Chip::I82599).steering(config)
}

fn open(model: NicBuilder) -> Rig {
    let card = Card::new(model);
    card.nic.model().pause_source(true);
    let rig = card.open(&port_config());
    rig.model().pause_source(false);
    rig
}

fn connect(rig: &mut Rig) {
    rig.receive(&[segment(true, FIRST_SEQUENCE)]);
    rig.transmit(0, &[segment(false, FIRST_SEQUENCE)]);
    rig.receive(&data([0]));
}

fn answer_from(rig: &mut Rig, queue: usize) {
    rig.enqueue(queue, &[segment(false, FIRST_SEQUENCE + 1)]);
    rig.advance(Duration::ZERO);
}

/// Steps, and receives one batch. Returns its payloads, and the end of its claim.
fn take(rig: &mut Rig, queue: usize) -> (Vec<u8>, Option<u64>) {
    rig.advance(Duration::ZERO);
    rig.rx[queue].recv(&mut rig.batch).unwrap();
    let payloads = rig.batch.iter().map(|frame| frame[frame.len() - 1]).collect();
    let end = rig.batch.claim().map(|claim| claim.end());
    rig.batch.clear();
    (payloads, end)
}

#[test]
fn a_moving_flow_is_held_until_the_timer_runs_out() {
    let mut rig = open(steered(Release::Timer(TIMER), 100));
    connect(&mut rig);
    answer_from(&mut rig, 3);
    rig.inject(&data(1..=3));
    rig.inject(&numbered(1, 60));
    rig.advance(TIMER - Duration::from_nanos(1));
    assert_eq!([0, 1].map(|queue| take(&mut rig, queue).0.len()), [1, 0]);

    rig.inject(&data([4]));
    rig.advance(Duration::from_nanos(1));
    assert_eq!(take(&mut rig, 1).0, [1, 2, 3, 4]);
    assert_eq!(rig.model().steering_stats().unwrap().released, 3);
    assert_eq!(rig.counters().rx_packets, 7);
}

#[test]
fn on_drain_waits_for_the_report_over_laps_the_wrap_and_resets() {
    let mut rig = open(steered(ON_DRAIN, 100));
    for _ in 0..3 {
        connect(&mut rig);
        for (old, new) in [(0, 1), (1, 0)].repeat(8) {
            rig.inject(&data(0..25));
            let (mut handled, mut ends) = (Vec::new(), Vec::new());
            while let (payloads, Some(end)) = take(&mut rig, old) {
                handled.extend(payloads);
                ends.push(end);
            }
            assert_eq!(handled, Vec::from_iter(0..25));
            let end = *ends.last().unwrap();

            answer_from(&mut rig, new);
            rig.inject(&data([25]));
            rig.model().finished(old, end.wrapping_sub(1));
            assert_eq!(take(&mut rig, new).0.len(), 0);
            rig.model().finished(old, end);
            assert_eq!(take(&mut rig, new).0, [25]);
        }
        rig.reset();
        // The slots that a reset skips come as claims without frames.
        assert_eq!(rig.receive(&[]).len(), 0);
    }
}

#[test]
fn a_report_that_is_over_a_lap_old_is_not_taken_for_a_new_one() {
    let mut rig = open(steered(ON_DRAIN, 100));
    connect(&mut rig);
    rig.inject(&data([1]));
    let end = take(&mut rig, 0).1.unwrap();
    rig.model().finished(0, end);
    rig.receive(&data(0..128));
    answer_from(&mut rig, 1);
    rig.inject(&data([200]));
    rig.model().finished(0, end.wrapping_add(64));
    assert_eq!(take(&mut rig, 1).0.len(), 0);
    rig.model().finished(0, end.wrapping_add(128));
    assert_eq!(take(&mut rig, 1).0, [200]);
}

#[test]
fn held_frames_wait_for_descriptors_and_are_counted_if_a_reset_loses_them() {
    let mut rig = open(steered(Release::Timer(TIMER), 150));
    connect(&mut rig);
    answer_from(&mut rig, 1);
    rig.inject(&data(0..200));
    rig.advance(TICK);
    assert_eq!(rig.model().steering_stats().unwrap().held, 150);
    rig.advance(TIMER);
    assert!(rig.receive(&[]) == data(0..200), "frames were lost or reordered");

    answer_from(&mut rig, 0);
    rig.inject(&data(0..5));
    rig.advance(TICK);
    rig.reset();
    let stats = rig.model().stats();
    // A noisy cable adds damaged frames of its own.
    let drops = stats.drops().filter(|&(cause, _)| cause != DropCause::Damaged || !is_quirky());
    assert_eq!(Vec::from_iter(drops), [(DropCause::ReceiverOff, 5)]);
}

/// Frames that the test hands over one by one. It ends when the sender is dropped.
struct Feed(std::sync::mpsc::Receiver<Vec<u8>>, Vec<u8>);

impl Source for Feed {
    fn next_frame(&mut self) -> std::io::Result<Next<'_>> {
        Ok(match self.0.try_recv() {
            Ok(frame) => {
                self.1 = frame;
                Next::Frame(&self.1)
            }
            Err(std::sync::mpsc::TryRecvError::Empty) => Next::Pending,
            Err(_) => Next::Ended,
        })
    }

    fn is_endless(&self) -> bool {
        false
    }
}

#[test]
fn a_wire_loses_what_cannot_be_held_and_is_not_drained_until_the_rest_is_out() {
    let (wire, feed) = std::sync::mpsc::channel();
    let source = Box::new(Feed(feed, Vec::new()));
    let mut rig = open(steered(Release::Timer(TIMER), 4).source(source).rate(1_000_000));
    connect(&mut rig);
    answer_from(&mut rig, 1);
    data(0..10).into_iter().for_each(move |frame| wire.send(frame).unwrap());
    (0..2).for_each(|_| rig.advance(TICK));
    assert_eq!(rig.model().stats().dropped(DropCause::TooManyHeld), 6);
    assert_ne!(rig.model().source_status(), SourceStatus::Drained);

    rig.advance(TIMER);
    assert_eq!(take(&mut rig, 1).0, [0, 1, 2, 3]);
    assert_eq!(rig.model().source_status(), SourceStatus::Drained);
    assert_eq!(rig.counters().rx_dropped.get("rx_ring_full"), 6);
}

#[test]
fn a_ports_name_chooses_the_steering() {
    // Whether the frame after a move has reached the new queue, at once and after each wait.
    let cases = [
        ("rss", [false; 3]),
        ("flow-director", [true; 3]),
        ("atfn,release=0", [true; 3]),
        ("atfn", [false, true, true]),
        ("atfn,release=drain", [false, false, true]),
    ];
    for (options, expected) in cases {
        let nic = SoftNic::from_name(format!("emu:82599,steering={options}")).unwrap();
        let pool = Pool::builder().buffers(8192).build().unwrap();
        let port = nic.open(&pool, &port_config()).unwrap();
        let mut rig = Card { device: nic.device(), nic, pool }.with_port(port, &port_config());
        connect(&mut rig);
        (0..20).for_each(|_| answer_from(&mut rig, 1));
        rig.inject(&data([1]));
        let arrived = [Duration::ZERO, TICK, Duration::from_secs(1)].map(|wait| {
            rig.advance(wait);
            rig.rx[1].backlog() > 0
        });
        assert_eq!(arrived, expected, "{options}");
    }
}

#[test]
fn steering_that_cannot_be_had_is_refused() {
    let cases = [
        ("emu:82599,steering=random", "is not rss, flow-director or atfn"),
        ("emu:82599,release=5", "needs `steering=atfn`"),
        ("emu:82599,steering=atfn,release=soon", "microseconds, or `drain`"),
        ("emu:x710,steering=atfn", "needs emu:82599"),
        ("emu:x710,steering=flow-director", "needs emu:82599"),
    ];
    for (name, words) in cases {
        let error = SoftNic::from_name(name).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(words), "{error}");
    }
    assert!(model(Chip::X710).steering(Config::default()).build().is_err());
}

#[test]
fn in_the_example_a_tfn_finds_the_application_and_rss_does_not() {
    let mut example = support::example("flow_affinity");
    let finished = support::run(example.args(["--packets", "40000", "--flows", "16"]));
    assert!(finished.status.success(), "{finished:?}");
    let text = finished.stdout;
    let figures =
        |line: &str| [0, 1].map(|at| line.split_whitespace().nth(at).unwrap().parse().unwrap());
    let rows: Vec<[f64; 2]> = text.lines().skip(1).map(figures).collect();
    let [[by_hash, disorder], _, [by_timer, _], [on_drain, _]] = rows[..] else { panic!("{text}") };
    assert!(disorder == 0.0 && by_hash < 70.0 && by_timer > 80.0 && on_drain > 80.0, "{text}");
}
