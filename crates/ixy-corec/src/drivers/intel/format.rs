//! The two chips' 16-byte descriptors. One data path serves both, through these constants.
//!
//! Sources: DPDK's `ixgbe_adv_rx_desc` and `ixgbe_adv_tx_desc` in `base/ixgbe_type.h`, and
//! `i40e_16byte_rx_desc` and `i40e_tx_desc` in `base/i40e_type.h`.

use std::sync::atomic::AtomicU64;

use crate::buffer::status;

#[cfg(target_endian = "big")]
compile_error!("the descriptor formats assume a little-endian machine");

/// Atomic, because a device writes it, and threads that lose a claim may still be reading it.
pub(super) type Descriptor = [AtomicU64; 2];

/// In a received descriptor's second word, on both chips.
pub(super) const RX_DONE: u64 = 1 << 0;
pub(super) const RX_END_OF_PACKET: u32 = 1 << 1;

/// The headers of a frame whose checksums a chip is to fill in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub link_len: u8,
    pub ip_len: u8,
    pub transport_len: u8,
    pub is_ipv4: bool,
}

impl Shape {
    /// The transport is TCP if its header has any other length.
    pub const UDP_LEN: u8 = 8;

    fn is_tcp(self) -> bool {
        self.transport_len != Self::UDP_LEN
    }
}

/// What a chip needs in order to fill in a frame's checksums.
pub(crate) struct Offload {
    /// A descriptor that must have gone before, though not necessarily just before.
    pub context: Option<[u64; 2]>,
    /// Bits for the second word of the frame's own descriptor.
    pub command: u64,
}

/// A received descriptor is four 32-bit quarters: the RSS hash is the second, the status the third
/// and the length in the fourth.
pub(crate) trait Format: Sized + 'static {
    const RX_LEN_SHIFT: u32;
    const RX_LEN_MASK: u32;
    /// The bits of the third quarter that spoil the frame.
    const RX_ERRORS: u32;

    /// The third quarter of a transmit descriptor for a whole frame.
    const TX_COMMAND: u32;
    /// Whether the length goes there as well as into the fourth.
    const TX_LEN_TWICE: bool;
    const TX_LEN_SHIFT: u32;
    /// Asks for a write-back.
    const TX_REPORT: u64;
    /// All set in the second word by that write-back.
    const TX_DONE: u64;

    /// A frame's [`status`] word, with the chip's own end mark and errors beside it. It has no
    /// branches, so that the compiler can apply it to a whole vector of descriptors.
    fn rx_status(quarters: [u32; 4]) -> u32;

    fn offload(shape: Shape) -> Offload;

    /// The second word of a transmit descriptor.
    #[inline(always)]
    fn tx_command(len: u32) -> u64 {
        let low = Self::TX_COMMAND | if Self::TX_LEN_TWICE { len } else { 0 };
        u64::from(low) | u64::from(len) << (32 + Self::TX_LEN_SHIFT)
    }
}

/// Bits that mean in a descriptor what `meaning` does in a status word, and so can be copied.
const fn same(bits: u32, meaning: u32) -> u32 {
    assert!(bits & meaning == bits);
    bits
}

/// The 82599's advanced descriptors.
pub(crate) struct Ixgbe;

impl Ixgbe {
    const UDPCS: u32 = 1 << 4;
    const L4CS: u32 = 1 << 5;
    const IPCS: u32 = 1 << 6;
    const RXE: u32 = 1 << 29;
    const TCPE: u32 = 1 << 30;
    const IPE: u32 = 1 << 31;
    const RSS_TYPE: u32 = 0xf;
    const PACKET_TYPE_UDP: u32 = 1 << 9;

    const DTYP_CONTEXT: u32 = 2 << 20;
    const DTYP_DATA: u32 = 3 << 20;
    const EOP: u32 = 1 << 24;
    const IFCS: u32 = 1 << 25;
    const DEXT: u32 = 1 << 29;
    const TUCMD_IPV4: u32 = 1 << 10;
    const TUCMD_TCP: u32 = 1 << 11;
    const CHECK_CONTEXT: u64 = 1 << 39;
    const IXSM: u64 = 1 << 40;
    const TXSM: u64 = 1 << 41;
}

impl Format for Ixgbe {
    const RX_LEN_SHIFT: u32 = 0;
    const RX_LEN_MASK: u32 = 0xffff;
    const RX_ERRORS: u32 = Self::RXE;

    const TX_COMMAND: u32 = Self::DTYP_DATA | Self::EOP | Self::IFCS | Self::DEXT;
    const TX_LEN_TWICE: bool = true;
    const TX_LEN_SHIFT: u32 = 14;
    const TX_REPORT: u64 = 1 << 27;
    const TX_DONE: u64 = 1 << 32;

    /// Erratum: UDP that carries no checksum may be flagged (Linux `ixgbe_rx_checksum`).
    #[inline(always)]
    fn rx_status([kind, _, bits, _]: [u32; 4]) -> u32 {
        const KIND_SHIFT: u32 = 10;
        const KIND: u32 = same(Ixgbe::RSS_TYPE << KIND_SHIFT, status::HAS_HASH)
            | same(Ixgbe::PACKET_TYPE_UDP << KIND_SHIFT, status::TRANSPORT_MAY_BE_ABSENT);
        const BITS: u32 = same(Ixgbe::IPCS, status::IP_CHECKED)
            | same(Ixgbe::IPE, status::IP_BAD)
            | same(Ixgbe::L4CS, status::TRANSPORT_CHECKED)
            | same(Ixgbe::TCPE, status::TRANSPORT_BAD)
            | same(Ixgbe::UDPCS, status::TRANSPORT_MAY_BE_ABSENT);
        let bits = bits & (BITS | RX_END_OF_PACKET | Self::RX_ERRORS);
        bits | kind << KIND_SHIFT & KIND | status::RECEIVED | status::PARSED
    }

