//! Verifying, computing and adjusting a packet's checksums.

use std::ops::{Deref, DerefMut};

use crate::bytes::{read, write};
use crate::checksum::Sum;
use crate::ip::v4;
use crate::numbers::protocol::{ICMP, ICMPV6, TCP, UDP};
use crate::packet::Packet;
use crate::{icmp, tcp, udp};

/// To UDP, this means that the sender computed no checksum.
const NO_CHECKSUM: [u8; 2] = [0; 2];
/// The other zero of ones' complement, which UDP sends in its place.
const NEGATIVE_ZERO: [u8; 2] = [0xff; 2];

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// Whether the IPv4 header's checksum is right. IPv6 has none, which counts as right.
    #[inline(always)]
    pub fn header_checksum_is_valid(&self) -> bool {
        self.ipv4().is_none_or(|header| Sum::of(header.0).checksum() == [0; 2])
    }

    /// Whether the checksum of TCP, UDP or ICMP is right. UDP over IPv4 may go without one.
    ///
    /// It is false for a fragment, a packet that is cut short, and every other protocol.
    pub fn transport_checksum_is_valid(&self) -> bool {
        let Some((at, len)) = self.summable_checksum() else { return false };
        if self.protocol() == UDP && read(&self.bytes, at) == NO_CHECKSUM {
            return self.is_ipv4();
        }
        self.pseudo_header(len).plus(Sum::of(&self.payload()[..len])).checksum() == [0; 2]
    }

    /// Where the transport's checksum lies in the frame, if it is there.
    #[inline(always)]
    fn transport_checksum(&self) -> Option<usize> {
        let offset = match self.protocol() {
            TCP => tcp::CHECKSUM,
            UDP => udp::CHECKSUM,
            ICMP if self.is_ipv4() => icmp::CHECKSUM,
            ICMPV6 if !self.is_ipv4() => icmp::CHECKSUM,
            _ => return None,
        };
        let at = self.transport_offset()? + offset;
        (at + 2 <= self.layout.present).then_some(at)
    }

    /// As `transport_checksum`, with the length of what it covers, if all of that is at hand.
    #[inline(always)]
    fn summable_checksum(&self) -> Option<(usize, usize)> {
        let is_summable = self.is_whole() && !self.is_fragment() && !self.layout.is_en_route;
        let at = self.transport_checksum().filter(|_| is_summable)?;
        // A datagram may end before its packet does.
        let len = match self.protocol() {
            UDP => udp::HEADER_LEN + self.udp()?.payload()?.len(),
            _ => self.payload().len(),
        };
        Some((at, len))
    }

    #[inline]
    fn pseudo_header(&self, len: usize) -> Sum {
        if self.protocol() == ICMP {
            return Sum::of(&[]);
        }
        let rest = (len as u32).wrapping_add(self.protocol().into());
        Sum::of(self.address_bytes()).plus(Sum::of(&rest.to_be_bytes()))
    }
}

impl<B: DerefMut<Target = [u8]>> Packet<B> {
    /// Computes the IPv4 header's checksum, whatever its field held. IPv6 has none.
    #[inline]
    pub fn fill_header_checksum(&mut self) {
        if self.is_ipv4() {
            let header = &mut self.bytes[self.layout.network..self.layout.transport];
            write(header, v4::CHECKSUM, [0; 2]);
            let checksum = Sum::of(header).checksum();
            write(header, v4::CHECKSUM, checksum);
        }
    }

    /// Computes the checksum of TCP, UDP or ICMP, whatever its field held.
    ///
    /// Returns false, and changes nothing, for another protocol and where a part of what the checksum
    /// covers is elsewhere: in a fragment, a cut packet, or one that follows an IPv6 routing header.
    pub fn fill_transport_checksum(&mut self) -> bool {
        let Some((at, len)) = self.summable_checksum() else { return false };
        write(&mut self.bytes, at, [0; 2]);
        let checksum = self.pseudo_header(len).plus(Sum::of(&self.payload()[..len])).checksum();
        let is_reserved = self.protocol() == UDP && checksum == NO_CHECKSUM;
        write(&mut self.bytes, at, if is_reserved { NEGATIVE_ZERO } else { checksum });
        true
    }

    /// Puts the pseudo-header's sum in the transport's checksum field, as NICs and Linux expect of a
    /// packet that they are to finish. It fails where
    /// [`fill_transport_checksum`](Self::fill_transport_checksum) would, and for a UDP datagram that
    /// ends before its packet, since they sum to the packet's end.
    #[inline(always)]
    pub fn seed_transport_checksum(&mut self) -> bool {
        let to_the_end = self.summable_checksum().filter(|&(_, len)| len == self.payload().len());
        let Some((at, len)) = to_the_end else { return false };
        let seed = self.pseudo_header(len).folded();
        write(&mut self.bytes, at, seed);
        true
    }

    /// Adjusts the transport's checksum, if it is there, for a change to what it covers.
    #[inline(always)]
    pub(crate) fn adjust_transport_checksum(&mut self, change: Sum) {
        let Some(at) = self.transport_checksum() else { return };
        if self.protocol() != UDP {
            change.apply(&mut self.bytes, at);
        } else if read(&self.bytes, at) != NO_CHECKSUM {
            change.apply(&mut self.bytes, at);
            if read(&self.bytes, at) == NO_CHECKSUM {
                write(&mut self.bytes, at, NEGATIVE_ZERO);
            }
        }
    }
}
