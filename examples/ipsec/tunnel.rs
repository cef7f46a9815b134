//! Putting a frame's IP packet into a tunnel, and taking it out. The link header stays.

use std::net::IpAddr;
use std::ops::Range;

use ixy_nf::packet::{Ecn, Error, IpHeader, Packet, Resize, ether_type, protocol};

use super::esp::{self, Association};

/// The next header of a packet that is only there to hide the pattern of the traffic.
const DUMMY: u8 = 59;
/// An Ethernet header's two addresses.
const ADDRESSES_LEN: usize = 12;

pub struct Tunnel {
    pub local: IpAddr,
    pub peer: IpAddr,
    /// The longest packet that the way to the peer is known to carry.
    pub mtu: Option<usize>,
    pub outbound: Association,
    pub inbound: Association,
}

/// What the outer headers need to know about the packet inside.
#[derive(Debug, Clone, Copy)]
pub struct Inner {
    pub link_len: usize,
    pub len: usize,
    pub may_fragment: bool,
    pub is_ipv4: bool,
    pub dscp: u8,
    pub ecn: Ecn,
}

impl Inner {
    #[inline(always)]
    pub fn of(packet: &Packet<&[u8]>) -> Self {
        Self {
            link_len: packet.network_offset(),
            len: packet.ip_len(),
            may_fragment: packet.ipv4().is_some_and(|header| !header.dont_fragment()),
            is_ipv4: packet.is_ipv4(),
            dscp: packet.dscp(),
            ecn: packet.ecn(),
        }
    }
}

impl Tunnel {
    #[inline]
    fn header(&self) -> IpHeader {
        IpHeader::new(self.local, self.peer, protocol::ESP)
    }

    /// The bytes that [`wrap`](Self::wrap) needs before a frame, and behind its packet of `len` bytes.
    #[inline]
    pub fn room(&self, len: usize) -> (usize, usize) {
        (self.header().header_len() + esp::HEADER_LEN, esp::trailer_len(len))
    }

    /// The longest packet that fits into an outer one of `mtu` bytes.
    #[inline]
    pub fn longest_inner(&self, mtu: usize) -> usize {
        esp::longest_payload(mtu.saturating_sub(self.header().header_len()))
    }

    /// Encrypts a frame that has been given its [`room`](Self::room). The outer header has the inner
    /// one's DSCP, congestion bits and DF, as in Linux.
    #[inline]
    pub fn wrap(
        &self,
        frame: &mut [u8],
        inner: Inner,
        epoch: u32,
        sequence: u32,
    ) -> Result<(), Error> {
        let mut outer = self.header();
        (outer.dscp, outer.ecn) = (inner.dscp, inner.ecn);
        outer.identification = inner.may_fragment.then_some(sequence as u16);
        move_link_header(frame, self.room(inner.len).0, 0, inner.link_len, outer.ether_type());
        let packet = &mut frame[inner.link_len..];
        outer.write(packet)?;
        let next_header = if inner.is_ipv4 { protocol::IPV4 } else { protocol::IPV6 };
        let esp = &mut packet[outer.header_len()..];
        self.outbound.seal(esp, inner.len, next_header, epoch, sequence);
        Ok(())
    }

    /// Decrypts the ESP packet at `esp`, and leaves only the link header and what was inside.
    #[inline]
    pub fn unwrap(
        &self,
        frame: &mut impl Resize,
        link_len: usize,
        esp: Range<usize>,
    ) -> Result<(), &'static str> {
        let start = esp.start + esp::HEADER_LEN;
        let (len, next_header) = self.inbound.open(&mut frame[esp])?;
        let ether_type = match next_header {
            protocol::IPV4 => ether_type::IPV4,
            protocol::IPV6 => ether_type::IPV6,
            DUMMY => return Err("dummy"),
            _ => return Err(Error::NotIp.cause()),
        };
        move_link_header(frame, 0, start - link_len, link_len, ether_type);
        frame.keep(start - link_len, start + len);
        Ok(())
    }
}

/// A link header ends with its EtherType, which changes on the way.
#[inline]
fn move_link_header(frame: &mut [u8], from: usize, to: usize, len: usize, ether_type: u16) {
    let ether_type = ether_type.to_be_bytes();
    let kept = len - ether_type.len();
    // Without tags the length is a constant, and the copy needs no call.
    match kept {
        ADDRESSES_LEN => frame.copy_within(from..from + ADDRESSES_LEN, to),
        _ => frame.copy_within(from..from + kept, to),
    }
    frame[to + kept..to + len].copy_from_slice(&ether_type);
}
