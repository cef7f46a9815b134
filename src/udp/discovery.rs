//! Answers "who has our address?" on a port that has no kernel behind it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice,
};

use crate::MacAddress;

// RFC 4861.
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
const SOLICITED_AND_OVERRIDE: [u8; 4] = [0x60, 0, 0, 0];
const TARGET_ADDRESS_OPTION: [u8; 2] = [2, 1];
const ON_LINK: u8 = 255;

/// The multicast group in which IPv6 neighbours ask for `address`.
pub(super) fn solicited_group(address: Ipv6Addr) -> MacAddress {
    let [.., a, b, c] = address.octets();
    MacAddress([0x33, 0x33, 0xff, a, b, c])
}

/// The answer, if `frame` asks for `address`.
pub(super) fn answer(frame: &[u8], address: IpAddr, mac: MacAddress) -> Option<Vec<u8>> {
    let packet =
        SlicedPacket::from_ethernet(frame).ok().filter(|packet| packet.link_exts.is_empty())?;
    let asker = *frame[6..].first_chunk()?;
    match address {
        IpAddr::V4(address) => arp_reply(&packet, asker, address, mac),
        IpAddr::V6(address) => advertisement(&packet, asker, address, mac),
    }
}

fn arp_reply(
    packet: &SlicedPacket,
    asker: [u8; 6],
    address: Ipv4Addr,
    MacAddress(mac): MacAddress,
) -> Option<Vec<u8>> {
    let Some(NetSlice::Arp(request)) = &packet.net else { return None };
    if request.operation() != ArpOperation::REQUEST
        || request.target_protocol_addr() != address.octets()
    {
        return None;
    }
    let reply = ArpPacket::new(
        ArpHardwareId::ETHERNET,
        EtherType::IPV4,
        ArpOperation::REPLY,
        &mac,
        &address.octets(),
        request.sender_hw_addr(),
        request.sender_protocol_addr(),
    );
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(mac, asker).arp(reply.ok()?).write(&mut frame).ok()?;
    Some(frame)
}

fn advertisement(
    packet: &SlicedPacket,
    asker: [u8; 6],
    address: Ipv6Addr,
    MacAddress(mac): MacAddress,
) -> Option<Vec<u8>> {
    let (Some(NetSlice::Ipv6(ip)), Some(TransportSlice::Icmpv6(icmp))) =
        (&packet.net, &packet.transport)
    else {
        return None;
    };
    let (ip, address) = (ip.header(), address.octets());
    let asks_for_us =
        icmp.type_u8() == NEIGHBOUR_SOLICITATION && icmp.payload().starts_with(&address);
    if !asks_for_us || ip.hop_limit() != ON_LINK || ip.source_addr().is_unspecified() {
        return None;
    }
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(mac, asker)
        .ipv6(address, ip.source(), ON_LINK)
        .icmpv6_raw(NEIGHBOUR_ADVERTISEMENT, 0, SOLICITED_AND_OVERRIDE)
        .write(&mut frame, &[&address[..], &TARGET_ADDRESS_OPTION, &mac].concat())
        .ok()?;
    Some(frame)
}
