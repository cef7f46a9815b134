//! The fixed headers of IPv4 (RFC 791) and IPv6 (RFC 8200).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::bytes::{read, read_u16, read_u32, write, write_u16};
use crate::checksum::Sum;
use crate::error::Error;
use crate::numbers::ether_type;

/// Offsets and bits in the IPv4 header.
pub(crate) mod v4 {
    pub const TOTAL_LEN: usize = 2;
    pub const IDENTIFICATION: usize = 4;
    pub const FRAGMENTATION: usize = 6;
    pub const TTL: usize = 8;
    pub const PROTOCOL: usize = 9;
    pub const CHECKSUM: usize = 10;
    pub const SOURCE: usize = 12;
    pub const DESTINATION: usize = 16;
    pub const LEN: usize = 20;

    /// The first byte of a header without options.
    pub const PLAIN: u8 = 0x45;
    pub const DONT_FRAGMENT: u16 = 0x4000;
    pub const MORE_FRAGMENTS: u16 = 0x2000;
    pub const OFFSET: u16 = 0x1fff;
}

/// Offsets and bits in the IPv6 header and its fragment header.
pub(crate) mod v6 {
    pub const PAYLOAD_LEN: usize = 4;
    pub const NEXT_HEADER: usize = 6;
    pub const HOP_LIMIT: usize = 7;
    pub const SOURCE: usize = 8;
    pub const DESTINATION: usize = 24;
    pub const LEN: usize = 40;

    pub const FRAGMENT_LEN: usize = 8;
    pub const MORE_FRAGMENTS: u16 = 1;
    pub const OFFSET: u16 = 0xfff8;
}

/// A view of an IPv4 header with its options.
#[derive(Debug, Clone, Copy)]
pub struct Ipv4<'a>(pub(crate) &'a [u8]);

impl<'a> Ipv4<'a> {
    /// The sender.
    #[inline(always)]
    pub fn source(self) -> Ipv4Addr {
        read::<4>(self.0, v4::SOURCE).into()
    }

    /// The receiver.
    #[inline(always)]
    pub fn destination(self) -> Ipv4Addr {
        read::<4>(self.0, v4::DESTINATION).into()
    }

    /// The number that the fragments of one datagram share.
    #[inline(always)]
    pub fn identification(self) -> u16 {
        read_u16(self.0, v4::IDENTIFICATION)
    }

    /// Whether routers must not fragment the packet.
    #[inline(always)]
    pub fn dont_fragment(self) -> bool {
        read_u16(self.0, v4::FRAGMENTATION) & v4::DONT_FRAGMENT != 0
    }

    /// Each option with its type and length bytes, without padding. A malformed one is the last.
    pub fn options(self) -> impl Iterator<Item = Result<&'a [u8], Error>> {
        options(&self.0[v4::LEN..])
    }
}

/// Walks the options of IPv4 or TCP, which have one format.
#[inline]
pub(crate) fn options(mut rest: &[u8]) -> impl Iterator<Item = Result<&[u8], Error>> {
    const END: u8 = 0;
    const NO_OPERATION: u8 = 1;
    std::iter::from_fn(move || {
        while let [NO_OPERATION, others @ ..] = rest {
            rest = others;
        }
        let split = match *rest {
            [] | [END, ..] => return None,
            [_, len @ 2..=u8::MAX, ..] => rest.split_at_checked(len.into()),
            _ => None,
        };
        rest = split.map_or(&[], |(_, others)| others);
        Some(split.map(|(option, _)| option).ok_or(Error::Malformed))
    })
}

/// A view of the fixed IPv6 header.
#[derive(Debug, Clone, Copy)]
pub struct Ipv6<'a>(pub(crate) &'a [u8]);

impl Ipv6<'_> {
    /// The sender.
    #[inline(always)]
    pub fn source(self) -> Ipv6Addr {
        read::<16>(self.0, v6::SOURCE).into()
    }

    /// The receiver.
    #[inline(always)]
    pub fn destination(self) -> Ipv6Addr {
        read::<16>(self.0, v6::DESTINATION).into()
    }

    /// The 20 bits with which the sender marks a flow.
    #[inline(always)]
    pub fn flow_label(self) -> u32 {
        read_u32(self.0, 0) & 0xf_ffff
    }
}

