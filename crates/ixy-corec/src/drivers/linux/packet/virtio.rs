//! `struct virtio_net_hdr`, in which a packet socket describes the work left to do on a frame.

use crate::offload::{Headers, IpVersion, Transport};

const NEEDS_CHECKSUM: u8 = 1;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_UDP: u8 = 5;
const GSO_ECN: u8 = 0x80;

#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct VirtioHeader {
    flags: u8,
    gso_type: u8,
    header_len: u16,
    gso_size: u16,
    checksum_start: u16,
    checksum_offset: u16,
}

impl VirtioHeader {
    pub const LEN: usize = size_of::<Self>();

    pub fn read(bytes: &[u8; Self::LEN]) -> Self {
        let field = |at: usize| u16::from_ne_bytes([bytes[at], bytes[at + 1]]);
        Self {
            flags: bytes[0],
            gso_type: bytes[1],
            header_len: field(2),
            gso_size: field(4),
            checksum_start: field(6),
            checksum_offset: field(8),
        }
    }

    /// Asks for the TCP or UDP checksum, and for segments of `segment_size` if there is one.
    pub fn request(headers: &Headers, transport: Transport, segment_size: Option<u16>) -> Self {
        let gso_type = match (transport, headers.ip) {
            (Transport::Tcp, IpVersion::V4) => GSO_TCP_V4,
            (Transport::Tcp, IpVersion::V6) => GSO_TCP_V6,
            (Transport::Udp, _) => GSO_UDP,
        };
        Self {
            flags: NEEDS_CHECKSUM,
            gso_type: segment_size.map_or(0, |_| gso_type),
            header_len: headers.payload as u16,
            gso_size: segment_size.unwrap_or(0),
            checksum_start: headers.l4 as u16,
            checksum_offset: transport.checksum_offset() as u16,
        }
    }

    /// Where the unfinished checksum starts, and how much further its field lies.
    pub fn partial_checksum(&self) -> Option<(usize, usize)> {
        let place = (self.checksum_start.into(), self.checksum_offset.into());
        (self.flags & NEEDS_CHECKSUM != 0).then_some(place)
    }

    /// The payload of each segment, if the frame is coalesced.
    pub fn segment_size(&self) -> Option<u16> {
        (self.gso_type != 0).then_some(self.gso_size)
    }

    /// What a header's first two bytes say about that.
    pub fn is_coalesced([_, gso_type]: [u8; 2]) -> bool {
        gso_type != 0
    }

    /// Where the payload of a coalesced frame begins, or zero if this header does not tell.
    pub fn headers_len(&self, frame_byte: impl FnOnce(usize) -> u8) -> usize {
        const UDP_HEADER: usize = 8;
        const TCP_DATA_OFFSET: usize = 12;
        self.partial_checksum().map_or(0, |(start, _)| match self.gso_type {
            GSO_UDP => start + UDP_HEADER,
            _ => start + usize::from(frame_byte(start + TCP_DATA_OFFSET) >> 4) * 4,
        })
    }

    /// Whether the work is on the frame's own TCP or UDP header, rather than on one in a tunnel.
    pub fn concerns(&self, headers: &Headers) -> bool {
        let Some(transport) = headers.transport else { return false };
        let own = Self::request(headers, transport, self.segment_size());
        self.gso_type & !GSO_ECN == own.gso_type
            && self.partial_checksum().is_none_or(|place| Some(place) == own.partial_checksum())
    }
}
