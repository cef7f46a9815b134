//! Just enough header parsing to take an event from a frame.
//!
//! This runs for every packet before its events can be published, so it reads only what programs
//! need. It verifies no checksum, and accepts a frame whose payload is cut short.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::Record;

/// The IP protocol number of ICMP.
pub const ICMP: u8 = 1;
/// The IP protocol number of TCP.
pub const TCP: u8 = 6;
/// The IP protocol number of UDP.
pub const UDP: u8 = 17;

const ETHER_TYPE_AT: usize = 12;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];
const IPV6_HEADER: usize = 40;
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const DESTINATION_OPTIONS: u8 = 60;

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
        // The commonest case has a copy of its own, in which every offset is a constant.
        let mut headers = if field::<u16>(frame, ETHER_TYPE_AT)? == IPV4 {
            Self::ipv4(frame, ETHER_TYPE_AT + 2)?
        } else {
            Self::behind_tags(frame)?
        };
        if let (Some(at), TCP | UDP) = (headers.transport, headers.flow.protocol) {
            (headers.flow.source_port, headers.flow.destination_port) =
                field(frame, at).filter(|_| at + 4 <= headers.end)?;
        }
        Some(headers)
    }

    #[inline(always)]
    fn behind_tags(frame: &[u8]) -> Option<Self> {
        let mut at = ETHER_TYPE_AT;
        loop {
            match field(frame, at)? {
                IPV4 => return Self::ipv4(frame, at + 2),
                IPV6 => return Self::ipv6(frame, at + 2),
                tag if VLAN_TAGS.contains(&tag) => at += 4,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn ipv4(frame: &[u8], network: usize) -> Option<Self> {
        let header: &[u8; 20] = frame.get(network..)?.first_chunk()?;
        let header_length = usize::from(header[0] & 0xf) * 4;
        let length = stated_length(field(header, 2)?, frame.len() - network);
        if header[0] >> 4 != 4 || header_length < header.len() || length < header_length {
            return None;
        }
        let fragmentation: u16 = field(header, 6)?;
        let address = |at| field(header, at).map(Address::ipv4);
        Some(Self {
            flow: portless(address(12)?, address(16)?, header[9]),
            network,
            transport: (fragmentation & 0x1fff == 0).then_some(network + header_length),
            end: network + length,
            fragment: fragmentation & 0x3fff != 0,
        })
    }

    #[inline(always)]
    fn ipv6(frame: &[u8], network: usize) -> Option<Self> {
        let header: &[u8; IPV6_HEADER] = frame.get(network..)?.first_chunk()?;
        let (source, destination): (Address, Address) = field(header, 8)?;
        if header[0] >> 4 != 6 || source.is_ipv4() || destination.is_ipv4() {
            return None;
        }
        let mut at = network + IPV6_HEADER;
        let end = at + stated_length(field(header, 4)?, frame.len() - at);
        let (mut protocol, mut fragment, mut first) = (header[6], false, true);
        while first {
            let length = match protocol {
                HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => {
                    8 + 8 * usize::from(*frame.get(at + 1)?)
                }
                AUTHENTICATION => 8 + 4 * usize::from(*frame.get(at + 1)?),
                FRAGMENT => {
                    let fragmentation: u16 = field(frame, at + 2)?;
                    fragment |= fragmentation & 0xfff9 != 0;
                    first = fragmentation >> 3 == 0;
                    8
                }
                _ => break,
            };
            protocol = frame[at];
            at += length;
        }
        let flow = portless(source, destination, protocol);
        (at <= end).then_some(Self { flow, network, transport: first.then_some(at), end, fragment })
    }
}

/// Segmentation offload and jumbograms leave a length of zero, meaning the rest of the frame.
#[inline]
fn stated_length(field: u16, rest: usize) -> usize {
    if field == 0 { rest } else { field.into() }
}

#[inline]
fn portless(source: Address, destination: Address, protocol: u8) -> Flow {
    Flow { source, destination, source_port: 0, destination_port: 0, protocol }
}

#[inline]
pub(crate) fn field<R: Record>(bytes: &[u8], at: usize) -> Option<R> {
    R::read(bytes.get(at..at + R::SIZE)?)
}
