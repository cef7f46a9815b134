//! The flow of a frame, in a form that fits an event and a table's key.
//!
//! This is a thin layer over [`ixy_packet`], which has the other fields. It verifies no checksum, and
//! accepts a frame whose payload is cut short.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Deref;

use ixy_packet::{Link, Packet, protocol};

use crate::Record;

/// The IP protocol number of ICMP.
pub const ICMP: u8 = protocol::ICMP;
/// The IP protocol number of TCP.
pub const TCP: u8 = protocol::TCP;
/// The IP protocol number of UDP.
pub const UDP: u8 = protocol::UDP;

/// An IPv4 or IPv6 address in 16 bytes: IPv4 is mapped, as in `::ffff:192.0.2.1`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(Rust, packed(8))]
pub struct Address(u128);

impl Address {
    const MAPPED: u128 = 0xffff << 32;

    /// The address in the standard library's form.
    #[inline]
    pub fn ip(self) -> IpAddr {
        if self.is_ipv4() {
            Ipv4Addr::from_bits(self.0 as u32).into()
        } else {
            Ipv6Addr::from_bits(self.0).into()
        }
    }

    #[inline]
    fn ipv4(bits: u32) -> Self {
        Self(Self::MAPPED | u128::from(bits))
    }

    #[inline]
    fn is_ipv4(self) -> bool {
        self.0 >> 32 == Self::MAPPED >> 32
    }

    #[inline]
    pub(crate) fn bits(self) -> u128 {
        self.0
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::ipv4(address.to_bits()),
            IpAddr::V6(address) => Self(address.to_bits()),
        }
    }
}

impl Record for Address {
    const SIZE: usize = 16;

    #[inline]
    fn write(&self, bytes: &mut [u8]) {
        self.bits().write(bytes);
    }

    #[inline]
    fn read(bytes: &[u8]) -> Option<Self> {
        Record::read(bytes).map(Self)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(formatter)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

crate::record! {
    /// One direction of a conversation. The ports are zero unless a TCP or UDP header is there.
    #[derive(Debug, Clone, Copy, Eq)]
    pub struct Flow {
        /// The sender.
        pub source: Address,
        /// The receiver.
        pub destination: Address,
        /// The sender's port.
        pub source_port: u16,
        /// The receiver's port.
        pub destination_port: u16,
        /// The IP protocol, after any extension headers.
        pub protocol: u8,
    }
}

impl Flow {
    /// The flow of a packet. `None` if its TCP or UDP header ends before the ports do, or if it is
    /// IPv6 that poses as IPv4 with a mapped address.
    #[inline(always)]
    pub fn of<B: Deref<Target = [u8]>>(packet: &Packet<B>) -> Option<Self> {
        let (source, destination): (Address, Address) =
            (packet.source().into(), packet.destination().into());
        if !packet.is_ipv4() && (source.is_ipv4() || destination.is_ipv4()) {
            return None;
        }
        let protocol = packet.protocol();
        let has_ports = matches!(protocol, TCP | UDP) && packet.transport_offset().is_some();
        let (source_port, destination_port) = if has_ports { packet.ports()? } else { (0, 0) };
        Some(Self { source, destination, source_port, destination_port, protocol })
    }

    /// The other direction.
    #[inline]
    #[must_use]
    pub fn reversed(self) -> Self {
        Self {
            source: self.destination,
            destination: self.source,
            source_port: self.destination_port,
            destination_port: self.source_port,
            protocol: self.protocol,
        }
    }

    #[inline(always)]
    fn tail(&self) -> u64 {
        u64::from(self.source_port)
            | u64::from(self.destination_port) << 16
            | u64::from(self.protocol) << 32
    }
}

/// Without branches or vector loads, which would wait for the stores that have just built the flow.
impl PartialEq for Flow {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let addresses =
            (self.source.0 ^ other.source.0) | (self.destination.0 ^ other.destination.0);
        addresses as u64 | (addresses >> 64) as u64 | (self.tail() ^ other.tail()) == 0
    }
}

impl Hash for Flow {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(self.source.0);
        hasher.write_u128(self.destination.0);
        hasher.write_u64(self.tail());
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = SocketAddr::new(self.source.ip(), self.source_port);
        let destination = SocketAddr::new(self.destination.ip(), self.destination_port);
        match self.protocol {
            TCP => write!(formatter, "tcp {source} > {destination}"),
            UDP => write!(formatter, "udp {source} > {destination}"),
            other => write!(formatter, "protocol {other} {} > {}", self.source, self.destination),
        }
    }
}

/// The flow of an IPv4 or IPv6 packet, and where its headers are in the frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Headers {
    /// Addresses, ports and protocol.
    pub flow: Flow,
    /// The offset of the IP header, behind any VLAN tags.
    pub network: usize,
    /// The offset of the transport header; `None` in a fragment other than the first.
    pub transport: Option<usize>,
    /// The offset at which the IP header says that the packet ends. It may lie beyond the frame.
    pub end: usize,
    /// Whether the packet is a fragment.
    pub fragment: bool,
}

impl Headers {
    /// Parses an Ethernet frame. `None` if it is not IP, if its headers are broken up to and
    /// including the ports, or if an IPv6 packet poses as IPv4 with a mapped address.
    // Inlined, the result stays in registers and what a program does not use is never read.
    #[inline(always)]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        with_packet(
            frame,
            #[inline(always)]
            |packet| {
                Some(Self {
                    flow: Flow::of(packet)?,
                    network: packet.network_offset(),
                    transport: packet.transport_offset(),
                    end: packet.network_offset() + packet.ip_len(),
                    fragment: packet.is_fragment(),
                })
            },
        )
    }
}

/// Lets `read` see the IP packet that directly follows a frame's Ethernet header and VLAN tags.
#[inline(always)]
pub(crate) fn with_packet<'a, T>(
    frame: &'a [u8],
    read: impl FnOnce(&Packet<&'a [u8]>) -> Option<T>,
) -> Option<T> {
    // The commonest layout gets its own copy of `read`, in which every offset is a constant.
    if let Some(packet) = Packet::plain_ipv4(frame) {
        return read(&packet);
    }
    let packet = Packet::parse_lax(frame).ok()?;
    matches!(packet.link(), Link::Ethernet | Link::Vlan).then(|| read(&packet))?
}
