//! Frames for the tests, built by a library that shares no code with the drivers or the models.

use std::net::SocketAddr;

use etherparse::{IpNumber, PacketBuilder};

pub const OWN_ADDRESS: [u8; 6] = [0x02, 0x11, 0x22, 0x33, 0x44, 0x55];
const PEER_ADDRESS: [u8; 6] = [0x02, 0xaa, 0xbb, 0xcc, 0xdd, 0xee];
pub const VLAN: u16 = 0x8100;
pub const SERVICE_VLAN: u16 = 0x88a8;

/// A frame of a local experimental EtherType, whose bytes depend on `number`.
pub fn addressed(destination: [u8; 6], number: usize, len: usize) -> Vec<u8> {
    let start = [&destination[..], &PEER_ADDRESS, &[0x88, 0xb5], &number.to_le_bytes()].concat();
    start.into_iter().chain((number..).map(|byte| byte as u8)).take(len).collect()
}

pub fn plain(len: usize) -> Vec<u8> {
    addressed(OWN_ADDRESS, len, len)
}

pub fn numbered(count: usize, len: usize) -> Vec<Vec<u8>> {
    (0..count).map(|number| addressed(OWN_ADDRESS, number, len)).collect()
}

/// The frame with one more tag on its outside.
pub fn tagged(frame: &[u8], ether_type: u16, id: u16) -> Vec<u8> {
    [&frame[..12], &ether_type.to_be_bytes(), &id.to_be_bytes(), &frame[12..]].concat()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    /// One that has no ports.
    Other,
}

/// A packet with right checksums, between ends such as `10.0.0.1:80` or `[::1]:80`.
pub fn packet(protocol: Protocol, source: &str, destination: &str) -> Vec<u8> {
    let (source, destination) = (source.parse().unwrap(), destination.parse().unwrap());
    let ethernet = PacketBuilder::ethernet2(PEER_ADDRESS, OWN_ADDRESS);
    let ip = match (source, destination) {
        (SocketAddr::V4(from), SocketAddr::V4(to)) => {
            ethernet.ipv4(from.ip().octets(), to.ip().octets(), 64)
        }
        (SocketAddr::V6(from), SocketAddr::V6(to)) => {
            ethernet.ipv6(from.ip().octets(), to.ip().octets(), 64)
        }
        _ => panic!("mixed IP versions"),
    };
    let (from, to) = (source.port(), destination.port());
    let (mut frame, payload) = (Vec::new(), b"a payload of an odd number of bytes");
    match protocol {
        Protocol::Tcp => ip.tcp(from, to, 1, 1000).syn().write(&mut frame, payload),
        Protocol::Udp => ip.udp(from, to).write(&mut frame, payload),
        Protocol::Other => ip.write(&mut frame, IpNumber(253), payload),
    }
    .unwrap();
    frame
}

/// One UDP packet for each of `count` flows.
pub fn flows(count: usize) -> Vec<Vec<u8>> {
    let source = |flow| format!("10.0.{}.{}:{}", flow % 7, flow % 251, 1000 + flow);
    (0..count).map(|flow| packet(Protocol::Udp, &source(flow), "10.1.0.1:53")).collect()
}
