//! The hash of receive-side scaling.

use std::ops::Deref;

use crate::packet::Packet;

/// The Toeplitz hash of `input`. A key that is not four bytes longer than it goes on with zeros.
#[inline]
pub fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    hash(key, input.iter())
}

#[inline]
fn hash<'a>(key: &[u8], input: impl Iterator<Item = &'a u8>) -> u32 {
    let mut key = key.iter().copied();
    let mut slide = |window: u64| window << 8 | u64::from(key.next().unwrap_or(0));
    let mut window = (0..4).fold(0, |window, _| slide(window));
    input.fold(0, |hash, &byte| {
        window = slide(window);
        let term = |bit: u8| (window >> (bit + 1)) as u32 * u32::from(byte >> bit & 1);
        (0..8).fold(hash, |hash, bit| hash ^ term(bit))
    })
}

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// The hash that a NIC computes with `key`: of the addresses, and of the ports too if this is TCP
    /// or UDP and no fragment.
    #[inline]
    pub fn rss_hash(&self, key: &[u8]) -> u32 {
        let ports = if self.ports().is_some() && !self.is_fragment() { 4 } else { 0 };
        hash(key, self.address_bytes().iter().chain(&self.payload()[..ports]))
    }
}
