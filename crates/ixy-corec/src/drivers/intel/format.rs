//! The two chips' 16-byte descriptors. One data path serves both, through these constants.
//!
//! Sources: DPDK's `ixgbe_adv_rx_desc` and `ixgbe_adv_tx_desc` in `base/ixgbe_type.h`, and
//! `i40e_16byte_rx_desc` and `i40e_tx_desc` in `base/i40e_type.h`.

use std::sync::atomic::AtomicU64;

use crate::Checksum;
use crate::buffer::status::{self, Decoder, Findings};
use crate::offload::{Headers, IpVersion, Transport};

#[cfg(target_endian = "big")]
compile_error!("the descriptor formats assume a little-endian machine");

/// Atomic, because a device writes it, and threads that lose a claim may still be reading it.
pub(super) type Descriptor = [AtomicU64; 2];

/// In a received descriptor's second word, on both chips.
pub(super) const RX_DONE: u64 = 1 << 0;
pub(super) const RX_END_OF_PACKET: u32 = 1 << 1;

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
    /// The chip's mark in a frame's status.
    const SOURCE: u32;
    const DECODER: &'static Decoder = &(decode::<Self> as Decoder);

    const RX_LEN_SHIFT: u32;
    const RX_LEN_MASK: u32;
    /// The bits of the third quarter that a frame's status keeps.
    const RX_STATUS: u32;
    /// Those of them that spoil the frame.
    const RX_ERRORS: u32;
    /// The status also keeps the low bits of one more quarter, moved to where it has room.
    const RX_TYPE_QUARTER: usize;
    const RX_TYPE_MASK: u32;
    const RX_TYPE_SHIFT: u32;

    /// The third quarter of a transmit descriptor for a whole frame.
    const TX_COMMAND: u32;
    /// Whether the length goes there as well as into the fourth.
    const TX_LEN_TWICE: bool;
    const TX_LEN_SHIFT: u32;
    /// Asks for a write-back.
    const TX_REPORT: u64;
    /// All set in the second word by that write-back.
    const TX_DONE: u64;

    fn has_hash(status: u32) -> bool;

    /// The IP header's and the transport's.
    fn checksums(status: u32) -> (Checksum, Checksum);

    fn offload(headers: &Headers, transport: Transport) -> Offload;

    /// The second word of a transmit descriptor.
    #[inline(always)]
    fn tx_command(len: u32) -> u64 {
        let low = Self::TX_COMMAND | if Self::TX_LEN_TWICE { len } else { 0 };
        u64::from(low) | u64::from(len) << (32 + Self::TX_LEN_SHIFT)
    }
}

fn decode<F: Format>(status: u32) -> Findings {
    let (ip, transport) = F::checksums(status);
    Findings { has_hash: F::has_hash(status), ip, transport }
}

fn checksum(checked: bool, bad: bool) -> Checksum {
    match (checked, bad) {
        (false, _) => Checksum::Unknown,
        (true, false) => Checksum::Good,
        (true, true) => Checksum::Bad,
    }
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
    const SOURCE: u32 = status::format(2);

    const RX_LEN_SHIFT: u32 = 0;
    const RX_LEN_MASK: u32 = 0xffff;
    const RX_STATUS: u32 = RX_END_OF_PACKET
        | Self::UDPCS
        | Self::L4CS
        | Self::IPCS
        | Self::RXE
        | Self::TCPE
        | Self::IPE;
    const RX_ERRORS: u32 = Self::RXE;
    const RX_TYPE_QUARTER: usize = 0;
    const RX_TYPE_MASK: u32 = Self::RSS_TYPE | Self::PACKET_TYPE_UDP;
    const RX_TYPE_SHIFT: u32 = 19;

    const TX_COMMAND: u32 = Self::DTYP_DATA | Self::EOP | Self::IFCS | Self::DEXT;
    const TX_LEN_TWICE: bool = true;
    const TX_LEN_SHIFT: u32 = 14;
    const TX_REPORT: u64 = 1 << 27;
    const TX_DONE: u64 = 1 << 32;

    #[inline]
    fn has_hash(status: u32) -> bool {
        status >> Self::RX_TYPE_SHIFT & Self::RSS_TYPE != 0
    }

    #[inline]
    fn checksums(status: u32) -> (Checksum, Checksum) {
        let has = |bits: u32| status & bits != 0;
        // Erratum: UDP that carries no checksum may be flagged (Linux `ixgbe_rx_checksum`).
        let udp = has(Self::UDPCS | Self::PACKET_TYPE_UDP << Self::RX_TYPE_SHIFT);
        let checked = has(Self::L4CS) && !(udp && has(Self::TCPE));
        (checksum(has(Self::IPCS), has(Self::IPE)), checksum(checked, has(Self::TCPE)))
    }

    fn offload(headers: &Headers, transport: Transport) -> Offload {
        let ipv4 = headers.ip == IpVersion::V4;
        let lengths = (headers.l3 << 9 | (headers.l4 - headers.l3)) as u64;
        let kind = Self::DTYP_CONTEXT
            | Self::DEXT
            | if ipv4 { Self::TUCMD_IPV4 } else { 0 }
            | if transport == Transport::Tcp { Self::TUCMD_TCP } else { 0 };
        let command = Self::CHECK_CONTEXT | Self::TXSM | if ipv4 { Self::IXSM } else { 0 };
        Offload { context: Some([lengths, kind.into()]), command }
    }
}

