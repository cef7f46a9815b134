//! Finding the packet inside a tunnel's packet.

use std::ops::Deref;

use crate::bytes::{get, read_u16};
use crate::error::Error;
use crate::layout::{Layout, Lengths};
use crate::numbers::{ether_type, protocol};
use crate::packet::Packet;
use crate::udp;

pub(crate) const VXLAN_PORT: u16 = 4789;
/// Linux's default, which is older than the standard.
const LINUX_VXLAN_PORT: u16 = 8472;
const GENEVE_PORT: u16 = 6081;
pub(crate) const VXLAN_LEN: usize = 8;
pub(crate) const VXLAN_HAS_ID: u8 = 0x08;
const GENEVE_LEN: usize = 8;
pub(crate) const GRE_LEN: usize = 4;
pub(crate) const GRE_HAS_CHECKSUM: u16 = 0x8000;
const GRE_HAS_KEY: u16 = 0x2000;

/// A way to carry one packet in another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tunnel {
    /// Ethernet in UDP (RFC 7348).
    Vxlan,
    /// Ethernet or IP in UDP, with options (RFC 8926).
    Geneve,
    /// Ethernet or IP in GRE, with or without a checksum and a key (RFC 2784, RFC 2890).
    Gre,
    /// IPv4 or IPv6 directly in either (RFC 2003, RFC 2473, RFC 4213).
    IpInIp,
}

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// The tunnel that the protocol or a well-known UDP port announces.
    pub fn tunnel(&self) -> Option<Tunnel> {
        match (self.protocol(), self.ports()) {
            (protocol::IPV4 | protocol::IPV6, _) => Some(Tunnel::IpInIp),
            (protocol::GRE, _) => Some(Tunnel::Gre),
            (protocol::UDP, Some((_, VXLAN_PORT | LINUX_VXLAN_PORT))) => Some(Tunnel::Vxlan),
            (protocol::UDP, Some((_, GENEVE_PORT))) => Some(Tunnel::Geneve),
            _ => None,
        }
    }

    /// The packet inside, if this one has the format of `tunnel`, on whichever UDP port.
    ///
    /// It is read as by [`parse_lax`](Self::parse_lax), and its offsets count from the start of the
    /// outer frame.
    ///
    /// # Errors
    ///
    /// If the format is another, or there are no sound IP headers inside.
    pub fn inner(&self, tunnel: Tunnel) -> Result<Packet<&[u8]>, Error> {
        let bytes = &self.bytes[..self.layout.present];
        let layout = match self.carried(tunnel)? {
            (ether_type::ETHERNET, start) => Layout::of_frame(bytes, start, Lengths::Lax),
            (kind, start) => Layout::of_kind(bytes, kind, start, Lengths::Lax),
        }?;
        Ok(Packet { bytes, layout })
    }

    /// The EtherType of what the tunnel carries, and where that begins.
    pub(crate) fn carried(&self, tunnel: Tunnel) -> Result<(u16, usize), Error> {
        let start = self.transport_offset().ok_or(Error::OtherProtocol)?;
        let word = |at| get::<4>(self.payload(), at).ok_or(Error::Truncated);
        let (kind, len) = match (tunnel, self.protocol()) {
            (Tunnel::IpInIp, protocol::IPV4) => (ether_type::IPV4, 0),
            (Tunnel::IpInIp, protocol::IPV6) => (ether_type::IPV6, 0),
            (Tunnel::Vxlan, protocol::UDP) if word(udp::HEADER_LEN)?[0] & VXLAN_HAS_ID != 0 => {
                (ether_type::ETHERNET, udp::HEADER_LEN + VXLAN_LEN)
            }
            (Tunnel::Geneve, protocol::UDP) if word(udp::HEADER_LEN)?[0] >> 6 == 0 => {
                let header = word(udp::HEADER_LEN)?;
                (read_u16(&header, 2), udp::HEADER_LEN + GENEVE_LEN + 4 * usize::from(header[0]))
            }
            (Tunnel::Gre, protocol::GRE) => {
                let header = word(0)?;
                let flags = read_u16(&header, 0);
                if flags & !(GRE_HAS_CHECKSUM | GRE_HAS_KEY) != 0 {
                    return Err(Error::OtherProtocol);
                }
                (read_u16(&header, 2), GRE_LEN + 4 * flags.count_ones() as usize)
            }
            _ => return Err(Error::OtherProtocol),
        };
        if len > self.payload().len() { Err(Error::Truncated) } else { Ok((kind, start + len)) }
    }
}
