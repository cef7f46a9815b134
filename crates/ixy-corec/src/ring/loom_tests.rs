//! The ring under every interleaving and memory ordering that loom can produce.

use std::rc::Rc;

use loom::thread;

use super::fake::{Fake, assert_tiling};
use super::protocol::Ids;
use crate::sync::model;

/// The first id of the lap that ends at the wrap.
fn last_lap(size: usize) -> u64 {
    0_u64.wrapping_sub(size as u64)
}

/// Runs one thread for each list of limits, which it receives with in turn, beside `meanwhile`.
fn race(fake: &Rc<Fake>, workers: &[&'static [usize]], meanwhile: impl FnOnce()) -> Vec<Ids> {
    let spawn = |&limits: &&'static [usize]| {
        let fake = fake.clone();
        thread::spawn(move || limits.iter().filter_map(|&n| fake.receive(n)).collect::<Vec<_>>())
    };
    let workers: Vec<_> = workers.iter().map(spawn).collect();
    meanwhile();
    workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
}

#[test]
fn the_nic_always_gets_its_ring_back() {
    model(2, || {
        let fake = Rc::new(Fake::new(4, 1, last_lap(4)));
        let mut delivered = fake.deliver(2);
        let mut claims = race(&fake, &[&[1, 2], &[2]], || delivered += fake.deliver(2));
        claims.extend(std::iter::from_fn(|| fake.receive(4)));
        let end = assert_tiling(last_lap(4), claims);
        assert_eq!(end, last_lap(4).wrapping_add(delivered as u64));
        assert_eq!(fake.deliver(4), 3, "the NIC was left without descriptors");
    });
}

#[test]
fn a_scan_never_laps_a_claim() {
    model(3, || {
        let fake = Rc::new(Fake::new(2, 1, last_lap(2)));
        (0..2).for_each(|_| fake.deliver_one());
        let claims = race(&fake, &[&[1, 2], &[1, 2]], || {});
        assert_eq!(assert_tiling(last_lap(2), claims), 0);
    });
}

#[test]
fn no_release_is_lost_between_two() {
    model(3, || {
        let fake = Rc::new(Fake::new(4, 1, 0));
        (0..4).for_each(|_| fake.deliver_one());
        let end = assert_tiling(0, race(&fake, &[&[1, 1], &[1]], || {}));
        assert_eq!(fake.handed_back(), end, "finished slots were held back");
    });
}

#[test]
fn no_release_is_lost_among_three() {
    model(2, || {
        let fake = Rc::new(Fake::new(4, 1, last_lap(4)));
        (0..3).for_each(|_| fake.deliver_one());
        let finish = |slot: u64| {
            let (fake, start) = (fake.clone(), last_lap(4) + slot);
            move || fake.finish(Ids { start, end: start + 1 })
        };
        let others = [thread::spawn(finish(1)), thread::spawn(finish(2))];
        finish(0)();
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(fake.handed_back(), last_lap(4) + 3, "finished slots were held back");
    });
}

#[test]
fn less_than_a_granule_is_held_back() {
    model(2, || {
        let fake = Rc::new(Fake::new(8, 2, 0));
        fake.deliver(7);
        let end = assert_tiling(0, race(&fake, &[&[1, 3], &[2, 1]], || {}));
        assert_eq!(fake.handed_back(), end & !1);
    });
}

#[test]
fn a_reset_waits_for_claims_and_keeps_the_ids_whole() {
    model(2, || {
        let fake = Rc::new(Fake::new(4, 1, 0));
        fake.deliver(3);
        let mut claims = race(&fake, &[&[1, 1], &[1]], || {
            let closed = fake.ring.close();
            if fake.ring.is_idle(closed) {
                fake.reset_to(closed.0.end);
                fake.ring.restart(closed);
            } else {
                fake.ring.resume(closed);
            }
            fake.deliver(1);
        });
        claims.extend(std::iter::from_fn(|| fake.receive(4)));
        assert_eq!(assert_tiling(0, claims), fake.handed_back());
    });
}
