//! The replicated part of the NAT: plain single-threaded code.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ixy_nf::scr::{Program, Stamp, Table, record};

use super::frames::{self, Mac};

pub const INSIDE: usize = 0;
pub const OUTSIDE: usize = 1;
const SECOND: u64 = 1_000_000_000;
const NEIGHBOURS: usize = 4096;
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(600);

record! {
    /// For ping, the port is the identifier.
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Endpoint {
        pub protocol: u8,
        pub address: Ipv4Addr,
        pub port: u16,
    }
}

record! {
    /// The event: an ARP message, or an IP packet.
    pub struct Packet {
        pub from_outside: bool,
        // For ARP: whether it is a request.
        pub arp: Option<bool>,
        pub sender_mac: Mac,
        pub source: Ipv4Addr,
        pub destination: Ipv4Addr,
        pub protocol: u8,
        // The port that changes: the source's on the way out, the destination's on the way in.
        pub port: u16,
    }
}

record! {
    /// The control event.
    pub struct Forward {
        pub port: u16,
        pub target: Endpoint,
    }
}

/// The verdict.
#[derive(Hash)]
pub enum Decision {
    Translate { to: Endpoint, hop: Hop },
    Arp { reply_as: Option<Ipv4Addr> },
    Refuse(&'static str),
}

#[derive(Hash)]
pub struct Hop {
    /// Broadcast until the neighbour has answered.
    pub mac: Mac,
    /// An ARP request to send: from our address, about the neighbour's.
    pub ask: Option<(Ipv4Addr, Ipv4Addr)>,
}

#[derive(Clone, Default)]
struct Neighbour {
    mac: Option<Mac>,
    ask_at: u64,
}

/// An inside endpoint has one public port, whoever it talks to (RFC 4787, section 4.1).
#[derive(Clone)]
pub struct Nat {
    addresses: [Ipv4Addr; 2],
    gateway: Option<Ipv4Addr>,
    free_ports: Vec<u16>,
    leases: Table<Endpoint, u16>,
    forwards: BTreeMap<Endpoint, u16>,
    /// The inverse of both, by protocol and public port.
    targets: BTreeMap<(u8, u16), Endpoint>,
    neighbours: [Table<Ipv4Addr, Neighbour>; 2],
}

impl Nat {
    pub fn new(
        addresses: [Ipv4Addr; 2],
        gateway: Option<Ipv4Addr>,
        pool: RangeInclusive<u16>,
        timeout: Duration,
    ) -> Self {
        Self {
            addresses,
            gateway,
            leases: Table::new(pool.len(), timeout),
            free_ports: pool.collect(),
            forwards: BTreeMap::new(),
            targets: BTreeMap::new(),
            neighbours: [(); 2].map(|()| Table::new(NEIGHBOURS, NEIGHBOUR_TIMEOUT)),
        }
    }

    fn expire_leases(&mut self, now: u64) {
        while let Some((endpoint, port)) = self.leases.pop_expired(now) {
            self.targets.remove(&(endpoint.protocol, port));
            self.free_ports.push(port);
        }
    }

    fn public_port(&mut self, endpoint: Endpoint, stamp: Stamp) -> Option<u16> {
        if let Some(&port) = self.forwards.get(&endpoint) {
            return Some(port);
        }
        if let Some(&mut port) = self.leases.touch(&endpoint, stamp.time()) {
            return Some(port);
        }
        // The endpoint's own lease may be among those that have run out since the last tick.
        self.expire_leases(stamp.time());
        let choice = (stamp.random() as usize).checked_rem(self.free_ports.len())?;
        let port = self.free_ports.swap_remove(choice);
        self.leases.entry(endpoint, stamp.time(), || port);
        self.targets.insert((endpoint.protocol, port), endpoint);
        Some(port)
    }

    fn hop(&mut self, side: usize, address: Ipv4Addr, now: u64) -> Hop {
        let neighbour = self.neighbours[side].entry(address, now, Neighbour::default);
        let ask = (now >= neighbour.ask_at).then(|| {
            neighbour.ask_at = now + SECOND;
            (self.addresses[side], address)
        });
        Hop { mac: neighbour.mac.unwrap_or(frames::BROADCAST), ask }
    }

    fn learn(&mut self, packet: &Packet, is_request: bool, now: u64) -> Decision {
        let side = usize::from(packet.from_outside);
        if packet.destination != self.addresses[side] {
            return Decision::Refuse("not_for_us");
        }
        *self.neighbours[side].entry(packet.source, now, Neighbour::default) =
            Neighbour { mac: Some(packet.sender_mac), ask_at: now + 30 * SECOND };
        Decision::Arp { reply_as: is_request.then_some(packet.destination) }
    }

    fn outbound(&mut self, packet: &Packet, stamp: Stamp) -> Decision {
        let &Packet { source, destination, protocol, port, .. } = packet;
        if self.addresses.contains(&destination) {
            return Decision::Refuse("not_routed");
        }
        let Some(port) = self.public_port(Endpoint { protocol, address: source, port }, stamp)
        else {
            return Decision::Refuse("no_free_port");
        };
        let hop = self.hop(OUTSIDE, self.gateway.unwrap_or(destination), stamp.time());
        Decision::Translate {
            to: Endpoint { protocol, address: self.addresses[OUTSIDE], port },
            hop,
        }
    }

    fn inbound(&mut self, packet: &Packet, now: u64) -> Decision {
        if packet.destination != self.addresses[OUTSIDE] {
            return Decision::Refuse("not_for_us");
        }
        let Some(&to) = self.targets.get(&(packet.protocol, packet.port)) else {
            return Decision::Refuse("no_mapping");
        };
        self.leases.touch(&to, now);
        Decision::Translate { to, hop: self.hop(INSIDE, to.address, now) }
    }
}

impl Program for Nat {
    type Event = Packet;
    type Verdict = Decision;
    type Control = Forward;

    fn event(frame: &[u8], port: usize) -> Option<Packet> {
        frames::parse(frame, port)
    }

    fn apply(&mut self, packet: &Packet, stamp: Stamp) -> Decision {
        match packet.arp {
            Some(is_request) => self.learn(packet, is_request, stamp.time()),
            None if packet.from_outside => self.inbound(packet, stamp.time()),
            None => self.outbound(packet, stamp),
        }
    }

    fn tick(&mut self, stamp: Stamp) {
        self.expire_leases(stamp.time());
    }

    /// A new forward replaces any that has its public port or its target.
    fn control(&mut self, &Forward { port, target }: &Forward, _stamp: Stamp) {
        if let Some(old_port) = self.forwards.remove(&target) {
            self.targets.remove(&(target.protocol, old_port));
        }
        if let Some(old_target) = self.targets.insert((target.protocol, port), target) {
            self.forwards.remove(&old_target);
        }
        self.forwards.insert(target, port);
    }
}

impl fmt::Display for Nat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (leases, free, forwards) =
            (self.leases.len(), self.free_ports.len(), self.forwards.len());
        write!(f, "{leases} ports leased, {free} free, {forwards} forwarded")
    }
}
