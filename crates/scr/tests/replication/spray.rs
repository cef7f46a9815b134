//! The paper's sequencer, its wire format and its loss recovery.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket};
use ixy_scr::programs::{Action, PortKnock};
use ixy_scr::spray::{RSS_KEY, Replica, Sequencer, replicate};
use ixy_scr::{Config, Dropped};
use proptest::prelude::*;
use proptest::sample::select;

use crate::recorded::{Fault, Recorded, Testable, numbered};
use crate::traffic::{MICROSECOND, random_frames, syn};

#[derive(Debug, Clone)]
struct Scenario {
    cores: usize,
    spare_records: usize,
    loss_percent: u8,
    log_events: usize,
    fault: Fault,
    seed: u64,
}

fn scenario() -> impl Strategy<Value = Scenario> {
    let fault = select(&[Fault::None, Fault::None, Fault::Sleeps, Fault::Dies]);
    (1..=8_usize, 0..3_usize, select(&[0, 2, 30, 70]), select(&[16, 4096]), fault, any::<u64>())
        .prop_map(|(cores, spare_records, loss_percent, log_events, fault, seed)| {
            let fault = if cores == 1 { Fault::None } else { fault };
            Scenario { cores, spare_records, loss_percent, log_events, fault, seed }
        })
}

const STEPS: usize = 500;

fn equals_a_sequential_run<P: Testable>(program: P, control: P::Control, scenario: Scenario) {
    let Scenario { cores, loss_percent, fault, .. } = scenario;
    let mut random = fastrand::Rng::with_seed(scenario.seed);
    let mut config = Config::default();
    config.first_sequence = u32::MAX - random.u32(..STEPS as u32);
    (config.log_events, config.patience) = (scenario.log_events, Duration::from_millis(3));
    let records = cores + scenario.spare_records;
    let mut sequencer = Sequencer::<Recorded<P>>::new(cores, records, &config).unwrap();
    let mut replicas = replicate(Recorded::new(program.clone()), cores, &config).unwrap();

    let frames = random_frames(&mut random, STEPS);
    let mut queues = vec![Vec::new(); cores];
    for (number, frame) in frames.iter().enumerate() {
        let (now, frame) = (number as u32 * MICROSECOND, numbered(number, frame));
        let (prefix, original) = match number % 20 {
            7 => (sequencer.tick(now), &[][..]),
            13 => (sequencer.control(&control, now), &[][..]),
            _ => (sequencer.frame(&frame, 0, now), &frame[..]),
        };
        let copies = if random.u8(..100) < loss_percent { 0 } else { 1 + random.usize(..20) / 19 };
        queues[prefix.core].extend(vec![(number, [prefix.bytes, original].concat()); copies]);
    }

    let work = |replica: &mut Replica<Recorded<P>>, queue: &[(usize, Vec<u8>)], burst: usize| {
        let mut results = Vec::new();
        for batch in queue.chunks(burst) {
            let deliveries = replica.process(batch.iter().map(|(_, frame)| frame));
            results.extend(batch.iter().map(|(number, _)| *number).zip(deliveries.to_vec()));
            thread::yield_now();
        }
        results
    };
    let held_back = if fault == Fault::None { 0 } else { queues[0].len() * 9 / 10 };
    let early = queues[0].len() - held_back;
    let backlog = queues[0].split_off(early);
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (replicas.iter_mut().zip(&queues))
            .map(|(replica, queue)| {
                let burst = random.usize(1..12);
                scope.spawn(move || work(replica, queue, burst))
            })
            .collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    match fault {
        Fault::Dies => std::mem::forget(replicas.remove(0)),
        _ => results.extend(work(&mut replicas[0], &backlog, 8)),
    }

    replicas.iter_mut().for_each(Replica::catch_up);
    let state = replicas[0].state();
    assert!(replicas.iter().all(|replica| replica.state() == state));
    assert_eq!(replicas[0].divergence(), None);
    assert!(state.frames().is_sorted());
    let expected = state.sequential_verdicts(program, &frames, &control);
    let has_event =
        |number: usize| ![7, 13].contains(&(number % 20)) && P::event(&frames[number], 0).is_some();
    let mut delivered = HashSet::new();
    for (number, result) in &results {
        match result {
            Ok(delivery) => {
                assert!(delivered.insert(*number), "frame {number} was delivered twice");
                assert_eq!(delivery.verdict.as_ref(), expected.get(number));
                assert_eq!(delivery.verdict.is_some(), has_event(*number));
            }
            Err(Dropped::Voided) => assert!(!expected.contains_key(number)),
            Err(dropped) => assert_eq!(*dropped, Dropped::Overtaken),
        }
    }
    if replicas.iter().all(|replica| replica.counters().timeouts == 0) && fault != Fault::Dies {
        // Nobody was given up on, so whatever reached any core counts.
        let unhurried = replicas.iter().all(|replica| replica.counters().rejoins == 0);
        for &(number, _) in results.iter().filter(|_| unhurried) {
            assert!(delivered.contains(&number));
            let mut carried = number.saturating_sub(records - 1)..=number;
            assert!(carried.all(|number| expected.contains_key(&number) == has_event(number)));
        }
    }
}

