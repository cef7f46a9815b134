//! Pushing and popping VLAN tags, VXLAN and IP-in-IP. After an error, a frame's length and headers
//! are as they were.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::ops::DerefMut;

use crate::bytes::{read_u16, read_u32, write, write_u16};
use crate::error::Error;
use crate::ethernet::{self, ETHER_TYPE, Ethernet, TAG_LEN, VLAN_ID};
use crate::ip::IpHeader;
use crate::layout::{Layout, Lengths, Link};
use crate::numbers::{ether_type, protocol};
use crate::packet::Packet;
use crate::tunnel::{Tunnel, VXLAN_HAS_ID, VXLAN_LEN, VXLAN_PORT};
use crate::udp;

/// The dynamic ports, from which RFC 7348 has the source port chosen.
const DYNAMIC_PORTS: u16 = 0xc000;

/// A frame that can grow and shrink. `Vec<u8>` is one, and so are the frames of `ixy-nf`.
pub trait Resize: DerefMut<Target = [u8]> {
    /// Adds `count` bytes at the front, which the caller then writes.
    ///
    /// # Errors
    ///
    /// If there is no room for them.
    fn prepend(&mut self, count: usize) -> Result<(), Error>;

    /// Keeps only the bytes from `start` to `end`, which lie within the frame.
    fn keep(&mut self, start: usize, end: usize);

    /// Does whatever was left for the port to do, before a tunnel hides the headers from it.
    ///
    /// # Errors
    ///
    /// If that cannot be done in place.
    fn finish_offloads(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

impl Resize for Vec<u8> {
    fn prepend(&mut self, count: usize) -> Result<(), Error> {
        self.splice(..0, std::iter::repeat_n(0, count));
        Ok(())
    }

    fn keep(&mut self, start: usize, end: usize) {
        self.truncate(end);
        self.drain(..start.min(self.len()));
    }
}

/// Adds an 802.1Q tag outside any others. `tag` is the VLAN id, with the priority in its top 3 bits.
///
/// # Errors
///
/// If the frame has no Ethernet header or no headroom.
pub fn push_vlan(frame: &mut impl Resize, tag: u16) -> Result<(), Error> {
    Ethernet::parse(&frame[..])?;
    frame.prepend(TAG_LEN)?;
    frame.copy_within(TAG_LEN..TAG_LEN + ETHER_TYPE, 0);
    write_u16(frame, ETHER_TYPE, ether_type::VLAN);
    write_u16(frame, ethernet::HEADER_LEN, tag);
    Ok(())
}

/// Removes the outermost VLAN tag, if there is one, and returns its id.
pub fn pop_vlan(frame: &mut impl Resize) -> Option<u16> {
    Ethernet::parse(&frame[..]).ok()?.vlan()?;
    let (id, len) = (read_u16(frame, ethernet::HEADER_LEN) & VLAN_ID, frame.len());
    frame.copy_within(..ETHER_TYPE, TAG_LEN);
    frame.keep(TAG_LEN, len);
    Some(id)
}

/// Puts an IP header between a frame's link header and its IP packet. The new header has the inner
/// one's DSCP and congestion bits (RFC 6040), and DF unless an inner IPv4 header lacks it.
///
/// # Errors
///
/// If the frame is not IP directly in Ethernet or a VLAN, is coalesced, or has no room.
pub fn push_ip(
    frame: &mut impl Resize,
    source: impl Into<IpAddr>,
    destination: impl Into<IpAddr>,
) -> Result<(), Error> {
    frame.finish_offloads()?;
    let inner = bridged(frame)?;
    let carried = if inner.is_ipv4() { protocol::IPV4 } else { protocol::IPV6 };
    let fragmentable = inner.ipv4().filter(|header| !header.dont_fragment());
    let outer = IpHeader {
        dscp: inner.dscp(),
        ecn: inner.ecn(),
        identification: fragmentable.map(|header| header.identification()),
        ..IpHeader::new(source, destination, carried)
    };
    let (Layout { network, end, .. }, added) = (inner.layout, outer.header_len());
    outer.length_field(added + inner.ip_len())?;
    frame.prepend(added)?;
    frame.keep(0, added + end);
    frame.copy_within(added..added + network, 0);
    write_u16(frame, network - 2, outer.ether_type());
    outer.write(&mut frame[network..])
}

/// Removes the outer header of IP-in-IP, and returns its source and destination. The inner packet
/// [inherits](Packet::inherit_ecn) its congestion bits.
///
/// # Errors
///
/// If the frame is not whole IP-in-IP directly in Ethernet or a VLAN, or must be dropped.
pub fn pop_ip(frame: &mut impl Resize) -> Result<(IpAddr, IpAddr), Error> {
    let outer = tunnel_packet(frame)?;
    let (kind, start) = outer.carried(Tunnel::IpInIp)?;
    let layout = Layout::of_kind(&frame[..outer.layout.end], kind, start, Lengths::Strict)?;
    let (ends, ecn) = ((outer.source(), outer.destination()), outer.ecn());
    let link_len = outer.layout.network;
    Packet { bytes: &mut frame[..], layout }.inherit_ecn(ecn)?;
    frame.copy_within(..link_len, start - link_len);
    write_u16(frame, start - 2, kind);
    frame.keep(start - link_len, layout.end);
    Ok(ends)
}

/// A packet whose EtherType stands right before it.
fn bridged(frame: &[u8]) -> Result<Packet<&[u8]>, Error> {
    let packet = Packet::parse(frame)?;
    if matches!(packet.link(), Link::Ethernet | Link::Vlan) {
        Ok(packet)
    } else {
        Err(Error::NotIp)
    }
}

/// An outer packet that can be removed.
fn tunnel_packet(frame: &[u8]) -> Result<Packet<&[u8]>, Error> {
    let packet = bridged(frame)?;
    if packet.is_fragment() { Err(Error::OtherProtocol) } else { Ok(packet) }
}

/// One direction of a VXLAN tunnel (RFC 7348).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vxlan {
    /// The network identifier, of 24 bits.
    pub vni: u32,
    /// The end that sends.
    pub source: IpAddr,
    /// The end that receives.
    pub destination: IpAddr,
    /// The receiver's UDP port.
    pub port: u16,
}

impl Vxlan {
    /// A tunnel to the standard port, 4789.
    pub fn new(vni: u32, source: impl Into<IpAddr>, destination: impl Into<IpAddr>) -> Self {
        Self { vni, source: source.into(), destination: destination.into(), port: VXLAN_PORT }
    }

