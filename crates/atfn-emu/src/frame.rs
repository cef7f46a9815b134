//! A received frame, parsed as far as a NIC's hardware looks.

use crate::checksum::Sum;

/// The shortest frame on a wire, without its CRC.
pub(crate) const MIN_FRAME: usize = 60;
pub(crate) const VLAN_TYPE: u16 = 0x8100;
/// Where the EtherType, or a VLAN tag, starts.
pub(crate) const TYPE_AT: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Network {
    Other,
    Ipv4,
    Ipv6,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Cast {
    #[default]
    Unicast,
    Multicast,
    Broadcast,
}

impl Cast {
    #[inline]
    pub fn of(frame: &[u8]) -> Self {
        match frame {
            [0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, ..] => Self::Broadcast,
            [first, ..] if first & 1 != 0 => Self::Multicast,
            _ => Self::Unicast,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Frame<'a> {
    /// At least [`MIN_FRAME`] bytes.
    pub bytes: &'a [u8],
    /// The outer tag. Nothing behind a second one is parsed.
    pub vlan: Option<u16>,
    pub network: Network,
    /// IPv4 options, or IPv6 extension headers.
    pub has_options: bool,
    pub is_fragment: bool,
    /// `None` for fragments, and where the header is cut short.
    pub transport: Option<Transport>,
    /// The source and then the destination address.
    pub addresses: &'a [u8],
    /// The source and then the destination port; empty without a transport header.
    ports: &'a [u8],
    ip_checksum_ok: Option<bool>,
    transport_checksum_ok: Option<bool>,
    omits_udp_checksum: bool,
}

#[inline]
pub(crate) fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Self {
        // Plain IPv4 gets a copy of the parser in which every offset is a constant.
        if bytes.len() >= MIN_FRAME && bytes[TYPE_AT..TYPE_AT + 3] == [0x08, 0x00, 0x45] {
            let mut frame = Self::unparsed(bytes, None);
            frame.parse_ipv4(&bytes[TYPE_AT + 2..], 20);
            return frame;
        }
        Self::parse_any(bytes)
    }

    #[inline(never)]
    fn parse_any(bytes: &'a [u8]) -> Self {
        let vlan = (be16(bytes, TYPE_AT) == VLAN_TYPE).then(|| be16(bytes, TYPE_AT + 2));
        let type_at = if vlan.is_some() { TYPE_AT + 4 } else { TYPE_AT };
        let (mut frame, packet) = (Self::unparsed(bytes, vlan), &bytes[type_at + 2..]);
        match (be16(bytes, type_at), packet[0] >> 4) {
            (0x0800, 4) => frame.parse_ipv4(packet, usize::from(packet[0] & 0xF) * 4),
            (0x86DD, 6) => frame.parse_ipv6(packet),
            _ => {}
        }
        frame
    }

    #[inline(always)]
    fn unparsed(bytes: &'a [u8], vlan: Option<u16>) -> Self {
        Self {
            bytes,
            vlan,
            network: Network::Other,
            has_options: false,
            is_fragment: false,
            transport: None,
            addresses: &[],
            ports: &[],
            ip_checksum_ok: None,
            transport_checksum_ok: None,
            omits_udp_checksum: false,
        }
    }

    #[inline(always)]
    fn parse_ipv4(&mut self, packet: &'a [u8], header_len: usize) {
        if header_len < 20 || header_len > packet.len() {
            return;
        }
        self.network = Network::Ipv4;
        self.ip_checksum_ok = Some(Sum::default().bytes(&packet[..header_len]).is_right());
        self.addresses = &packet[12..20];
        self.has_options = header_len > 20;
        self.is_fragment = be16(packet, 6) & 0x3FFF != 0;
        if !self.is_fragment {
            self.parse_transport(packet[9], packet, header_len, be16(packet, 2).into());
        }
    }

    fn parse_ipv6(&mut self, packet: &'a [u8]) {
        const HOP_BY_HOP: u8 = 0;
        const ROUTING: u8 = 43;
        const FRAGMENT: u8 = 44;
        const DESTINATION: u8 = 60;
        self.network = Network::Ipv6;
        self.addresses = &packet[8..40];
        let (mut protocol, mut at, mut is_routed) = (packet[6], 40, false);
        while matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION) {
            self.has_options = true;
            self.is_fragment = protocol == FRAGMENT;
            is_routed |= protocol == ROUTING;
            match packet.get(at..at + 2) {
                Some(&[next, len]) if !self.is_fragment => {
                    (protocol, at) = (next, at + 8 + 8 * usize::from(len));
                }
                _ => return,
            }
        }
        self.parse_transport(protocol, packet, at, 40 + usize::from(be16(packet, 4)));
        // The checksum covers the final destination, which is not in the header yet.
        self.transport_checksum_ok.take_if(|_| is_routed);
    }

    #[inline(always)]
    fn parse_transport(&mut self, protocol: u8, packet: &'a [u8], start: usize, end: usize) {
        let Some(segment) = packet.get(start..end.min(packet.len())) else { return };
        let transport = match (protocol, segment.len()) {
            (6, 20..) => Transport::Tcp,
            (17, 8..) => Transport::Udp,
            (132, 12..) => Transport::Sctp,
            _ => return,
        };
        (self.transport, self.ports) = (Some(transport), &segment[..4]);
        self.omits_udp_checksum =
            transport == Transport::Udp && self.network == Network::Ipv4 && be16(segment, 6) == 0;
        if end <= packet.len() && transport != Transport::Sctp && !self.omits_udp_checksum {
            let sum =
                Sum::default().bytes(self.addresses).number(usize::from(protocol) + segment.len());
            self.transport_checksum_ok = Some(sum.bytes(segment).is_right());
        }
    }

    #[inline]
    pub fn destination(&self) -> [u8; 6] {
        std::array::from_fn(|index| self.bytes[index])
    }

    #[inline]
    pub fn cast(&self) -> Cast {
        Cast::of(self.bytes)
    }

    #[inline]
    pub fn ports(&self) -> &'a [u8] {
        self.ports
    }

    /// The frame in two pieces, with its outer tag left out.
    #[inline]
    pub fn without_vlan(&self) -> [&'a [u8]; 2] {
        match self.vlan {
            Some(_) => [&self.bytes[..TYPE_AT], &self.bytes[TYPE_AT + 4..]],
            None => [self.bytes, &[]],
        }
    }

    /// `None` unless the frame is IPv4.
    #[inline]
    pub fn ip_checksum_ok(&self) -> Option<bool> {
        self.ip_checksum_ok
    }

    /// Whether this is UDP over IPv4 whose sender chose not to fill in a checksum.
    #[inline]
    pub fn omits_udp_checksum(&self) -> bool {
        self.omits_udp_checksum
    }

    /// `None` unless the frame has a TCP or UDP checksum that can be checked.
    #[inline]
    pub fn transport_checksum_ok(&self) -> Option<bool> {
        self.transport_checksum_ok
    }
}
