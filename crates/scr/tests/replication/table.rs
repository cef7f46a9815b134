//! The table against a plain list.

use std::time::Duration;

use ixy_scr::Table;
use proptest::collection::vec;
use proptest::prelude::*;

const TIMEOUT: u64 = 30;

proptest! {
    #[test]
    fn behaves_as_a_list_in_order_of_use(
        capacity in 1..12_usize,
        operations in vec((0..8_u8, 0..16_u8, 0..4_u64), 0..300),
    ) {
        let mut table = Table::new(capacity, Duration::from_nanos(TIMEOUT));
        // Key, value and last use; the newest first.
        let mut list: Vec<(u8, u32, u64)> = Vec::new();
        let mut now = 0;
        for (operation, key, pause) in operations {
            now += pause;
            let at = list.iter().position(|entry| entry.0 == key);
            let live = at.filter(|&at| now - list[at].2 < TIMEOUT);
            prop_assert_eq!(table.peek(&key), at.map(|at| &list[at].1));
            match operation {
                0..4 => {
                    *table.entry(key, now, || 0) += 1;
                    let value = live.map_or(0, |at| list[at].1);
                    list.retain(|entry| entry.0 != key);
                    list.insert(0, (key, value + 1, now));
                    list.truncate(capacity);
                }
                4 => {
                    prop_assert_eq!(table.touch(&key, now).copied(), live.map(|at| list[at].1));
                    if let Some(at) = live {
                        list[at].2 = now;
                        list[..=at].rotate_right(1);
                    }
                }
                5 => prop_assert_eq!(table.remove(&key), at.map(|at| list.remove(at).1)),
                6 => {
                    table.expire(now);
                    list.retain(|entry| now - entry.2 < TIMEOUT);
                }
                _ => {
                    (0..2 * capacity).for_each(|_| table.sweep(1, |other, _| other % 4 != key));
                    list.retain(|entry| entry.0 % 4 != key);
                }
            }
            prop_assert!(table.iter().eq(list.iter().map(|entry| (&entry.0, &entry.1))));
            prop_assert_eq!(table.len(), list.len());
        }
    }
}
