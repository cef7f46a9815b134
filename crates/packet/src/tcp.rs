//! The TCP header (RFC 9293).

use std::ops::Deref;

use crate::bytes::{read_u16, read_u32};
use crate::ip::options;
use crate::numbers::protocol::TCP;
use crate::packet::Packet;

pub(crate) const SEQUENCE: usize = 4;
pub(crate) const ACKNOWLEDGEMENT: usize = 8;
const DATA_OFFSET: usize = 12;
pub(crate) const FLAGS: usize = 13;
const WINDOW: usize = 14;
pub(crate) const CHECKSUM: usize = 16;
const FIXED_LEN: usize = 20;

/// The bits of [`Tcp::flags`].
pub mod tcp_flags {
    /// The sender has no more data.
    pub const FIN: u8 = 0x01;
    /// The sender opens the connection.
    pub const SYN: u8 = 0x02;
    /// The sender resets the connection.
    pub const RST: u8 = 0x04;
    /// The data should be delivered at once.
    pub const PSH: u8 = 0x08;
    /// The acknowledgement number counts.
    pub const ACK: u8 = 0x10;
    /// The urgent pointer counts.
    pub const URG: u8 = 0x20;
    /// The sender has received a congestion mark.
    pub const ECE: u8 = 0x40;
    /// The sender has reduced its congestion window.
    pub const CWR: u8 = 0x80;
}

/// A view of a TCP segment. Its ports are the packet's [`ports`](Packet::ports).
#[derive(Debug, Clone, Copy)]
pub struct Tcp<'a> {
    bytes: &'a [u8],
    header_len: usize,
    payload_len: usize,
}

/// An option in a TCP header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TcpOption<'a> {
    /// The most payload that the sender takes in one segment.
    MaximumSegmentSize(u16),
    /// By how many bits the sender's windows are shifted, as it was sent (RFC 7323).
    WindowScale(u8),
    /// The sender understands selective acknowledgements (RFC 2018).
    SackPermitted,
    /// Blocks that were received. Each has two big-endian numbers: its first, and the one after it.
    Sack(&'a [[u8; 8]]),
    /// The sender's clock, and the last reading of the receiver's that it saw.
    Timestamps(u32, u32),
    /// Any other option, or one of the wrong length: its kind, and its bytes after the length.
    Other(u8, &'a [u8]),
}

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// The TCP segment, if its fixed header is there and the header's length is possible.
    #[inline(always)]
    pub fn tcp(&self) -> Option<Tcp<'_>> {
        let bytes = self.transport_of(&[TCP])?;
        let header_len = usize::from(bytes.first_chunk::<FIXED_LEN>()?[DATA_OFFSET] >> 4) * 4;
        let payload_len = (self.layout.end - self.layout.transport).checked_sub(header_len)?;
        (header_len >= FIXED_LEN).then_some(Tcp { bytes, header_len, payload_len })
    }
}

impl<'a> Tcp<'a> {
    /// The sequence number.
    #[inline(always)]
    pub fn sequence(self) -> u32 {
        read_u32(self.bytes, SEQUENCE)
    }

    /// The acknowledgement number, whether or not its flag is set.
    #[inline(always)]
    pub fn acknowledgement(self) -> u32 {
        read_u32(self.bytes, ACKNOWLEDGEMENT)
    }

    /// The [`tcp_flags`] that are set.
    #[inline(always)]
    pub fn flags(self) -> u8 {
        self.bytes[FLAGS]
    }

    /// The window, not scaled.
    #[inline(always)]
    pub fn window(self) -> u16 {
        read_u16(self.bytes, WINDOW)
    }

    /// The length of the header with its options.
    #[inline(always)]
    pub fn header_len(self) -> usize {
        self.header_len
    }

    /// How much data the IP header says that there is, also if the packet is cut short.
    #[inline(always)]
    pub fn payload_len(self) -> usize {
        self.payload_len
    }

    /// The data that is there.
    #[inline]
    pub fn payload(self) -> &'a [u8] {
        self.bytes.get(self.header_len..).unwrap_or_default()
    }

    /// The options, up to the first that is malformed or cut short.
    #[inline]
    pub fn options(self) -> impl Iterator<Item = TcpOption<'a>> {
        let bytes = &self.bytes[FIXED_LEN..self.header_len.min(self.bytes.len())];
        options(bytes).map_while(Result::ok).map(|option| match (option[0], &option[2..]) {
            (2, &[high, low]) => TcpOption::MaximumSegmentSize(u16::from_be_bytes([high, low])),
            (3, &[shift]) => TcpOption::WindowScale(shift),
            (4, []) => TcpOption::SackPermitted,
            (5, blocks) if blocks.len().is_multiple_of(8) => TcpOption::Sack(blocks.as_chunks().0),
            (8, times) if times.len() == 8 => {
                TcpOption::Timestamps(read_u32(times, 0), read_u32(times, 4))
            }
            (kind, data) => TcpOption::Other(kind, data),
        })
    }
}
