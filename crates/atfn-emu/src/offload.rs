//! Transmit offloads: checksums, segmentation and VLAN insertion.

use crate::checksum::{Sum, crc32c};
use crate::frame::{TYPE_AT, Transport, VLAN_TYPE, be16};

/// What the descriptors ask to have done to a frame.
///
/// As on silicon, the checksum fields are summed along with the rest: the driver zeroes the IPv4
/// one, and seeds the transport one with the pseudo-header, less its length when segmenting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Offload {
    pub mac_len: usize,
    pub ip_len: usize,
    pub ipv4_checksum: bool,
    pub transport: Option<Transport>,
    pub segment: Option<Segmentation>,
    pub vlan: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Segmentation {
    /// All the headers that each segment repeats.
    pub header_len: usize,
    pub mss: usize,
}

impl Offload {
    #[inline]
    pub fn is_none(&self) -> bool {
        !self.ipv4_checksum
            && self.transport.is_none()
            && self.segment.is_none()
            && self.vlan.is_none()
    }

    fn transport_at(&self) -> usize {
        self.mac_len + self.ip_len
    }

    /// Says what keeps this from being done to `frame`.
    pub fn check(&self, frame: &[u8]) -> Result<(), &'static str> {
        if frame.len() < TYPE_AT + 2 {
            return Err("the frame has no Ethernet header");
        }
        if !self.ipv4_checksum && self.transport.is_none() && self.segment.is_none() {
            return Ok(());
        }
        let headers_end = self.transport_at()
            + match self.transport {
                Some(Transport::Tcp) => 20,
                Some(Transport::Udp) => 8,
                Some(Transport::Sctp) => 12,
                None => 0,
            };
        if self.mac_len < TYPE_AT + 2 || self.ip_len < 20 || headers_end > frame.len() {
            return Err("the header lengths do not fit the frame");
        }
        if self.ipv4_checksum && frame[self.mac_len] >> 4 != 4 {
            return Err("an IPv4 checksum is asked for where there is no IPv4 header");
        }
        match (self.segment, self.transport) {
            (None, _) => Ok(()),
            (Some(Segmentation { header_len, mss }), Some(Transport::Tcp | Transport::Udp))
                if mss > 0 && (headers_end..frame.len()).contains(&header_len) =>
            {
                Ok(())
            }
            _ => Err("segmentation needs a TCP or UDP checksum, a segment size and a payload"),
        }
    }

    /// Passes each finished frame to `emit`, building it in `out`. [`Self::check`] has passed.
    pub fn apply(&self, frame: &[u8], out: &mut Vec<u8>, mut emit: impl FnMut(&mut Vec<u8>)) {
        let Some(Segmentation { header_len, mss }) = self.segment else {
            frame.clone_into(out);
            self.finish(out, Sum::default());
            return emit(out);
        };
        let (headers, payload) = frame.split_at(header_len);
        for (index, piece) in payload.chunks(mss).enumerate() {
            headers.clone_into(out);
            out.extend_from_slice(piece);
            self.adjust_headers(out, index, mss, (index + 1) * mss >= payload.len());
            let length = Sum::default().number(out.len() - self.transport_at());
            self.finish(out, length);
            emit(out);
        }
    }

    fn adjust_headers(&self, segment: &mut [u8], index: usize, mss: usize, is_last: bool) {
        const FIN_AND_PUSH: u8 = 0x09;
        const WINDOW_REDUCED: u8 = 0x80;
        let packet = &mut segment[self.mac_len..];
        if packet[0] >> 4 == 4 {
            put16(packet, 2, packet.len());
            put16(packet, 4, usize::from(be16(packet, 4)) + index);
        } else {
            put16(packet, 4, packet.len().saturating_sub(40));
        }
        let header = &mut packet[self.ip_len..];
        if self.transport == Some(Transport::Udp) {
            return put16(header, 4, header.len());
        }
        let sequence = u32::from_be_bytes(std::array::from_fn(|at| header[4 + at]));
        header[4..8].copy_from_slice(&sequence.wrapping_add((index * mss) as u32).to_be_bytes());
        if !is_last {
            header[13] &= !FIN_AND_PUSH;
        }
        if index > 0 {
            header[13] &= !WINDOW_REDUCED;
        }
    }

    fn finish(&self, frame: &mut Vec<u8>, seed: Sum) {
        if self.ipv4_checksum {
            let header = &mut frame[self.mac_len..self.transport_at()];
            let checksum = Sum::default().bytes(header).finish();
            header[10..12].copy_from_slice(&checksum);
        }
        if let Some(transport) = self.transport {
            let segment = &mut frame[self.transport_at()..];
            match (transport, seed.bytes(segment).finish()) {
                (Transport::Tcp, sum) => segment[16..18].copy_from_slice(&sum),
                (Transport::Udp, [0, 0]) => segment[6..8].fill(0xFF),
                (Transport::Udp, sum) => segment[6..8].copy_from_slice(&sum),
                (Transport::Sctp, _) => {
                    let crc = crc32c(segment);
                    segment[8..12].copy_from_slice(&crc.to_le_bytes());
                }
            }
        }
        if let Some(tag) = self.vlan {
            frame.splice(TYPE_AT..TYPE_AT, [VLAN_TYPE, tag].into_iter().flat_map(u16::to_be_bytes));
        }
    }
}

fn put16(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}