crate::for_every_program!(equals_a_sequential_run, scenario());

/// Two replicas, and the history frames for knocks on `ports`, which go to them in turn.
fn knocks(ports: &[u16]) -> ([Replica<PortKnock>; 2], Vec<Vec<u8>>) {
    let mut config = Config::default();
    (config.patience, config.first_sequence) = (Duration::from_millis(2), u32::MAX);
    let mut sequencer = Sequencer::<PortKnock>::new(2, 2, &config).unwrap();
    let frames = ports.iter().map(|&port| {
        let frame = syn(0, port);
        [sequencer.frame(&frame, 0, Duration::from_nanos(0x0102)).bytes, &frame].concat()
    });
    (replicate(PortKnock::default(), 2, &config).unwrap().try_into().unwrap(), frames.collect())
}

fn verdict(replica: &mut Replica<PortKnock>, frame: &[u8]) -> Result<Action, Dropped> {
    replica.process([frame])[0].clone().map(|delivery| delivery.verdict.unwrap())
}

#[test]
fn a_lost_record_comes_from_a_peers_log() {
    let ([mut even, mut odd], frames) = knocks(&[100, 101, 102, 22]);
    assert_eq!(verdict(&mut even, &frames[0]), Ok(Action::Drop));
    assert_eq!(verdict(&mut even, &frames[2]), Ok(Action::Pass));
    assert_eq!(verdict(&mut odd, &frames[3]), Ok(Action::Pass));
    assert_eq!((odd.counters().recovered, odd.counters().timeouts), (2, 0));
    assert_eq!(verdict(&mut odd, &frames[1]), Err(Dropped::Overtaken));
}

#[test]
fn nothing_hangs_when_traffic_stops_just_after_a_loss() {
    let ([mut even, mut odd], frames) = knocks(&[100, 9, 101, 102]);
    assert_eq!(verdict(&mut even, &frames[0]), Ok(Action::Drop));
    // The wrong knock is only on frames 1 and 2. One is lost, and the other is very late.
    assert_eq!(verdict(&mut odd, &frames[3]), Ok(Action::Pass));
    assert_eq!((odd.counters().skipped, odd.counters().timeouts), (1, 1));
    assert_eq!(verdict(&mut even, &frames[2]), Ok(Action::Drop));
    even.catch_up();
    assert_eq!((even.state(), even.counters().skipped), (odd.state(), 1));
}