/// The X710's descriptors.
pub(crate) struct I40e;

impl I40e {
    const L3L4P: u32 = 1 << 3;
    const FLTSTAT_RSS: u32 = 3 << 12;
    const IPV6EXADD: u32 = 1 << 15;
    const RXE: u32 = 1 << 19;
    const IPE: u32 = 1 << 22;
    const L4E: u32 = 1 << 23;
    const OVERSIZE: u32 = 1 << 25;
    const PPRS: u32 = 1 << 26;
    const PTYPE_LOW: u32 = 3 << 30;

    const EOP: u32 = 1 << 4;
    const ICRC: u32 = 1 << 6;
    const IIPT_IPV6: u64 = 1 << 9;
    const IIPT_IPV4_CHECKSUM: u64 = 3 << 9;
    const L4T_TCP: u64 = 1 << 12;
    const L4T_UDP: u64 = 3 << 12;
}

impl Format for I40e {
    const SOURCE: u32 = status::format(3);

    const RX_LEN_SHIFT: u32 = 6;
    const RX_LEN_MASK: u32 = 0x3fff;
    const RX_STATUS: u32 = RX_END_OF_PACKET
        | Self::L3L4P
        | Self::FLTSTAT_RSS
        | Self::IPV6EXADD
        | Self::RX_ERRORS
        | Self::IPE
        | Self::L4E
        | Self::PPRS
        | Self::PTYPE_LOW;
    const RX_ERRORS: u32 = Self::RXE | Self::OVERSIZE;
    const RX_TYPE_QUARTER: usize = 3;
    const RX_TYPE_MASK: u32 = 0x3f;
    const RX_TYPE_SHIFT: u32 = 4;

    const TX_COMMAND: u32 = Self::EOP | Self::ICRC;
    const TX_LEN_TWICE: bool = false;
    const TX_LEN_SHIFT: u32 = 2;
    const TX_REPORT: u64 = 1 << 5;
    const TX_DONE: u64 = 0xf;

    #[inline]
    fn has_hash(status: u32) -> bool {
        status & Self::FLTSTAT_RSS == Self::FLTSTAT_RSS
    }

    /// As Linux's `i40e_rx_checksum`, for the packet types that are no tunnels.
    #[inline]
    fn checksums(status: u32) -> (Checksum, Checksum) {
        let has = |bits: u32| status & bits != 0;
        let packet_type = (status >> Self::RX_TYPE_SHIFT & Self::RX_TYPE_MASK) << 2 | status >> 30;
        let parsed = has(Self::L3L4P) && !has(Self::PPRS);
        let ipv4 = matches!(packet_type, 22..=28);
        let transport = matches!(packet_type, 24 | 26 | 90 | 92) && !has(Self::IPV6EXADD);
        (checksum(parsed && ipv4, has(Self::IPE)), checksum(parsed && transport, has(Self::L4E)))
    }

    fn offload(headers: &Headers, transport: Transport) -> Offload {
        let Headers { l3, l4, payload, .. } = *headers;
        let lengths = ((l3 / 2) << 16 | ((l4 - l3) / 4) << 23 | ((payload - l4) / 4) << 30) as u64;
        let ip =
            if headers.ip == IpVersion::V4 { Self::IIPT_IPV4_CHECKSUM } else { Self::IIPT_IPV6 };
        let transport = if transport == Transport::Tcp { Self::L4T_TCP } else { Self::L4T_UDP };
        Offload { context: None, command: lengths | ip | transport }
    }
}
