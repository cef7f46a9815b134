//! Well-formed frames to start from, and the mending of mutated ones.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::checksum::Sum16BitWords;
use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use fastrand::Rng;

use crate::engine::Input;

/// A peer's address, and that of the function under test.
pub type Ends = [IpAddr; 2];
pub const V4: Ends = [v4(192, 168, 1, 7), v4(192, 168, 1, 1)];
pub const V6: Ends = [v6(1, 7), v6(1, 1)];
const THROUGH_V4: Ends = [V4[0], v4(203, 0, 113, 1)];
const THROUGH_V6: Ends = [V6[0], v6(2, 1)];
const INWARD: Ends = [THROUGH_V4[1], v4(203, 0, 113, 2)];
const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 1, 7];
/// That of a run's first software NIC.
const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

const fn v4(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn v6(network: u16, host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, network, 0, 0, 0, 0, host))
}

fn ip(ends: Ends) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(PEER_MAC, OWN_MAC);
    match ends {
        [IpAddr::V4(from), IpAddr::V4(to)] => ethernet.ipv4(from.octets(), to.octets(), 255),
        [IpAddr::V6(from), IpAddr::V6(to)] => ethernet.ipv6(from.octets(), to.octets(), 255),
        _ => panic!("mixed IP versions"),
    }
}

fn written<E: std::fmt::Debug>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Vec<u8> {
    let mut frame = Vec::new();
    write(&mut frame).unwrap();
    frame
}

pub fn udp(ends: Ends, port: u16, payload: &[u8]) -> Vec<u8> {
    written(|frame| ip(ends).udp(4000, port).write(frame, payload))
}

fn connection(ends: Ends) -> Input {
    let client = |sequence| ip(ends).tcp(4000, 80, sequence, 1000);
    let server = |sequence| ip([ends[1], ends[0]]).tcp(80, 4000, sequence, 1000);
    let scale = [etherparse::TcpOptionElement::WindowScale(7)];
    let segments = [
        (client(10).syn().options(&scale).unwrap(), ""),
        (server(50).syn().ack(11).options(&scale).unwrap(), ""),
        (client(11).ack(51), "GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        (client(38).ack(51).fin(), ""),
        (server(51).ack(39).rst(), ""),
    ];
    segments.map(|(tcp, text)| written(|frame| tcp.write(frame, text.as_bytes()))).into()
}

/// Neighbour discovery, and packets to the function and through it, plain and with extras.
pub fn seeds() -> Vec<Input> {
    let arp = |operation| {
        let header = [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
        let (sender, target) = ([192, 168, 1, 7], [192, 168, 1, 1]);
        [&OWN_MAC[..], &PEER_MAC, &header, &PEER_MAC, &sender, &OWN_MAC, &target].concat()
    };
    let discovery = |kind, option| {
        let body = [&v6_octets(V6[1])[..], &[option, 1], &PEER_MAC].concat();
        written(|frame| ip(V6).icmpv6_raw(kind, 0, [0; 4]).write(frame, &body))
    };
    let mut seeds = vec![vec![arp(1), arp(2), discovery(135, 1), discovery(136, 2)]];
    for ends in [V4, V6, THROUGH_V4, THROUGH_V6, INWARD] {
        let datagram = udp(ends, if ends == INWARD { 32768 } else { 7 }, b"a payload");
        let tagged = [&datagram[..12], &[0x81, 0, 0, 5], &datagram[12..]].concat();
        let ping = written(|frame| match ends[0] {
            IpAddr::V4(_) => ip(ends).icmpv4_echo_request(1, 2).write(frame, b"ping"),
            IpAddr::V6(_) => ip(ends).icmpv6_echo_request(1, 2).write(frame, b"ping"),
        });
        seeds.extend([vec![with_options(&datagram), datagram, tagged, ping], connection(ends)]);
    }
    seeds
}

fn v6_octets(address: IpAddr) -> [u8; 16] {
    let IpAddr::V6(address) = address else { panic!("not IPv6") };
    address.octets()
}

/// The frame with IPv4 options, or with IPv6's hop-by-hop and fragment headers.
fn with_options(frame: &[u8]) -> Vec<u8> {
    let mut frame = frame.to_vec();
    if frame[14] == 0x45 {
        frame.splice(34..34, [1; 4]);
        (frame[14], frame[17]) = (0x46, frame[17] + 4);
        seal(&mut frame[14..38], 10, &[]);
    } else {
        frame.splice(54..54, [44, 0, 1, 4, 0, 0, 0, 0, frame[20], 0, 0, 0, 0, 0, 0, 1]);
        (frame[19], frame[20]) = (frame[19] + 16, 0);
    }
    frame
}

/// Writes the Internet checksum of `pseudo_header` and `bytes` into the latter, if it has room.
pub fn seal(bytes: &mut [u8], at: usize, pseudo_header: &[u8]) -> Option<()> {
    bytes.get_mut(at..at + 2)?.fill(0);
    let sum = Sum16BitWords::new().add_slice(pseudo_header).add_slice(bytes).ones_complement();
    bytes[at..at + 2].copy_from_slice(&sum.to_ne_bytes());
    Some(())
}

/// Mends the checksums of an untagged frame, and half of the time its IP and UDP lengths.
pub fn mend(frame: &mut [u8], rng: &mut Rng) {
    let lengths = rng.bool();
    let set_length = |field: &mut [u8], len: usize| {
        if lengths {
            field[..2].copy_from_slice(&(len as u16).to_be_bytes());
        }
    };
    let mut attempt = || {
        let (ethernet, packet) = frame.split_at_mut_checked(14)?;
        let (len, is_v4) = (packet.len(), ethernet.ends_with(&[8, 0]));
        let header_len = if is_v4 { usize::from(packet.first()? & 15).max(5) * 4 } else { 40 };
        let (header, payload) = packet.split_at_mut_checked(header_len)?;
        let (protocol, addresses) = if is_v4 {
            set_length(&mut header[2..], len);
            seal(header, 10, &[]);
            (header[9], &header[12..20])
        } else {
            ethernet.ends_with(&[0x86, 0xdd]).then(|| set_length(&mut header[4..], len - 40))?;
            (header[6], &header[8..])
        };
        let pseudo = [addresses, &[0, protocol], &(payload.len() as u16).to_be_bytes()].concat();
        match protocol {
            1 => seal(payload, 2, &[]),
            6 => seal(payload, 16, &pseudo),
            17 => {
                set_length(payload.get_mut(4..6)?, len - header_len);
                seal(payload, 6, &pseudo)
            }
            58 => seal(payload, 2, &pseudo),
            _ => None,
        }
    };
    attempt();
}
