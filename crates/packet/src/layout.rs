//! The walk over a frame's headers, which finds where each of them lies.

use crate::bytes::{get, read_u16, write_u16};
use crate::error::Error;
use crate::ethernet::{self, ETHER_TYPE, skip_tags};
use crate::ip::{v4, v6};
use crate::numbers::{ether_type, protocol};

const MPLS_LABEL_LEN: usize = 4;
const PPPOE_LEN: usize = 6;
const PPPOE_LENGTH: usize = 4;

/// The innermost header that stands before the IP header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Link {
    /// There is none.
    None,
    /// An Ethernet header without tags.
    Ethernet,
    /// One or more VLAN tags.
    Vlan,
    /// A stack of MPLS labels.
    Mpls,
    /// A PPPoE session.
    Pppoe,
}

/// What a walk makes of a packet's length field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lengths {
    /// The packet must be all there.
    Strict,
    /// The packet may be cut short, and a length of zero means the rest of the frame.
    Lax,
}

/// Offsets into a frame: `network < transport <= present <= end`, and `present` is within it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Layout {
    pub link: Link,
    pub is_ipv4: bool,
    pub protocol: u8,
    pub is_fragment: bool,
    /// It is a fragment other than the first, and so has no transport header.
    pub is_continuation: bool,
    /// An IPv6 routing header has hops left, so the destination is not that of the pseudo-header.
    pub is_en_route: bool,
    /// The PPPoE header, or zero.
    pub pppoe: usize,
    pub network: usize,
    /// IPv6's fragment header, or zero.
    pub fragment_header: usize,
    /// What follows the IP header with its options or extension headers.
    pub transport: usize,
    /// Where the packet's bytes end.
    pub present: usize,
    /// Where the IP header says that they end.
    pub end: usize,
}

impl Layout {
    #[inline(always)]
    fn plain(is_ipv4: bool, protocol: u8, network: usize, end: usize) -> Self {
        Self {
            link: Link::Ethernet,
            is_ipv4,
            protocol,
            is_fragment: false,
            is_continuation: false,
            is_en_route: false,
            pppoe: 0,
            network,
            fragment_header: 0,
            transport: network + if is_ipv4 { v4::LEN } else { v6::LEN },
            present: end,
            end,
        }
    }

    #[inline(always)]
    pub fn plain_ipv4(frame: &[u8]) -> Option<Self> {
        const IP: usize = ethernet::HEADER_LEN;
        let headers = frame.first_chunk::<{ IP + v4::LEN }>()?;
        let end = IP + usize::from(read_u16(headers, IP + v4::TOTAL_LEN));
        let is_plain = read_u16(headers, ETHER_TYPE) == ether_type::IPV4
            && headers[IP] == v4::PLAIN
            && read_u16(headers, IP + v4::FRAGMENTATION) & (v4::MORE_FRAGMENTS | v4::OFFSET) == 0
            && end >= headers.len()
            && end <= frame.len();
        is_plain.then(|| Self::plain(true, headers[IP + v4::PROTOCOL], IP, end))
    }

    #[inline(always)]
    pub fn plain_ipv6(frame: &[u8]) -> Option<Self> {
        const IP: usize = ethernet::HEADER_LEN;
        let headers = frame.first_chunk::<{ IP + v6::LEN }>()?;
        let end = headers.len() + usize::from(read_u16(headers, IP + v6::PAYLOAD_LEN));
        let next = headers[IP + v6::NEXT_HEADER];
        let is_plain = read_u16(headers, ETHER_TYPE) == ether_type::IPV6
            && headers[IP] >> 4 == 6
            && !is_extension(next)
            && end > headers.len()
            && end <= frame.len();
        is_plain.then(|| Self::plain(false, next, IP, end))
    }

    /// Walks the Ethernet frame that begins at `start`.
    #[inline(never)]
    pub fn of_frame(bytes: &[u8], start: usize, lengths: Lengths) -> Result<Self, Error> {
        let (mut kind, mut at) = skip_tags(bytes, start).ok_or(Error::Truncated)?;
        let mut link = if at == start + ethernet::HEADER_LEN { Link::Ethernet } else { Link::Vlan };
        let mut pppoe = 0;
        if kind == ether_type::PPPOE_SESSION {
            (link, pppoe) = (Link::Pppoe, at);
            (kind, at) = skip_pppoe(bytes, at)?;
        }
        if matches!(kind, ether_type::MPLS | ether_type::MPLS_MULTICAST) {
            link = Link::Mpls;
            (kind, at) = skip_labels(bytes, at)?;
        }
        Ok(Self { link, pppoe, ..Self::of_kind(bytes, kind, at, lengths)? })
    }

    /// Walks the IP packet at `start`, which has no link header.
    pub fn of_ip(bytes: &[u8], start: usize, lengths: Lengths) -> Result<Self, Error> {
        Self::of_kind(bytes, kind_by_version(bytes, start)?, start, lengths)
    }

    /// Walks the packet at `start`, which the header before it has announced by its EtherType.
    #[inline]
    pub fn of_kind(bytes: &[u8], kind: u16, start: usize, lengths: Lengths) -> Result<Self, Error> {
        let layout = match kind {
            ether_type::IPV4 => Self::ipv4(bytes, start, lengths),
            ether_type::IPV6 => Self::ipv6(bytes, start, lengths),
            _ => Err(Error::NotIp),
        }?;
        if layout.transport > layout.end {
            return Err(Error::Malformed);
        }
        let needed = if lengths == Lengths::Strict { layout.end } else { layout.transport };
        if needed > bytes.len() {
            return Err(Error::Truncated);
        }
        Ok(Self { link: Link::None, present: layout.end.min(bytes.len()), ..layout })
    }

