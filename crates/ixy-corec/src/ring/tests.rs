use super::fake::{Fake, assert_tiling};
use super::protocol::Ids;

#[test]
fn ids_go_on_over_the_wrap() {
    for first in [u64::MAX - 127, (1 << 63) - 128, (1 << 32) - 128] {
        let fake = Fake::new(64, 8, first);
        let mut claims = Vec::new();
        for _ in 0..20 {
            assert_eq!(fake.deliver(23), 23);
            // Each outer claim finishes after the ones that follow it.
            let mut later = Vec::new();
            let rest = || later.extend(std::iter::from_fn(|| fake.receive(7)));
            claims.extend(fake.receive_stalling(5, rest));
            claims.extend(later);
        }
        assert_eq!(assert_tiling(first, claims), first.wrapping_add(460));
        assert_eq!(fake.handed_back(), first.wrapping_add(456));
        assert_eq!(fake.ring.released_since(first), 460);
    }
}

#[test]
fn a_stall_inside_a_claim_stops_the_others_after_one_lap() {
    let fake = Fake::new(256, 32, 0);
    fake.deliver(255);
    fake.receive_stalling(3, || {
        assert_eq!(assert_tiling(3, std::iter::from_fn(|| fake.receive(100))), 255);
        assert_eq!((fake.handed_back(), fake.deliver(1)), (0, 0));
    });
    assert_eq!((fake.handed_back(), fake.deliver(256)), (224, 224));
}

#[test]
fn a_ring_without_a_gap_is_never_lapped() {
    let fake = Fake::new(64, 1, 0);
    (0..64).for_each(|_| fake.deliver_one());
    fake.receive_stalling(1, || {
        assert_eq!(fake.receive(64), Some(Ids { start: 1, end: 64 }));
        assert_eq!(fake.receive(64), None);
    });
    assert_eq!(fake.handed_back(), 64);
}

#[test]
fn closing_waits_for_a_claim_in_flight() {
    let fake = Fake::new(64, 8, 0);
    fake.deliver(20);
    let mut closed = None;
    fake.receive_stalling(5, || {
        assert!(!fake.ring.is_idle(*closed.insert(fake.ring.close())));
        assert_eq!(fake.receive(5), None);
    });
    assert!(fake.ring.is_idle(closed.unwrap()));
    assert_eq!(fake.receive(5), None);
    fake.ring.resume(closed.unwrap());
    assert_eq!(fake.receive(5), Some(Ids { start: 5, end: 10 }));
}

#[test]
fn the_first_claim_after_resets_covers_the_skipped_ids() {
    let fake = Fake::new(64, 8, 0);
    fake.deliver(20);
    fake.receive(5);
    for _ in 0..2 {
        let closed = fake.ring.close();
        fake.reset_to(closed.0.end);
        fake.ring.restart(closed);
    }
    fake.deliver(4);
    assert_eq!(fake.receive(2), Some(Ids { start: 5, end: 194 }));
    assert_eq!(fake.receive(2), Some(Ids { start: 194, end: 196 }));
}
