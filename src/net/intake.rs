//! The fast form of a host's checks on what it receives.

use std::ops::Deref;

use ixy_packet::{Link, Packet};

use super::station::is_routable;
use crate::{Checksum, MacAddress};

/// The checks of [`Host::admit`](super::Host::admit) for the frames of one batch.
#[derive(Debug, Clone, Copy)]
pub struct Intake {
    /// A frame's first eight bytes must equal these where `mask` has a bit.
    wanted: u64,
    mask: u64,
}

impl Intake {
    pub(super) fn new(MacAddress([a, b, c, d, e, f]): MacAddress, is_promiscuous: bool) -> Self {
        // To a promiscuous host only the group bit matters.
        let (wanted, mask) = match is_promiscuous {
            true => (0, 1),
            false => (u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), (1 << 48) - 1),
        };
        Self { wanted, mask }
    }

    #[inline(always)]
    pub(super) fn is_addressed(self, frame: &[u8]) -> bool {
        frame
            .first_chunk()
            .is_some_and(|&start| u64::from_le_bytes(start) & self.mask == self.wanted)
    }

    /// Whether the packet is for the port's Ethernet address, is untagged, has a sound header, and
    /// has addresses that may leave a link. If not, it needs [`admit`](super::Host::admit).
    ///
    /// `checksum` is the frame's [`ip_checksum`](crate::Frame::ip_checksum), which spares the sum.
    #[inline(always)]
    pub fn passes(self, packet: &Packet<impl Deref<Target = [u8]>>, checksum: Checksum) -> bool {
        packet.link() == Link::Ethernet
            && self.is_addressed(packet.frame())
            && (checksum == Checksum::Good || packet.header_checksum_is_valid())
            && is_routable(packet.source())
            && is_routable(packet.destination())
    }
}
