//! Decides, before a frame has been claimed, how it is to be cut up.

use ixy_packet::{Link, Packet, Tunnel};

use super::header::VirtioHeader;
use crate::buffer::{ETHERNET_HEADER, Store};
use crate::drivers::linux::sys::SharedMemory;

pub(super) const VLAN_TAG: usize = 4;
/// The most that an IP header can say.
pub(super) const LONGEST_PACKET: usize = u16::MAX as usize;
/// The hop-by-hop header in which BIG TCP states its length, and which segments do not have.
const JUMBO_HEADER: usize = 8;
/// Holds the headers of a frame in GENEVE, with all the options that it may have.
const HEAD: usize = 512;
/// `UDP_MAX_SEGMENTS`, before Linux 6.9 raised it.
const MOST_UDP_SEGMENTS: usize = 64;

/// A frame that may be changing while it is looked at. Its [`VirtioHeader`] lies before `start`.
#[derive(Clone, Copy)]
pub(crate) struct Glimpse<'a> {
    pub memory: &'a SharedMemory,
    pub start: usize,
    /// Zero for a frame that is not all there.
    pub len: usize,
}

/// A frame as a number of segments. It fits a word of a cursor.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    /// The payload of each.
    pub size: u16,
    /// How many of them can stay together as one coalesced frame.
    pub per_run: u16,
    pub segments: u32,
}

impl Cut {
    /// `None` for a frame that needs no cutting, or cannot be cut.
    #[inline]
    pub fn of(frame: Glimpse, store: &Store) -> Option<Self> {
        let header = frame.start.checked_sub(VirtioHeader::LEN)?;
        let is_long = frame.len > store.mtu() + ETHERNET_HEADER;
        if !is_long && !VirtioHeader::is_coalesced(frame.memory.peek_bytes(header)) {
            return None;
        }
        // Whole words are copied, and the frame may start anywhere in the first.
        let word = |index| frame.memory.peek((frame.start & !3) + 4 * index).to_ne_bytes();
        let words: [_; HEAD / 4 + 1] = std::array::from_fn(word);
        let head = &words.as_flattened()[frame.start % 4..][..frame.len.min(HEAD)];
        Self::of_head(head, frame.len, VirtioHeader(frame.memory.peek_bytes(header)), store)
    }

    fn of_head(head: &[u8], len: usize, work: VirtioHeader, store: &Store) -> Option<Self> {
        let outer = Packet::parse_lax(head).ok()?;
        let (transport, tunnel) = work.subject(&outer)?;
        let tags = if outer.link() == Link::Vlan { 2 * VLAN_TAG } else { 0 };
        let link_len = outer.network_offset().min(ETHERNET_HEADER + tags);
        let has_jumbo_header = len - outer.network_offset() > LONGEST_PACKET
            && outer.ipv6().is_some()
            && outer.ip_bytes()[6] == libc::IPPROTO_HOPOPTS as u8;
        let longest = link_len + store.mtu() + if has_jumbo_header { JUMBO_HEADER } else { 0 };
        let (room, payload) = (longest.checked_sub(transport.end)?, len - transport.end);
        let size = match work.segment_size() {
            Some(size) if size <= room => size,
            None if payload <= room || work.partial_checksum().is_none() => return None,
            // A sender with a larger MTU, such as `lo`, has left the rest to its device. For TCP it
            // does not matter where that cuts.
            _ => transport.is_tcp().then_some(room)?,
        };
        let segments = payload.div_ceil(Some(size).filter(|&size| size > 0)?).max(1);
        let per_run = match tunnel {
            None if len <= link_len + LONGEST_PACKET => segments,
            None => (LONGEST_PACKET - transport.end) / size,
            // The inner frames become the datagrams of a coalesced UDP frame. That is longer than
            // this one, and so needs a large buffer.
            Some(Tunnel::Vxlan | Tunnel::Geneve) if len > store.small_len() => {
                let udp_end = outer.transport_offset()? + 8;
                let datagram = transport.end - udp_end + size;
                ((LONGEST_PACKET - udp_end) / datagram).min(MOST_UDP_SEGMENTS)
            }
            Some(_) => 1,
        };
        let per_run = per_run.clamp(1, u16::MAX.into()) as u16;
        Some(Self { size: size as u16, per_run, segments: segments as u32 })
    }

    pub fn to_word(self) -> u64 {
        u64::from(self.segments) << 32 | u64::from(self.per_run) << 16 | u64::from(self.size)
    }

    pub fn from_word(word: u64) -> Self {
        Self { size: word as u16, per_run: (word >> 16) as u16, segments: (word >> 32) as u32 }
    }
}
