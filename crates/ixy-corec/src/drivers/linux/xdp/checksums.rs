//! Finishes the checksums that a sender on this machine has left to its device.
//!
//! AF_XDP has no flag for such a checksum, but its field then holds the sum of the pseudo-header.

use ixy_packet::{Packet, protocol};

/// Returns whether the frame had an unfinished checksum.
pub(super) fn finish_seeded(frame: &mut [u8]) -> bool {
    let Ok(mut outer) = Packet::parse(frame) else { return false };
    // Linux computes a tunnel's own checksum for the inner packet as it will be once finished.
    let inner = outer.tunnel().and_then(|tunnel| Some(outer.inner(tunnel).ok()?.network_offset()));
    let inner = inner.and_then(|start| Packet::parse_ip(&mut outer.frame_mut()[start..]).ok());
    inner.is_some_and(|mut inner| finish(&mut inner)) | finish(&mut outer)
}

fn finish(packet: &mut Packet<&mut [u8]>) -> bool {
    let field = match packet.protocol() {
        protocol::TCP => 16..18,
        protocol::UDP => 6..8,
        _ => return false,
    };
    let Some(&[high, low]) = packet.payload().get(field.clone()) else { return false };
    if packet.seed_transport_checksum() && packet.payload()[field.clone()] == [high, low] {
        packet.fill_transport_checksum();
        // One finished checksum in 65,536 equals its seed.
        return packet.payload()[field] != [high, low];
    }
    packet.payload_mut()[field].copy_from_slice(&[high, low]);
    false
}