    fn offload(shape: Shape) -> Offload {
        let ipv4 = shape.is_ipv4;
        let lengths = u64::from(shape.link_len) << 9 | u64::from(shape.ip_len);
        let kind = Self::DTYP_CONTEXT
            | Self::DEXT
            | if ipv4 { Self::TUCMD_IPV4 } else { 0 }
            | if shape.is_tcp() { Self::TUCMD_TCP } else { 0 };
        let command = Self::CHECK_CONTEXT | Self::TXSM | if ipv4 { Self::IXSM } else { 0 };
        Offload { context: Some([lengths, kind.into()]), command }
    }
}

/// The X710's descriptors.
pub(crate) struct I40e;

impl I40e {
    const L3L4P: u32 = 1 << 3;
    /// FLTSTAT is 3 with a hash. Its only other value with this bit is reserved.
    const FLTSTAT_HIGH: u32 = 1 << 13;
    const IPV6EXADD: u32 = 1 << 15;
    const RXE: u32 = 1 << 19;
    const IPE: u32 = 1 << 22;
    const L4E: u32 = 1 << 23;
    const OVERSIZE: u32 = 1 << 25;
    const PPRS: u32 = 1 << 26;
    /// The first packet types of IPv4 and of IPv6. Both go on alike: fragment, other protocol, UDP,
    /// a gap, TCP, SCTP and ICMP.
    const PTYPE_IPV4: u32 = 22;
    const PTYPE_IPV6: u32 = 88;

    const EOP: u32 = 1 << 4;
    const ICRC: u32 = 1 << 6;
    const IIPT_IPV6: u64 = 1 << 9;
    const IIPT_IPV4_CHECKSUM: u64 = 3 << 9;
    const L4T_TCP: u64 = 1 << 12;
    const L4T_UDP: u64 = 3 << 12;
}

impl Format for I40e {
    const RX_LEN_SHIFT: u32 = 6;
    const RX_LEN_MASK: u32 = 0x3fff;
    const RX_ERRORS: u32 = Self::RXE | Self::OVERSIZE;

    const TX_COMMAND: u32 = Self::EOP | Self::ICRC;
    const TX_LEN_TWICE: bool = false;
    const TX_LEN_SHIFT: u32 = 2;
    const TX_REPORT: u64 = 1 << 5;
    const TX_DONE: u64 = 0xf;

    /// As Linux's `i40e_rx_checksum`, for the packet types that are no tunnels.
    #[inline(always)]
    fn rx_status([_, _, bits, last]: [u32; 4]) -> u32 {
        const BITS: u32 = same(I40e::L3L4P, status::PARSED)
            | same(I40e::PPRS, status::MISPARSED)
            | same(I40e::FLTSTAT_HIGH, status::HAS_HASH)
            | same(I40e::IPE, status::IP_BAD)
            | same(I40e::L4E, status::TRANSPORT_BAD)
            | same(I40e::IPV6EXADD, status::TRANSPORT_MISCHECKED);
        // A table has what is checked in each packet type, and a shift looks a type up.
        const IP: u32 = status::IP_CHECKED;
        const TRANSPORT: u32 = status::TRANSPORT_CHECKED;
        const IPV4: u32 = table([IP, IP, IP | TRANSPORT, IP, IP | TRANSPORT, IP, IP]);
        const IPV6: u32 = table([0, 0, TRANSPORT, 0, TRANSPORT, 0, 0]);
        const fn table([a, b, c, d, e, f, g]: [u32; 7]) -> u32 {
            const { assert!(IP == TRANSPORT << 1) };
            a | b << 2 | c << 4 | d << 6 | e << 8 | f << 10 | g << 12
        }

        let packet_type = (last & 0x3f) << 2 | bits >> 30;
        let look_up = |table: u32, first: u32| {
            table.checked_shr(packet_type.wrapping_sub(first).wrapping_mul(2)).unwrap_or(0)
        };
        let checked = look_up(IPV4, Self::PTYPE_IPV4) | look_up(IPV6, Self::PTYPE_IPV6);
        let bits = bits & (BITS | RX_END_OF_PACKET | Self::RX_ERRORS);
        bits | checked & (IP | TRANSPORT) | status::RECEIVED
    }

    fn offload(shape: Shape) -> Offload {
        let lengths = u64::from(shape.link_len / 2) << 16
            | u64::from(shape.ip_len / 4) << 23
            | u64::from(shape.transport_len / 4) << 30;
        let ip = if shape.is_ipv4 { Self::IIPT_IPV4_CHECKSUM } else { Self::IIPT_IPV6 };
        let transport = if shape.is_tcp() { Self::L4T_TCP } else { Self::L4T_UDP };
        Offload { context: None, command: lengths | ip | transport }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_x710_vouches_only_for_the_checksums_that_a_packet_type_has() {
        for packet_type in 0..256 {
            let status = I40e::rx_status([0, 0, packet_type << 30, packet_type >> 2 | 60 << 6]);
            let checked =
                [status::IP_CHECKED, status::TRANSPORT_CHECKED].map(|bit| status & bit != 0);
            let expected =
                [matches!(packet_type, 22..=28), matches!(packet_type, 24 | 26 | 90 | 92)];
            assert_eq!(checked, expected, "packet type {packet_type}");
        }
    }
}
