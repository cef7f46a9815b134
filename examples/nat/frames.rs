//! Reading and rewriting the NAT's frames.

use std::net::{IpAddr, Ipv4Addr};

use ixy_nf::scr::Record;
use ixy_nf::scr::packet::{Headers, ICMP, TCP, UDP};

use super::state::{Endpoint, INSIDE, OUTSIDE, Packet};

pub type Mac = [u8; 6];
pub const BROADCAST: Mac = [0xff; 6];

/// The EtherType, and the start of an ARP message about IPv4 on Ethernet, up to its operation.
const ARP: [u8; 9] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0];
const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;
const ARP_SENDER: std::ops::Range<usize> = 22..32;
const IP: usize = 14;
const TTL: usize = IP + 8;
const IP_CHECKSUM: usize = IP + 10;
const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;

/// Where the fields that change are, in a packet that can be translated.
struct Layout {
    headers: Headers,
    address: usize,
    port: usize,
    checksum: usize,
}

impl Layout {
    fn of(frame: &[u8], side: usize) -> Option<Self> {
        let headers = Headers::parse(frame).filter(|it| it.network == IP && !it.fragment)?;
        let transport = headers.transport.filter(|_| headers.flow.source.ip().is_ipv4())?;
        let echo = if side == INSIDE { ECHO_REQUEST } else { ECHO_REPLY };
        let (port, checksum) = match headers.flow.protocol {
            TCP => (2 * side, 16),
            UDP => (2 * side, 6),
            ICMP if frame.get(transport) == Some(&echo) => (4, 2),
            _ => return None,
        };
        let (port, checksum) = (transport + port, transport + checksum);
        let is_whole = port.max(checksum) + 2 <= headers.end && headers.end <= frame.len();
        (is_whole && frame[TTL] > 1).then_some(Self {
            headers,
            address: IP + 12 + 4 * side,
            port,
            checksum,
        })
    }
}

pub fn parse(frame: &[u8], side: usize) -> Option<Packet> {
    let from_outside = side == OUTSIDE;
    if frame.get(12..21)? == ARP {
        let (operation, (sender_mac, source), _, destination): (u8, _, Mac, _) =
            Record::read(frame.get(21..42)?)?;
        let arp = Some(operation == ARP_REQUEST);
        return Some(Packet {
            from_outside,
            arp,
            sender_mac,
            source,
            destination,
            protocol: 0,
            port: 0,
        });
    }
    let Layout { headers: Headers { flow, .. }, port, .. } = Layout::of(frame, side)?;
    let (IpAddr::V4(source), IpAddr::V4(destination)) = (flow.source.ip(), flow.destination.ip())
    else {
        return None;
    };
    if destination.is_multicast() || destination.is_broadcast() {
        return None;
    }
    let (protocol, port) = (flow.protocol, word(frame, port));
    Some(Packet {
        from_outside,
        arp: None,
        sender_mac: [0; 6],
        source,
        destination,
        protocol,
        port,
    })
}

/// Puts `to` in place of the source of a packet from inside, or the destination of one from outside.
pub fn translate(
    frame: &mut [u8],
    side: usize,
    to: &Endpoint,
    own_mac: Mac,
    hop: Mac,
) -> Option<()> {
    let Layout { address, port, checksum, .. } = Layout::of(frame, side)?;
    let unchecked = to.protocol == UDP && word(frame, checksum) == 0;
    // Only ICMP's checksum does not cover the addresses.
    let covering = &[IP_CHECKSUM, checksum][..if to.protocol == ICMP { 1 } else { 2 }];
    replace(frame, address, (to.address.to_bits() >> 16) as u16, covering);
    replace(frame, address + 2, to.address.to_bits() as u16, covering);
    replace(frame, port, to.port, &[checksum]);
    replace(frame, TTL, word(frame, TTL) - 0x100, &[IP_CHECKSUM]);
    if to.protocol == UDP && (unchecked || word(frame, checksum) == 0) {
        frame[checksum..checksum + 2].fill(if unchecked { 0 } else { 0xff });
    }
    (hop, own_mac).write(&mut frame[..12]);
    Some(())
}

fn word(frame: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([frame[at], frame[at + 1]])
}

/// Replaces a word and adjusts the checksums over it (RFC 1624), so that a wrong one stays wrong.
fn replace(frame: &mut [u8], at: usize, new: u16, checksums: &[usize]) {
    let add = |a: u16, b: u16| a.wrapping_add(b) + u16::from(a.checked_add(b).is_none());
    let change = add(!word(frame, at), new);
    new.write(&mut frame[at..at + 2]);
    for &at in checksums {
        (!add(!word(frame, at), change)).write(&mut frame[at..at + 2]);
    }
}

pub fn arp_request(own_mac: Mac, own_address: Ipv4Addr, wanted: Ipv4Addr) -> Vec<u8> {
    arp(ARP_REQUEST, own_mac, own_address, &[&BROADCAST[..], &wanted.octets()].concat())
}

pub fn arp_reply(own_mac: Mac, own_address: Ipv4Addr, request: &[u8]) -> Vec<u8> {
    arp(ARP_REPLY, own_mac, own_address, &request[ARP_SENDER])
}

/// `target` is a MAC address and an IP address.
fn arp(operation: u8, own_mac: Mac, own_address: Ipv4Addr, target: &[u8]) -> Vec<u8> {
    [&target[..6], &own_mac, &ARP, &[operation], &own_mac, &own_address.octets(), target].concat()
}
