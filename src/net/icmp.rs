//! Answers to packets: ICMP errors, echo replies and TCP resets.

use std::net::IpAddr;
use std::ops::Deref;
use std::time::Duration;

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use ixy_packet::{Ethernet, IcmpKind, Link, Packet, protocol, tcp_flags};

use super::station::{is_group, is_link_local, is_routable};
use crate::Context;

/// Neighbour discovery needs the highest, and it does for the rest.
pub(super) const HOP_LIMIT: u8 = 255;

/// How much of a packet an error quotes, to fit into 576 bytes (RFC 1812) or 1,280 (RFC 4443).
const QUOTE_LEN: [usize; 2] = [576 - 28, 1280 - 48];
const ECHO_REPLY: [u8; 2] = [0, 129];
const PERIOD: Duration = Duration::from_millis(250);
const ERRORS_PER_PERIOD: u32 = 250;

/// Why a packet goes no further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Problem {
    /// No route leads to its network.
    NoRoute,
    /// Its next hop does not answer.
    NoNeighbour,
    /// A rule forbids it.
    Prohibited,
    /// It has arrived, and nothing listens on its port.
    NoListener,
    /// It has no hop left.
    TimeExceeded,
    /// It does not fit a link, and must not be fragmented.
    TooBig {
        /// That link's MTU.
        mtu: usize,
    },
}

impl Problem {
    /// The name under which to count the dropped packet.
    pub const fn cause(self) -> &'static str {
        match self {
            Self::NoRoute => "no_route",
            Self::NoNeighbour => "no_neighbour",
            Self::Prohibited => "prohibited",
            Self::NoListener => "no_listener",
            Self::TimeExceeded => "ttl_exceeded",
            Self::TooBig { .. } => "too_big",
        }
    }

    /// Type and code for IPv4, and for IPv6.
    fn codes(self) -> [(u8, u8); 2] {
        match self {
            Self::NoRoute => [(3, 0), (1, 0)],
            Self::NoNeighbour => [(3, 1), (1, 3)],
            Self::Prohibited => [(3, 13), (1, 1)],
            Self::NoListener => [(3, 3), (1, 4)],
            Self::TimeExceeded => [(11, 0), (3, 0)],
            Self::TooBig { .. } => [(3, 4), (2, 0)],
        }
    }
}

/// One worker's sender of ICMP errors, at most 1,000 a second.
///
/// "Too big" has a second allowance of that size, so that a flood of other errors does not stop
/// path MTU discovery. A [`Host`](super::Host) has its own sender.
#[derive(Debug, Clone, Default)]
pub struct IcmpErrors {
    period_start: Duration,
    /// In this period: other errors, and "too big".
    sent: [u32; 2],
}

impl IcmpErrors {
    /// Tells the sender of a packet of this batch about a problem, in the name of `from`. The error
    /// goes back the way that the packet came, with the same VLAN tags. Returns whether it was sent.
    ///
    /// None is sent about an error, a later fragment, or a packet from or to a group (RFC 1812,
    /// 4.3.2.7; RFC 4443, 2.4).
    #[cold]
    pub fn send(
        &mut self,
        problem: Problem,
        packet: &Packet<impl Deref<Target = [u8]>>,
        from: IpAddr,
        cx: &mut Context,
    ) -> bool {
        let Some(frame) = self.make(problem, &packet.view(), from, cx.now()) else { return false };
        cx.create(cx.port(), &frame);
        true
    }

    /// The frame of the error, if one may be sent now.
    pub(super) fn make(
        &mut self,
        problem: Problem,
        packet: &Packet<&[u8]>,
        from: IpAddr,
        now: Duration,
    ) -> Option<Vec<u8>> {
        if now.saturating_sub(self.period_start) >= PERIOD {
            *self = Self { period_start: now, sent: [0; 2] };
        }
        let (allowance, mtu) = match problem {
            Problem::TooBig { mtu } => (1, u16::try_from(mtu).unwrap_or(u16::MAX)),
            _ => (0, 0),
        };
        if self.sent[allowance] == ERRORS_PER_PERIOD || !may_cause_error(packet) {
            return None;
        }
        let (kind, code) = problem.codes()[version(packet)];
        let bytes = packet.ip_bytes();
        let body = &bytes[..bytes.len().min(QUOTE_LEN[version(packet)])];
        let message = Message { kind, code, word: u32::from(mtu).to_be_bytes(), body };
        let frame = message.frame(way_back(packet)?, from, packet.source())?;
        self.sent[allowance] += 1;
        Some(frame)
    }
}