    #[inline]
    fn ipv4(bytes: &[u8], network: usize, lengths: Lengths) -> Result<Self, Error> {
        let header: [u8; v4::LEN] = get(bytes, network).ok_or(Error::Truncated)?;
        let header_len = usize::from(header[0] & 0xf) * 4;
        if header[0] >> 4 != 4 || header_len < v4::LEN {
            return Err(Error::Malformed);
        }
        let end = match read_u16(&header, v4::TOTAL_LEN) {
            0 if lengths == Lengths::Lax => bytes.len(),
            len => network + usize::from(len),
        };
        let fragmentation = read_u16(&header, v4::FRAGMENTATION);
        Ok(Self {
            is_fragment: fragmentation & (v4::MORE_FRAGMENTS | v4::OFFSET) != 0,
            is_continuation: fragmentation & v4::OFFSET != 0,
            transport: network + header_len,
            ..Self::plain(true, header[v4::PROTOCOL], network, end)
        })
    }

    #[inline]
    fn ipv6(bytes: &[u8], network: usize, lengths: Lengths) -> Result<Self, Error> {
        let header: [u8; v6::LEN] = get(bytes, network).ok_or(Error::Truncated)?;
        if header[0] >> 4 != 6 {
            return Err(Error::Malformed);
        }
        let next = header[v6::NEXT_HEADER];
        let end = match read_u16(&header, v6::PAYLOAD_LEN) {
            0 if lengths == Lengths::Lax && next != protocol::NO_NEXT_HEADER => bytes.len(),
            len => network + v6::LEN + usize::from(len),
        };
        let mut layout = Self::plain(false, next, network, end);
        while is_extension(layout.protocol) && !layout.is_continuation {
            layout.skip_extension(bytes)?;
        }
        Ok(layout)
    }

    fn skip_extension(&mut self, bytes: &[u8]) -> Result<(), Error> {
        // No extension header is shorter than eight bytes.
        if self.transport + 8 > self.end {
            return Err(Error::Malformed);
        }
        let [next, len, third, fourth] = get(bytes, self.transport).ok_or(Error::Truncated)?;
        let len = match self.protocol {
            protocol::FRAGMENT if self.fragment_header != 0 => return Err(Error::Malformed),
            protocol::FRAGMENT => {
                let fragmentation = u16::from_be_bytes([third, fourth]);
                self.fragment_header = self.transport;
                self.is_fragment = fragmentation & (v6::MORE_FRAGMENTS | v6::OFFSET) != 0;
                self.is_continuation = fragmentation & v6::OFFSET != 0;
                v6::FRAGMENT_LEN
            }
            protocol::AUTHENTICATION => 8 + 4 * usize::from(len),
            _ => 8 + 8 * usize::from(len),
        };
        self.is_en_route |= self.protocol == protocol::ROUTING && fourth != 0;
        (self.protocol, self.transport) = (next, self.transport + len);
        Ok(())
    }

    /// Makes the packet end with `frame`, here and in its length fields, which must be wide enough.
    /// The header checksum is left to the caller.
    pub fn resize(&mut self, frame: &mut [u8]) {
        (self.present, self.end) = (frame.len(), frame.len());
        let len = self.end - self.network;
        if self.is_ipv4 {
            write_u16(frame, self.network + v4::TOTAL_LEN, len as u16);
        } else {
            write_u16(frame, self.network + v6::PAYLOAD_LEN, (len - v6::LEN) as u16);
        }
        if self.pppoe != 0 {
            write_u16(frame, self.pppoe + PPPOE_LENGTH, (self.end - self.pppoe - PPPOE_LEN) as u16);
        }
    }
}

#[inline(always)]
fn is_extension(next_header: u8) -> bool {
    use protocol::{AUTHENTICATION, DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING};
    matches!(next_header, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION_OPTIONS)
}

fn kind_by_version(bytes: &[u8], at: usize) -> Result<u16, Error> {
    match bytes.get(at).ok_or(Error::Truncated)? >> 4 {
        4 => Ok(ether_type::IPV4),
        6 => Ok(ether_type::IPV6),
        _ => Err(Error::NotIp),
    }
}

/// RFC 2516. PPP may leave out the leading zero of its protocol number (RFC 1661, section 6.5).
fn skip_pppoe(bytes: &[u8], at: usize) -> Result<(u16, usize), Error> {
    let [version, code, _, _, _, _, first, second] = get(bytes, at).ok_or(Error::Truncated)?;
    if [version, code] != [0x11, 0] {
        return Err(Error::Malformed);
    }
    let (number, len) = if first & 1 != 0 { ([0, first], 1) } else { ([first, second], 2) };
    let kind = match u16::from_be_bytes(number) {
        0x0021 => ether_type::IPV4,
        0x0057 => ether_type::IPV6,
        0x0281 | 0x0283 => ether_type::MPLS,
        _ => return Err(Error::NotIp),
    };
    Ok((kind, at + PPPOE_LEN + len))
}

/// RFC 3032. Labels do not say what they carry, so the version field decides (RFC 4928).
fn skip_labels(bytes: &[u8], mut at: usize) -> Result<(u16, usize), Error> {
    loop {
        let [_, _, flags, _] = get(bytes, at).ok_or(Error::Truncated)?;
        at += MPLS_LABEL_LEN;
        if flags & 1 != 0 {
            return Ok((kind_by_version(bytes, at)?, at));
        }
    }
}
