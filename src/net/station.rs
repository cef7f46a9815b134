//! Addresses on links, and how far they reach.

use std::net::{IpAddr, Ipv6Addr};

use crate::MacAddress;

/// An IP address on the link of one port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Station {
    /// The index of the port.
    pub port: usize,
    /// The address.
    pub address: IpAddr,
}

/// Whether packets from or to `address` may leave their link (RFC 1812, 5.3.7; RFC 4291, 2.5).
///
/// Unspecified, loopback, link-local, multicast and broadcast addresses may not.
#[inline(always)]
pub fn is_routable(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            FIRST_BYTE_IS_ROUTABLE[usize::from(first)] || (first == 169 && second != 254)
        }
        IpAddr::V6(address) => {
            let [first, second, ..] = address.octets();
            matches!(first, 1..=0xfd)
                || (address.to_bits() > 1 && u16::from_be_bytes([first, second]) < 0xfe80)
                || (first == 0xfe && second >= 0xc0)
        }
    }
}

/// One load settles nearly every IPv4 address.
const FIRST_BYTE_IS_ROUTABLE: &[bool; 256] = &{
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = !matches!(byte, 0 | 127 | 169 | 224..);
        byte += 1;
    }
    table
};

/// Whether `address` is one that each link has for itself.
pub(super) fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// The modified EUI-64 address of RFC 4291, appendix A.
pub(super) fn link_local(MacAddress([a, b, c, d, e, f]): MacAddress) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

/// An address of either version, from the top bit down.
#[inline(always)]
pub(super) fn left_aligned(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub(super) fn is_group(mac: [u8; 6]) -> bool {
    mac[0] & 1 != 0
}
