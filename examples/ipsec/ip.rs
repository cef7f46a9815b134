//! The IP and ICMP headers that the gateway reads and writes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::checksum::Sum16BitWords;
use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{EtherType, Icmpv4Type, Icmpv6Type, LaxSlicedPacket, PacketBuilder};
use ixy_nf::scr::packet::{Headers, ICMP};

use super::esp;

pub const ICMPV6: u8 = 58;
const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u8 = 0x40;
/// How much of a packet an ICMP error quotes: it stays within 576 bytes.
const QUOTE_LEN: usize = 520;

/// The outer addresses of a tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Endpoints {
    V4 { local: Ipv4Addr, peer: Ipv4Addr },
    V6 { local: Ipv6Addr, peer: Ipv6Addr },
}

impl Endpoints {
    pub fn local(self) -> IpAddr {
        match self {
            Self::V4 { local, .. } => local.into(),
            Self::V6 { local, .. } => local.into(),
        }
    }

    pub fn header_len(self) -> usize {
        if self.local().is_ipv4() { 20 } else { 40 }
    }

    pub fn ether_type(self) -> [u8; 2] {
        if self.local().is_ipv4() { EtherType::IPV4 } else { EtherType::IPV6 }.0.to_be_bytes()
    }

    /// Writes the outer header at the start of `packet`. It never claims ECN, as in the
    /// compatibility mode of RFC 6040.
    pub fn write_header(self, packet: &mut [u8], dscp: u8) {
        let [high, low] = match self {
            Self::V4 { .. } => packet.len() as u16,
            Self::V6 { .. } => (packet.len() - self.header_len()) as u16,
        }
        .to_be_bytes();
        let header = &mut packet[..self.header_len()];
        match self {
            Self::V4 { local, peer } => {
                header[..8].copy_from_slice(&[0x45, dscp << 2, high, low, 0, 0, DONT_FRAGMENT, 0]);
                header[8..12].copy_from_slice(&[HOP_LIMIT, esp::PROTOCOL, 0, 0]);
                header[12..].copy_from_slice([local.octets(), peer.octets()].as_flattened());
                let checksum = Sum16BitWords::new().add_slice(header).ones_complement();
                header[10..12].copy_from_slice(&checksum.to_ne_bytes());
            }
            Self::V6 { local, peer } => {
                header[..4].copy_from_slice(&[0x60 | dscp >> 2, dscp << 6, 0, 0]);
                header[4..8].copy_from_slice(&[high, low, esp::PROTOCOL, HOP_LIMIT]);
                header[8..].copy_from_slice([local.octets(), peer.octets()].as_flattened());
            }
        }
    }
}

/// The headers of a whole IP packet; `None` for ARP; or the cause to drop the frame under.
pub fn parse(frame: &[u8]) -> Result<Option<Headers>, &'static str> {
    match Headers::parse(frame) {
        Some(headers) if headers.end > frame.len() => Err("truncated"),
        Some(headers) if headers.transport.is_some_and(|at| at > headers.end) => Err("malformed"),
        Some(headers) => Ok(Some(headers)),
        None => {
            let packet = LaxSlicedPacket::from_ethernet(frame).map_err(|_| "truncated")?;
            match packet.ether_payload().map(|payload| payload.ether_type) {
                Some(EtherType::ARP) => Ok(None),
                Some(EtherType::IPV4 | EtherType::IPV6) => Err("malformed"),
                _ => Err("not_ip"),
            }
        }
    }
}

/// Whether it is one of IPv6's solicitations and advertisements, which no router forwards.
pub fn is_neighbour_discovery(frame: &[u8], headers: &Headers) -> bool {
    let packet = &frame[headers.network..headers.end];
    matches!(packet, [0x60..=0x6f, _, _, _, _, _, ICMPV6, 255, ..])
        && matches!(packet.get(40), Some(133..=136))
}

/// The next header that stands for this packet in a tunnel, and its DSCP.
pub fn describe(packet: &[u8]) -> (u8, u8) {
    if packet[0] >> 4 == 4 {
        (IPV4_IN_IP, packet[1] >> 2)
    } else {
        (IPV6_IN_IP, (packet[0] & 0xf) << 2 | packet[1] >> 6)
    }
}

/// The EtherType for what a tunnel carries under this next header.
pub fn ether_type_of(next_header: u8) -> Option<[u8; 2]> {
    match next_header {
        IPV4_IN_IP => Some(EtherType::IPV4.0.to_be_bytes()),
        IPV6_IN_IP => Some(EtherType::IPV6.0.to_be_bytes()),
        _ => None,
    }
}

/// The ICMP error that tells the sender of `frame` about the tunnel's MTU, if one may be sent. It
/// comes in the name of the packet's destination, since the gateway has no inside address.
pub fn too_big(frame: &[u8], headers: &Headers, mtu: usize) -> Option<Vec<u8>> {
    let (link, packet) = frame[..headers.end].split_at(headers.network);
    let is_error = match (headers.flow.protocol, frame.get(headers.transport?)?) {
        (ICMP, kind) => !matches!(kind, 0 | 8),
        (ICMPV6, &kind) => kind < 128,
        _ => false,
    };
    let (sender, target) = (headers.flow.source.ip(), headers.flow.destination.ip());
    if is_error || link[0] & 1 != 0 || sender.is_multicast() || sender.is_unspecified() {
        return None;
    }
    let mut reply = [&link[6..12], &link[..6], &link[12..]].concat();
    let quote = &packet[..packet.len().min(QUOTE_LEN)];
    let written = match (target, sender) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let error = DestUnreachableHeader::FragmentationNeeded { next_hop_mtu: mtu as u16 };
            PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv4(Icmpv4Type::DestinationUnreachable(error))
                .write(&mut reply, quote)
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv6(Icmpv6Type::PacketTooBig { mtu: mtu as u32 })
                .write(&mut reply, quote)
        }
        _ => return None,
    };
    written.ok().map(|()| reply)
}
