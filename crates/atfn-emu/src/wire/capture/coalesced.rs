//! Cuts up the TCP frames that a host captures before its NIC segments them, or after it has
//! merged them.

use crate::checksum::Sum;
use crate::frame::{TYPE_AT, Transport, be16};
use crate::offload::{Offload, Segmentation};

const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_HEADER: usize = 40;
/// The rest of a hop-by-hop header that holds only a jumbo length, which BIG TCP inserts.
const JUMBO_OPTION: [u8; 3] = [0, 0xc2, 4];

/// An unfragmented IP packet within a frame.
#[derive(Clone, Copy)]
struct Packet {
    /// The end of the Ethernet header and its tags, from where the MTU counts.
    link_end: usize,
    is_in_pppoe: bool,
    at: usize,
    transport_at: usize,
    protocol: u8,
    is_v4: bool,
    /// `None` if its length field is zero, as the sender leaves it for the NIC to fill in.
    end: Option<usize>,
}

impl Packet {
    /// The packet behind the Ethernet header at `start`.
    fn locate(frame: &[u8], start: usize) -> Option<Self> {
        let mut type_at = start + TYPE_AT;
        while matches!(frame.get(type_at..type_at + 2)?, [0x81 | 0x91, 0x00] | [0x88, 0xa8]) {
            type_at += 4;
        }
        let link_end = type_at + 2;
        let is_in_pppoe = be16(frame, type_at) == 0x8864;
        let at = match be16(frame, type_at) {
            0x0800 | 0x86dd => link_end,
            0x8864 if matches!(frame.get(link_end + 6..link_end + 8)?, [0, 0x21 | 0x57]) => {
                link_end + 8
            }
            // The last MPLS label has the bottom-of-stack bit.
            0x8847 => {
                let labels =
                    frame[link_end..].chunks_exact(4).position(|label| label[2] & 1 == 1)?;
                link_end + 4 * (labels + 1)
            }
            _ => return None,
        };
        let header = frame.get(at..at + 20)?;
        let end = |len: u16, before: usize| (len > 0).then_some(before + usize::from(len));
        match header[0] {
            0x45..=0x4f if be16(header, 6) & 0x3fff == 0 => Some(Self {
                link_end,
                is_in_pppoe,
                at,
                transport_at: at + usize::from(header[0] & 0xf) * 4,
                protocol: header[9],
                is_v4: true,
                end: end(be16(header, 2), at),
            }),
            0x60..=0x6f => {
                let (mut protocol, mut transport_at) = (header[6], at + IPV6_HEADER);
                // Hop-by-hop and destination options.
                while matches!(protocol, 0 | 60) {
                    let &[next, len] = frame.get(transport_at..)?.first_chunk()?;
                    (protocol, transport_at) = (next, transport_at + 8 + 8 * usize::from(len));
                }
                let end = end(be16(header, 4), at + IPV6_HEADER);
                Some(Self { link_end, is_in_pppoe, at, transport_at, protocol, is_v4: false, end })
            }
            _ => None,
        }
    }

    /// The packet that this one carries in VXLAN or GENEVE, on their usual ports.
    fn tunnelled(self, frame: &[u8]) -> Option<Self> {
        let udp = frame.get(self.transport_at..)?.get(..16).filter(|_| self.protocol == UDP)?;
        let options = match be16(udp, 2) {
            4789 | 8472 => 0,
            6081 if be16(udp, 10) == 0x6558 => usize::from(udp[8] & 0x3f) * 4,
            _ => return None,
        };
        Self::locate(frame, self.transport_at + udp.len() + options)
    }

    /// The sum of the pseudo-header, but for its length.
    fn pseudo_header(self, frame: &[u8]) -> Sum {
        let addresses = if self.is_v4 { 12..20 } else { 8..IPV6_HEADER };
        Sum::default().bytes(&frame[self.at..][addresses]).number(self.protocol.into())
    }

    /// Makes this UDP packet the one that carries segment `index`.
    fn wrap(self, frame: &mut [u8], index: u16) {
        let (len, udp) = (frame.len(), self.transport_at);
        if self.is_v4 {
            put(frame, self.at + 2, ((len - self.at) as u16).to_be_bytes());
            put(frame, self.at + 4, be16(frame, self.at + 4).wrapping_add(index).to_be_bytes());
            put(frame, self.at + 10, [0; 2]);
            put(frame, self.at + 10, Sum::default().bytes(&frame[self.at..udp]).finish());
        } else {
            put(frame, self.at + 4, ((len - self.at - IPV6_HEADER) as u16).to_be_bytes());
        }
        put(frame, udp + 4, ((len - udp) as u16).to_be_bytes());
        // Zero says that the tunnel does without a checksum.
        if be16(frame, udp + 6) != 0 {
            put(frame, udp + 6, [0; 2]);
            let sum = self.pseudo_header(frame).number(len - udp).bytes(&frame[udp..]).finish();
            put(frame, udp + 6, if sum == [0; 2] { [0xff; 2] } else { sum });
        }
    }
}

fn put(frame: &mut [u8], at: usize, bytes: [u8; 2]) {
    frame[at..at + 2].copy_from_slice(&bytes);
}

/// The segments of `frame`, each within `mtu`. `None` if it is fit for a wire as it is, or cannot
/// be cut: a capture does not say where the datagrams of a coalesced UDP frame end.
pub(super) fn segments(frame: &[u8], mtu: usize) -> Option<Vec<Vec<u8>>> {
    let outer = Packet::locate(frame, 0)?;
    let end = outer.end.unwrap_or(frame.len());
    if (outer.end.is_some() && end <= outer.link_end + mtu) || end > frame.len() {
        return None;
    }
    let tunnelled = outer.tunnelled(frame);
    let mut packet = Some(tunnelled.unwrap_or(outer)).filter(|packet| packet.protocol == TCP)?;
    let tcp_len = usize::from(frame.get(packet.transport_at + 12)? >> 4) * 4;
    let mut frame = frame[..end].to_vec();
    let options = packet.at + IPV6_HEADER;
    if !packet.is_v4
        && frame.get(options + 1..options + 4)? == JUMBO_OPTION
        && frame[packet.at + 6] == 0
    {
        frame[packet.at + 6] = frame[options];
        frame.drain(options..frame.len().min(options + 8));
        packet.transport_at -= 8;
    }
    let header_len = packet.transport_at + tcp_len;
    let offload = Offload {
        mac_len: packet.at,
        ip_len: packet.transport_at - packet.at,
        ipv4_checksum: packet.is_v4,
        transport: Some(Transport::Tcp),
        segment: Some(Segmentation {
            header_len,
            mss: (outer.link_end + mtu).checked_sub(header_len)?,
        }),
        ..Offload::default()
    };
    offload.check(&frame).ok()?;

    // The checksum fields are prepared as a driver prepares them for its NIC.
    if packet.is_v4 {
        put(&mut frame, packet.at + 10, [0; 2]);
    }
    let seed = packet.pseudo_header(&frame).finish().map(|byte| !byte);
    put(&mut frame, packet.transport_at + 16, seed);
    let mut segments = Vec::new();
    offload.apply(&frame, &mut Vec::new(), |segment| {
        for carried in [outer, packet].into_iter().filter(|it| it.is_in_pppoe) {
            let len = (segment.len() - carried.link_end - 6) as u16;
            put(segment, carried.link_end + 4, len.to_be_bytes());
        }
        if tunnelled.is_some() {
            outer.wrap(segment, segments.len() as u16);
        }
        segments.push(std::mem::take(segment));
    });
    Some(segments)
}
