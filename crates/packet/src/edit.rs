//! Setters that keep a packet's checksums right.

use std::net::IpAddr;
use std::ops::DerefMut;

use crate::bytes::{read, read_u16, write, write_u16};
use crate::checksum::{Sum, replace};
use crate::error::Error;
use crate::ip::{Ecn, v4, v6};
use crate::layout::{Layout, Lengths};
use crate::numbers::protocol::ICMP;
use crate::packet::Packet;
use crate::{icmp, tcp};

impl<B: DerefMut<Target = [u8]>> Packet<B> {
    /// Sets the sender.
    ///
    /// # Errors
    ///
    /// If the address is of the other IP version.
    #[inline(always)]
    pub fn set_source(&mut self, address: impl Into<IpAddr>) -> Result<(), Error> {
        self.set_address(address.into(), [v4::SOURCE, v6::SOURCE], true)
    }

    /// Sets the receiver.
    ///
    /// # Errors
    ///
    /// If the address is of the other IP version.
    #[inline(always)]
    pub fn set_destination(&mut self, address: impl Into<IpAddr>) -> Result<(), Error> {
        let is_final = !self.layout.is_en_route;
        self.set_address(address.into(), [v4::DESTINATION, v6::DESTINATION], is_final)
    }

    #[inline(always)]
    fn set_address(
        &mut self,
        address: IpAddr,
        [in_ipv4, in_ipv6]: [usize; 2],
        is_in_pseudo_header: bool,
    ) -> Result<(), Error> {
        let change = match (address, self.is_ipv4()) {
            (IpAddr::V4(address), true) => self.replace_in_ipv4(in_ipv4, address.octets()),
            (IpAddr::V6(address), false) => {
                replace(&mut self.bytes, self.layout.network + in_ipv6, address.octets())
            }
            _ => return Err(Error::OtherProtocol),
        };
        // ICMP for IPv4 has no pseudo-header.
        if is_in_pseudo_header && self.protocol() != ICMP {
            self.adjust_transport_checksum(change);
        }
        Ok(())
    }

    #[inline(always)]
    fn replace_in_ipv4<const N: usize>(&mut self, offset: usize, new: [u8; N]) -> Sum {
        let change = replace(&mut self.bytes, self.layout.network + offset, new);
        change.apply(&mut self.bytes, self.layout.network + v4::CHECKSUM);
        change
    }

    /// Sets IPv4's time to live, or IPv6's hop limit.
    #[inline(always)]
    pub fn set_hop_limit(&mut self, hops: u8) {
        if self.is_ipv4() {
            self.replace_in_ipv4(v4::TTL, [hops, self.bytes[self.layout.network + v4::PROTOCOL]]);
        } else {
            self.bytes[self.layout.network + v6::HOP_LIMIT] = hops;
        }
    }

    /// Takes one hop off, as a router does. Returns false, and changes nothing, if none would be left.
    #[inline(always)]
    #[must_use = "a packet without hops left must not be forwarded"]
    pub fn decrement_hop_limit(&mut self) -> bool {
        let (hops, network) = (self.hop_limit(), self.layout.network);
        if hops <= 1 {
            return false;
        }
        if self.is_ipv4() {
            self.bytes[network + v4::TTL] = hops - 1;
            // The sum has lost one in a high byte, so its complement gains it.
            let checksum = u16::from_ne_bytes(read(&self.bytes, network + v4::CHECKSUM));
            let raised = u32::from(checksum) + u32::from(u16::from_ne_bytes([1, 0]));
            let wrapped = (raised + u32::from(raised >= 0xffff)) as u16;
            write(&mut self.bytes, network + v4::CHECKSUM, wrapped.to_ne_bytes());
        } else {
            self.bytes[network + v6::HOP_LIMIT] = hops - 1;
        }
        true
    }

    /// Sets the differentiated services code point, which has six bits.
    #[inline]
    pub fn set_dscp(&mut self, dscp: u8) {
        self.set_traffic_class(dscp << 2 | self.ecn() as u8);
    }

    /// Sets the congestion bits.
    #[inline]
    pub fn set_ecn(&mut self, ecn: Ecn) {
        self.set_traffic_class(self.dscp() << 2 | ecn as u8);
    }

