//! The event of the TCP tracker. Its encoding is part of the sequencer's wire format.

use super::tcp_fields::{TcpFields, TcpOptions};
use crate::packet::{Flow, with_packet};

crate::record! {
    /// The event of [`Conntrack`](super::Conntrack): a TCP segment's flow, flags, numbers and window.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Segment {
        pub(super) flow: Flow,
        pub(super) tcp: TcpFields,
        // In a SYN, the window scale. In other segments, how far selective acknowledgements reach.
        option: Option<u8>,
    }
}

impl Segment {
    /// Fragments have no event: their sequence numbers are unknown without reassembly.
    #[inline(always)]
    pub(super) fn parse(frame: &[u8]) -> Option<Self> {
        with_packet(
            frame,
            #[inline(always)]
            |packet| {
                let tcp = packet.tcp().filter(|_| !packet.is_fragment())?;
                let TcpOptions { scale, reach, .. } = TcpOptions::of(tcp);
                let option = scale.or_else(|| (reach > 0).then(|| shrink(reach)));
                Some(Self { flow: Flow::of(packet)?, tcp: TcpFields::of(tcp), option })
            },
        )
    }

    /// The options, as far as one byte tells. Every SYN is taken to permit selective acknowledgements.
    #[inline(always)]
    pub(super) fn options(&self) -> TcpOptions {
        let none = TcpOptions { permits_sack: true, ..TcpOptions::default() };
        match self.option {
            None => none,
            scale if self.tcp.has_syn_flag() => TcpOptions { has_any: true, scale, ..none },
            Some(shrunk) => {
                let (reach, least) = (expand(shrunk), shrunk.checked_sub(1).map_or(0, expand) + 1);
                TcpOptions { reach, rounding: reach.saturating_sub(least), ..none }
            }
        }
    }
}

/// Five bits of exponent and three of mantissa. It is rounded up, so that the window is never smaller
/// than Linux's.
fn shrink(bytes: u32) -> u8 {
    let exponent = bytes.max(8).ilog2() - 3;
    (8 * exponent + bytes.max(8).div_ceil(1 << exponent) - 8) as u8
}

#[inline]
fn expand(shrunk: u8) -> u32 {
    (u64::from(8 + (shrunk & 7)) << (shrunk >> 3)).min(1 << 31) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reach_is_rounded_up_by_at_most_an_eighth() {
        for bytes in (9..5000).chain([1 << 30, (1 << 30) + 1, i32::MAX as u32]) {
            assert!((bytes..=bytes + bytes / 8).contains(&expand(shrink(bytes))), "{bytes}");
            assert!(expand(shrink(bytes) - 1) < bytes, "{bytes}");
        }
    }
}
