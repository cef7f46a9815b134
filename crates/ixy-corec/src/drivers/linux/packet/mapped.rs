//! A packet socket's receive ring: single frames (TPACKET_V2) or blocks of them (TPACKET_V3).
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{SOL_PACKET, tpacket_block_desc, tpacket_hdr_v1, tpacket2_hdr, tpacket3_hdr};
use nix::errno::Errno;

use super::virtio::VirtioHeader;
use crate::drivers::linux::flows::IGNORE;
use crate::drivers::linux::interface::Interface;
use crate::drivers::linux::sys::{Plain, SharedMemory, Socket};
use crate::ring::Cursor;
use crate::{Error, ErrorKind, Result};

/// The most that the kernel puts in front of a frame, a V3 block's own header included.
pub(super) const OVERHEAD: usize = 160;
/// Holds a coalesced frame. An odd number of cache lines, so that headers spread over the sets.
const SLOT: usize = 1029 * 64;
const SLOTS_PER_ALLOCATION: usize = 15;
const ALLOCATION: usize = 1 << 20;

/// More frames than any block holds.
const FOLLOWING: u32 = (1 << 24) - 1;

const BLOCK: usize = offset_of!(tpacket_block_desc, hdr);
const BLOCK_STATUS: usize = BLOCK + offset_of!(tpacket_hdr_v1, block_status);
const BLOCK_FRAMES: usize = BLOCK + offset_of!(tpacket_hdr_v1, num_pkts);
const BLOCK_FIRST: usize = BLOCK + offset_of!(tpacket_hdr_v1, offset_to_first_pkt);

/// What the kernel hands over at a time: a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Frame,
    Block { size: usize, timeout_ms: u32 },
}

pub(super) struct MappedRing {
    pub socket: Socket,
    memory: SharedMemory,
    unit: Unit,
    units: u64,
    /// Units given back since the start.
    released: AtomicU64,
}

/// How far a ring has been read.
#[derive(Default, Clone, Copy)]
pub(super) struct Position {
    unit: u64,
    /// The next frame of the block, and how many follow it.
    within: Option<Place>,
}

impl Position {
    /// The words that it takes in a cursor.
    pub const WORDS: usize = 2;

    /// That of a queue's ring number `ring`.
    #[inline]
    pub fn load(cursor: &Cursor, ring: usize) -> Self {
        let (unit, place) = (cursor.get(ring * Self::WORDS), cursor.get(ring * Self::WORDS + 1));
        let within = Place { offset: (place >> 24) as usize, following: place as u32 & FOLLOWING };
        Self { unit, within: (place != 0).then_some(within) }
    }

    #[inline]
    pub fn store(self, cursor: &Cursor, ring: usize) {
        let word = |at: Place| (at.offset as u64) << 24 | u64::from(at.following & FOLLOWING);
        cursor.set(ring * Self::WORDS, self.unit);
        cursor.set(ring * Self::WORDS + 1, self.within.map_or(0, word));
    }
}

/// What the lister needs to know of a coalesced frame.
pub(super) struct Coalesced {
    /// With its VLAN tag.
    pub len: usize,
    /// It has this many segments at most, and exactly so if its checksum is unfinished.
    pub segments: u16,
}

/// Where a frame's header lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub offset: usize,
    /// The frames behind this one in its unit.
    pub following: u32,
}

/// A frame as the kernel left it.
pub(super) struct Arrival<'a> {
    pub bytes: &'a [u8],
    pub truncated: bool,
    /// The outer VLAN tag, which the kernel takes out of the bytes.
    pub tag: Option<[u8; 4]>,
    pub work: VirtioHeader,
    pub checksum_valid: bool,
}

