//! The flow table against a plain map, and its promises about eviction, growth and memory.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use ixy_scr::FlowTable;

const FOR_EVER: Duration = Duration::MAX;

/// A key of which so many in a row have the same hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Clumped<const ALIKE: u32>(u32);

impl<const ALIKE: u32> Hash for Clumped<ALIKE> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(self.0 / ALIKE);
    }
}

fn agrees_with_a_map<const ALIKE: u32>(seed: u64) {
    const TIMEOUT: u64 = 9000;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut table = FlowTable::new(6000, Duration::from_nanos(TIMEOUT));
    let mut model: HashMap<u32, (u64, u64)> = HashMap::new();
    for now in 0..40_000 {
        let number = random.u32(..6000);
        let key = Clumped::<ALIKE>(number);
        let live = model.get(&number).filter(|it| now < it.1).map(|it| it.0);
        assert_eq!(table.peek(&key, now).copied(), live);
        match random.u32(..100) {
            0..50 => {
                assert_eq!(*table.entry(key, now, || now), live.unwrap_or(now));
                model.insert(number, (live.unwrap_or(now), now + TIMEOUT));
            }
            50..65 => {
                assert_eq!(table.touch(&key, now).copied(), live);
                model.extend(live.map(|value| (number, (value, now + TIMEOUT))));
            }
            65..75 => {
                table.insert(key, now, now, now + 50);
                model.insert(number, (now, now + 50));
            }
            75..99 => assert_eq!(table.remove(&key), model.remove(&number).map(|it| it.0)),
            _ => table.expire_with(now, |key, value| {
                assert!(model.remove(&key.0).is_some_and(|it| it.0 == value && it.1 <= now));
            }),
        }
        assert_eq!(table.len(), model.len());
    }
    assert_eq!(table.evictions(), 0);
}

#[test]
fn it_agrees_with_a_map_while_it_grows_and_when_hashes_collide() {
    agrees_with_a_map::<1>(1);
    agrees_with_a_map::<40>(2);
}

#[test]
fn tables_with_different_seeds_evict_alike() {
    let [mut first, mut second] = [(); 2].map(|()| FlowTable::new(1000, FOR_EVER));
    let mut random = fastrand::Rng::with_seed(3);
    for now in 0..20_000 {
        let key = random.u32(..5000);
        second.prefetch([key]);
        assert_eq!(first.entry(key, now, || now), second.entry(key, now, || now));
    }
    assert!(first.evictions() > 10_000 && first.len() == 1000);
    assert!(first.iter().eq(second.iter()) && first == second.clone());
    second.entry(9999, 20_000, || 0);
    assert_ne!(first, second);
}

#[test]
fn a_prefetch_changes_no_result_even_if_the_table_changes_after_it() {
    let [mut plain, mut hinted] = [(); 2].map(|()| FlowTable::new(3000, FOR_EVER));
    let mut random = fastrand::Rng::with_seed(4);
    for now in 0..500 {
        let mut batch: Vec<_> = (0..random.usize(..300)).map(|_| random.u32(..4000)).collect();
        hinted.prefetch(&batch);
        batch.truncate(random.usize(..300));
        for key in batch {
            let other = random.u32(..40_000);
            assert_eq!(plain.remove(&other), hinted.remove(&other));
            assert_eq!(plain.entry(key, now, || key), hinted.entry(key, now, || key));
        }
    }
    assert!(plain.evictions() > 0 && plain.iter().eq(hinted.iter()));
}

#[test]
fn the_values_that_a_prefetch_has_found_can_be_seen() {
    let mut table = FlowTable::new(3000, FOR_EVER);
    (0..2000_u32).for_each(|key| table.insert(key, key + 1, 0, 1));
    table.prefetch(0..200);
    // A guess is wrong when a key's few bits in the index are also another's.
    let right = table.prefetched().filter(|value| (1..=200).contains(*value)).count();
    assert!(right > 150, "{right}");
}

#[test]
fn a_flood_of_new_keys_leaves_the_busy_flows() {
    let mut table = FlowTable::new(4096, FOR_EVER);
    for now in 0..100_000 {
        *table.entry(now % 200, now, || 0) += 1;
        table.entry(1000 + now, now, || 0);
    }
    assert!((0..200).all(|key| table.peek(&key, 100_000) == Some(&500)));
}

#[test]
fn making_room_takes_only_expired_entries() {
    let mut table = FlowTable::new(4, FOR_EVER);
    (0..4).for_each(|key| table.insert(key, (), 0, 10 + key));
    assert!(!table.make_room(9) && table.len() == 4);
    assert!(table.make_room(10) && table.remove(&0).is_none() && table.len() == 3);
}

#[test]
fn expiry_is_spread_over_calls_but_hides_entries_at_once() {
    let mut table = FlowTable::new(50_000, Duration::from_nanos(10));
    (0..50_000).for_each(|key| *table.entry(key, key / 49_999, || 0) += 1);
    table.prefetch(49_950..50_050);
    table.expire(10);
    assert!(table.iter().eq([(&49_999, &1)]) && table.len() == 50_000 - 16_384);
    (0..3).for_each(|_| table.expire(10));
    assert_eq!(table.len(), 1);
}

#[test]
fn no_insert_hashes_more_than_a_few_keys() {
    thread_local!(static HASHED: Cell<u32> = const { Cell::new(0) });
    #[derive(PartialEq, Eq)]
    struct Counted(u64);
    impl Hash for Counted {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            HASHED.set(HASHED.get() + 1);
            self.0.hash(hasher);
        }
    }

    let mut table = FlowTable::new(60_000, FOR_EVER);
    for key in 0..150_000 {
        table.entry(Counted(key), key, || ());
        assert!(HASHED.take() <= 11);
    }
    assert_eq!((table.len(), table.evictions()), (60_000, 90_000));
}

#[test]
fn the_largest_capacity_costs_nothing_and_every_value_is_dropped() {
    let value = Rc::new(());
    let mut table = FlowTable::new(usize::MAX, FOR_EVER);
    (0..1000).for_each(|key| table.insert(key, value.clone(), 0, 1));
    let copy = table.clone();
    table.remove(&7);
    assert_eq!((table.capacity(), Rc::strong_count(&value)), (1 << 31, 2000));
    drop((table, copy));
    assert_eq!(Rc::strong_count(&value), 1);
}
