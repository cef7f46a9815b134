//! The frames that both sides get. etherparse builds them, so they owe nothing to our library.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use etherparse::{ArpEthIpv4Packet, ArpOperation, PacketBuilder};

use crate::rival::{LinkAddresses, Mac};

/// The shortest frame, without its CRC.
pub const SHORTEST: usize = 60;
/// A neighbour that sends to port 0.
pub const SENDER: LinkAddresses =
    LinkAddresses { destination: port_mac(0), source: [2, 0, 0, 0, 9, 9] };

pub const fn port_mac(port: usize) -> Mac {
    [2, 0, 0, 0, 0, port as u8 + 1]
}

/// Endless numbered frames for one port. A number always gives the same frame.
#[derive(Clone)]
pub struct Traffic {
    pub port: usize,
    /// How many frames the NIC queues before the program may run.
    pub per_round: usize,
    pub frame: Arc<dyn Fn(usize) -> Vec<u8> + Send + Sync>,
}

impl Traffic {
    pub fn new(port: usize, frame: impl Fn(usize) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self { port, per_round: 128, frame: Arc::new(frame) }
    }

    /// Draws from the first `count` frames at random.
    pub fn uniform(self, count: usize) -> Self {
        Self::new(self.port, move |number| {
            (self.frame)(fastrand::Rng::with_seed(number as u64).usize(..count))
        })
    }
}

/// A UDP frame of `len` bytes, or as short as it can be.
pub fn udp(source: IpAddr, destination: IpAddr, source_port: u16, len: usize) -> Vec<u8> {
    let link = PacketBuilder::ethernet2(SENDER.source, SENDER.destination);
    let network = match (source, destination) {
        (IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("{source} and {destination} are of different families"),
    };
    let (headers, mut frame) = (network.udp(source_port, 9), Vec::with_capacity(len));
    let payload = vec![0x5a; len.saturating_sub(headers.size(0))];
    headers.write(&mut frame, &payload).expect("the payload is short");
    frame
}

/// UDP frames of `len` bytes for port 0, in 256 flows.
pub fn udp_flows(len: usize) -> Traffic {
    Traffic::new(0, move |number| {
        let flow = number as u8;
        udp([10, 0, 0, flow].into(), [192, 0, 2, 1].into(), 10_000 + u16::from(flow), len)
    })
}

/// The segments of a TCP connection that opens and then only acknowledges.
#[derive(Clone, Copy)]
pub enum Segment {
    Syn,
    SynAck,
    Ack,
}

pub fn tcp(link: LinkAddresses, from: SocketAddrV4, to: SocketAddrV4, segment: Segment) -> Vec<u8> {
    // Both ends start from the same sequence number.
    const FIRST: u32 = 1000;
    let network = PacketBuilder::ethernet2(link.source, link.destination);
    let network = network.ipv4(from.ip().octets(), to.ip().octets(), 64);
    let with_sequence = |sequence| network.tcp(from.port(), to.port(), sequence, u16::MAX);
    let headers = match segment {
        Segment::Syn => with_sequence(FIRST).syn(),
        Segment::SynAck => with_sequence(FIRST).syn().ack(FIRST + 1),
        Segment::Ack => with_sequence(FIRST + 1).ack(FIRST + 1),
    };
    let mut frame = Vec::with_capacity(SHORTEST);
    headers.write(&mut frame, &[]).expect("there is no payload");
    frame
}

/// A request for `target`, from which a program learns the sender's address.
pub fn arp_request(sender_mac: Mac, sender: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let request = ArpEthIpv4Packet {
        operation: ArpOperation::REQUEST,
        sender_mac,
        sender_ipv4: sender.octets(),
        target_mac: [0; 6],
        target_ipv4: target.octets(),
    };
    let mut frame = Vec::new();
    let headers = PacketBuilder::ethernet2(sender_mac, [0xff; 6]).arp(request.into());
    headers.write(&mut frame).expect("a vector takes any length");
    frame
}
