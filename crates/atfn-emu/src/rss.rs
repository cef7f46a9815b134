//! The Toeplitz hash of receive-side scaling.

use crate::frame::Frame;

/// Two IPv6 addresses and two ports.
const MAX_INPUT: usize = 36;

/// What went into a hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hashed {
    Addresses,
    /// The addresses and the ports.
    Ports,
}

/// A key, expanded to the hash of every byte value at every position.
pub(crate) struct Toeplitz(Vec<[u32; 256]>);

impl Toeplitz {
    /// `key` has at least 40 bytes.
    pub fn new(key: &[u8]) -> Self {
        let expand = |key: &[u8]| {
            let bits = key.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            let mut table = [0; 256];
            for value in 1..table.len() {
                let lowest_bit = (bits >> (1 + value.trailing_zeros())) as u32;
                table[value] = table[value & (value - 1)] ^ lowest_bit;
            }
            table
        };
        Self(key.windows(5).take(MAX_INPUT).map(expand).collect())
    }

    #[inline(always)]
    pub fn hash(&self, frame: &Frame<'_>, with_ports: bool) -> u32 {
        let hash_at = |position: usize, bytes: &[u8]| {
            let tables = self.0[position..].iter();
            tables.zip(bytes).fold(0, |hash, (table, &byte)| hash ^ table[usize::from(byte)])
        };
        let ports = if with_ports { frame.ports() } else { &[] };
        hash_at(0, frame.addresses) ^ hash_at(frame.addresses.len(), ports)
    }

    /// The hash with each address and port replaced by the exclusive-or of both ends'.
    pub fn symmetric_hash(&self, frame: &Frame<'_>, with_ports: bool) -> u32 {
        let fields = [frame.addresses, if with_ports { frame.ports() } else { &[] }];
        let input = fields.into_iter().flat_map(|pair| {
            let other_end = pair.iter().cycle().skip(pair.len() / 2);
            pair.iter().zip(other_end).map(|(one, other)| one ^ other)
        });
        self.0.iter().zip(input).fold(0, |hash, (table, byte)| hash ^ table[usize::from(byte)])
    }
}
