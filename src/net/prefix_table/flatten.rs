//! From nested prefixes to sorted, disjoint ranges. There are at most two for each prefix.

use std::io;

/// A prefix of either version, from the top bit down. It is packed because there are millions.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Entry {
    pub first: u128,
    pub length: u8,
    /// Its place in the input.
    pub order: u32,
    pub number: u32,
}

/// The addresses from `first` up to the next range have the value with this number.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Range<K: Copy> {
    pub first: K,
    pub number: u32,
}

/// As `push`, but a lack of memory is an error.
pub(super) fn try_push<T>(items: &mut Vec<T>, item: T) -> io::Result<()> {
    items.try_reserve(1)?;
    items.push(item);
    Ok(())
}

/// The first range begins at zero. Those that no prefix covers have the number `none`.
pub(super) fn flatten(mut entries: Vec<Entry>, none: u32) -> io::Result<Vec<Range<u128>>> {
    entries.sort_unstable_by_key(|entry| (entry.first, entry.length, entry.order));
    let mut ranges = vec![Range { first: 0, number: none }];
    let mut begin = |first: u128, number: u32| {
        ranges.pop_if(|previous| { previous.first } == first);
        match ranges.last() {
            Some(previous) if previous.number == number => Ok(()),
            _ => try_push(&mut ranges, Range { first, number }),
        }
    };
    // The last address and the number of each prefix that is open, from the widest to the narrowest.
    let mut open: Vec<(u128, u32)> = Vec::new();
    for next in entries.into_iter().map(Some).chain([None]) {
        let first = next.map_or(u128::MAX, |entry| entry.first);
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < first) {
            begin(last + 1, open.last().map_or(none, |&(_, number)| number))?;
        }
        if let Some(Entry { length, number, .. }) = next {
            begin(first, number)?;
            open.push((first | u128::MAX.checked_shr(length.into()).unwrap_or(0), number));
        }
    }
    Ok(ranges)
}
