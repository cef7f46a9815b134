//! Where the headers of a frame lie.

use super::read_u16;

const ETHERTYPE: usize = 12;
const VLAN_TYPES: [u16; 3] = [0x8100, 0x88a8, 0x9100];
pub(super) const IPV6_HEADER: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IpVersion {
    V4,
    V6,
}

/// The protocols whose checksum covers a pseudo-header, by their numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp = 6,
    Udp = 17,
}

impl Transport {
    /// Where the checksum lies in the protocol's header.
    pub fn checksum_offset(self) -> usize {
        match self {
            Self::Tcp => 16,
            Self::Udp => 6,
        }
    }
}

/// Offsets into an Ethernet frame that holds an IP packet: `l3 < l4 <= payload <= end <= len`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Headers {
    pub ip: IpVersion,
    /// The number of the protocol at `l4`.
    pub protocol: u8,
    /// `None` for other protocols, fragments and IPv6 packets with a routing header under way.
    pub transport: Option<Transport>,
    /// The IP header, behind any VLAN tags.
    pub l3: usize,
    /// What follows the IP header with its options or extension headers.
    pub l4: usize,
    /// What follows the TCP or UDP header; `l4` without one.
    pub payload: usize,
    /// The end of the IP packet. Anything beyond is padding.
    pub end: usize,
}

impl Headers {
    /// `None` unless the frame holds a whole, well-formed IP packet.
    pub fn locate(frame: &[u8]) -> Option<Self> {
        let mut ethertype = ETHERTYPE;
        while VLAN_TYPES.contains(&read_u16(frame, ethertype)?) {
            ethertype += 4;
        }
        let l3 = ethertype + 2;
        match (read_u16(frame, ethertype)?, frame.get(l3)? >> 4) {
            (0x0800, 4) => Self::ipv4(frame, l3),
            (0x86dd, 6) => Self::ipv6(frame, l3),
            _ => None,
        }
    }

    fn ipv4(frame: &[u8], l3: usize) -> Option<Self> {
        let packet = frame.get(..l3 + usize::from(read_u16(frame, l3 + 2)?))?;
        let header = packet.get(l3..l3 + 20)?;
        let header_len = usize::from(header[0] & 0xf) * 4;
        let whole = read_u16(header, 6)? & 0x3fff == 0;
        if header_len < header.len() {
            return None;
        }
        Self::with_transport(packet, IpVersion::V4, header[9], [l3, l3 + header_len], whole)
    }

    fn ipv6(frame: &[u8], l3: usize) -> Option<Self> {
        const HOP_BY_HOP: u8 = 0;
        const ROUTING: u8 = 43;
        const DESTINATION_OPTIONS: u8 = 60;
        let mut l4 = l3 + IPV6_HEADER;
        let packet = frame.get(..l4 + usize::from(read_u16(frame, l3 + 4)?))?;
        let (mut protocol, mut arrived) = (packet[l3 + 6], true);
        while matches!(protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            let &[next, len, _, segments_left] = packet.get(l4..)?.first_chunk()?;
            // Until then the pseudo-header's destination is not the one in the IP header.
            arrived &= protocol != ROUTING || segments_left == 0;
            (protocol, l4) = (next, l4 + (usize::from(len) + 1) * 8);
        }
        Self::with_transport(packet, IpVersion::V6, protocol, [l3, l4], arrived)
    }

    fn with_transport(
        packet: &[u8],
        ip: IpVersion,
        protocol: u8,
        [l3, l4]: [usize; 2],
        summable: bool,
    ) -> Option<Self> {
        let known = [Transport::Tcp, Transport::Udp];
        let transport = known.into_iter().find(|&known| summable && known as u8 == protocol);
        let header_len = match transport {
            Some(Transport::Tcp) => {
                Some(usize::from(packet.get(l4 + 12)? >> 4) * 4).filter(|&len| len >= 20)?
            }
            Some(Transport::Udp) => 8,
            None => 0,
        };
        let (payload, end) = (l4 + header_len, packet.len());
        (payload <= end).then_some(Self { ip, protocol, transport, l3, l4, payload, end })
    }
}
