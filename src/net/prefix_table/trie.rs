//! Finding the range that holds an address.
//!
//! A trie on the top 64 bits leads close to the range, and a few comparisons finish the search. Each
//! node is as wide as its ranges are many, so memory follows the number of prefixes, however long or
//! scattered they are. The trie is only a hint: where it ends early, a binary search takes over.

use std::hint::select_unpredictable;
use std::io;

use ixy_scr::{HugeVec, prefetch};

use super::flatten::{Range, try_push};

/// How many addresses walk the trie together, so that their cache misses overlap.
pub(super) const GROUP: usize = 32;
/// How many ranges past the hint are compared without a branch.
const NEAR: usize = 3;
const MAX_DEPTH: u32 = 6;
/// A node has at least 2 to the power of this many slots, and begins at a multiple of that.
const MIN_STRIDE: u32 = 4;
const MAX_STRIDE: u32 = 20;
/// The number of a /64 that longer prefixes divide.
const DIVIDED: u32 = u32::MAX;

type Ranges<K> = Vec<Range<K>>;

/// A child node, or the index of a range that begins at or before every address of the slot.
#[derive(Clone, Copy)]
struct Slot(u32);

impl Slot {
    /// The low bits of a child: how far to shift an address right for its index. Zero for a hint.
    const SHIFT: u32 = 63;
    const PLACE_BITS: u32 = 26;

    fn hint(range: usize) -> Self {
        Self((range.min((1 << Self::PLACE_BITS) - 1) as u32) << 6)
    }

    fn child(start: usize, stride: u32) -> Self {
        Self(((start >> MIN_STRIDE) as u32) << 6 | (64 - stride))
    }

    #[inline(always)]
    fn is_child(self) -> bool {
        self.0 & Self::SHIFT != 0
    }

    #[inline(always)]
    fn place(self) -> usize {
        (self.0 >> 6) as usize
    }
}

pub(super) struct Trie {
    root: Slot,
    slots: HugeVec<Slot>,
    /// By the top 64 bits. The last is repeated, so that `NEAR` and one more follow every hint.
    coarse: HugeVec<Range<u64>>,
    /// The ranges within each divided /64.
    fine: Ranges<u128>,
}

impl Trie {
    pub fn new(ranges: Ranges<u128>) -> io::Result<Self> {
        let (mut coarse, fine) = split(ranges)?;
        let mut slots = Vec::new();
        let root = grow(&mut slots, &coarse, 1..coarse.len(), 0, 0)?;
        let last = Range { first: u64::MAX, ..coarse[coarse.len() - 1] };
        (0..=NEAR).try_for_each(|_| try_push(&mut coarse, last))?;
        Ok(Self { root, slots: on_huge_pages(slots)?, coarse: on_huge_pages(coarse)?, fine })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slots) + size_of_val(&*self.coarse) + size_of_val(&*self.fine)
    }

    #[inline]
    pub fn find(&self, address: u128) -> u32 {
        let (mut slot, mut rest) = (self.root, (address >> 64) as u64);
        while slot.is_child() {
            (slot, rest) = descend(&self.slots, slot, rest);
        }
        self.finish(slot.place(), (address >> 64) as u64, || address)
    }

    /// Gives `found` the index and the number of each of at most [`GROUP`] addresses.
    #[inline(always)]
    pub fn find_all(&self, addresses: &[u128], mut found: impl FnMut(usize, u32)) {
        let (slots, coarse) = (&self.slots[..], &self.coarse[..]);
        // For each address, the index of its next slot or of its range, and the bits that remain.
        let (mut walks, mut going) = ([(0, 0); GROUP], [0u8; GROUP]);
        // Asks for what `slot` leads to, and tells whether that is a slot. Nothing branches on it.
        let follow = |slot: Slot, rest: u64, walk: &mut (usize, u64)| {
            let (index, rest) = index_in(slot, rest);
            let is_child = slot.is_child();
            *walk = (select_unpredictable(is_child, index, slot.place()), rest);
            slots.get(select_unpredictable(is_child, index, 0)).into_iter().for_each(prefetch);
            let near = &coarse[select_unpredictable(is_child, 0, slot.place())..][..NEAR + 2];
            prefetch(&near[0]);
            prefetch(&near[NEAR + 1]);
            is_child
        };
        let mut count = 0;
        for (index, (walk, address)) in walks.iter_mut().zip(addresses).enumerate() {
            let (mut slot, mut rest) = (self.root, (address >> 64) as u64);
            if slot.is_child() {
                (slot, rest) = descend(slots, slot, rest);
            }
            going[count % GROUP] = index as u8;
            count += usize::from(follow(slot, rest, walk));
        }
        // Each round takes all that are still going one level down.
        while count > 0 {
            for turn in 0..std::mem::take(&mut count) {
                let index = going[turn % GROUP];
                let walk = &mut walks[usize::from(index) % GROUP];
                going[count % GROUP] = index;
                count += usize::from(follow(slots[walk.0], walk.1, walk));
            }
        }
        for (index, (&(hint, _), address)) in walks.iter().zip(addresses).enumerate() {
            found(index, self.finish(hint, (address >> 64) as u64, || *address));
        }
    }

    #[inline(always)]
    fn finish(&self, hint: usize, top: u64, address: impl FnOnce() -> u128) -> u32 {
        let near = &self.coarse[hint..][..NEAR + 2];
        let begun: usize =
            near[1..=NEAR].iter().map(|range| usize::from({ range.first } <= top)).sum();
        let number = near[begun].number;
        if { near[NEAR + 1].first } <= top || number == DIVIDED {
            return self.search(address());
        }
        number
    }

    #[cold]
    fn search(&self, address: u128) -> u32 {
        match holding(&self.coarse, (address >> 64) as u64) {
            DIVIDED => holding(&self.fine, address),
            number => number,
        }
    }
}

