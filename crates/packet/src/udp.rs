//! The UDP header (RFC 768).

use std::ops::Deref;

use crate::bytes::read_u16;
use crate::numbers::protocol::UDP;
use crate::packet::Packet;

pub(crate) const LENGTH: usize = 4;
pub(crate) const CHECKSUM: usize = 6;
pub(crate) const HEADER_LEN: usize = 8;

/// A view of a UDP datagram. Its ports are the packet's [`ports`](Packet::ports).
#[derive(Debug, Clone, Copy)]
pub struct Udp<'a>(&'a [u8]);

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// The UDP datagram, if its header is there.
    #[inline(always)]
    pub fn udp(&self) -> Option<Udp<'_>> {
        self.transport_of(&[UDP]).filter(|bytes| bytes.len() >= HEADER_LEN).map(Udp)
    }
}

impl<'a> Udp<'a> {
    /// Whether the sender computed a checksum.
    #[inline(always)]
    pub fn has_checksum(self) -> bool {
        read_u16(self.0, CHECKSUM) != 0
    }

    /// The data, unless the length field is impossible or says more than is there.
    #[inline(always)]
    pub fn payload(self) -> Option<&'a [u8]> {
        self.0.get(HEADER_LEN..read_u16(self.0, LENGTH).into())
    }
}
