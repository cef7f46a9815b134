//! What the engine needs to know of a packet.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};

/// One direction of a TCP connection or UDP exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    source: (IpAddr, u16),
    destination: (IpAddr, u16),
    pub(super) is_udp: bool,
}

impl Flow {
    /// A TCP flow.
    pub fn tcp(source: SocketAddr, destination: SocketAddr) -> Self {
        let [source, destination] = [source, destination].map(|end| (end.ip(), end.port()));
        Self { source, destination, is_udp: false }
    }

    /// A UDP flow.
    pub fn udp(source: SocketAddr, destination: SocketAddr) -> Self {
        Self { is_udp: true, ..Self::tcp(source, destination) }
    }

    /// The other direction.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    pub(super) fn bucket(&self, seed: u64, buckets: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        (seed, self).hash(&mut hasher);
        (hasher.finish() % buckets as u64) as usize
    }
}

/// A packet's flow, as its own headers give it, and its part in a handshake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packet {
    pub(super) flow: Flow,
    pub(super) role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Syn {
        sequence: u32,
    },
    SynAck {
        sequence: u32,
        acknowledged: u32,
    },
    Data {
        acknowledged: u32,
    },
    /// A reset, or a segment with neither SYN nor ACK.
    Other,
}

impl Packet {
    /// Reads an Ethernet frame. `None` unless it is unfragmented TCP or UDP over IPv4 or IPv6.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let sliced = LaxSlicedPacket::from_ethernet(frame).ok()?;
        let (from, to): (IpAddr, IpAddr) = match sliced.net? {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Arp(_) => return None,
        };
        match sliced.transport? {
            TransportSlice::Udp(udp) => {
                let (from, to) = ((from, udp.source_port()), (to, udp.destination_port()));
                Some(Self::data(Flow::udp(from.into(), to.into()), 0))
            }
            TransportSlice::Tcp(tcp) => {
                let (from, to) = ((from, tcp.source_port()), (to, tcp.destination_port()));
                let (sequence, acknowledged) = (tcp.sequence_number(), tcp.acknowledgment_number());
                let role = match (tcp.rst(), tcp.syn(), tcp.ack()) {
                    (false, true, false) => Role::Syn { sequence },
                    (false, true, true) => Role::SynAck { sequence, acknowledged },
                    (false, false, true) => Role::Data { acknowledged },
                    _ => Role::Other,
                };
                Some(Self { flow: Flow::tcp(from.into(), to.into()), role })
            }
            _ => None,
        }
    }

    /// The first packet of a handshake.
    pub fn syn(flow: Flow, sequence: u32) -> Self {
        Self { flow, role: Role::Syn { sequence } }
    }

    /// The second packet of a handshake.
    pub fn syn_ack(flow: Flow, sequence: u32, acknowledged: u32) -> Self {
        Self { flow, role: Role::SynAck { sequence, acknowledged } }
    }

    /// Any later packet, or a datagram. The number matters only in completing a TCP handshake.
    pub fn data(flow: Flow, acknowledged: u32) -> Self {
        Self { flow, role: Role::Data { acknowledged } }
    }

    /// The flow, from the packet's source to its destination.
    pub fn flow(&self) -> Flow {
        self.flow
    }
}
