//! The shipped log under loom: two slots, and lanes of four cache lines.

use std::time::Duration;

use loom::thread;

use super::{Claim, Controller, Replica, replicate};
use crate::{Config, Dropped, Program, Stamp};

const FOREVER: Duration = Duration::MAX;

/// Remembers every event. Its verdict is the event's place in the order.
#[derive(Clone, Default)]
struct Journal(Vec<u8>);

impl Program for Journal {
    /// Two copies in different words, so that a torn entry shows.
    type Event = (u64, u8);
    type Verdict = usize;
    type Control = u8;

    fn event(frame: &[u8], _port: usize) -> Option<Self::Event> {
        Some((frame[0].into(), frame[0]))
    }

    fn apply(&mut self, &(copy, event): &Self::Event, _stamp: Stamp) -> usize {
        assert_eq!(copy, event.into());
        self.0.push(event);
        self.0.len() - 1
    }

    fn control(&mut self, control: &u8, _stamp: Stamp) {
        self.0.push(*control);
    }
}

fn model(
    preemptions: usize,
    patience: Duration,
    test: fn([Replica<Journal>; 2], Controller<Journal>),
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || {
        let config =
            Config { first_ids: vec![0; 2], patience, log_events: 16, ..Config::default() };
        let (replicas, controller) = replicate(Journal::default(), 2, &config).unwrap();
        test(replicas.try_into().unwrap(), controller);
    });
}

/// Processes the one id `id` of `queue`, whose event is `10 * queue + id`.
fn process(replica: &mut Replica<Journal>, queue: u8, id: u8) -> Result<usize, Dropped> {
    let claim = Claim::new(queue.into(), id.into()..u64::from(id) + 1);
    replica.process(claim, Duration::ZERO, [[10 * queue + id]]).map(|verdicts| verdicts[0].unwrap())
}

fn agreed(mut replicas: [Replica<Journal>; 2]) -> Vec<u8> {
    replicas.iter_mut().for_each(Replica::catch_up);
    assert_eq!(replicas[0].state().0, replicas[1].state().0);
    replicas[0].state().0.clone()
}

#[test]
fn claims_apply_in_id_order() {
    model(3, FOREVER, |[mut a, mut b], _| {
        let b = thread::spawn(move || (process(&mut b, 0, 1), b));
        assert_eq!(process(&mut a, 0, 0), Ok(0));
        let (verdict, b) = b.join().unwrap();
        assert_eq!(verdict, Ok(1));
        assert_eq!(agreed([a, b]), [0, 1]);
    });
}

#[test]
fn a_claim_is_voided_everywhere_or_nowhere() {
    model(3, Duration::ZERO, |[mut a, mut b], _| {
        let b = thread::spawn(move || (process(&mut b, 0, 1), b));
        let first = process(&mut a, 0, 0);
        let (second, b) = b.join().unwrap();
        match agreed([a, b])[..] {
            [0, 1] => assert!(matches!(first, Ok(0) | Err(Dropped::Overtaken))),
            [1] => assert!(first.is_err()),
            ref other => panic!("{other:?}"),
        }
        assert_ne!(second, Err(Dropped::Voided));
    });
}

#[test]
fn a_lapped_reader_never_applies_what_was_overwritten() {
    model(1, Duration::ZERO, |[mut a, mut b], _| {
        // Entries of two events fill half a lane, so the third overwrites the first.
        let mut publish = |id: u8| {
            let claim = Claim::new(0, id.into()..u64::from(id) + 1);
            a.process(claim, Duration::ZERO, [[2 * id], [2 * id + 1]]).unwrap();
        };
        publish(0);
        publish(1);
        let b = thread::spawn(move || {
            b.catch_up();
            assert!([0, 1, 2, 3, 4, 5].starts_with(&b.state().0));
            b
        });
        publish(2);
        let b = b.join().unwrap();
        assert_eq!(agreed([a, b]), [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_busy_replica_keeps_its_verdicts_while_the_log_laps() {
    model(2, FOREVER, |[mut a, mut b], _| {
        let b = thread::spawn(move || (process(&mut b, 1, 0), b));
        let places = [0, 1, 2].map(|id| process(&mut a, 0, id).unwrap());
        let (place, b) = b.join().unwrap();
        let order = agreed([a, b]);
        assert_eq!((order.len(), order[place.unwrap()]), (4, 10));
        assert_eq!(places.map(|place| order[place]), [0, 1, 2]);
    });
}

#[test]
fn control_events_join_the_one_order() {
    model(3, FOREVER, |[mut a, b], controller| {
        let control = thread::spawn(move || {
            controller.send(&99).unwrap();
            controller.snapshot().unwrap().0
        });
        let place = process(&mut a, 0, 0).unwrap();
        let snapshot = control.join().unwrap();
        let order = agreed([a, b]);
        assert_eq!((order[place], order[1 - place]), (0, 99));
        assert!(order.starts_with(&snapshot) && snapshot.contains(&99));
    });
}
