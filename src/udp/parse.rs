//! Finds our datagrams among received frames.

use std::net::SocketAddr;
use std::ops::Range;

use etherparse::UdpHeader;
use ixy_packet::{Error, Ethernet, Link, Packet, ether_type, protocol};

use crate::MacAddress;
use crate::net::discovery::Announcement;

pub(super) struct Request {
    pub source: SocketAddr,
    pub mac: MacAddress,
    /// Its place in the frame.
    pub payload: Range<usize>,
}

pub(super) enum Incoming<'a> {
    Request(Request),
    /// A part of a datagram for our address.
    Fragment(Packet<&'a [u8]>),
    /// A neighbour asks for our Ethernet address.
    Question(Announcement),
    /// It is of no use, for this cause.
    Ignored(&'static str),
}

pub(super) const NOT_FOR_US: &str = "not_for_us";
pub(super) const FRAGMENT: &str = "fragment";
const MALFORMED: &str = Error::Malformed.cause();

/// `checked` says that the port has verified the UDP checksum.
pub(super) fn classify(frame: &[u8], local: SocketAddr, checked: bool) -> Incoming<'_> {
    let Ok(link) = Ethernet::parse(frame) else { return Incoming::Ignored(MALFORMED) };
    let question = |heard: Option<Announcement>| {
        let asking = heard.filter(|heard| heard.wanted == Some(local.ip()));
        asking.map_or(Incoming::Ignored(NOT_FOR_US), Incoming::Question)
    };
    let packet = match Packet::parse(frame) {
        // A tagged frame belongs to another network, to which we could not answer.
        Ok(packet) if packet.link() == Link::Ethernet => packet,
        Err(Error::NotIp)
            if link.vlan().is_none() && link.ether_type() == Some(ether_type::ARP) =>
        {
            return question(Announcement::from_arp(link.payload()).ok());
        }
        Ok(_) | Err(Error::NotIp) => return Incoming::Ignored(NOT_FOR_US),
        Err(_) => return Incoming::Ignored(MALFORMED),
    };
    // In IPv6, extension headers may stand between a fragment header and UDP.
    let may_be_udp =
        packet.protocol() == protocol::UDP || packet.is_fragment() && !packet.is_ipv4();
    if !may_be_udp || packet.destination() != local.ip() {
        return question(Announcement::from_icmp(&packet).ok().flatten());
    }
    if packet.is_fragment() {
        let is_sound = packet.header_checksum_is_valid();
        return if is_sound { Incoming::Fragment(packet) } else { Incoming::Ignored(FRAGMENT) };
    }
    let (Some(payload), Some((from, to)), Some(start)) =
        (packet.udp().and_then(|udp| udp.payload()), packet.ports(), packet.transport_offset())
    else {
        return Incoming::Ignored(MALFORMED);
    };
    if to != local.port() {
        return Incoming::Ignored(NOT_FOR_US);
    }
    if !(packet.header_checksum_is_valid() && (checked || packet.transport_checksum_is_valid())) {
        return Incoming::Ignored(Error::BadChecksum.cause());
    }
    let mut source = SocketAddr::new(packet.source(), from);
    if let (SocketAddr::V6(source), SocketAddr::V6(local)) = (&mut source, local) {
        source.set_scope_id(local.scope_id());
    }
    let payload = start + UdpHeader::LEN..start + UdpHeader::LEN + payload.len();
    Incoming::Request(Request { source, mac: MacAddress(link.source()), payload })
}
