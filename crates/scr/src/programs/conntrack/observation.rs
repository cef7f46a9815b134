//! What the tracker of all protocols needs of a packet.

use std::ops::Deref;

use ixy_packet::protocol::{ICMP, ICMPV6, TCP, UDP};
use ixy_packet::{Icmp, Packet};

use super::tcp_fields::{TcpFields, TcpOptions};
use crate::Record;
use crate::packet::Flow;

/// ICMP's queries, each with the type of its answer: echo, timestamp, information and address mask.
const QUERIES_IPV4: &[(u8, u8)] = &[(8, 0), (13, 14), (15, 16), (17, 18)];
/// Echo and node information.
const QUERIES_IPV6: &[(u8, u8)] = &[(128, 129), (139, 140)];

/// The part that a packet plays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A packet of TCP, UDP or another protocol that either end may send.
    Plain,
    Query,
    Answer,
    /// IPv6's neighbour discovery and multicast listener discovery, which have no connections.
    Untracked,
    Invalid,
}

impl Record for Role {
    const SIZE: usize = 1;

    #[inline(always)]
    fn write(&self, bytes: &mut [u8]) {
        (*self as u8).write(bytes);
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Self> {
        let roles = [Self::Plain, Self::Query, Self::Answer, Self::Untracked, Self::Invalid];
        roles.get(usize::from(u8::read(bytes)?)).copied()
    }
}

crate::record! {
    /// What a [`Tracker`](super::Tracker) needs of one packet. It is a [`Record`], so it can be a
    /// program's event or a part of one.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Observation {
        // In an ICMP query, the asker's port is the identifier, and the other its type and code.
        pub(super) flow: Flow,
        pub(super) role: Role,
        // The packet is an ICMP error, and the other fields are those of the packet that it quotes.
        pub(super) is_error: bool,
        pub(super) tcp: TcpFields,
        pub(super) options: TcpOptions,
    }
}

impl Observation {
    /// Reads a packet. `None` for a fragment other than the first, which has no ports.
    ///
    /// A first fragment stands for its datagram. A TCP segment is then taken to be as long as IP
    /// and the receiver's window allow.
    #[inline(always)]
    pub fn of<B: Deref<Target = [u8]>>(packet: &Packet<B>) -> Option<Self> {
        packet.transport_offset()?;
        Some(Self::of_sound(packet).unwrap_or_else(|| Self::invalid(&packet.view())))
    }

    /// The flow, whose ports are zero unless it is TCP or UDP. For an ICMP error, it is the flow of
    /// the quoted packet.
    #[inline]
    pub fn flow(&self) -> Flow {
        if self.role == Role::Plain {
            return self.flow;
        }
        Flow { source_port: 0, destination_port: 0, ..self.flow }
    }

    #[inline(always)]
    fn of_sound<B: Deref<Target = [u8]>>(packet: &Packet<B>) -> Option<Self> {
        let plain = Self::new(Flow::of(packet)?, Role::Plain);
        match packet.protocol() {
            TCP => packet.tcp().map(|tcp| Self {
                tcp: TcpFields::of(tcp),
                options: TcpOptions { goes_on: packet.is_fragment(), ..TcpOptions::of(tcp) },
                ..plain
            }),
            UDP => {
                let is_partial = packet.is_fragment() || !packet.is_whole();
                (packet.udp()?.payload().is_some() || is_partial).then_some(plain)
            }
            ICMP | ICMPV6 => Self::of_icmp(plain.flow, packet.icmp()?),
            _ => Some(plain),
        }
    }

    #[inline(always)]
    fn new(flow: Flow, role: Role) -> Self {
        Self {
            flow,
            role,
            is_error: false,
            tcp: TcpFields::default(),
            options: TcpOptions::default(),
        }
    }

    #[cold]
    fn invalid(packet: &Packet<&[u8]>) -> Self {
        let (source, destination) = (packet.source().into(), packet.destination().into());
        let protocol = packet.protocol();
        let flow = Flow { source, destination, source_port: 0, destination_port: 0, protocol };
        Self::new(flow, Role::Invalid)
    }

    fn of_icmp(flow: Flow, icmp: Icmp<'_>) -> Option<Self> {
        if flow.protocol == ICMPV6 && matches!(icmp.message_type(), 130..=137 | 143 | 151 | 152) {
            return Some(Self::new(flow, Role::Untracked));
        }
        if !icmp.is_error() {
            return Self::of_query(flow, icmp);
        }
        let packet = icmp.quoted().ok().filter(|quoted| quoted.transport_offset().is_some())?;
        // Otherwise a known connection would get an error through to any host.
        let quoted = Flow::of(&packet).filter(|quoted| quoted.source == flow.destination)?;
        let quoted = match quoted.protocol {
            ICMP | ICMPV6 => Self::of_query(quoted, packet.icmp()?)?,
            _ => Self::new(quoted, Role::Plain),
        };
        Some(Self { is_error: true, ..quoted })
    }

    fn of_query(flow: Flow, icmp: Icmp<'_>) -> Option<Self> {
        let (queries, kind) =
            (if flow.protocol == ICMP { QUERIES_IPV4 } else { QUERIES_IPV6 }, icmp.message_type());
        let &(query, _) =
            queries.iter().find(|&&(query, answer)| kind == query || kind == answer)?;
        let [high, low, ..] = icmp.rest_of_header();
        let (asker, asked) =
            (u16::from_be_bytes([high, low]), u16::from_be_bytes([query, icmp.code()]));
        Some(if kind == query {
            Self::new(Flow { source_port: asker, destination_port: asked, ..flow }, Role::Query)
        } else {
            Self::new(Flow { source_port: asked, destination_port: asker, ..flow }, Role::Answer)
        })
    }
}
