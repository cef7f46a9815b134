//! Receive-side scaling: which kinds of packet are hashed, and where a hash leads.

use super::registers::{PFQF_CTL_0, PFQF_HENA, PFQF_HKEY, PFQF_HLUT, PRTQF_CTL_0};
use crate::core::Core;
use crate::frame::{Frame, Network, Transport};
use crate::rss::{Hashed, Toeplitz};

const HASHLUTSIZE_512: u32 = 1 << 16;
/// In `PRTQF_CTL_0`.
pub(super) const SYMMETRIC: u32 = 1;

#[derive(Default)]
pub(super) struct Steering {
    /// `None` since the key last changed.
    key: Option<Toeplitz>,
}

impl Steering {
    pub fn key_changed(&mut self) {
        self.key = None;
    }

    /// The frame's hash and its entry in the table, if its kind of packet is hashed.
    #[inline]
    pub fn look_up(&mut self, core: &Core, frame: &Frame<'_>) -> Option<((u32, Hashed), u16)> {
        let class = packet_class(frame)?;
        if core.regs.get(PFQF_HENA.at(class / 32)) >> (class % 32) & 1 == 0 {
            return None;
        }
        let key = self.key.get_or_insert_with(|| {
            let words = PFQF_HKEY.first(PFQF_HKEY.len).map(|offset| core.regs.get(offset));
            Toeplitz::new(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
        });
        let hashed = if frame.transport.is_some() { Hashed::Ports } else { Hashed::Addresses };
        let hash = match core.regs.get(PRTQF_CTL_0) & SYMMETRIC {
            0 => key.hash(frame, hashed == Hashed::Ports),
            _ => key.symmetric_hash(frame, hashed == Hashed::Ports),
        };
        let last = if core.regs.get(PFQF_CTL_0) & HASHLUTSIZE_512 != 0 { 511 } else { 127 };
        let entry = hash & last;
        let queue = core.regs.get(PFQF_HLUT.at(entry / 4)) >> (entry % 4 * 8) & 0x3F;
        Some(((hash, hashed), queue as u16))
    }
}

/// The frame's `i40e_filter_pctype`. A class that is switched off does not fall back on another.
#[inline]
fn packet_class(frame: &Frame<'_>) -> Option<u32> {
    let udp = match frame.network {
        Network::Other => return None,
        Network::Ipv4 => 31,
        Network::Ipv6 => 41,
    };
    let after_udp = match frame.transport {
        Some(Transport::Udp) => 0,
        Some(Transport::Tcp) => 2,
        Some(Transport::Sctp) => 3,
        None if frame.is_fragment => 5,
        None => 4,
    };
    Some(udp + after_udp)
}
