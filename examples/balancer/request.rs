//! What the balancer reads in a client's frame.

use ixy_nf::packet::protocol::{TCP, UDP};
use ixy_nf::packet::tcp_flags::{FIN, RST, SYN};
use ixy_nf::packet::{Error, Ethernet, IcmpKind, Packet, ether_type};
use ixy_nf::scr::packet::Flow;

/// What a packet means to its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Opening,
    Open,
    Closing,
}

/// A packet of TCP or UDP that needs a back end.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub flow: Flow,
    pub stage: Stage,
}

impl Request {
    /// The request in a frame that holds a whole packet and no fragment.
    #[inline(always)]
    pub fn of_frame(frame: &[u8]) -> Option<Self> {
        // The commonest layout gets a copy of the code in which every offset is a constant.
        match Packet::plain_ipv4(frame) {
            Some(packet) => Self::of(&packet).ok()?,
            None => Self::of(&ip_packet(frame).ok()?.filter(|it| !it.is_fragment())?).ok()?,
        }
    }

    /// The request in a packet or a first fragment. `None` for another protocol.
    #[inline(always)]
    pub fn of(packet: &Packet<&[u8]>) -> Result<Option<Self>, Error> {
        let flags = match packet.protocol() {
            TCP => packet.tcp().ok_or(Error::Truncated)?.flags(),
            UDP => packet.udp().map(|_| 0).ok_or(Error::Truncated)?,
            _ => return Ok(None),
        };
        let stage = match flags & (SYN | FIN | RST) {
            0 => Stage::Open,
            SYN => Stage::Opening,
            _ => Stage::Closing,
        };
        Ok(Some(Self { flow: Flow::of(packet).ok_or(Error::Malformed)?, stage }))
    }
}

/// The IP packet behind a frame's VLAN tags. `None` if it carries something else.
pub fn ip_packet(frame: &[u8]) -> Result<Option<Packet<&[u8]>>, Error> {
    let kind = Ethernet::parse(frame)?.ether_type().ok_or(Error::Truncated)?;
    if ![ether_type::IPV4, ether_type::IPV6].contains(&kind) {
        return Ok(None);
    }
    let packet = Packet::parse_lax(frame)?;
    if packet.is_whole() { Ok(Some(packet)) } else { Err(Error::Truncated) }
}

/// If the packet is an ICMP error about an answer to a flow of TCP or UDP, that flow.
pub fn flow_in_error(packet: &Packet<&[u8]>) -> Result<Option<Flow>, Error> {
    let error = packet.icmp().filter(|icmp| icmp.is_error() && icmp.kind() != IcmpKind::Redirect);
    let Some(error) = error else { return Ok(None) };
    let answer = Flow::of(&error.quoted()?).ok_or(Error::Malformed)?;
    Ok(matches!(answer.protocol, TCP | UDP).then(|| answer.reversed()))
}
