//! Puts an Ethernet header on packets that were captured without one.

use crate::wire::CaptureFault;

const SOURCE: [u8; 6] = [2, 0, 0, 0, 0, 1];
const DESTINATION: [u8; 6] = [2, 0, 0, 0, 0, 2];
const BROADCAST: [u8; 6] = [0xff; 6];

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const MPLS: u16 = 0x8847;
/// IEEE 802's type for local experiments: what a payload of no known protocol travels as.
const UNKNOWN: u16 = 0x88b5;
/// Smaller values in the type field are lengths.
const FIRST_ETHER_TYPE: u16 = 0x0600;

/// The cooked header's packet type for a broadcast.
const COOKED_BROADCAST: u8 = 1;
/// The type of the NFLOG attribute that holds the packet.
const NFLOG_PAYLOAD: u16 = 9;

/// What comes before a packet's network header.
#[derive(Debug, Clone, Copy)]
pub(super) enum Link {
    Ethernet,
    RawIp,
    Loopback,
    Cooked,
    CookedV2,
    /// PPP or Cisco HDLC. Writers label each as the other, and the first byte tells them apart.
    Serial,
    Nflog,
    /// Per-packet information, in front of a packet of another link type.
    Ppi,
}

impl Link {
    /// From tcpdump.org's list of link types. Raw IP also appears under its BSD numbers.
    pub(super) fn of_type(link_type: u16) -> Result<Self, CaptureFault> {
        match link_type {
            1 => Ok(Self::Ethernet),
            12 | 14 | 101 | 228 | 229 => Ok(Self::RawIp),
            0 | 108 => Ok(Self::Loopback),
            113 => Ok(Self::Cooked),
            276 => Ok(Self::CookedV2),
            9 | 50 | 104 | 112 => Ok(Self::Serial),
            239 => Ok(Self::Nflog),
            192 => Ok(Self::Ppi),
            other => Err(CaptureFault::LinkType(other)),
        }
    }

    /// Replaces the contents of `frame` with `packet` as an Ethernet frame. `big_endian` is the
    /// file's byte order. It fails if the packet wraps one of an unknown link type.
    pub(super) fn write_frame(
        self,
        packet: &[u8],
        big_endian: bool,
        frame: &mut Vec<u8>,
    ) -> Result<(), CaptureFault> {
        frame.clear();
        let mut addresses = [DESTINATION, SOURCE];
        let (ether_type, payload) = match (self, packet) {
            (Self::Ethernet, _) => {
                frame.extend_from_slice(packet);
                return Ok(());
            }
            (Self::Ppi, &[_, _, len_low, len_high, type_low, type_high, ..]) => {
                let link_type = u16::from_le_bytes([type_low, type_high]);
                let inner = packet.get(u16::from_le_bytes([len_low, len_high]).into()..);
                return match Self::of_type(link_type)? {
                    Self::Ppi => Err(CaptureFault::LinkType(link_type)),
                    link => link.write_frame(inner.unwrap_or_default(), big_endian, frame),
                };
            }
            // A loopback header's family depends on the capturing system; the IP version does not.
            (Self::RawIp, payload) | (Self::Loopback, [_, _, _, _, payload @ ..]) => ip(payload),
            (Self::Cooked, &[_, kind, _, _, _, len, ..]) if packet.len() >= 16 => {
                addresses = cooked_addresses(kind, &packet[6..14], len);
                cooked([packet[14], packet[15]], &packet[16..])
            }
            (Self::CookedV2, &[high, low, ..]) if packet.len() >= 20 => {
                addresses = cooked_addresses(packet[10], &packet[12..20], packet[11]);
                cooked([high, low], &packet[20..])
            }
            (Self::Serial, &[0x0f | 0x8f, _, high, low, ref payload @ ..]) => {
                let protocol = u16::from_be_bytes([high, low]);
                (if protocol >= FIRST_ETHER_TYPE { protocol } else { UNKNOWN }, payload)
            }
            (Self::Serial, [0xff, 0x03, rest @ ..] | rest) => ppp(rest),
            (Self::Nflog, [_, _, _, _, attributes @ ..]) => {
                ip(nflog_payload(attributes, big_endian).unwrap_or_default())
            }
            _ => (UNKNOWN, &[][..]),
        };
        for part in [addresses.as_flattened(), &ether_type.to_be_bytes(), payload] {
            frame.extend_from_slice(part);
        }
        Ok(())
    }
}

fn ip(packet: &[u8]) -> (u16, &[u8]) {
    match packet.first().map(|byte| byte >> 4) {
        Some(4) => (IPV4, packet),
        Some(6) => (IPV6, packet),
        _ => (UNKNOWN, packet),
    }
}

/// Reads a PPP protocol number, which may be compressed to its odd last byte (RFC 1661).
fn ppp(packet: &[u8]) -> (u16, &[u8]) {
    match packet {
        [0x00, 0x21, payload @ ..] | [0x21, payload @ ..] => (IPV4, payload),
        [0x00, 0x57, payload @ ..] | [0x57, payload @ ..] => (IPV6, payload),
        [0x02, 0x81, payload @ ..] => (MPLS, payload),
        _ => (UNKNOWN, packet),
    }
}

/// Each attribute starts with its length and its type, and is padded to four bytes.
fn nflog_payload(mut attributes: &[u8], big_endian: bool) -> Option<&[u8]> {
    let number = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let len = usize::from(number([a, b])).max(4);
        if number([c, d]) == NFLOG_PAYLOAD {
            return attributes.get(4..len.min(attributes.len()));
        }
        attributes = attributes.get(len.next_multiple_of(4)..)?;
    }
}

/// The destination and the source, from the fields of a Linux cooked header.
fn cooked_addresses(kind: u8, address: &[u8], address_len: u8) -> [[u8; 6]; 2] {
    let destination = if kind == COOKED_BROADCAST { BROADCAST } else { DESTINATION };
    [destination, address.first_chunk().filter(|_| address_len == 6).copied().unwrap_or(SOURCE)]
}

fn cooked(protocol: [u8; 2], payload: &[u8]) -> (u16, &[u8]) {
    match u16::from_be_bytes(protocol) {
        ether_type @ FIRST_ETHER_TYPE.. => (ether_type, payload),
        // Novell's raw 802.3 and 802.2 LLC carry their length instead.
        1 | 4 if payload.len() <= 1500 => (payload.len() as u16, payload),
        _ => (UNKNOWN, payload),
    }
}