    /// The other direction.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    /// How many bytes [`push`](Self::push) adds: 50 over IPv4, and 70 over IPv6.
    pub fn overhead(&self) -> usize {
        ethernet::HEADER_LEN + self.header().header_len() + udp::HEADER_LEN + VXLAN_LEN
    }

    fn header(&self) -> IpHeader {
        IpHeader::new(self.source, self.destination, protocol::UDP)
    }

    /// Wraps a frame. The new Ethernet addresses are zero, for the caller to set.
    ///
    /// The source port is a hash of the inner flow, and the congestion bits are the inner ones. An
    /// IPv4 header has DF, and only IPv6 gets a UDP checksum.
    ///
    /// # Errors
    ///
    /// If the frame is coalesced or has no room, or the tunnel's own fields are impossible.
    pub fn push(&self, frame: &mut impl Resize) -> Result<(), Error> {
        const IP: usize = ethernet::HEADER_LEN;
        frame.finish_offloads()?;
        let (mut outer, mut flow) = (self.header(), DefaultHasher::new());
        let link = Ethernet::parse(&frame[..])?;
        (link.source(), link.destination()).hash(&mut flow);
        if let Ok(inner) = Packet::parse(&frame[..]) {
            (inner.address_bytes(), inner.ports().filter(|_| !inner.is_fragment())).hash(&mut flow);
            outer.ecn = inner.ecn();
        }
        outer.length_field(frame.len() + self.overhead() - IP)?;
        if self.vni >> 24 != 0 {
            return Err(Error::TooBig);
        }
        frame.prepend(self.overhead())?;
        frame[..self.overhead()].fill(0);
        write_u16(frame, ETHER_TYPE, outer.ether_type());
        outer.write(&mut frame[IP..])?;
        let datagram = &mut frame[IP + outer.header_len()..];
        write_u16(datagram, 0, flow.finish() as u16 | DYNAMIC_PORTS);
        write_u16(datagram, 2, self.port);
        write_u16(datagram, udp::LENGTH, datagram.len() as u16);
        datagram[udp::HEADER_LEN] = VXLAN_HAS_ID;
        write(datagram, udp::HEADER_LEN + 4, (self.vni << 8).to_be_bytes());
        if self.source.is_ipv6() {
            Packet::parse(&mut frame[..])?.fill_transport_checksum();
        }
        Ok(())
    }

    /// The tunnel that a packet belongs to, if it has VXLAN's format. The caller checks the port.
    pub fn of(packet: &Packet<impl std::ops::Deref<Target = [u8]>>) -> Option<Self> {
        let (_, start) = packet.carried(Tunnel::Vxlan).ok()?;
        let (vni, (_, port)) = (read_u32(packet.frame(), start - 4) >> 8, packet.ports()?);
        Some(Self { vni, source: packet.source(), destination: packet.destination(), port })
    }

    /// Unwraps a frame that has come through this tunnel. An inner IP packet
    /// [inherits](Packet::inherit_ecn) the congestion bits.
    ///
    /// # Errors
    ///
    /// If the frame is not a whole packet of this tunnel, has a wrong checksum, or must be dropped.
    pub fn pop(&self, frame: &mut impl Resize) -> Result<(), Error> {
        frame.finish_offloads()?;
        let outer = tunnel_packet(frame)?;
        let datagram = outer.udp().filter(|_| Self::of(&outer) == Some(*self));
        let datagram = datagram.ok_or(Error::OtherProtocol)?;
        let payload = datagram.payload().ok_or(Error::Malformed)?;
        if payload.len() < VXLAN_LEN + ethernet::HEADER_LEN {
            return Err(Error::Truncated);
        }
        // Tunnels may go without a UDP checksum in IPv6 too (RFC 6935).
        let is_damaged = datagram.has_checksum() && !outer.transport_checksum_is_valid();
        if is_damaged || !outer.header_checksum_is_valid() {
            return Err(Error::BadChecksum);
        }
        let (vxlan, ecn) = (outer.layout.transport + udp::HEADER_LEN, outer.ecn());
        let (start, end) = (vxlan + VXLAN_LEN, vxlan + payload.len());
        if let Ok(mut inner) = Packet::parse(&mut frame[start..end]) {
            inner.inherit_ecn(ecn)?;
        }
        frame.keep(start, end);
        Ok(())
    }
}