fn may_cause_error(packet: &Packet<&[u8]>) -> bool {
    let is_icmp = matches!(packet.protocol(), protocol::ICMP | protocol::ICMPV6);
    let is_query =
        |icmp: ixy_packet::Icmp<'_>| !icmp.is_error() && icmp.kind() != IcmpKind::Redirect;
    packet.transport_offset().is_some()
        && is_unicast(packet.destination())
        && (!is_icmp || packet.icmp().is_some_and(is_query))
}

fn is_unicast(address: IpAddr) -> bool {
    is_routable(address) || is_link_local(address)
}

fn version(packet: &Packet<&[u8]>) -> usize {
    (!packet.is_ipv4()).into()
}

/// The link header of an answer, unless the packet names no single sender or receiver.
fn way_back(packet: &Packet<&[u8]>) -> Option<Vec<u8>> {
    let mut header = packet.frame()[..packet.network_offset()].to_vec();
    let mut link = Ethernet::parse(&mut header[..]).ok()?;
    let is_answerable = matches!(packet.link(), Link::Ethernet | Link::Vlan)
        && !link.is_multicast()
        && !is_group(link.source())
        && is_unicast(packet.source());
    link.swap_addresses();
    is_answerable.then_some(header)
}

fn ip_header(from: IpAddr, to: IpAddr) -> Option<PacketBuilderStep<IpHeaders>> {
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            Some(PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT))
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            Some(PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT))
        }
        _ => None,
    }
}

/// An ICMP message to write.
pub(super) struct Message<'a> {
    pub kind: u8,
    pub code: u8,
    /// The four bytes after the checksum.
    pub word: [u8; 4],
    pub body: &'a [u8],
}

impl Message<'_> {
    /// Appends it to a link header. `None` if the versions differ or it is too long for IP.
    pub fn frame(&self, mut link: Vec<u8>, from: IpAddr, to: IpAddr) -> Option<Vec<u8>> {
        let ip = ip_header(from, to)?;
        let written = if from.is_ipv4() {
            ip.icmpv4_raw(self.kind, self.code, self.word).write(&mut link, self.body)
        } else {
            ip.icmpv6_raw(self.kind, self.code, self.word).write(&mut link, self.body)
        };
        written.ok().map(|()| link)
    }
}

/// The frame that answers an echo request.
pub(super) fn echo_reply(request: &Packet<&[u8]>) -> Option<Vec<u8>> {
    let icmp = request.icmp().filter(|icmp| icmp.kind() == IcmpKind::EchoRequest)?;
    let kind = ECHO_REPLY[version(request)];
    let reply = Message { kind, code: 0, word: icmp.rest_of_header(), body: icmp.body() };
    reply.frame(way_back(request)?, request.destination(), request.source())
}

/// The frame that answers a TCP segment for a closed port (RFC 9293, section 3.10.7.1).
pub(super) fn reset(packet: &Packet<&[u8]>) -> Option<Vec<u8>> {
    let (segment, (from, to)) = (packet.tcp()?, packet.ports()?);
    let (flags, ip) = (segment.flags(), ip_header(packet.destination(), packet.source())?);
    let reset = if flags & tcp_flags::RST != 0 {
        return None;
    } else if flags & tcp_flags::ACK != 0 {
        ip.tcp(to, from, segment.acknowledgement(), 0).rst()
    } else {
        let controls = (flags & (tcp_flags::SYN | tcp_flags::FIN)).count_ones();
        let next = segment.sequence().wrapping_add(segment.payload_len() as u32 + controls);
        ip.tcp(to, from, 0, 0).rst().ack(next)
    };
    let mut frame = way_back(packet)?;
    reset.write(&mut frame, &[]).ok().map(|()| frame)
}
