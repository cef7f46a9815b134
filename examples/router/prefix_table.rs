//! Longest-prefix match.
//!
//! Nested prefixes are flattened into sorted, disjoint ranges, as in DXR (Zec, Rizzo and Mikuc,
//! 2012). An address's top bits index the few ranges that are left to search. There are at most
//! two ranges for each prefix, so memory does not depend on how long or scattered prefixes are.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const MAX_INDEX_BITS: u32 = 20;
/// Up to this many ranges stay in the processor's cache by themselves.
const CACHED_RANGES: usize = 1 << 14;

/// A network: an address with no bit set past its length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    address: IpAddr,
    len: u8,
}

impl Prefix {
    /// The network of this length that holds `address`, if addresses are that long.
    pub fn containing(address: IpAddr, len: u8) -> Option<Self> {
        let network = left_aligned(address) & !host_bits(len);
        let address = match address {
            IpAddr::V4(_) if len <= 32 => Ipv4Addr::from_bits((network >> 96) as u32).into(),
            IpAddr::V6(_) if len <= 128 => Ipv6Addr::from_bits(network).into(),
            _ => return None,
        };
        Some(Self { address, len })
    }

    pub fn address(self) -> IpAddr {
        self.address
    }

    pub fn is_host(self) -> bool {
        self.len == address_bits(self.address)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.len)
    }
}

pub fn address_bits(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

/// An address of either version, from the top bit down.
pub fn left_aligned(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn host_bits(len: u8) -> u128 {
    u128::MAX.checked_shr(len.into()).unwrap_or(0)
}

/// A value for each prefix, of both IP versions.
pub struct PrefixTable<T> {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
    /// Each distinct value once: a million routes have few next hops.
    values: Vec<T>,
}

impl<T: Copy + Eq + Hash> PrefixTable<T> {
    /// Of two values for one prefix, the later holds.
    pub fn new(entries: impl IntoIterator<Item = (Prefix, T)>) -> Self {
        let (mut values, mut numbers) = (Vec::new(), HashMap::new());
        let numbered = entries.into_iter().map(|(prefix, value)| {
            let number = numbers.entry(value).or_insert_with(|| {
                values.push(value);
                values.len() as u32 - 1
            });
            (prefix, *number)
        });
        let (v4, v6) = numbered.partition(|(prefix, _)| prefix.address.is_ipv4());
        Self { v4: Ranges::new(v4), v6: Ranges::new(v6), values }
    }

    /// Reads what looking `addresses` up will read. In this short loop the cache misses overlap.
    #[inline]
    pub fn warm_up(&self, addresses: impl Iterator<Item = IpAddr>) {
        if self.v4.ranges.len() + self.v6.ranges.len() > CACHED_RANGES {
            addresses.for_each(|address| match address {
                IpAddr::V4(address) => self.v4.warm_up(address.to_bits()),
                IpAddr::V6(address) => self.v6.warm_up(address.to_bits()),
            });
        }
    }

    /// The value of the longest prefix that holds `address`.
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<&T> {
        let value = match address {
            IpAddr::V4(address) => self.v4.get(address.to_bits()),
            IpAddr::V6(address) => self.v6.get(address.to_bits()),
        };
        self.values.get(value as usize)
    }
}

trait Key: Copy + Ord {
    fn from_left_aligned(bits: u128) -> Self;
    fn top_word(self) -> u32;
}

impl Key for u32 {
    fn from_left_aligned(bits: u128) -> Self {
        bits.top_word()
    }

    fn top_word(self) -> u32 {
        self
    }
}

impl Key for u128 {
    fn from_left_aligned(bits: u128) -> Self {
        bits
    }

    fn top_word(self) -> u32 {
        (self >> 96) as u32
    }
}

const NO_VALUE: u32 = u32::MAX;

struct Ranges<K> {
    /// Each range's first address and value. The first begins at zero.
    ranges: Vec<(K, u32)>,
    /// For each value of the top bits, and one more, how many ranges begin below it.
    index: Vec<u32>,
    shift: u32,
}

impl<K: Key> Ranges<K> {
    fn new(prefixes: Vec<(Prefix, u32)>) -> Self {
        let ranges = flatten::<K>(prefixes);
        let bits = (ranges.len().ilog2() + 4).min(MAX_INDEX_BITS);
        let shift = 32 - bits;
        let mut index = vec![0; (1 << bits) + 1];
        for (first, _) in &ranges {
            index[(first.top_word() >> shift) as usize + 1] += 1;
        }
        for bucket in 1..index.len() {
            index[bucket] += index[bucket - 1];
        }
        Self { ranges, index, shift }
    }

    #[inline]
    fn bucket(&self, key: K) -> (usize, usize) {
        let bucket = (key.top_word() >> self.shift) as usize;
        (self.index[bucket] as usize, self.index[bucket + 1] as usize)
    }

    #[inline]
    fn warm_up(&self, key: K) {
        let (low, high) = self.bucket(key);
        black_box(self.ranges[low.saturating_sub(1)].1 ^ self.ranges[high - 1].1);
    }

    #[inline]
    fn get(&self, key: K) -> u32 {
        let (low, high) = self.bucket(key);
        let begun = low + self.ranges[low..high].partition_point(|&(first, _)| first <= key);
        self.ranges[begun - 1].1
    }
}

fn flatten<K: Key>(mut prefixes: Vec<(Prefix, u32)>) -> Vec<(K, u32)> {
    prefixes.sort_by_key(|&(prefix, _)| prefix);
    let mut ranges = vec![(K::from_left_aligned(0), NO_VALUE)];
    let mut begin = |first: u128, value: u32| {
        let first = K::from_left_aligned(first);
        ranges.pop_if(|(previous, _)| *previous == first);
        ranges.push((first, value));
    };
    // The last address and the value of each prefix that is open, from the widest to the narrowest.
    let mut open: Vec<(u128, u32)> = Vec::new();
    for next in prefixes.into_iter().map(Some).chain([None]) {
        let first = next.map_or(u128::MAX, |(prefix, _)| left_aligned(prefix.address));
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < first) {
            begin(last + 1, open.last().map_or(NO_VALUE, |&(_, value)| value));
        }
        if let Some((prefix, value)) = next {
            begin(first, value);
            open.push((first | host_bits(prefix.len), value));
        }
    }
    ranges
}
