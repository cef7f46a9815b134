//! Longest-prefix match.
//!
//! Prefixes are flattened into ranges, which a [`Trie`] finds. IPv4 also has a flat array by the top
//! bits of an address, 24 of them in a large table, which answers most look-ups with one load.

mod flatten;
mod trie;

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr};
use std::{fmt, io};

use flatten::{Entry, Range, flatten, try_push};
use ixy_packet::Prefix;
use ixy_scr::{HugeVec, prefetch};
use trie::{GROUP, Trie};

use super::station::left_aligned;
use crate::{Error, Result};

const MAX_DIRECT_BITS: u32 = 24;
/// In the flat array: these addresses have several values, or one whose number is too large.
const ASK_TRIE: u16 = u16::MAX;

/// A value for each prefix, of both IP versions and any length.
///
/// A table does not change. To replace one while traffic flows, keep it in a
/// [`Setting`](super::Setting). Ten routes take a few KiB, and the internet's about 70 MiB.
///
/// ```
/// use ixy_nf::net::PrefixTable;
///
/// let routes = [("0.0.0.0/0".parse()?, "uplink"), ("10.0.0.0/8".parse()?, "office")];
/// let table = PrefixTable::new(routes)?;
/// assert_eq!(table.get([10, 1, 2, 3].into()), Some(&"office"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PrefixTable<T> {
    direct: HugeVec<u16>,
    /// How far to shift an IPv4 address right for its index in `direct`.
    shift: u32,
    ipv4: Trie,
    ipv6: Trie,
    values: Vec<T>,
}

impl<T: Clone + Eq + Hash> PrefixTable<T> {
    /// Of two values for one prefix, the later holds.
    ///
    /// # Errors
    ///
    /// If there is not enough memory.
    pub fn new(entries: impl IntoIterator<Item = (Prefix, T)>) -> Result<Self> {
        Self::build(entries.into_iter()).map_err(|error| {
            Error::os("prefix table", "build it", error)
                .with_remedy("allow more memory, or use fewer routes")
        })
    }

    fn build(entries: impl Iterator<Item = (Prefix, T)>) -> io::Result<Self> {
        let (mut values, mut numbers) = (Vec::new(), HashMap::new());
        let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
        for ((prefix, value), order) in entries.zip(0..) {
            numbers.try_reserve(1)?;
            let number = *numbers.entry(value.clone()).or_insert(values.len() as u32);
            if number as usize == values.len() {
                try_push(&mut values, value)?;
            }
            let entry = Entry {
                first: left_aligned(prefix.address()),
                length: prefix.length(),
                order,
                number,
            };
            try_push(if prefix.address().is_ipv4() { &mut ipv4 } else { &mut ipv6 }, entry)?;
        }
        let none = values.len() as u32;
        let ipv4 = flatten(ipv4, none)?;
        let bits = (ipv4.len().ilog2() + 7).min(MAX_DIRECT_BITS);
        Ok(Self {
            direct: direct(&ipv4, bits)?,
            shift: 32 - bits,
            ipv4: Trie::new(ipv4)?,
            ipv6: Trie::new(flatten(ipv6, none)?)?,
            values,
        })
    }
}

impl<T> PrefixTable<T> {
    /// The value of the longest prefix that holds `address`.
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<&T> {
        let number = match address {
            IpAddr::V4(address) => self.find_ipv4(address),
            IpAddr::V6(address) => self.ipv6.find(address.to_bits()),
        };
        self.values.get(number as usize)
    }

    /// Each distinct value once. A million routes have few next hops, so a worker can keep what it
    /// knows about each in an array of this length.
    #[inline]
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Looks up a batch of addresses, several times faster than one by one if the table is large.
    ///
    /// For each address, `indices` gets the index of its value in [`values`](Self::values), or the
    /// length of that if no prefix holds it. Where an address is `None`, its index stays as it is.
    #[inline(always)]
    pub fn look_up(
        &self,
        mut addresses: impl Iterator<Item = Option<IpAddr>>,
        indices: &mut [u32],
    ) {
        let (mut ipv4, mut ipv6) = (Group::new(Ipv4Addr::UNSPECIFIED), Group::new(0));
        for indices in indices.chunks_mut(GROUP) {
            let mut taken = 0;
            (ipv4.len, ipv6.len) = (0, 0);
            for address in addresses.by_ref().take(indices.len()) {
                match address {
                    Some(IpAddr::V4(address)) => {
                        prefetch(self.direct_entry(address));
                        ipv4.push(address, taken);
                    }
                    Some(IpAddr::V6(address)) => ipv6.push(address.to_bits(), taken),
                    None => {}
                }
                taken += 1;
            }
            for (&address, row) in ipv4.addresses().iter().zip(ipv4.rows) {
                indices[usize::from(row)] = self.find_ipv4(address);
            }
            if ipv6.len > 0 {
                self.look_up_ipv6(&ipv6, indices);
            }
            if taken < GROUP {
                return;
            }
        }
    }

    #[inline(never)]
    fn look_up_ipv6(&self, group: &Group<u128>, indices: &mut [u32]) {
        let found = |at: usize, number| indices[usize::from(group.rows[at % GROUP])] = number;
        self.ipv6.find_all(group.addresses(), found);
    }

    #[inline(always)]
    fn direct_entry(&self, address: Ipv4Addr) -> &u16 {
        &self.direct[(address.to_bits() >> self.shift) as usize]
    }

    #[inline(always)]
    fn find_ipv4(&self, address: Ipv4Addr) -> u32 {
        match *self.direct_entry(address) {
            ASK_TRIE => self.search_ipv4(address),
            number => number.into(),
        }
    }

    #[inline(never)]
    fn search_ipv4(&self, address: Ipv4Addr) -> u32 {
        self.ipv4.find(left_aligned(address.into()))
    }

    /// How much memory it takes, without what its values own.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.direct)
            + self.ipv4.bytes()
            + self.ipv6.bytes()
            + size_of_val(&*self.values)
    }
}

/// The addresses of one IP version among [`GROUP`] rows of a batch.
struct Group<A> {
    addresses: [A; GROUP],
    rows: [u8; GROUP],
    len: usize,
}

impl<A: Copy> Group<A> {
    #[inline(always)]
    fn new(filler: A) -> Self {
        Self { addresses: [filler; GROUP], rows: [0; GROUP], len: 0 }
    }

    #[inline(always)]
    fn push(&mut self, address: A, row: usize) {
        (self.addresses[self.len % GROUP], self.rows[self.len % GROUP]) = (address, row as u8);
        self.len += 1;
    }

    #[inline(always)]
    fn addresses(&self) -> &[A] {
        &self.addresses[..self.len]
    }
}

/// The number for each value of an address's top `bits`.
fn direct(ranges: &[Range<u128>], bits: u32) -> io::Result<HugeVec<u16>> {
    let (mut table, mut number) = (HugeVec::try_with_capacity(1 << bits)?, ASK_TRIE);
    for range in ranges {
        let index = (range.first >> (128 - bits)) as usize;
        table.resize(index, number);
        if range.first << bits != 0 {
            table.push(ASK_TRIE);
        }
        number = range.number.try_into().unwrap_or(ASK_TRIE);
    }
    table.resize(1 << bits, number);
    Ok(table)
}

impl<T> fmt::Debug for PrefixTable<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("PrefixTable");
        fields.field("values", &self.values.len()).field("bytes", &self.bytes()).finish()
    }
}