/// Takes the index of a slot of `child` off the top of `rest`.
#[inline(always)]
fn index_in(child: Slot, rest: u64) -> (usize, u64) {
    let index = (child.place() << MIN_STRIDE).wrapping_add(rest.wrapping_shr(child.0) as usize);
    (index, rest.wrapping_shl(child.0.wrapping_neg()))
}

#[inline(always)]
fn descend(slots: &[Slot], child: Slot, rest: u64) -> (Slot, u64) {
    let (index, rest) = index_in(child, rest);
    (slots[index], rest)
}

fn holding<K: Copy + Ord>(ranges: &[Range<K>], key: K) -> u32 {
    ranges[ranges.partition_point(|range| { range.first } <= key) - 1].number
}

/// Sorts ranges into those of whole /64s, and those within a divided one.
fn split(ranges: Ranges<u128>) -> io::Result<(Ranges<u64>, Ranges<u128>)> {
    let (mut coarse, mut fine) = (Ranges::<u64>::new(), Vec::new());
    let mut before = ranges[0].number;
    for group in ranges.chunk_by(|a, b| a.first >> 64 == b.first >> 64) {
        let (first, last) = ((group[0].first >> 64) as u64, group[group.len() - 1]);
        coarse.pop_if(|previous| { previous.first } == first);
        if last.first as u64 == 0 {
            try_push(&mut coarse, Range { first, number: last.number })?;
        } else {
            try_push(&mut fine, Range { first: u128::from(first) << 64, number: before })?;
            group.iter().try_for_each(|&range| try_push(&mut fine, range))?;
            try_push(&mut coarse, Range { first, number: DIVIDED })?;
            if let Some(first) = first.checked_add(1) {
                try_push(&mut coarse, Range { first, number: last.number })?;
            }
        }
        before = last.number;
    }
    Ok((coarse, fine))
}

/// The slot for addresses that share their top `used` bits, and among which the `inside` ranges begin.
fn grow(
    slots: &mut Vec<Slot>,
    ranges: &[Range<u64>],
    inside: std::ops::Range<usize>,
    used: u32,
    depth: u32,
) -> io::Result<Slot> {
    let start = slots.len();
    let is_addressable = start >> MIN_STRIDE < 1 << Slot::PLACE_BITS;
    if inside.len() <= NEAR || depth == MAX_DEPTH || used >= 64 || !is_addressable {
        return Ok(Slot::hint(inside.start - 1));
    }
    let stride = (inside.len().ilog2() + 3).clamp(MIN_STRIDE, MAX_STRIDE);
    slots.try_reserve(1 << stride)?;
    slots.resize(start + (1 << stride), Slot(0));
    let mut next = inside.start;
    for index in 0..1 << stride {
        let rest = |range: &Range<u64>| range.first << used;
        let own = &ranges[next..inside.end];
        let count = own.iter().take_while(|range| rest(range) >> (64 - stride) == index).count();
        // A range that begins with the slot is its hint, and needs no comparison.
        let at_start = usize::from(count > 0 && rest(&own[0]) << stride == 0);
        let below = next + at_start..next + count;
        slots[start + index as usize] = grow(slots, ranges, below, used + stride, depth + 1)?;
        next += count;
    }
    Ok(Slot::child(start, stride))
}

fn on_huge_pages<T: Copy>(items: Vec<T>) -> io::Result<HugeVec<T>> {
    let mut copy = HugeVec::try_with_capacity(items.len())?;
    items.into_iter().for_each(|item| copy.push(item));
    Ok(copy)
}
