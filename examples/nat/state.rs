//! The replicated part of the NAT: plain single-threaded code that never sees a frame.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::time::Duration;

use ixy_nf::FlowTable;
use ixy_nf::packet::tcp_flags::RST;
use ixy_nf::scr::{Program, Stamp, record};

use super::connections::Segment;
use super::leases::{Leases, Timeouts};
use super::{INSIDE, OUTSIDE};

/// Room for every port as a forward of TCP and as one of UDP.
const MOST_ENDPOINTS: usize = 2 << 16;
/// The leases keep the deadlines, so the clock of the table that finds them stands still.
const NOW: u64 = 0;

record! {
    /// An inside host's end of its conversations. For ping, the port is the identifier.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Endpoint {
        pub address: Ipv4Addr,
        pub port: u16,
        pub protocol: u8,
    }
}

impl Endpoint {
    /// One word hashes and compares faster than three fields.
    #[inline(always)]
    fn key(self) -> u64 {
        u64::from(u32::from_ne_bytes(self.address.octets()))
            | u64::from(self.port) << 32
            | u64::from(self.protocol) << 48
    }

    #[inline(always)]
    fn socket(self) -> SocketAddrV4 {
        SocketAddrV4::new(self.address, self.port)
    }
}

record! {
    /// The event: a packet that wants to pass. An ICMP error has the ends of an answer to the packet
    /// that it quotes.
    #[derive(Debug, Clone, Copy)]
    // Inside a `Result` its fields then stay in registers.
    #[repr(align(8))]
    pub struct Passage {
        pub source: Ipv4Addr,
        pub destination: Ipv4Addr,
        pub source_port: u16,
        pub destination_port: u16,
        pub protocol: u8,
        pub tcp_flags: u8,
        pub from_inside: bool,
        pub to_public: bool,
        pub is_error: bool,
    }
}