#[test]
fn malformed_frames_are_counted_and_change_nothing() {
    let ([mut replica, _], frames) = knocks(&[100, 101, 102]);
    assert_eq!(verdict(&mut replica, &frames[0]), Ok(Action::Drop));
    let (good, before) = (&frames[2], replica.state().clone());
    let flipped = (12 * 8..(good.len() - syn(0, 102).len()) * 8).map(|bit| {
        let mut frame = good.clone();
        frame[bit / 8] ^= 1 << (bit % 8);
        frame
    });
    let cut = (0..good.len()).map(|length| good[..length].to_vec());
    let bad: Vec<_> = flipped.chain(cut).chain([syn(0, 101)]).collect();
    assert!(replica.process(&bad).iter().all(|result| *result == Err(Dropped::Malformed)));
    assert_eq!((replica.state(), replica.counters().malformed), (&before, bad.len() as u64));
    assert_eq!(verdict(&mut replica, good), Ok(Action::Pass));
}

#[test]
fn the_wire_format_is_as_documented() {
    let frame = &knocks(&[100, 101]).1[1];
    let Some(NetSlice::Ipv4(ip)) = SlicedPacket::from_ethernet(frame).unwrap().net else {
        panic!()
    };
    let header = ip.header().to_header();
    assert_eq!(header.header_checksum, header.calc_header_checksum());
    assert_eq!((header.source, header.protocol.0), ([10, 83, 67, 0x80], 253));
    let record = |port| {
        let source = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 0];
        [&[0, 0, 0, 0, 0, 0, 1, 2, 1][..], &source, &[1, 0, port]].concat()
    };
    let mut history =
        [vec![1, 2, 0, 0, 0, 28, 0, 0, 0, 0, 0, 0], record(100), record(101)].concat();
    let sum = etherparse::checksum::Sum16BitWords::new().add_slice(&history).ones_complement();
    history[6..8].copy_from_slice(&sum.to_ne_bytes());
    assert_eq!(ip.payload().payload, [history, syn(0, 101)].concat());
}

#[test]
fn the_rss_key_hashes_a_frame_to_its_core() {
    let bit = |bytes: &[u8], at: usize| u32::from(bytes[at / 8] >> (7 - at % 8) & 1);
    let window = |at| (at..at + 32).fold(0, |window, at| window << 1 | bit(&RSS_KEY, at));
    let mut sequencer = Sequencer::<PortKnock>::new(128, 128, &Config::default()).unwrap();
    for core in 0..128 {
        let addresses = &sequencer.tick(Duration::ZERO).bytes[26..34];
        let hash = (0..64).fold(0, |hash, at| hash ^ (bit(addresses, at) * window(at)));
        assert_eq!(hash % 512, core);
    }
}

#[test]
fn replicas_join_a_running_stream_at_any_number() {
    for first_sequence in [7, 1 << 30, 1 << 31, 3 << 30] {
        let mut config = Config::default();
        let mut replica = replicate(PortKnock::default(), 1, &config).unwrap().remove(0);
        config.first_sequence = first_sequence;
        let mut sequencer = Sequencer::<PortKnock>::new(1, 1, &config).unwrap();
        let verdicts = [100, 101, 102].map(|port| {
            let frame = syn(0, port);
            verdict(
                &mut replica,
                &[sequencer.frame(&frame, 0, Duration::ZERO).bytes, &frame].concat(),
            )
        });
        assert_eq!(verdicts, [Action::Drop, Action::Drop, Action::Pass].map(Ok));
    }
}

#[test]
fn a_tidy_log_still_has_what_the_slowest_replica_lacks() {
    let ports: Vec<_> = [100, 101, 102].into_iter().chain([22; 5001]).collect();
    let ([mut even, mut odd], frames) = knocks(&ports);
    frames.iter().step_by(2).for_each(|frame| assert!(verdict(&mut even, frame).is_ok()));
    assert_eq!(verdict(&mut odd, &frames[5003]), Ok(Action::Pass));
    assert_eq!((odd.counters().recovered, odd.counters().skipped), (5002, 0));
}
