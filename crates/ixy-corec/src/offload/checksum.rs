//! Finishing what a handler, or a sender on this machine, has left to the device.

use ixy_packet::protocol::{SCTP, TCP, UDP};
use ixy_packet::{Error, Packet, checksum};

// Where the checksum lies in these protocols' headers.
const UDP_CHECKSUM: usize = 6;
const SCTP_CHECKSUM: usize = 8;

/// Computes the checksums that `frame` has. False if one of them cannot be, as in a first fragment.
pub(crate) fn finish_checksums(frame: &mut [u8]) -> bool {
    match Packet::parse(frame) {
        Ok(mut packet) => {
            packet.fill_header_checksum();
            packet.fill_transport_checksum()
                || packet.transport_offset().is_none()
                || !matches!(packet.protocol(), TCP | UDP)
        }
        Err(error) => error == Error::NotIp,
    }
}

/// Finishes a checksum that Linux left to the device, also one inside a tunnel: it covers the frame
/// from `start`, and its seeded field lies `offset` further. False if that is outside the frame.
pub(crate) fn finish_partial_checksum(frame: &mut [u8], start: usize, offset: usize) -> bool {
    let is_sctp = offset == SCTP_CHECKSUM
        && Packet::parse(&*frame)
            .is_ok_and(|it| it.protocol() == SCTP && it.transport_offset() == Some(start));
    match frame.get_mut(start..) {
        Some(covered) if is_sctp && covered.len() >= offset + 4 => {
            covered[offset..offset + 4].fill(0);
            let crc = crc32c(covered);
            covered[offset..offset + 4].copy_from_slice(&crc.to_le_bytes());
        }
        Some(covered) if !is_sctp && covered.len() >= offset + 2 => {
            let sum = match checksum::of(covered) {
                // To UDP, zero means "no checksum".
                0 if offset == UDP_CHECKSUM => 0xffff,
                sum => sum,
            };
            covered[offset..offset + 2].copy_from_slice(&sum.to_be_bytes());
        }
        _ => return false,
    }
    true
}

/// SCTP's checksum (RFC 9260, appendix A), which Linux flags like the others.
fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;

    use super::*;

    const UDP_START: usize = 54;

    fn datagram(payload: &[u8]) -> Vec<u8> {
        let (ip, mut frame) =
            (PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 9), vec![]);
        ip.udp(5, 6).write(&mut frame, payload).unwrap();
        frame
    }

    #[test]
    fn a_seeded_checksum_is_finished_and_is_never_zero_for_udp() {
        let field = UDP_START + UDP_CHECKSUM..UDP_START + 8;
        let sums_to_zero = datagram(&datagram(&[0, 0])[field.clone()]);
        assert_eq!(sums_to_zero[field], [0xff; 2]);
        for expected in [sums_to_zero, datagram(&[]), datagram(&[7; 333])] {
            let mut frame = expected.clone();
            Packet::parse(&mut frame[..]).unwrap().seed_transport_checksum();
            assert_ne!(frame, expected);
            assert!(finish_partial_checksum(&mut frame, UDP_START, UDP_CHECKSUM));
            assert_eq!(frame, expected);
        }
    }

    #[test]
    fn a_field_outside_the_frame_is_refused() {
        let mut frame = datagram(&[7; 10]);
        for (start, offset) in (0..100).flat_map(|start| (0..20).map(move |offset| (start, offset)))
        {
            let is_inside = start + offset + 2 <= frame.len();
            assert_eq!(finish_partial_checksum(&mut frame.clone(), start, offset), is_inside);
        }
        assert!(!finish_checksums(&mut frame[..UDP_START]));
    }

    #[test]
    fn crc32c_matches_its_check_value() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    }
}