impl Passage {
    #[inline(always)]
    fn source_endpoint(&self) -> Endpoint {
        Endpoint { address: self.source, port: self.source_port, protocol: self.protocol }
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
#[derive(Debug, Clone, Copy, Hash)]
pub enum Decision {
    /// The source becomes this public port.
    Out(u16),
    /// The destination becomes this inside endpoint.
    In(SocketAddrV4),
    /// Both change, for a packet from one inside host to the public port of another.
    Hairpin(u16, SocketAddrV4),
    Refused(Refusal),
}

#[derive(Debug, Clone, Copy, Hash)]
pub enum Refusal {
    NoMapping,
    NoFreePort,
}

/// An inside endpoint has one public port whoever it talks to, and anybody can reach it there
/// (RFC 4787, sections 4.1 and 5).
#[derive(Clone)]
pub struct Nat {
    /// The public port of each inside endpoint that has one, leased or forwarded.
    public_ports: FlowTable<u64, u16>,
    leases: Leases,
    /// By protocol and public port.
    forwards: BTreeMap<(u8, u16), Endpoint>,
}

impl Nat {
    pub fn new(pool: RangeInclusive<u16>, timeouts: Timeouts) -> Self {
        Self {
            public_ports: FlowTable::new(MOST_ENDPOINTS, Duration::MAX),
            leases: Leases::new(pool, timeouts),
            forwards: BTreeMap::new(),
        }
    }

    /// The public port of the packet's source.
    #[inline(always)]
    fn outbound(&mut self, packet: &Passage, stamp: Stamp) -> Result<u16, Refusal> {
        let source = packet.source_endpoint();
        let port = match self.public_ports.get_mut(&source.key(), NOW) {
            Some(mapping) => mapping.value,
            None if packet.is_error || packet.tcp_flags & RST != 0 => {
                return Err(Refusal::NoMapping);
            }
            None => self.lease(source, stamp).ok_or(Refusal::NoFreePort)?,
        };
        // An error neither keeps a mapping alive nor ends it (RFC 5508, REQ-6).
        if !packet.is_error {
            let remote = SocketAddrV4::new(packet.destination, packet.destination_port);
            let segment = Segment { remote, side: INSIDE, flags: packet.tcp_flags };
            self.leases.renew(port, segment, stamp.time());
        }
        Ok(port)
    }

    #[inline(never)]
    fn lease(&mut self, endpoint: Endpoint, stamp: Stamp) -> Option<u16> {
        let (port, last_holder) = self.leases.grant(endpoint, stamp)?;
        if let Some(last_holder) = last_holder {
            self.public_ports.remove(&last_holder.key());
        }
        self.public_ports.entry(endpoint.key(), NOW, || port);
        Some(port)
    }

    /// The inside endpoint behind the packet's destination.
    #[inline(always)]
    fn inbound(&mut self, packet: &Passage, now: u64) -> Result<SocketAddrV4, Refusal> {
        let &Passage { protocol, destination_port: port, .. } = packet;
        let Some(holder) = self.leases.holder(protocol, port, now) else {
            return self.forwarded(protocol, port).ok_or(Refusal::NoMapping);
        };
        if !packet.is_error {
            let remote = SocketAddrV4::new(packet.source, packet.source_port);
            self.leases.renew(
                port,
                Segment { remote, side: OUTSIDE, flags: packet.tcp_flags },
                now,
            );
        }
        Ok(holder.socket())
    }

    #[inline(never)]
    fn forwarded(&self, protocol: u8, port: u16) -> Option<SocketAddrV4> {
        self.forwards.get(&(protocol, port)).map(|target| target.socket())
    }

    /// The packet goes out, and comes in again from its sender's public port.
    #[cold]
    fn hairpin(&mut self, packet: &Passage, stamp: Stamp) -> Result<(u16, SocketAddrV4), Refusal> {
        // Looking without renewing, as for an error, takes no port for a packet that goes nowhere.
        self.inbound(&Passage { is_error: true, ..*packet }, stamp.time())?;
        let port = self.outbound(packet, stamp)?;
        let turned = Passage { source: packet.destination, source_port: port, ..*packet };
        Ok((port, self.inbound(&turned, stamp.time())?))
    }
}

impl Program for Nat {
    type Event = Passage;
    type Verdict = Decision;
    type Control = Forward;

    /// It takes the NAT's addresses to tell what a frame is, so the handler makes the events.
    fn event(_frame: &[u8], _port: usize) -> Option<Passage> {
        None
    }

    /// A batch comes from one side.
    #[inline]
    fn prefetch(&self, packets: &[Passage]) {
        if packets.first().is_some_and(|packet| packet.from_inside) {
            let keys = packets.iter().map(|packet| packet.source_endpoint().key());
            self.public_ports.prefetch(keys);
            self.public_ports.prefetched().for_each(|&port| self.leases.prefetch(port));
        } else {
            packets.iter().for_each(|packet| self.leases.prefetch(packet.destination_port));
        }
    }

    #[inline(always)]
    fn apply(&mut self, packet: &Passage, stamp: Stamp) -> Decision {
        let decision = match (packet.from_inside, packet.to_public) {
            (true, false) => self.outbound(packet, stamp).map(Decision::Out),
            (true, true) => {
                self.hairpin(packet, stamp).map(|(port, to)| Decision::Hairpin(port, to))
            }
            (false, _) => self.inbound(packet, stamp.time()).map(Decision::In),
        };
        decision.unwrap_or_else(Decision::Refused)
    }

    fn tick(&mut self, stamp: Stamp) {
        self.leases.expire(stamp.time(), |holder| _ = self.public_ports.remove(&holder.key()));
    }

    /// A new forward replaces any that has its public port or its target, and the target's lease.
    fn control(&mut self, &Forward { port, target }: &Forward, _stamp: Stamp) {
        if let Some(old_port) = self.public_ports.remove(&target.key())
            && self.forwards.remove(&(target.protocol, old_port)).is_none()
        {
            self.leases.end(old_port);
        }
        if let Some(old_target) = self.forwards.insert((target.protocol, port), target) {
            self.public_ports.remove(&old_target.key());
        }
        self.public_ports.entry(target.key(), NOW, || port);
    }
}

impl fmt::Display for Nat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (leased, free) = self.leases.leased_and_free();
        write!(f, "{leased} ports leased, {free} free, {} forwarded", self.forwards.len())
    }
}
