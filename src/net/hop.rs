//! Resolved next hops, and each worker's cache of them.

use std::ops::DerefMut;

use ixy_packet::Packet;

use super::station::{Station, left_aligned};
use crate::{MacAddress, PortControl, Verdict};

const CACHE_BITS: u32 = 10;

/// All that it takes to send a packet to one neighbour. It is good until the next tick.
///
/// The default carries nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(align(16))]
pub struct Hop {
    /// The neighbour's and the port's, as an Ethernet header has them.
    addresses: [u8; 12],
    mtu: u16,
    port: u8,
}

impl Hop {
    pub(super) fn new(index: usize, port: &PortControl, neighbour: MacAddress) -> Self {
        let mut addresses = [0; 12];
        addresses.copy_from_slice([neighbour.0, port.mac_address().0].as_flattened());
        Self { addresses, mtu: port.mtu().try_into().unwrap_or(u16::MAX), port: index as u8 }
    }

    /// Whether the packet fits the link's MTU.
    #[inline(always)]
    pub fn fits(&self, packet: &Packet<impl std::ops::Deref<Target = [u8]>>) -> bool {
        packet.ip_len() <= self.mtu.into()
    }

    /// Addresses the packet's frame to the neighbour, if it [`fits`](Self::fits), and returns the
    /// verdict that sends it.
    #[inline(always)]
    pub fn carry(&self, packet: &mut Packet<impl DerefMut<Target = [u8]>>) -> Option<Verdict> {
        if !self.fits(packet) {
            return None;
        }
        *packet.frame_mut().first_chunk_mut()? = self.addresses;
        Some(Verdict::Send(self.port.into()))
    }

    pub(super) fn address(&self, frame: &mut [u8]) {
        frame[..self.addresses.len()].copy_from_slice(&self.addresses);
    }
}

/// A station as words, which compare faster than its enum. No station's is all zeros.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Key(u64, u64, u64);

/// Recent next hops. A collision costs a visit to the shared table and no more.
#[derive(Debug, Clone)]
pub(super) struct HopCache(Box<[(Key, Hop); 1 << CACHE_BITS]>);

impl HopCache {
    pub fn new() -> Self {
        Self(Box::new([Default::default(); _]))
    }

    #[inline(always)]
    fn place(station: Station) -> (usize, Key) {
        let bits = left_aligned(station.address);
        let link = (station.port as u64) << 2 | 2 | u64::from(station.address.is_ipv4());
        let key = Key((bits >> 64) as u64, bits as u64, link);
        let folded = key.0.rotate_left(32) ^ key.1 ^ key.2 << 40;
        ((folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize, key)
    }

    #[inline(always)]
    pub fn get(&self, station: Station) -> Option<Hop> {
        let (index, key) = Self::place(station);
        let (cached, hop) = &self.0[index];
        (*cached == key).then_some(*hop)
    }

    pub fn insert(&mut self, station: Station, hop: Hop) {
        let (index, key) = Self::place(station);
        self.0[index] = (key, hop);
    }

    pub fn remove(&mut self, station: Station) {
        self.0[Self::place(station).0] = Default::default();
    }

    pub fn clear(&mut self) {
        self.0.fill(Default::default());
    }
}
