//! Frames, and programs tuned so that a few hundred frames reach all their rules.

use std::net::IpAddr;
use std::time::Duration;

use etherparse::{Ethernet2Header, IpHeaders, PacketBuilder, PacketBuilderStep, VlanId};
use ixy_scr::packet::{Address, Flow, Headers};
use ixy_scr::programs::*;

pub const MICROSECOND: Duration = Duration::from_micros(1);

/// Even hosts speak IPv4 and odd ones IPv6.
pub fn host(number: u8) -> IpAddr {
    match number % 2 {
        0 => [10, 0, 0, number].into(),
        _ => [0xfd00, 0, 0, 0, 0, 0, 0, number.into()].into(),
    }
}

pub fn ip(from: u8, to: u8, tags: u8) -> PacketBuilderStep<IpHeaders> {
    let ethernet: PacketBuilderStep<Ethernet2Header> = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let vlan = VlanId::try_new(7).unwrap();
    macro_rules! addressed {
        ($link:expr) => {
            match (host(from), host(to)) {
                (IpAddr::V4(from), IpAddr::V4(to)) => $link.ipv4(from.octets(), to.octets(), 64),
                (IpAddr::V6(from), IpAddr::V6(to)) => $link.ipv6(from.octets(), to.octets(), 64),
                _ => panic!("hosts {from} and {to} are of different families"),
            }
        };
    }
    match tags {
        0 => addressed!(ethernet),
        1 => addressed!(ethernet.single_vlan(vlan)),
        _ => addressed!(ethernet.double_vlan(vlan, vlan)),
    }
}

/// A SYN from `source` to the server of its family, behind as many tags as `source % 3`.
pub fn syn(source: u8, port: u16) -> Vec<u8> {
    let mut frame = Vec::new();
    let tcp = ip(source, 200 + source % 2, source % 3).tcp(4000, port, 0, 1000);
    tcp.syn().write(&mut frame, &[]).unwrap();
    frame
}

pub fn random_frame(random: &mut fastrand::Rng) -> Vec<u8> {
    let hosts = random.u8(1..16);
    let (client, port) = (random.u8(..hosts), random.u16(100..103));
    let (server, tags, mut frame) = (200 + client % 2, random.u8(..3), Vec::new());
    let payload = vec![0; random.usize(..3) * 20];
    let (sequence, acknowledged) = (random.u32(..3), random.u32(..3));
    let tcp = match random.u8(..10) {
        0 => return vec![0xff; 60],
        1 => {
            ip(client, server, tags).udp(4000, port).write(&mut frame, &payload).unwrap();
            return frame;
        }
        2..5 => ip(server, client, tags).tcp(port, 4000, sequence, 1000),
        _ => ip(client, server, tags).tcp(4000, port, sequence, 1000),
    };
    let tcp = match random.u8(..12) {
        0..3 => tcp.syn(),
        3..5 => tcp.syn().ack(acknowledged),
        5 => tcp.fin().ack(acknowledged),
        6 => tcp.rst(),
        _ => tcp.ack(acknowledged),
    };
    tcp.write(&mut frame, &payload).unwrap();
    frame
}

/// Random frames, a third of which repeat the one before.
pub fn random_frames(random: &mut fastrand::Rng, count: usize) -> Vec<Vec<u8>> {
    let first = random_frame(random);
    let next = |last: &Vec<u8>| {
        Some(if random.u8(..3) == 0 { last.clone() } else { random_frame(random) })
    };
    std::iter::successors(Some(first), next).take(count).collect()
}

pub fn ddos(capacity: usize) -> (Ddos, Address) {
    let mut config = DdosConfig::default();
    (config.limit, config.window, config.capacity) = (4, 50 * MICROSECOND, capacity);
    (Ddos::new(&config), host(0).into())
}

pub fn heavy_hitter(capacity: usize) -> (HeavyHitter, u64) {
    let mut config = HeavyHitterConfig::default();
    (config.threshold, config.idle_timeout, config.capacity) = (300, 50 * MICROSECOND, capacity);
    (HeavyHitter::new(&config), 500)
}

pub fn token_bucket(capacity: usize) -> (TokenBucket, ()) {
    let mut config = TokenBucketConfig::default();
    (config.interval, config.depth, config.capacity) = (10 * MICROSECOND, 2, capacity);
    config.idle_timeout = 50 * MICROSECOND;
    (TokenBucket::new(&config), ())
}

pub fn port_knock(capacity: usize) -> (PortKnock, Address) {
    let mut config = PortKnockConfig::default();
    (config.knock_timeout, config.idle_timeout) = (50 * MICROSECOND, 80 * MICROSECOND);
    config.capacity = capacity;
    (PortKnock::new(&config), host(0).into())
}

pub fn conntrack(capacity: usize) -> (Conntrack, Flow) {
    let mut config = ConntrackConfig::default();
    (config.opening_timeout, config.established_timeout) = (50 * MICROSECOND, 80 * MICROSECOND);
    config.capacity = capacity;
    (Conntrack::new(&config), Headers::parse(&syn(0, 100)).unwrap().flow)
}
