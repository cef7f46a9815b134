//! Sequencing by claim id.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ixy_scr::log::{Claim, Controller, Replica, replicate};
use ixy_scr::programs::{Action, PortKnock};
use ixy_scr::{Config, Dropped, Error, Program, Sequential, Stamp};
use proptest::prelude::*;
use proptest::sample::select;

use crate::recorded::{Fault, Recorded, Seen, Testable, numbered};
use crate::traffic::{MICROSECOND, random_frames, syn};

#[derive(Debug, Clone)]
struct Scenario {
    workers: usize,
    queues: usize,
    /// The log's size and the largest batch: these run out of slots, of lane and of neither.
    sizes: (usize, usize),
    fault: Fault,
    in_turns: bool,
    seed: u64,
}

fn scenario() -> impl Strategy<Value = Scenario> {
    let sizes = select(&[(16, 8), (512, 256), (1 << 14, 32)]);
    let fault = select(&[Fault::None, Fault::Sleeps, Fault::Stalls, Fault::Dies]);
    let in_turns = prop::bool::weighted(0.25);
    (1..=8_usize, 1..=4_usize, sizes, fault, in_turns, any::<u64>()).prop_map(
        |(workers, queues, sizes, fault, in_turns, seed)| {
            let fault = if workers == 1 { Fault::None } else { fault };
            Scenario { workers, queues, sizes, fault, in_turns, seed }
        },
    )
}

struct Batch {
    queue: usize,
    ids: Range<u64>,
    frames: Range<usize>,
}

const BATCHES: usize = 60;

fn plan(scenario: &Scenario, first_ids: &[u64], random: &mut fastrand::Rng) -> Vec<Batch> {
    let (mut next_ids, mut next_frame) = (first_ids.to_vec(), 0);
    let batch = |_| {
        let queue = random.usize(..scenario.queues);
        let most = [0, 3, 3, scenario.sizes.1][random.usize(..4)];
        let (frames, ids) = (random.usize(most / 2..=most), [1, 7, 32, 3000][random.usize(..4)]);
        let (first_id, first_frame) = (next_ids[queue], next_frame);
        (next_ids[queue], next_frame) = (first_id.wrapping_add(ids), first_frame + frames);
        Batch { queue, ids: first_id..next_ids[queue], frames: first_frame..next_frame }
    };
    (0..BATCHES).map(batch).collect()
}

fn equals_a_sequential_run<P: Testable>(program: P, control: P::Control, scenario: Scenario) {
    let mut random = fastrand::Rng::with_seed(scenario.seed);
    let leaves_hole = matches!(scenario.fault, Fault::Stalls | Fault::Dies);
    let mut config = Config::default();
    config.first_ids = (0..scenario.queues).map(|_| u64::MAX - random.u64(..5000)).collect();
    config.patience = if leaves_hole { Duration::from_millis(5) } else { Duration::from_secs(60) };
    (config.log_events, config.tick_interval) = (scenario.sizes.0, 20 * MICROSECOND);
    config.in_turns = scenario.in_turns;
    let batches = plan(&scenario, &config.first_ids, &mut random);
    let frames = random_frames(&mut random, batches[BATCHES - 1].frames.end);
    let (mut replicas, controller) =
        replicate(Recorded::new(program.clone()), scenario.workers, &config).unwrap();

    let process = |replica: &mut Replica<Recorded<P>>, index: usize| {
        let Batch { queue, ids, frames: numbers } = &batches[index];
        let now = 3 * index as u32 * MICROSECOND;
        replica.tick(now);
        let frames = numbers.clone().map(|number| numbered(number, &frames[number]));
        (index, replica.process(Claim::new(*queue, ids.clone()), now, frames).map(<[_]>::to_vec))
    };
    let mut results = vec![process(&mut replicas[0], 0)];
    let next = AtomicUsize::new(1 + usize::from(leaves_hole));
    let mut controls = 0;
    thread::scope(|scope| {
        let working = replicas.iter_mut().skip(usize::from(scenario.fault != Fault::None));
        let workers: Vec<_> = (working.map(|replica| {
            let claims = std::iter::repeat_with(|| {
                let index = next.fetch_add(1, Relaxed);
                thread::yield_now();
                index
            });
            let claims = claims.take_while(|&index| index < BATCHES - 1);
            scope.spawn(|| claims.map(|index| process(replica, index)).collect::<Vec<_>>())
        }))
        .collect();
        // The log may be full with every worker gone, so these cannot wait out a long patience.
        if leaves_hole || scenario.sizes.1 == 32 {
            controls = (0..3).filter(|_| controller.send(&control).is_ok()).count();
        }
        results.extend(workers.into_iter().flat_map(|worker| worker.join().unwrap()));
    });
    match scenario.fault {
        Fault::Stalls => results.push(process(&mut replicas[0], 1)),
        Fault::Dies => std::mem::forget(replicas.remove(0)),
        Fault::None | Fault::Sleeps => {}
    }
    results.push(process(&mut replicas[0], BATCHES - 1));

    replicas.iter_mut().for_each(Replica::catch_up);
    let state = replicas[0].state().clone();
    assert!(replicas.iter().all(|replica| *replica.state() == state));
    assert_eq!(controller.divergence(), None);
    drop(replicas);
    assert_eq!(controller.snapshot().as_ref(), Ok(&state));
    assert_eq!(state.steps.iter().filter(|(seen, _)| *seen == Seen::Control).count(), controls);
    for queue in 0..scenario.queues {
        let queue_of = |frame| batches[batches.partition_point(|it| it.frames.end <= frame)].queue;
        assert!(state.frames().filter(|&frame| queue_of(frame) == queue).is_sorted());
    }

    let expected = state.sequential_verdicts(program, &frames, &control);
    for (index, result) in results {
        let numbers = batches[index].frames.clone();
        let expected: Vec<_> = numbers.clone().map(|frame| expected.get(&frame).cloned()).collect();
        let has_event = numbers.map(|frame| P::event(&frames[frame], 0).is_some());
        let all = expected.iter().map(Option::is_some).eq(has_event);
        let none = expected.iter().all(Option::is_none);
        match result {
            Ok(verdicts) => assert!(all && verdicts == expected),
            Err(Dropped::Voided) => assert!(leaves_hole && none),
            Err(Dropped::Overtaken) => assert!(leaves_hole && (all || none)),
            Err(other) => panic!("{other}"),
        }
    }
}

