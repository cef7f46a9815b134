//! `struct virtio_net_hdr`, in the machine's byte order.

use ixy_packet::{Link, Packet, Tunnel, protocol};

const NEEDS_CHECKSUM: u8 = 1;
const CHECKSUM_VALID: u8 = 2;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_UDP: u8 = 5;
const GSO_ECN: u8 = 0x80;

// Where its 16-bit fields lie, behind the flags and the kind of segmentation.
const HEADERS_LEN: usize = 2;
const SEGMENT_SIZE: usize = 4;
const CHECKSUM_START: usize = 6;
const CHECKSUM_OFFSET: usize = 8;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct VirtioHeader(pub [u8; Self::LEN]);

/// A TCP or UDP header that the kernel can work on.
#[derive(Clone, Copy)]
pub(super) struct Transport {
    start: usize,
    /// Where its payload starts.
    pub end: usize,
    checksum_offset: usize,
    gso_type: u8,
}

impl Transport {
    fn of(packet: &Packet<&[u8]>) -> Option<Self> {
        let start = packet.transport_offset().filter(|_| !packet.is_fragment())?;
        let (len, checksum_offset, gso_type) = match packet.protocol() {
            protocol::TCP if packet.is_ipv4() => (packet.tcp()?.header_len(), 16, GSO_TCP_V4),
            protocol::TCP => (packet.tcp()?.header_len(), 16, GSO_TCP_V6),
            _ => packet.udp().map(|_| (8, 6, GSO_UDP))?,
        };
        Some(Self { start, end: start + len, checksum_offset, gso_type })
    }

    /// That of a packet with which every device can be trusted: one without PPPoE, MPLS or IPv6
    /// extension headers.
    pub fn of_plain(packet: &Packet<&[u8]>) -> Option<Self> {
        let is_direct = |it: &Self| packet.is_ipv4() || it.start == packet.network_offset() + 40;
        let is_bare = matches!(packet.link(), Link::Ethernet | Link::Vlan);
        Self::of(packet).filter(|it| is_bare && is_direct(it))
    }

    pub fn is_tcp(self) -> bool {
        self.gso_type != GSO_UDP
    }
}

impl VirtioHeader {
    pub const LEN: usize = 10;

    /// Asks for the checksum, and for segments of `segment_size` if there is one.
    pub(super) fn request(transport: Transport, segment_size: Option<usize>) -> Self {
        let mut header = [0; Self::LEN];
        (header[0], header[1]) = (NEEDS_CHECKSUM, segment_size.map_or(0, |_| transport.gso_type));
        for (at, value) in [
            (HEADERS_LEN, transport.end),
            (SEGMENT_SIZE, segment_size.unwrap_or(0)),
            (CHECKSUM_START, transport.start),
            (CHECKSUM_OFFSET, transport.checksum_offset),
        ] {
            header[at..at + 2].copy_from_slice(&(value as u16).to_ne_bytes());
        }
        Self(header)
    }

    fn field(&self, at: usize) -> usize {
        u16::from_ne_bytes([self.0[at], self.0[at + 1]]).into()
    }

    /// Whether the header that begins with these two bytes belongs to a coalesced frame.
    pub(super) fn is_coalesced([_, gso_type]: [u8; 2]) -> bool {
        gso_type != 0
    }

    /// An unfinished checksum means that the frame has not been on a wire.
    pub(super) fn vouches_for_checksum(&self) -> bool {
        self.0[0] & (NEEDS_CHECKSUM | CHECKSUM_VALID) != 0
    }

    /// Where the unfinished checksum starts, and how much further its field lies.
    pub(super) fn partial_checksum(&self) -> Option<(usize, usize)> {
        let place = (self.field(CHECKSUM_START), self.field(CHECKSUM_OFFSET));
        (self.0[0] & NEEDS_CHECKSUM != 0).then_some(place)
    }

    /// The payload of each segment, if the frame is coalesced.
    pub(super) fn segment_size(&self) -> Option<usize> {
        (self.0[1] != 0).then_some(self.field(SEGMENT_SIZE))
    }

    /// Whether the work is to be done on this TCP or UDP header.
    pub(super) fn concerns(&self, transport: &Transport) -> bool {
        let own = Self::request(*transport, self.segment_size());
        self.0[1] & !GSO_ECN == own.0[1]
            && self.partial_checksum().is_none_or(|place| Some(place) == own.partial_checksum())
    }

    /// The header that the work is to be done on, and the tunnel that this lies in.
    ///
    /// The kernel does not say that there is a tunnel. But the place of the checksum shows it, on
    /// whichever UDP port.
    pub(super) fn subject(&self, outer: &Packet<&[u8]>) -> Option<(Transport, Option<Tunnel>)> {
        let concerned =
            |packet: &Packet<&[u8]>| Transport::of(packet).filter(|it| self.concerns(it));
        let inside = |tunnel| Some((concerned(&outer.inner(tunnel).ok()?)?, Some(tunnel)));
        let tunnels = [Tunnel::Vxlan, Tunnel::Geneve, Tunnel::Gre, Tunnel::IpInIp];
        concerned(outer).map(|own| (own, None)).or_else(|| tunnels.into_iter().find_map(inside))
    }
}
