//! Frames built by etherparse, whose checksums are not ours.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

pub const OWN_ADDRESS: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const V4: [&str; 2] = ["10.0.0.1:1000", "10.0.0.2:2000"];
pub const V6: [&str; 2] = ["[fd00::1]:1000", "[fd00::2]:2000"];

pub fn payload(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

fn ip(ends: [&str; 2]) -> (PacketBuilderStep<IpHeaders>, u16, u16) {
    let [from, to] = ends.map(|end| end.parse::<SocketAddr>().unwrap());
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 2], OWN_ADDRESS);
    let packet = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("mixed families"),
    };
    (packet, from.port(), to.port())
}

pub fn udp(ends: [&str; 2], payload: &[u8]) -> Vec<u8> {
    let ((packet, from, to), mut frame) = (ip(ends), Vec::new());
    packet.udp(from, to).write(&mut frame, payload).unwrap();
    frame
}

pub fn tcp(ends: [&str; 2], sequence: u32, is_last: bool, payload: &[u8]) -> Vec<u8> {
    let ((packet, from, to), mut frame) = (ip(ends), Vec::new());
    let segment = packet.tcp(from, to, sequence, 512).ack(1);
    if is_last { segment.psh().fin() } else { segment }.write(&mut frame, payload).unwrap();
    frame
}

/// UDP over IPv4, `len` bytes in all.
pub fn sized(len: usize) -> Vec<u8> {
    udp(V4, &payload(len - 42))
}

pub fn to(address: [u8; 6]) -> Vec<u8> {
    [&address, &sized(60)[6..]].concat()
}

pub fn tagged(frame: &[u8], tag: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &tag.to_be_bytes(), &frame[12..]].concat()
}