    /// Takes over the congestion bits of the tunnel that the packet leaves (RFC 6040, section 4.2).
    ///
    /// # Errors
    ///
    /// If the packet must be dropped, because nothing else would tell its sender of congestion.
    #[inline]
    pub fn inherit_ecn(&mut self, outer: Ecn) -> Result<(), Error> {
        match (outer, self.ecn()) {
            (Ecn::Congested, Ecn::NotCapable) => return Err(Error::Congested),
            (Ecn::Congested, Ecn::Capable0 | Ecn::Capable1) | (Ecn::Capable1, Ecn::Capable0) => {
                self.set_ecn(outer)
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn set_traffic_class(&mut self, class: u8) {
        let network = self.layout.network;
        if self.is_ipv4() {
            self.replace_in_ipv4(0, [self.bytes[network], class]);
        } else {
            let word = read_u16(&self.bytes, network) & 0xf00f | u16::from(class) << 4;
            write_u16(&mut self.bytes, network, word);
        }
    }

    /// Sets the number that the fragments of an IPv4 datagram share.
    ///
    /// # Errors
    ///
    /// If the packet is IPv6.
    #[inline]
    pub fn set_identification(&mut self, identification: u16) -> Result<(), Error> {
        self.ipv4().ok_or(Error::OtherProtocol)?;
        self.replace_in_ipv4(v4::IDENTIFICATION, identification.to_be_bytes());
        Ok(())
    }

    /// Sets the sender's TCP or UDP port.
    ///
    /// # Errors
    ///
    /// If the packet has no [`ports`](Self::ports).
    #[inline(always)]
    pub fn set_source_port(&mut self, port: u16) -> Result<(), Error> {
        self.ports().ok_or(Error::OtherProtocol)?;
        self.replace_in_transport(0, port.to_be_bytes());
        Ok(())
    }

    /// Sets the receiver's TCP or UDP port.
    ///
    /// # Errors
    ///
    /// If the packet has no [`ports`](Self::ports).
    #[inline(always)]
    pub fn set_destination_port(&mut self, port: u16) -> Result<(), Error> {
        self.ports().ok_or(Error::OtherProtocol)?;
        self.replace_in_transport(2, port.to_be_bytes());
        Ok(())
    }

    /// Sets the identifier of an ICMP echo request or reply, which a NAT treats as a port.
    ///
    /// # Errors
    ///
    /// If the packet is neither.
    #[inline]
    pub fn set_echo_identifier(&mut self, identifier: u16) -> Result<(), Error> {
        self.icmp().and_then(|icmp| icmp.echo_identifier()).ok_or(Error::OtherProtocol)?;
        self.replace_in_transport(icmp::IDENTIFIER, identifier.to_be_bytes());
        Ok(())
    }

    /// Sets TCP's sequence and acknowledgement numbers.
    ///
    /// # Errors
    ///
    /// If the packet has no [`tcp`](Self::tcp) header.
    #[inline]
    pub fn set_tcp_numbers(&mut self, sequence: u32, acknowledgement: u32) -> Result<(), Error> {
        self.tcp().ok_or(Error::OtherProtocol)?;
        self.replace_in_transport(tcp::SEQUENCE, sequence.to_be_bytes());
        self.replace_in_transport(tcp::ACKNOWLEDGEMENT, acknowledgement.to_be_bytes());
        Ok(())
    }

    #[inline(always)]
    fn replace_in_transport<const N: usize>(&mut self, offset: usize, new: [u8; N]) {
        let change = replace(&mut self.bytes, self.layout.transport + offset, new);
        self.adjust_transport_checksum(change);
    }

    /// Lets `edit` change the packet that an ICMP error [quotes](crate::Icmp::quoted), and adjusts
    /// the error's checksum for it.
    ///
    /// # Errors
    ///
    /// If the packet is no ICMP error, or does not quote sound IP headers.
    pub fn edit_quoted<T>(
        &mut self,
        edit: impl FnOnce(&mut Packet<&mut [u8]>) -> T,
    ) -> Result<T, Error> {
        self.icmp().ok_or(Error::OtherProtocol)?.quoted()?;
        let bytes = &mut self.payload_mut()[icmp::HEADER_LEN..];
        let (before, layout) = (Sum::of(bytes), Layout::of_ip(bytes, 0, Lengths::Lax)?);
        let result = edit(&mut Packet { bytes: &mut *bytes, layout });
        let change = Sum::of(bytes).minus(before);
        self.adjust_transport_checksum(change);
        Ok(result)
    }
}