crate::for_every_program!(equals_a_sequential_run, scenario());

/// Adds up the first bytes of frames and its control events, and panics while `FRAGILE`.
#[derive(Debug, Clone, Default, PartialEq)]
struct Sum {
    total: u64,
    ticks: u64,
}

thread_local!(static FRAGILE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

impl Program for Sum {
    type Event = u8;
    type Verdict = u64;
    type Control = u64;

    fn event(frame: &[u8], port: usize) -> Option<u8> {
        Some(frame.first()? + port as u8)
    }

    fn apply(&mut self, event: &u8, _stamp: Stamp) -> u64 {
        self.total += u64::from(*event);
        assert!(!FRAGILE.get());
        self.total
    }

    fn tick(&mut self, _stamp: Stamp) {
        self.ticks += 1;
    }

    fn control(&mut self, amount: &u64, _stamp: Stamp) {
        self.total += amount;
    }
}

fn pair() -> ([Replica<Sum>; 2], Controller<Sum>) {
    let mut config = Config::default();
    (config.patience, config.log_events) = (Duration::from_millis(2), 64);
    let (replicas, controller) = replicate(Sum::default(), 2, &config).unwrap();
    (replicas.try_into().unwrap(), controller)
}

fn add_one(replica: &mut Replica<Sum>, id: u64) -> Result<u64, Dropped> {
    Ok(replica.process(Claim::new(0, id..id + 1), Duration::ZERO, [[1]])?[0].unwrap())
}

#[test]
fn a_sleeper_rejoins_with_no_peer_left() {
    let ([mut awake, mut sleeper], _) = pair();
    (0..1000).for_each(|id| assert_eq!(add_one(&mut awake, id), Ok(id + 1)));
    assert!((100..=250).contains(&awake.counters().checkpoints), "one per lap of eight slots");
    std::mem::forget(awake);
    assert_eq!(add_one(&mut sleeper, 1000), Ok(1001));
    assert_eq!(sleeper.counters().rejoins, 1);
}

#[test]
fn members_that_keep_up_cost_no_checkpoint() {
    let (mut replicas, _) = pair();
    (0..1000).for_each(|id| assert_eq!(add_one(&mut replicas[id as usize % 2], id), Ok(id + 1)));
    assert_eq!(replicas.map(|replica| replica.counters()), [Default::default(); 2]);
}

#[test]
fn a_hole_is_voided_and_its_owner_told() {
    let ([mut stalled, mut peer], _) = pair();
    assert_eq!(add_one(&mut peer, 1), Ok(1));
    assert_eq!(peer.counters().timeouts, 1);
    assert_eq!(add_one(&mut stalled, 0), Err(Dropped::Voided));
    assert_eq!(add_one(&mut stalled, 2), Ok(2));
}

#[test]
fn a_replica_that_panicked_stays_out_and_harms_nobody() {
    let ([mut victim, mut peer], controller) = pair();
    FRAGILE.set(true);
    assert!(catch_unwind(AssertUnwindSafe(|| add_one(&mut victim, 0))).is_err());
    FRAGILE.set(false);
    (1..100).for_each(|id| assert_eq!(add_one(&mut peer, id), Ok(id + 1)));
    assert_eq!(peer.counters().timeouts, 1);
    assert_eq!(add_one(&mut victim, 100), Err(Dropped::Poisoned));
    drop((victim, peer));
    assert_eq!(controller.snapshot().unwrap().total, 100);
    assert_eq!(controller.send(&1), Err(Error::Stopped));
}

#[test]
fn invalid_claims_are_refused_and_leave_no_hole() {
    let ([mut replica, _], _) = pair();
    let mut process =
        |claim, frames| replica.process(claim, Duration::ZERO, vec![[1]; frames]).err();
    assert_eq!(process(Claim::new(1, 0..1), 1), Some(Dropped::InvalidClaim));
    assert_eq!(process(Claim::new(0, 0..1), 257), Some(Dropped::InvalidClaim));
    assert_eq!(process(Claim::new(0, 1..2).on_port(1), 256), None);
    assert_eq!(process(Claim::new(0, 2..2), 1), None, "frames left over from one slot");
    assert_eq!((replica.state().total, replica.counters().timeouts), (513, 0));
}

#[test]
fn one_tick_per_interval_however_many_workers_ask() {
    let (mut replicas, _) = pair();
    for milliseconds in (0..1000).step_by(10) {
        replicas.iter_mut().for_each(|replica| replica.tick(Duration::from_millis(milliseconds)));
    }
    assert_eq!(replicas.map(|replica| replica.state().ticks), [10; 2]);
}

#[test]
fn control_events_lap_the_log_while_every_worker_sleeps() {
    let ([mut replica, _sleeper], controller) = pair();
    (0..100).for_each(|_| controller.send(&2).unwrap());
    assert_eq!(controller.snapshot().unwrap().total, 200);
    assert_eq!(add_one(&mut replica, 0), Ok(201));
}

#[test]
fn a_snapshot_without_a_checkpoint_needs_a_worker() {
    let (mut replicas, controller) = pair();
    (0..100).for_each(|id| assert!(add_one(&mut replicas[id as usize % 2], id).is_ok()));
    assert!(matches!(controller.snapshot(), Err(Error::Unanswered(_))));
    replicas[0].catch_up();
    assert_eq!(controller.snapshot().unwrap().total, 100);
}

#[test]
fn trains_of_equal_events_give_each_its_own_verdict() {
    let (program, ()) = crate::traffic::token_bucket(8);
    let mut reference = Sequential::new(program.clone(), 0);
    let (mut replicas, _) = replicate(program, 2, &Config::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for id in 0..50 {
        let frames: Vec<_> = (0..256).map(|at| syn((at / (id + 1)) as u8 % 5, 80)).collect();
        let now = id as u32 * random.u32(..20) * MICROSECOND;
        let events = frames.iter().map(|frame| ixy_scr::programs::TokenBucket::event(frame, 0));
        let expected: Vec<_> = events.map(|event| Some(reference.apply(&event?, now))).collect();
        let verdicts = replicas[id as usize % 2].process(Claim::new(0, id..id + 1), now, &frames);
        assert_eq!(verdicts.unwrap(), expected);
        assert!(expected.contains(&Some(Action::Drop)));
    }
}

#[test]
fn settings_out_of_range_are_named() {
    let error = replicate(PortKnock::default(), 0, &Config::default()).unwrap_err();
    assert_eq!(error.to_string(), "the number of replicas is 0; choose from 1 to 128");
}

/// A lone worker, two that take turns, and two replicas.
fn every_arrangement<P: Program>(
    program: &P,
    mut config: Config,
) -> [(Vec<Replica<P>>, Controller<P>); 3] {
    [(1, false), (2, true), (2, false)].map(|(workers, in_turns)| {
        (config.in_turns, config.patience) = (in_turns, Duration::from_millis(2));
        replicate(program.clone(), workers, &config).unwrap()
    })
}

#[test]
fn claims_that_state_their_first_id_need_no_setting() {
    for (mut replicas, _) in every_arrangement(&Sum::default(), Config::default()) {
        for (total, (queue, first)) in (1..).zip([(0, 4096), (300, u64::MAX)]) {
            let claim = Claim::new(queue, first..first.wrapping_add(1)).with_first_id(first);
            let verdicts = replicas[0].process_events(claim, Duration::ZERO, [None, Some(1)]);
            assert_eq!(verdicts.unwrap(), [None, Some(total)]);
        }
        assert_eq!(replicas[0].counters().timeouts, 0);
    }
}

#[test]
fn an_update_reaches_every_replica_between_the_same_events_and_is_then_let_go() {
    for (mut replicas, controller) in every_arrangement(&Sum::default(), Config::default()) {
        let rules = Arc::new(vec![1_u64; 10_000]);
        for id in 0..100 {
            let rules = Arc::clone(&rules);
            controller.update(move |sum, _| sum.total += rules.iter().sum::<u64>()).unwrap();
            let replica = id as usize % replicas.len();
            assert_eq!(add_one(&mut replicas[replica], id), Ok((id + 1) * 10_001));
        }
        assert!(Arc::strong_count(&rules) <= 6, "{} are kept", Arc::strong_count(&rules));
        drop(replicas);
        assert_eq!(controller.inspect(|sum| sum.total), Ok(1_000_100));
        assert_eq!(controller.update(|_, _| {}), Err(Error::Stopped));
    }
}

#[test]
fn a_sleeper_rejoins_with_the_updates_that_it_missed() {
    let ([mut awake, mut sleeper], controller) = pair();
    for id in 0..100 {
        controller.update(|sum, _| sum.total += 2).unwrap();
        assert_eq!(add_one(&mut awake, id), Ok(3 * (id + 1)));
    }
    assert_eq!((add_one(&mut sleeper, 100), sleeper.counters().rejoins), (Ok(301), 1));
}

#[test]
fn a_snapshot_goes_on_expiring_in_a_new_run() {
    let minutes = |minutes: u64| Duration::from_secs(60 * minutes);
    for (mut replicas, controller) in every_arrangement(&PortKnock::default(), Config::default()) {
        let knocks = [100, 101, 102].map(|port| syn(0, port));
        replicas[0].process(Claim::new(0, 0..3), minutes(600), knocks).unwrap();
        replicas[0].tick(minutes(630));
        let (state, time) = controller.snapshot_with_time().unwrap();
        let mut config = Config::default();
        config.start_time = Some(time);
        for (mut replicas, _) in every_arrangement(&state, config) {
            let admitted_after = |time| {
                replicas[0].tick(minutes(time));
                replicas[0].state().admitted().count()
            };
            assert_eq!([29, 31].map(admitted_after), [1, 0], "it has half of its hour left");
        }
    }
}

#[test]
fn a_lone_worker_never_copies_its_state() {
    struct Unique(Sum);

    impl Clone for Unique {
        fn clone(&self) -> Self {
            panic!("the state was copied")
        }
    }

    impl Program for Unique {
        type Event = u8;
        type Verdict = u64;
        type Control = ();

        fn event(frame: &[u8], port: usize) -> Option<u8> {
            Sum::event(frame, port)
        }

        fn apply(&mut self, event: &u8, stamp: Stamp) -> u64 {
            self.0.apply(event, stamp)
        }
    }

    let (mut replicas, controller) =
        replicate(Unique(Sum::default()), 1, &Config::default()).unwrap();
    for id in 0..3 {
        replicas[0].process(Claim::new(0, id..id + 1), Duration::ZERO, [[1]]).unwrap();
        assert_eq!(replicas[0].state().0.total, id + 1);
        assert_eq!(controller.inspect(|state| state.0.total), Ok(id + 1));
    }
    drop(replicas);
    assert_eq!(controller.inspect(|state| state.0.total), Ok(3));
}

#[test]
fn workers_that_take_turns_void_a_hole_and_share_a_panic() {
    let [_, (mut replicas, controller), _] = every_arrangement(&Sum::default(), Config::default());
    assert_eq!((add_one(&mut replicas[1], 1), replicas[1].counters().timeouts), (Ok(1), 1));
    assert_eq!(add_one(&mut replicas[0], 0), Err(Dropped::Voided));
    FRAGILE.set(true);
    assert!(catch_unwind(AssertUnwindSafe(|| add_one(&mut replicas[0], 2))).is_err());
    FRAGILE.set(false);
    assert_eq!(add_one(&mut replicas[1], 3), Err(Dropped::Poisoned));
    assert_eq!(controller.snapshot(), Err(Error::Stopped));
}