/// The two bits of explicit congestion notification (RFC 3168).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Ecn {
    /// The transport does not understand marks.
    #[default]
    NotCapable = 0,
    /// ECT(1).
    Capable1 = 1,
    /// ECT(0).
    Capable0 = 2,
    /// A router has met congestion.
    Congested = 3,
}

impl Ecn {
    #[inline(always)]
    pub(crate) fn of(traffic_class: u8) -> Self {
        match traffic_class & 3 {
            0 => Self::NotCapable,
            1 => Self::Capable1,
            2 => Self::Capable0,
            _ => Self::Congested,
        }
    }
}

/// An IP header to write, without options or extension headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct IpHeader {
    /// The sender.
    pub source: IpAddr,
    /// The receiver, of the same IP version.
    pub destination: IpAddr,
    /// The [`protocol`](crate::protocol) that follows.
    pub protocol: u8,
    /// 64 unless changed.
    pub hop_limit: u8,
    /// The differentiated services code point, of six bits.
    pub dscp: u8,
    /// The congestion bits.
    pub ecn: Ecn,
    /// IPv4 only: the identification of a packet that may be fragmented. `None` sets DF.
    pub identification: Option<u16>,
}

impl IpHeader {
    /// A header with a hop limit of 64, no traffic class, and DF set.
    #[inline]
    pub fn new(source: impl Into<IpAddr>, destination: impl Into<IpAddr>, protocol: u8) -> Self {
        Self {
            source: source.into(),
            destination: destination.into(),
            protocol,
            hop_limit: 64,
            dscp: 0,
            ecn: Ecn::NotCapable,
            identification: None,
        }
    }

    /// 20 for IPv4, and 40 for IPv6.
    #[inline]
    pub fn header_len(&self) -> usize {
        if self.source.is_ipv4() { v4::LEN } else { v6::LEN }
    }

    /// The EtherType that announces it.
    #[inline]
    pub fn ether_type(&self) -> u16 {
        if self.source.is_ipv4() { ether_type::IPV4 } else { ether_type::IPV6 }
    }

    /// The value of the length field for a packet of `len` bytes.
    #[inline]
    pub(crate) fn length_field(&self, len: usize) -> Result<u16, Error> {
        if self.source.is_ipv4() != self.destination.is_ipv4() {
            return Err(Error::OtherProtocol);
        }
        let payload = len.checked_sub(self.header_len()).ok_or(Error::Truncated)?;
        u16::try_from(if self.source.is_ipv4() { len } else { payload }).map_err(|_| Error::TooBig)
    }

    /// Writes it over the start of `packet`, whose other bytes are its payload.
    ///
    /// # Errors
    ///
    /// If the addresses are of two versions, or `packet` is too short or too long for the header.
    #[inline]
    pub fn write(&self, packet: &mut [u8]) -> Result<(), Error> {
        let len = self.length_field(packet.len())?;
        let class = self.dscp << 2 | self.ecn as u8;
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let flags = if self.identification.is_none() { v4::DONT_FRAGMENT } else { 0 };
                let mut header = [0; v4::LEN];
                write(&mut header, 0, [v4::PLAIN, class]);
                write_u16(&mut header, v4::TOTAL_LEN, len);
                write_u16(&mut header, v4::IDENTIFICATION, self.identification.unwrap_or(0));
                write_u16(&mut header, v4::FRAGMENTATION, flags);
                write(&mut header, v4::TTL, [self.hop_limit, self.protocol]);
                write(&mut header, v4::SOURCE, source.octets());
                write(&mut header, v4::DESTINATION, destination.octets());
                let checksum = Sum::of(&header).checksum();
                write(&mut header, v4::CHECKSUM, checksum);
                write(packet, 0, header);
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                write(packet, 0, (6 << 28 | u32::from(class) << 20).to_be_bytes());
                write_u16(packet, v6::PAYLOAD_LEN, len);
                write(packet, v6::NEXT_HEADER, [self.protocol, self.hop_limit]);
                write(packet, v6::SOURCE, source.octets());
                write(packet, v6::DESTINATION, destination.octets());
            }
            _ => return Err(Error::OtherProtocol),
        }
        Ok(())
    }
}