impl MappedRing {
    /// A ring with room for `frames` frames of ordinary size. Its filter lets nothing in yet.
    pub fn open(interface: &Interface, unit: Unit, frames: usize) -> Result<Self> {
        let mut request = libc::tpacket_req3::zeroed();
        let (version, allocation, allocations, units) = match unit {
            Unit::Frame => {
                let allocations = frames.div_ceil(SLOTS_PER_ALLOCATION);
                request.tp_frame_size = SLOT as u32;
                let version = libc::tpacket_versions::TPACKET_V2;
                (version, ALLOCATION, allocations, allocations * SLOTS_PER_ALLOCATION)
            }
            Unit::Block { size, timeout_ms } => {
                // A timeout uses up a block however little it holds.
                let blocks = (frames * 2048 / size).max(64);
                (request.tp_frame_size, request.tp_retire_blk_tov) = (size as u32, timeout_ms);
                (libc::tpacket_versions::TPACKET_V3, size, blocks, blocks)
            }
        };
        (request.tp_block_size, request.tp_block_nr) = (allocation as u32, allocations as u32);
        request.tp_frame_nr = units as u32;
        let len = allocation * allocations;
        let open = || {
            let socket = Socket::new(libc::AF_PACKET)?;
            socket.set_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &[IGNORE])?;
            socket.set(SOL_PACKET, libc::PACKET_VERSION, version as u32)?;
            socket.set(SOL_PACKET, libc::PACKET_VNET_HDR, 1_u32)?;
            socket.set(SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, 1_u32)?;
            socket.set(SOL_PACKET, libc::PACKET_RX_RING, request)?;
            socket.bind(interface.packet_address(libc::ETH_P_ALL as u16)).map(|()| socket)
        };
        let socket = open().map_err(|errno| match errno {
            Errno::ENOMEM => {
                let cause = format!("the kernel has no {} MiB for a receive ring", len >> 20);
                Error::new(ErrorKind::Exhausted, &interface.label, cause)
                    .with_remedy("use fewer or smaller rings")
            }
            _ => interface.error("set up a receive ring", errno),
        })?;
        let memory = socket.map(0, len);
        let memory = memory.map_err(|error| Error::os(&interface.label, "map a ring", error))?;
        Ok(Self { socket, memory, unit, units: units as u64, released: AtomicU64::new(0) })
    }

    /// Where a unit starts, and where its status word lies.
    fn locate(&self, unit: u64) -> (usize, usize) {
        let index = (unit % self.units) as usize;
        match self.unit {
            Unit::Frame => {
                let start =
                    index / SLOTS_PER_ALLOCATION * ALLOCATION + index % SLOTS_PER_ALLOCATION * SLOT;
                (start, start + offset_of!(tpacket2_hdr, tp_status))
            }
            Unit::Block { size, .. } => (index * size, index * size + BLOCK_STATUS),
        }
    }

    /// Whether `unit` still holds what it held a lap ago, or has been released already.
    fn is_lapped(&self, unit: u64) -> bool {
        unit.wrapping_sub(self.released.load(Acquire)) >= self.units
    }

    /// The frame at the position, once the kernel has handed it over.
    #[inline]
    pub fn peek(&self, position: &Position) -> Option<Place> {
        if position.within.is_some() {
            return position.within;
        }
        let (start, status) = self.locate(position.unit);
        let word = |offset| self.memory.peek(offset);
        if self.is_lapped(position.unit) || word(status) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        if self.unit == Unit::Frame {
            return Some(Place { offset: start, following: 0 });
        }
        let offset = start + word(start + BLOCK_FIRST) as usize;
        // The kernel never closes an empty block.
        Some(Place { offset, following: word(start + BLOCK_FRAMES).saturating_sub(1) })
    }

    /// Moves the position past `place`, which `peek` has returned.
    #[inline]
    pub fn advance(&self, position: &mut Position, place: Place) {
        position.within = place.following.checked_sub(1).map(|following| {
            let link = self.memory.peek(place.offset + offset_of!(tpacket3_hdr, tp_next_offset));
            Place { offset: place.offset + link as usize, following }
        });
        position.unit += u64::from(position.within.is_none());
    }

    /// Whether frames lie at the position, be it in a block that the kernel has not closed yet.
    pub fn is_pending(&self, position: &Position) -> bool {
        let frames = || self.memory.peek(self.locate(position.unit).0 + BLOCK_FRAMES);
        match self.unit {
            Unit::Frame => self.peek(position).is_some(),
            Unit::Block { .. } => frames() > 0,
        }
    }

    /// Whether the frame at `offset` is coalesced. Unlike [`arrival`](Self::arrival), it may be
    /// called on a unit that has gone back to the kernel, and then answers anything.
    #[inline]
    pub fn peek_coalesced(&self, offset: usize) -> Option<Coalesced> {
        macro_rules! fields {
            ($header:ty) => {
                [
                    offset_of!($header, tp_status),
                    offset_of!($header, tp_snaplen),
                    offset_of!($header, tp_mac),
                ]
            };
        }
        let fields =
            if self.unit == Unit::Frame { fields!(tpacket2_hdr) } else { fields!(tpacket3_hdr) };
        let [status, len, mac] = fields.map(|field| self.memory.peek(offset + field));
        let [low, high, ..] = mac.to_ne_bytes();
        let frame = offset + usize::from(u16::from_ne_bytes([low, high]));
        let work =
            frame.checked_sub(VirtioHeader::LEN).filter(|_| status & libc::TP_STATUS_USER != 0)?;
        VirtioHeader::is_coalesced(self.memory.peek_bytes(work)).then_some(())?;
        let work = VirtioHeader::read(&self.memory.peek_bytes(work));
        let headers = work.headers_len(|at| self.memory.peek_bytes::<1>(frame + at)[0]);
        let payload = (len as usize).saturating_sub(headers);
        let segments = work
            .segment_size()
            .filter(|&size| size > 0)
            .map_or(1, |size| payload.div_ceil(size.into()));
        let tag = if status & libc::TP_STATUS_VLAN_VALID != 0 { 4 } else { 0 };
        Some(Coalesced {
            len: len as usize + tag,
            segments: segments.clamp(1, u16::MAX.into()) as u16,
        })
    }

    /// Gives the oldest unit back to the kernel. One thread at a time may call this.
    #[inline]
    pub fn release(&self) {
        let unit = self.released.load(Relaxed);
        let (start, status) = self.locate(unit);
        if self.unit != Unit::Frame {
            self.memory.word(start + BLOCK_FRAMES).store(0, Relaxed);
        }
        self.memory.word(status).store(libc::TP_STATUS_KERNEL, Release);
        self.released.store(unit + 1, Release);
    }

    /// The frame at `offset`, or `None` for the gap that V3 leaves for one that the kernel dropped.
    ///
    /// # Safety
    ///
    /// `offset` is from `peek`, and its unit is not released while the result lives.
    #[inline]
    pub unsafe fn arrival(&self, offset: usize) -> Option<Arrival<'_>> {
        // SAFETY: the unit is ours, by the caller's promise.
        let bytes = |start, len| unsafe { self.memory.bytes(offset + start, len) };
        let (status, mac, len, full_len, tag) = if self.unit == Unit::Frame {
            let header = bytes(0, size_of::<tpacket2_hdr>()).as_ptr().cast::<tpacket2_hdr>();
            // SAFETY: those bytes are a header, which consists of integers.
            let header = unsafe { header.read_unaligned() };
            let tag = [header.tp_vlan_tpid, header.tp_vlan_tci];
            (header.tp_status, header.tp_mac, header.tp_snaplen, header.tp_len, tag)
        } else {
            let header = bytes(0, size_of::<tpacket3_hdr>()).as_ptr().cast::<tpacket3_hdr>();
            // SAFETY: as above.
            let header = unsafe { header.read_unaligned() };
            let tag = [header.hv1.tp_vlan_tpid, header.hv1.tp_vlan_tci as u16];
            (header.tp_status, header.tp_mac, header.tp_snaplen, header.tp_len, tag)
        };
        if status & libc::TP_STATUS_USER == 0 {
            return None;
        }
        let start = usize::from(mac).checked_sub(VirtioHeader::LEN)?;
        let (work, bytes) = bytes(start, VirtioHeader::LEN + len as usize).split_first_chunk()?;
        let tag = (u32::from(tag[0]) << 16 | u32::from(tag[1])).to_be_bytes();
        Some(Arrival {
            bytes,
            truncated: len < full_len,
            tag: (status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag),
            work: VirtioHeader::read(work),
            checksum_valid: status & libc::TP_STATUS_CSUM_VALID != 0,
        })
    }

    /// The frames that the kernel has dropped since the last call.
    pub fn take_drops(&self) -> u64 {
        let statistics =
            self.socket.get::<libc::tpacket_stats>(SOL_PACKET, libc::PACKET_STATISTICS);
        statistics.map_or(0, |statistics| statistics.tp_drops.into())
    }
}
