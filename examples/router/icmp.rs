//! ICMP and ICMPv6: reading messages, and making echo replies and errors.

use std::net::IpAddr;

use etherparse::checksum::Sum16BitWords;
use etherparse::{Icmpv6Slice, IpNumber, IpSlice, PacketBuilder};
use ixy_nf::MacAddress;

use super::packet::{Packet, field};

/// Neighbour discovery needs the highest, and it does for the rest.
pub const HOP_LIMIT: u8 = 255;

const HEADER_LEN: usize = 8;
// The type for IPv4, and for IPv6.
const ECHO_REQUEST: [u8; 2] = [8, 128];
const ECHO_REPLY: [u8; 2] = [0, 129];
/// How much of a packet an error quotes, to fit into 576 bytes (RFC 1812) or 1,280 (RFC 4443).
const QUOTE_LEN: [usize; 2] = [576 - 20 - HEADER_LEN, 1280 - 40 - HEADER_LEN];

#[derive(Debug, Clone, Copy)]
pub enum Problem {
    NoRoute,
    NoNeighbour,
    Prohibited,
    NoListener,
    TimeExceeded,
}

impl Problem {
    pub fn drop_cause(self) -> &'static str {
        match self {
            Self::NoRoute => "no_route",
            Self::NoNeighbour => "no_neighbour",
            Self::Prohibited => "prohibited",
            Self::NoListener => "no_listener",
            Self::TimeExceeded => "ttl_exceeded",
        }
    }

    /// Type and code for IPv4, and for IPv6.
    fn codes(self) -> [(u8, u8); 2] {
        match self {
            Self::NoRoute => [(3, 0), (1, 0)],
            Self::NoNeighbour => [(3, 1), (1, 3)],
            Self::Prohibited => [(3, 13), (1, 1)],
            Self::NoListener => [(3, 3), (1, 4)],
            Self::TimeExceeded => [(11, 0), (3, 0)],
        }
    }
}

pub struct Message<'a> {
    pub kind: u8,
    pub code: u8,
    /// The four bytes after the checksum.
    pub word: [u8; 4],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The message in `packet`, or `None` for another protocol. The error is a drop cause.
    pub fn parse(packet: &Packet<'a>) -> Result<Option<Self>, &'static str> {
        let ip = IpSlice::from_slice(packet.bytes).map_err(|_| "malformed")?;
        let payload = ip.payload();
        if payload.fragmented {
            return Err("fragment");
        }
        if payload.ip_number != [IpNumber::ICMP, IpNumber::IPV6_ICMP][version(packet)] {
            return Ok(None);
        }
        let bytes = payload.payload;
        let (header, body) = bytes.split_first_chunk::<HEADER_LEN>().ok_or("truncated")?;
        let is_intact = match (packet.source, packet.destination) {
            (IpAddr::V6(from), IpAddr::V6(to)) => Icmpv6Slice::from_slice(bytes)
                .is_ok_and(|icmp| icmp.is_checksum_valid(from.octets(), to.octets())),
            _ => Sum16BitWords::new().add_slice(bytes).ones_complement() == 0,
        };
        if !is_intact {
            return Err("bad_checksum");
        }
        Ok(Some(Self { kind: header[0], code: header[1], word: field(header, 4), body }))
    }

    /// The answer, if this is the echo request of `packet`.
    pub fn echo_reply(&self, packet: &Packet<'_>) -> Option<Self> {
        let reply = Self { kind: ECHO_REPLY[version(packet)], code: 0, ..*self };
        (self.kind == ECHO_REQUEST[version(packet)]).then_some(reply)
    }

    /// The error about `packet`, unless there must be none (RFC 1812, 4.3.2.7; RFC 4443, 2.4).
    pub fn error(problem: Problem, packet: &Packet<'a>) -> Option<Self> {
        let ip = IpSlice::from_slice(packet.bytes).ok()?;
        let is_later_fragment =
            ip.ipv4().is_some_and(|v4| v4.header().fragments_offset().value() > 0);
        let is_error = match (ip.payload().ip_number, ip.payload().payload.first()) {
            (IpNumber::ICMP, Some(kind)) => matches!(kind, 3..=5 | 11 | 12),
            (IpNumber::IPV6_ICMP, Some(kind)) => matches!(kind, ..128 | 137),
            _ => false,
        };
        let (kind, code) = problem.codes()[version(packet)];
        let body = &packet.bytes[..packet.bytes.len().min(QUOTE_LEN[version(packet)])];
        (!is_later_fragment && !is_error).then_some(Self { kind, code, word: [0; 4], body })
    }

    /// A frame with this message. `None` if the versions differ or it is too long for IP.
    pub fn frame(&self, from: (MacAddress, IpAddr), to: (MacAddress, IpAddr)) -> Option<Vec<u8>> {
        let ethernet = PacketBuilder::ethernet2(from.0.0, to.0.0);
        let mut frame = Vec::new();
        let written = match (from.1, to.1) {
            (IpAddr::V4(from), IpAddr::V4(to)) => ethernet
                .ipv4(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv4_raw(self.kind, self.code, self.word)
                .write(&mut frame, self.body),
            (IpAddr::V6(from), IpAddr::V6(to)) => ethernet
                .ipv6(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv6_raw(self.kind, self.code, self.word)
                .write(&mut frame, self.body),
            _ => return None,
        };
        written.ok().map(|()| frame)
    }
}

fn version(packet: &Packet<'_>) -> usize {
    packet.source.is_ipv6().into()
}
