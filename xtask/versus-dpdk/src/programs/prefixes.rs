//! The internet's prefixes, from the location database in Debian's `libloc-database`.
//!
//! The file is big-endian. Its header gives the place of a binary tree over IPv6 addresses, with
//! IPv4 under `::ffff:0:0/96`, and of a table of networks that the tree's nodes point into.

use std::net::Ipv6Addr;

use anyhow::{Context, Result};

const DATABASE: &str = "/usr/share/libloc-location/location.db";
const MAGIC: &[u8] = b"LOCDBXX\x01";
/// Where the header has the two tables' offsets.
const NETWORKS: usize = 36;
const TREE: usize = 44;
/// A node is its two children and its network. A network has its AS number in its second word.
const RECORD_LEN: usize = 12;
const NO_CHILD: usize = 0;
const NO_NETWORK: usize = u32::MAX as usize;

pub struct Prefix {
    /// Its first bit is the highest, in both families.
    pub bits: u128,
    pub len: u8,
    /// The number of the autonomous system that announces it.
    pub origin: usize,
}

/// The prefixes of one family that have an origin, in the order of their addresses.
pub fn announced(is_ipv6: bool) -> Result<Vec<Prefix>> {
    let file = std::fs::read(DATABASE)
        .with_context(|| format!("cannot read {DATABASE}; install libloc-database"))?;
    walk(&file, is_ipv6).with_context(|| format!("{DATABASE} is not a database of version 1"))
}

fn walk(file: &[u8], is_ipv6: bool) -> Option<Vec<Prefix>> {
    file.starts_with(MAGIC).then_some(())?;
    let word = |at: usize| Some(u32::from_be_bytes(*file.get(at..)?.first_chunk()?) as usize);
    let field = |table, record, field: usize| word(word(table)? + record * RECORD_LEN + 4 * field);
    let (mut prefixes, mut pending) = (Vec::new(), vec![(0, 0, 0u8)]);
    while let Some((node, bits, len)) = pending.pop() {
        let network = field(TREE, node, 2)?;
        let origin = if network == NO_NETWORK { 0 } else { field(NETWORKS, network, 1)? };
        let is_ipv4 = Ipv6Addr::from_bits(bits).to_ipv4_mapped().is_some();
        if origin != 0 && is_ipv4 != is_ipv6 {
            let skipped = if is_ipv4 { 96 } else { 0 };
            prefixes.push(Prefix { bits: bits << skipped, len: len - skipped, origin });
        }
        for bit in [1, 0] {
            let child = field(TREE, node, bit)?;
            if child != NO_CHILD {
                pending.push((child, bits | (bit as u128) << 127u8.checked_sub(len)?, len + 1));
            }
        }
    }
    Some(prefixes)
}
