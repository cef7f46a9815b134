//! Honouring a frame's request for checksums in software, for every kind of port.

use std::sync::atomic::Ordering::Relaxed;

use super::state::PortState;
use crate::offload::finish_checksums;

impl PortState {
    /// Computes the checksums that `frame` has, and counts the frame if one of them cannot be.
    pub fn fill_checksums(&self, frame: &mut [u8]) {
        if !finish_checksums(frame) {
            self.checksums_skipped.fetch_add(1, Relaxed);
        }
    }
}
