//! The Internet checksum (RFC 1071).

use super::{Headers, IpVersion, Transport, write_u16};

const IPV4_CHECKSUM: usize = 10;
const SCTP: u8 = 132;
const SCTP_CHECKSUM: usize = 8;

/// The ones' complement sum of `bytes` as big-endian words, plus `extra`.
fn sum(bytes: &[u8], extra: u64) -> u16 {
    // Byte order can be put right once, at the end; this loop vectorises.
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let word = |bytes: &[u8; 4]| u64::from(u32::from_ne_bytes(*bytes));
    let native = words.iter().map(word).sum::<u64>() + word(&last);
    fold(u64::from(u16::from_be(fold(native))) + extra)
}

fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}

/// Sums `covered`, whose checksum field holds the seed, into that field.
fn complete(covered: &mut [u8], field: usize) {
    let checksum = !sum(covered, 0);
    // To UDP, zero means "no checksum".
    let reserved = checksum == 0 && field == Transport::Udp.checksum_offset();
    write_u16(covered, field, if reserved { 0xffff } else { checksum });
}

impl Headers {
    /// The sum of the pseudo-header, not complemented, for `l4_len` bytes of TCP or UDP.
    pub fn pseudo_header_sum(&self, frame: &[u8], l4_len: usize) -> u16 {
        let addresses = match self.ip {
            IpVersion::V4 => self.l3 + 12..self.l3 + 20,
            IpVersion::V6 => self.l3 + 8..self.l3 + 40,
        };
        sum(&frame[addresses], u64::from(self.protocol) + l4_len as u64)
    }

    /// Computes the header checksum of IPv4. IPv6 has none.
    pub fn finish_ip_checksum(&self, frame: &mut [u8]) {
        if self.ip == IpVersion::V4 {
            let header = &mut frame[self.l3..self.l4];
            write_u16(header, IPV4_CHECKSUM, 0);
            complete(header, IPV4_CHECKSUM);
        }
    }

    /// Puts the pseudo-header's sum in the TCP or UDP checksum field, as NICs and Linux expect of
    /// a frame that they are to finish.
    pub fn seed_transport_checksum(&self, frame: &mut [u8]) {
        if let Some(transport) = self.transport {
            let seed = self.pseudo_header_sum(frame, self.end - self.l4);
            write_u16(frame, self.l4 + transport.checksum_offset(), seed);
        }
    }

    /// Computes the TCP or UDP checksum, whatever its field held.
    pub fn finish_transport_checksum(&self, frame: &mut [u8]) {
        if let Some(transport) = self.transport {
            self.seed_transport_checksum(frame);
            complete(&mut frame[self.l4..self.end], transport.checksum_offset());
        }
    }
}

/// Computes the IPv4, TCP and UDP checksums that the frame has. False if it is no IP packet.
pub(crate) fn finish_checksums(frame: &mut [u8]) -> bool {
    let Some(headers) = Headers::locate(frame) else { return false };
    headers.finish_ip_checksum(frame);
    headers.finish_transport_checksum(frame);
    true
}

/// Finishes a checksum that Linux left to the device, also one inside a tunnel: it covers the frame
/// from `start`, and its seeded field lies `offset` further. False if that is outside the frame.
pub(crate) fn finish_partial_checksum(frame: &mut [u8], start: usize, offset: usize) -> bool {
    let is_sctp = |headers: Headers| headers.protocol == SCTP && headers.l4 == start;
    let sctp = offset == SCTP_CHECKSUM && Headers::locate(frame).is_some_and(is_sctp);
    match frame.get_mut(start..) {
        Some(covered) if sctp && covered.len() >= offset + 4 => {
            covered[offset..offset + 4].fill(0);
            let crc = crc32c(covered);
            covered[offset..offset + 4].copy_from_slice(&crc.to_le_bytes());
        }
        Some(covered) if !sctp && covered.len() >= offset + 2 => complete(covered, offset),
        _ => return false,
    }
    true
}

/// SCTP's checksum (RFC 9260, appendix A), which Linux flags like the others.
pub(super) fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
