//! The fields that a router reads and changes in an Ethernet frame.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ixy_nf::MacAddress;

pub const ETHERNET_LEN: usize = 14;
pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const ARP: [u8; 2] = [0x08, 0x06];
pub const IPV6: [u8; 2] = [0x86, 0xdd];

const IPV4_LEN: usize = 20;
const IPV4_TTL: usize = 8;
const IPV4_CHECKSUM: usize = 10;
const IPV6_LEN: usize = 40;
const IPV6_HOP_LIMIT: usize = 7;

/// An IP address on the link of one port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Station {
    pub port: u8,
    pub address: IpAddr,
}

/// An IP packet whose header is sound, and which is all there.
#[derive(Debug, Clone, Copy)]
pub struct Packet<'a> {
    /// The Ethernet source.
    pub previous_hop: MacAddress,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub hops_left: u8,
    /// From the IP header on, without the frame's padding.
    pub bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The error is the cause under which to drop the frame.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Result<Self, &'static str> {
        let (ethernet, ip) = frame.split_first_chunk::<ETHERNET_LEN>().ok_or("truncated")?;
        let previous_hop = MacAddress(field(ethernet, 6));
        match field(ethernet, 12) {
            IPV4 => Self::ipv4(previous_hop, ip),
            IPV6 => Self::ipv6(previous_hop, ip),
            _ => Err("not_ip"),
        }
    }

    #[inline]
    fn ipv4(previous_hop: MacAddress, ip: &'a [u8]) -> Result<Self, &'static str> {
        let header = ip.first_chunk::<IPV4_LEN>().ok_or("truncated")?;
        let header_len = usize::from(header[0] & 0xf) * 4;
        let len = usize::from(u16::from_be_bytes(field(header, 2)));
        if header[0] >> 4 != 4 || header_len < IPV4_LEN || len < header_len {
            return Err("malformed");
        }
        let bytes = ip.get(..len).ok_or("truncated")?;
        // The ones' complement sum is the sum modulo 0xffff, in either byte order.
        if !(sum(header) + sum(&bytes[IPV4_LEN..header_len])).is_multiple_of(0xffff) {
            return Err("bad_checksum");
        }
        let [source, destination] =
            [12, 16].map(|at| Ipv4Addr::from(field::<4>(header, at)).into());
        Ok(Self { previous_hop, source, destination, hops_left: header[IPV4_TTL], bytes })
    }

    #[inline]
    fn ipv6(previous_hop: MacAddress, ip: &'a [u8]) -> Result<Self, &'static str> {
        let header = ip.first_chunk::<IPV6_LEN>().ok_or("truncated")?;
        if header[0] >> 4 != 6 {
            return Err("malformed");
        }
        let len = IPV6_LEN + usize::from(u16::from_be_bytes(field(header, 4)));
        let bytes = ip.get(..len).ok_or("truncated")?;
        let [source, destination] =
            [8, 24].map(|at| Ipv6Addr::from(field::<16>(header, at)).into());
        Ok(Self { previous_hop, source, destination, hops_left: header[IPV6_HOP_LIMIT], bytes })
    }
}

/// Where a frame is going, if it proves to be a [`Packet`].
#[inline]
pub fn likely_destination(frame: &[u8]) -> Option<IpAddr> {
    let (ethernet, ip) = frame.split_first_chunk::<ETHERNET_LEN>()?;
    match field(ethernet, 12) {
        IPV4 => Some(field::<4>(ip.first_chunk::<IPV4_LEN>()?, 16).into()),
        IPV6 => Some(field::<16>(ip.first_chunk::<IPV6_LEN>()?, 24).into()),
        _ => None,
    }
}

/// The `N` bytes from `start`, which the caller knows to be there.
#[inline]
pub fn field<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
    bytes[start..start + N].try_into().expect("the range has that length")
}

#[inline]
fn sum(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().map(|&word| u64::from(u32::from_ne_bytes(word))).sum()
}

/// Readdresses the frame of a [`Packet`] that has hops left, and takes one off.
#[inline]
pub fn pass_on(frame: &mut [u8], from: MacAddress, to: MacAddress) {
    let (ethernet, ip) = frame.split_at_mut(ETHERNET_LEN);
    ethernet[..6].copy_from_slice(&to.0);
    ethernet[6..12].copy_from_slice(&from.0);
    if ethernet[12..] == IPV6 {
        ip[IPV6_HOP_LIMIT] -= 1;
        return;
    }
    ip[IPV4_TTL] -= 1;
    // RFC 1624, equation 3, for a word that has become 0x100 less.
    let (sum, carry) = (!u16::from_be_bytes(field(ip, IPV4_CHECKSUM))).overflowing_add(!0x100);
    let checksum = !(sum + u16::from(carry));
    ip[IPV4_CHECKSUM..][..2].copy_from_slice(&checksum.to_be_bytes());
}

/// Whether packets from or to `address` may leave their link (RFC 1812, 5.3.7; RFC 4291, 2.5).
#[inline]
pub fn is_routable(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => !matches!(v4.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]),
        IpAddr::V6(v6) => v6.to_bits() > 1 && !v6.is_multicast() && !v6.is_unicast_link_local(),
    }
}

/// Whether `address` is in fe80::/10, which each link has for itself.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

#[inline]
pub fn is_group(mac: MacAddress) -> bool {
    mac.0[0] & 1 != 0
}
