//! ICMP (RFC 792) and ICMPv6 (RFC 4443), as one.

use std::ops::Deref;

use crate::bytes::{read, read_u16, read_u32};
use crate::error::Error;
use crate::layout::{Layout, Lengths};
use crate::numbers::protocol::{ICMP, ICMPV6};
use crate::packet::Packet;

pub(crate) const CHECKSUM: usize = 2;
pub(crate) const IDENTIFIER: usize = 4;
pub(crate) const HEADER_LEN: usize = 8;

/// A view of an ICMP or ICMPv6 message.
#[derive(Debug, Clone, Copy)]
pub struct Icmp<'a> {
    bytes: &'a [u8],
    is_ipv4: bool,
}

/// What an ICMP message means, in either IP version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IcmpKind {
    /// A ping.
    EchoRequest,
    /// The answer to a ping.
    EchoReply,
    /// The destination cannot be reached, for a reason other than size.
    Unreachable,
    /// The packet does not fit a link.
    TooBig {
        /// That link's MTU. An IPv4 router from before RFC 1191 says zero.
        mtu: u32,
    },
    /// The packet ran out of hops, or its fragments out of time.
    TimeExceeded,
    /// A header made no sense.
    ParameterProblem,
    /// Another router is nearer.
    Redirect,
    /// One of IPv6's solicitations and advertisements of routers and neighbours (RFC 4861).
    Discovery,
    /// Anything else.
    Other,
}

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// The ICMP message of the packet's own IP version, if its first eight bytes are there.
    #[inline]
    pub fn icmp(&self) -> Option<Icmp<'_>> {
        let bytes = self.transport_of(&[if self.is_ipv4() { ICMP } else { ICMPV6 }])?;
        (bytes.len() >= HEADER_LEN).then_some(Icmp { bytes, is_ipv4: self.is_ipv4() })
    }
}

impl<'a> Icmp<'a> {
    /// What it means.
    #[inline]
    pub fn kind(self) -> IcmpKind {
        match (self.is_ipv4, self.message_type()) {
            (true, 8) | (false, 128) => IcmpKind::EchoRequest,
            (true, 0) | (false, 129) => IcmpKind::EchoReply,
            (true, 3) if self.code() == 4 => {
                IcmpKind::TooBig { mtu: read_u16(self.bytes, 6).into() }
            }
            (false, 2) => IcmpKind::TooBig { mtu: read_u32(self.bytes, 4) },
            (true, 3) | (false, 1) => IcmpKind::Unreachable,
            (true, 11) | (false, 3) => IcmpKind::TimeExceeded,
            (true, 12) | (false, 4) => IcmpKind::ParameterProblem,
            (true, 5) | (false, 137) => IcmpKind::Redirect,
            (false, 133..=136) => IcmpKind::Discovery,
            _ => IcmpKind::Other,
        }
    }

    /// The type field, whose numbers differ between the IP versions.
    #[inline]
    pub fn message_type(self) -> u8 {
        self.bytes[0]
    }

    /// The code field.
    #[inline]
    pub fn code(self) -> u8 {
        self.bytes[1]
    }

    /// The four bytes after the checksum.
    #[inline]
    pub fn rest_of_header(self) -> [u8; 4] {
        read(self.bytes, IDENTIFIER)
    }

    /// What follows the first eight bytes.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    /// The identifier of an echo request or reply.
    #[inline]
    pub fn echo_identifier(self) -> Option<u16> {
        matches!(self.kind(), IcmpKind::EchoRequest | IcmpKind::EchoReply)
            .then(|| read_u16(self.bytes, IDENTIFIER))
    }

    /// Whether it reports on another packet, which it quotes. In IPv4, redirects and source quenches
    /// do so too.
    #[inline]
    pub fn is_error(self) -> bool {
        matches!((self.is_ipv4, self.message_type()), (true, 3..=5 | 11 | 12) | (false, ..128))
    }

    /// The start of the packet that an error is about. It has no link header, and is often cut short.
    ///
    /// # Errors
    ///
    /// If this is no error, or does not quote sound headers of its own IP version.
    pub fn quoted(self) -> Result<Packet<&'a [u8]>, Error> {
        if !self.is_error() {
            return Err(Error::OtherProtocol);
        }
        match Layout::of_ip(self.body(), 0, Lengths::Lax) {
            Ok(layout) if layout.is_ipv4 == self.is_ipv4 => {
                Ok(Packet { bytes: self.body(), layout })
            }
            Err(Error::Truncated) => Err(Error::Truncated),
            _ => Err(Error::Malformed),
        }
    }
}
