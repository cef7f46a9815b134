//! Honouring a frame's request for checksums in software, for every kind of port.

use std::sync::atomic::Ordering::Relaxed;

use ixy_packet::protocol::{TCP, UDP};
use ixy_packet::{Error, Packet};

use super::state::PortState;

impl PortState {
    /// Computes the checksums that `frame` has, and counts the frame if one of them cannot be.
    pub fn fill_checksums(&self, frame: &mut [u8]) {
        let is_done = match Packet::parse(frame) {
            Ok(mut packet) => {
                packet.fill_header_checksum();
                packet.fill_transport_checksum()
                    || packet.transport_offset().is_none()
                    || !matches!(packet.protocol(), TCP | UDP)
            }
            Err(error) => error == Error::NotIp,
        };
        if !is_done {
            self.checksums_skipped.fetch_add(1, Relaxed);
        }
    }
}
