//! What the trackers need of a TCP header.

use ixy_packet::tcp_flags::{ACK, FIN, RST, SYN};
use ixy_packet::{Tcp, TcpOption};

const FIXED_HEADER: usize = 20;

crate::record! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub(super) struct TcpFields {
        flags: u8,
        pub(super) window: u16,
        pub(super) sequence: u32,
        // The sequence number that follows the segment.
        pub(super) end: u32,
        pub(super) acknowledgement: u32,
    }
}

crate::record! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub(super) struct TcpOptions {
        // These three are about a SYN.
        pub(super) has_any: bool,
        pub(super) scale: Option<u8>,
        pub(super) permits_sack: bool,
        // In other segments, how many bytes past the acknowledgement the selective ones reach, and
        // by how much that may have been rounded up.
        pub(super) reach: u32,
        pub(super) rounding: u32,
        // Only the first fragment was seen, so the segment ends later than it seems to.
        pub(super) goes_on: bool,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Syn,
    SynAck,
    Fin,
    Ack,
    Reset,
}

impl TcpFields {
    #[inline(always)]
    pub(super) fn of(tcp: Tcp<'_>) -> Self {
        // ECN, PSH and URG mean nothing to the state.
        let flags = tcp.flags() & (FIN | SYN | RST | ACK);
        let len = tcp.payload_len() as u32 + u32::from(flags & SYN != 0) + u32::from(flags & FIN);
        Self {
            flags,
            window: tcp.window(),
            sequence: tcp.sequence(),
            end: tcp.sequence().wrapping_add(len),
            acknowledgement: tcp.acknowledgement(),
        }
    }

    /// `None` for flags that no TCP sends together.
    #[inline(always)]
    pub(super) fn kind(&self) -> Option<Kind> {
        if self.flags == ACK {
            return Some(Kind::Ack);
        }
        match (self.flags & !ACK, self.has_ack_flag()) {
            (SYN, false) => Some(Kind::Syn),
            (SYN, true) => Some(Kind::SynAck),
            (FIN, true) => Some(Kind::Fin),
            (RST, _) => Some(Kind::Reset),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn has_ack_flag(&self) -> bool {
        self.flags & ACK != 0
    }

    #[inline(always)]
    pub(super) fn has_syn_flag(&self) -> bool {
        self.flags & SYN != 0
    }
}

impl TcpOptions {
    #[inline(always)]
    pub(super) fn of(tcp: Tcp<'_>) -> Self {
        if tcp.header_len() == FIXED_HEADER { Self::default() } else { Self::walk(tcp) }
    }

    #[inline]
    fn walk(tcp: Tcp<'_>) -> Self {
        let is_syn = tcp.flags() & SYN != 0;
        let mut options = Self { has_any: is_syn, ..Self::default() };
        for option in tcp.options() {
            match option {
                TcpOption::WindowScale(scale) if is_syn => options.scale = Some(scale),
                TcpOption::SackPermitted => options.permits_sack = is_syn,
                TcpOption::Sack(blocks) if !is_syn => {
                    let right_edges = blocks.iter().map(|&block| u64::from_be_bytes(block) as u32);
                    let reaches = right_edges.map(|edge| edge.wrapping_sub(tcp.acknowledgement()));
                    options.reach = reaches.filter(|it| it.cast_signed() > 0).max().unwrap_or(0);
                }
                _ => {}
            }
        }
        options
    }
}
