//! Finds our datagrams among received frames.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use etherparse::{IpNumber, LinkSlice, NetSlice, SlicedPacket, TransportSlice, UdpSlice};

use crate::MacAddress;

pub(super) struct Request {
    pub source: SocketAddr,
    pub mac: MacAddress,
    /// Its place in the frame.
    pub payload: Range<usize>,
}

pub(super) enum Incoming {
    Request(Request),
    /// Meant for us, or beyond telling, but unusable for this cause.
    Unfit(&'static str),
    Other,
}

/// `checked` says that the port has verified the UDP checksum.
pub(super) fn classify(frame: &[u8], local: SocketAddr, checked: bool) -> Incoming {
    let Ok(packet) = SlicedPacket::from_ethernet(frame) else {
        return Incoming::Unfit("malformed");
    };
    let (source, destination, ip_payload): (IpAddr, IpAddr, _) = match &packet.net {
        Some(NetSlice::Ipv4(ip)) => {
            (ip.header().source().into(), ip.header().destination().into(), ip.payload())
        }
        Some(NetSlice::Ipv6(ip)) => {
            (ip.header().source().into(), ip.header().destination().into(), ip.payload())
        }
        _ => return Incoming::Other,
    };
    // A tagged frame belongs to another network, to which we could not answer.
    let untagged = packet.link_exts.is_empty();
    if !untagged || destination != local.ip() || ip_payload.ip_number != IpNumber::UDP {
        return Incoming::Other;
    }
    let (Some(LinkSlice::Ethernet2(link)), Some(TransportSlice::Udp(udp)), Some(ip)) =
        (&packet.link, &packet.transport, &packet.net)
    else {
        return Incoming::Unfit("fragment");
    };
    if udp.destination_port() != local.port() {
        return Incoming::Other;
    }
    if !has_good_checksums(ip, udp, checked) {
        return Incoming::Unfit("bad_checksum");
    }
    let mut source = SocketAddr::new(source, udp.source_port());
    if let (SocketAddr::V6(source), SocketAddr::V6(local)) = (&mut source, local) {
        source.set_scope_id(local.scope_id());
    }
    let start = udp.payload().as_ptr().addr() - frame.as_ptr().addr();
    let payload = start..start + udp.payload().len();
    Incoming::Request(Request { source, mac: MacAddress(link.source()), payload })
}

fn has_good_checksums(ip: &NetSlice, udp: &UdpSlice, checked: bool) -> bool {
    let (header, found) = (udp.to_header(), Ok(udp.checksum()));
    match ip {
        NetSlice::Ipv4(ip) => {
            let ip = ip.header().to_header();
            let optional = udp.checksum() == 0;
            ip.calc_header_checksum() == ip.header_checksum
                && (checked || optional || header.calc_checksum_ipv4(&ip, udp.payload()) == found)
        }
        NetSlice::Ipv6(ip) => {
            checked || header.calc_checksum_ipv6(&ip.header().to_header(), udp.payload()) == found
        }
        _ => false,
    }
}
