//! Puts an Ethernet header on packets that were captured without one.

use crate::wire::CaptureFault;

const SOURCE: [u8; 6] = [2, 0, 0, 0, 0, 1];
const DESTINATION: [u8; 6] = [2, 0, 0, 0, 0, 2];
const BROADCAST: [u8; 6] = [0xff; 6];

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
/// IEEE 802's type for local experiments: what a payload of no known protocol travels as.
const UNKNOWN: u16 = 0x88b5;
/// Smaller values in the type field are lengths.
const FIRST_ETHER_TYPE: u16 = 0x0600;

/// The cooked header's packet type for a broadcast.
const COOKED_BROADCAST: u8 = 1;

/// What comes before a packet's network header.
#[derive(Debug, Clone, Copy)]
pub(super) enum Link {
    Ethernet,
    RawIp,
    Loopback,
    Cooked,
    CookedV2,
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
            other => Err(CaptureFault::LinkType(other)),
        }
    }

    /// Replaces the contents of `frame` with `packet` as an Ethernet frame.
    pub(super) fn write_frame(self, packet: &[u8], frame: &mut Vec<u8>) {
        frame.clear();
        let header_len = match self {
            Self::Ethernet => return frame.extend_from_slice(packet),
            Self::RawIp => 0,
            Self::Loopback => 4,
            Self::Cooked => 16,
            Self::CookedV2 => 20,
        };
        let (header, payload) = packet.split_at_checked(header_len).unwrap_or_default();
        let (destination, source, ether_type) = match *header {
            [_, kind, _, _, _, len, ref address @ .., high, low] if header_len == 16 => {
                cooked(kind, len, address, [high, low], payload)
            }
            [high, low, _, _, _, _, _, _, _, _, kind, len, ref address @ ..] => {
                cooked(kind, len, address, [high, low], payload)
            }
            // A loopback header's family depends on the capturing system; the IP version does not.
            _ => match payload.first().map(|byte| byte >> 4) {
                Some(4) => (DESTINATION, SOURCE, IPV4),
                Some(6) => (DESTINATION, SOURCE, IPV6),
                _ => (DESTINATION, SOURCE, UNKNOWN),
            },
        };
        for part in [&destination[..], &source, &ether_type.to_be_bytes(), payload] {
            frame.extend_from_slice(part);
        }
    }
}

/// Destination, source and type from the fields of a Linux cooked header.
fn cooked(
    kind: u8,
    address_len: u8,
    address: &[u8],
    protocol: [u8; 2],
    payload: &[u8],
) -> ([u8; 6], [u8; 6], u16) {
    let destination = if kind == COOKED_BROADCAST { BROADCAST } else { DESTINATION };
    let source = address.first_chunk().filter(|_| address_len == 6).copied().unwrap_or(SOURCE);
    let ether_type = match u16::from_be_bytes(protocol) {
        ether_type @ FIRST_ETHER_TYPE.. => ether_type,
        // Novell's raw 802.3 and 802.2 LLC carry their length instead.
        1 | 4 if payload.len() <= 1500 => payload.len() as u16,
        _ => UNKNOWN,
    };
    (destination, source, ether_type)
}
