//! An IP packet, and the fields that both versions have.

use std::net::IpAddr;
use std::ops::{Deref, DerefMut};

use crate::bytes::{get, read, read_u16};
use crate::error::Error;
use crate::ip::{Ecn, Ipv4, Ipv6, v4, v6};
use crate::layout::{Layout, Lengths, Link};
use crate::numbers::protocol::{TCP, UDP};

/// An IPv4 or IPv6 packet whose headers have been found, in bytes such as `&[u8]` or `&mut [u8]`.
///
/// Parsing checks the IP header and its extensions, as a router does. It verifies no checksum. The
/// transport header is checked when [`tcp`](Self::tcp), [`udp`](Self::udp) or [`icmp`](Self::icmp)
/// is called.
#[derive(Debug, Clone, Copy)]
pub struct Packet<B> {
    pub(crate) bytes: B,
    pub(crate) layout: Layout,
}

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// Finds the IP packet in an Ethernet frame, behind any VLAN tags, PPPoE and MPLS.
    ///
    /// # Errors
    ///
    /// Unless the frame holds a whole IP packet with sound headers.
    #[inline(always)]
    pub fn parse(frame: B) -> Result<Self, Error> {
        Self::walk(frame, Lengths::Strict)
    }

    /// As [`parse`](Self::parse), for frames from captures and offloads. The packet may be cut short
    /// after its IP headers, and a length field of zero stands for the rest of the frame.
    ///
    /// # Errors
    ///
    /// Unless the frame holds sound IP headers.
    #[inline(always)]
    pub fn parse_lax(frame: B) -> Result<Self, Error> {
        Self::walk(frame, Lengths::Lax)
    }

    /// As [`parse`](Self::parse), for bytes that begin with the IP header.
    ///
    /// # Errors
    ///
    /// Unless they hold a whole IP packet with sound headers.
    #[inline]
    pub fn parse_ip(bytes: B) -> Result<Self, Error> {
        Ok(Self { layout: Layout::of_ip(&bytes, 0, Lengths::Strict)?, bytes })
    }

    /// The fast way to [`parse`](Self::parse) untagged IPv4 that has no options and is no fragment.
    #[inline(always)]
    pub fn plain_ipv4(frame: B) -> Option<Self> {
        Some(Self { layout: Layout::plain_ipv4(&frame)?, bytes: frame })
    }

    /// The fast way to [`parse`](Self::parse) untagged IPv6 with a payload and no extension headers.
    #[inline(always)]
    pub fn plain_ipv6(frame: B) -> Option<Self> {
        Some(Self { layout: Layout::plain_ipv6(&frame)?, bytes: frame })
    }

    #[inline(always)]
    fn walk(frame: B, lengths: Lengths) -> Result<Self, Error> {
        let layout = if let Some(layout) = Layout::plain_ipv4(&frame) {
            layout
        } else if let Some(layout) = Layout::plain_ipv6(&frame) {
            layout
        } else {
            Layout::of_frame(&frame, 0, lengths)?
        };
        Ok(Self { bytes: frame, layout })
    }

    /// The same packet, borrowed for reading.
    #[inline(always)]
    pub fn view(&self) -> Packet<&[u8]> {
        Packet { bytes: &self.bytes, layout: self.layout }
    }

    /// All that was parsed, with the link header and any padding. Offsets count from its start.
    #[inline(always)]
    pub fn frame(&self) -> &[u8] {
        &self.bytes
    }

    /// What stands directly before the IP header.
    #[inline(always)]
    pub fn link(&self) -> Link {
        self.layout.link
    }

    /// Where the IP header begins.
    #[inline(always)]
    pub fn network_offset(&self) -> usize {
        self.layout.network
    }

    /// Where the transport header begins. A fragment other than the first has none.
    #[inline(always)]
    pub fn transport_offset(&self) -> Option<usize> {
        (!self.layout.is_continuation).then_some(self.layout.transport)
    }

    /// The length of the packet with its IP header, as that states it. An MTU limits this.
    #[inline(always)]
    pub fn ip_len(&self) -> usize {
        self.layout.end - self.layout.network
    }

    /// Whether all of [`ip_len`](Self::ip_len) is there.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        self.layout.present == self.layout.end
    }

    /// The packet from its IP header on, without the frame's padding.
    #[inline(always)]
    pub fn ip_bytes(&self) -> &[u8] {
        &self.bytes[self.layout.network..self.layout.present]
    }

    /// What follows the IP header and its extensions, without the frame's padding.
    #[inline(always)]
    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.layout.transport..self.layout.present]
    }

    /// Whether it is IPv4 and not IPv6.
    #[inline(always)]
    pub fn is_ipv4(&self) -> bool {
        self.layout.is_ipv4
    }

    /// The IPv4 header.
    #[inline(always)]
    pub fn ipv4(&self) -> Option<Ipv4<'_>> {
        self.is_ipv4().then(|| Ipv4(&self.bytes[self.layout.network..self.layout.transport]))
    }

    /// The IPv6 header.
    #[inline(always)]
    pub fn ipv6(&self) -> Option<Ipv6<'_>> {
        (!self.is_ipv4()).then(|| Ipv6(&self.bytes[self.layout.network..][..v6::LEN]))
    }

    /// The sender.
    #[inline(always)]
    pub fn source(&self) -> IpAddr {
        self.address(v4::SOURCE, v6::SOURCE)
    }

    /// The receiver.
    #[inline(always)]
    pub fn destination(&self) -> IpAddr {
        self.address(v4::DESTINATION, v6::DESTINATION)
    }

    #[inline(always)]
    fn address(&self, in_ipv4: usize, in_ipv6: usize) -> IpAddr {
        if self.is_ipv4() {
            read::<4>(&self.bytes, self.layout.network + in_ipv4).into()
        } else {
            read::<16>(&self.bytes, self.layout.network + in_ipv6).into()
        }
    }

    /// The source and the destination as they stand in the header.
    #[inline(always)]
    pub(crate) fn address_bytes(&self) -> &[u8] {
        let header = &self.bytes[self.layout.network..];
        if self.is_ipv4() { &header[v4::SOURCE..v4::LEN] } else { &header[v6::SOURCE..v6::LEN] }
    }

    /// The [`protocol`](crate::protocol) behind any extension headers.
    #[inline(always)]
    pub fn protocol(&self) -> u8 {
        self.layout.protocol
    }

    /// IPv4's time to live, or IPv6's hop limit.
    #[inline(always)]
    pub fn hop_limit(&self) -> u8 {
        self.bytes[self.layout.network + if self.is_ipv4() { v4::TTL } else { v6::HOP_LIMIT }]
    }

    /// The differentiated services code point.
    #[inline(always)]
    pub fn dscp(&self) -> u8 {
        self.traffic_class() >> 2
    }

    /// The congestion bits.
    #[inline(always)]
    pub fn ecn(&self) -> Ecn {
        Ecn::of(self.traffic_class())
    }

    #[inline(always)]
    fn traffic_class(&self) -> u8 {
        let word = read_u16(&self.bytes, self.layout.network);
        (if self.is_ipv4() { word } else { word >> 4 }) as u8
    }

    /// Whether it is a part of a larger datagram.
    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.layout.is_fragment
    }

    /// The source and destination ports of TCP or UDP, if the packet reaches that far.
    #[inline(always)]
    pub fn ports(&self) -> Option<(u16, u16)> {
        let ports: [u8; 4] = get(self.transport_of(&[TCP, UDP])?, 0)?;
        Some((read_u16(&ports, 0), read_u16(&ports, 2)))
    }

    /// The payload, if it begins with a header of one of these protocols.
    #[inline(always)]
    pub(crate) fn transport_of(&self, protocols: &[u8]) -> Option<&[u8]> {
        let is_wanted = protocols.iter().any(|&protocol| protocol == self.protocol());
        (is_wanted && !self.layout.is_continuation).then(|| self.payload())
    }
}

impl<B: DerefMut<Target = [u8]>> Packet<B> {
    /// All that was parsed, to change. No checksum is adjusted, and the headers are not found anew.
    #[inline(always)]
    pub fn frame_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The [`payload`](Self::payload), to change. No checksum is adjusted.
    #[inline(always)]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.layout.transport..self.layout.present]
    }
}
