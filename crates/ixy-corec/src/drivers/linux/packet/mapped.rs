//! A packet socket's receive ring: single frames (TPACKET_V2) or blocks of them (TPACKET_V3).
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{SOL_PACKET, tpacket_block_desc, tpacket_hdr_v1, tpacket2_hdr, tpacket3_hdr};
use nix::errno::Errno;

use crate::drivers::linux::cause;
use crate::drivers::linux::filter::IGNORE;
use crate::drivers::linux::interface::Interface;
use crate::drivers::linux::sys::{Plain, SharedMemory, Socket};
use crate::drivers::linux::vnet::{Arrival, Glimpse, Stage, VirtioHeader};
use crate::ring::Cursor;
use crate::{Error, ErrorKind, Result};

/// The most that the kernel puts in front of a frame, a V3 block's own header included.
pub(super) const OVERHEAD: usize = 160;
/// Holds a coalesced frame. An odd number of cache lines, so that headers spread over the sets.
const SLOT: usize = 1029 * 64;
const SLOTS_PER_ALLOCATION: usize = 15;
const ALLOCATION: usize = 1 << 20;

/// BIG TCP coalesces up to this much. The kernel puts the start of such a frame in the slot, and all
/// of it on the socket's queue.
const LONGEST_FRAME: usize = 512 << 10;
const STAGED_FRAMES: usize = 4;
const QUEUE_BYTES: u32 = 32 << 20;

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
    /// The frames from the socket's queue, in the order of their slots.
    overflow: Stage,
}

/// How far a ring has been read.
#[derive(Default, Clone, Copy)]
pub(super) struct Position {
    unit: u64,
    /// The next frame of the block, and how many follow it.
    within: Option<Place>,
    /// How many frames before it were too long for their slots.
    pub overflowed: u64,
}

impl Position {
    /// The words that it takes in a cursor.
    pub const WORDS: usize = 3;

    /// The one that starts at the cursor's word `at`.
    #[inline]
    pub fn load(cursor: &Cursor, at: usize) -> Self {
        let [unit, place, overflowed] = [0, 1, 2].map(|word| cursor.get(at + word));
        let within = Place { offset: (place >> 24) as usize, following: place as u32 & FOLLOWING };
        Self { unit, within: (place != 0).then_some(within), overflowed }
    }

    #[inline]
    pub fn store(self, cursor: &Cursor, at: usize) {
        let word = |at: Place| (at.offset as u64) << 24 | u64::from(at.following & FOLLOWING);
        cursor.set(at, self.unit);
        cursor.set(at + 1, self.within.map_or(0, word));
        cursor.set(at + 2, self.overflowed);
    }
}

/// Where a frame's header lies.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub offset: usize,
    /// The frames behind this one in its unit.
    pub following: u32,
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
            socket.set(SOL_PACKET, libc::PACKET_COPY_THRESH, 1_u32)?;
            // Without CAP_NET_ADMIN, `net.core.rmem_max` is the limit.
            (socket.set(libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, QUEUE_BYTES))
                .or_else(|_| socket.set(libc::SOL_SOCKET, libc::SO_RCVBUF, QUEUE_BYTES))?;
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
        let overflow = Stage::new(&interface.label, STAGED_FRAMES, LONGEST_FRAME)?;
        Ok(Self { socket, memory, unit, units: units as u64, released: 0.into(), overflow })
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
        // The kernel closes an empty block if a frame would fill it. `release` has left a gap there.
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
        (self.unit != Unit::Frame && frames() > 0) || self.peek(position).is_some()
    }

    /// The frame at `offset`, and whether all of it is on the socket's queue instead. Unlike
    /// [`arrival`](Self::arrival), it may be called on a unit that has gone back to the kernel, and
    /// then answers anything.
    #[inline]
    pub fn glimpse(&self, offset: usize) -> (Glimpse<'_>, bool) {
        macro_rules! fields {
            ($header:ty: $($field:ident),*) => { [$(offset_of!($header, $field)),*] };
        }
        let fields = match self.unit {
            Unit::Frame => fields!(tpacket2_hdr: tp_status, tp_len, tp_snaplen, tp_mac),
            Unit::Block { .. } => fields!(tpacket3_hdr: tp_status, tp_len, tp_snaplen, tp_mac),
        };
        let [status, len, kept, mac] = fields.map(|field| self.memory.peek(offset + field));
        let [low, high, ..] = mac.to_ne_bytes();
        let start = offset + usize::from(u16::from_ne_bytes([low, high]));
        let is_there = status & libc::TP_STATUS_USER != 0;
        let has_overflowed =
            is_there && self.unit == Unit::Frame && status & libc::TP_STATUS_COPY != 0;
        let is_whole = has_overflowed || (is_there && kept == len);
        let len = if is_whole { len as usize } else { 0 };
        (Glimpse { memory: &self.memory, start, len }, has_overflowed)
    }

    /// Reads the overflowed frame of this number from the socket. False if that has to wait.
    pub fn fetch(&self, overflowed: u64) -> bool {
        // The error that a link has left on the socket is gone once it has been returned.
        self.overflow.fetch(overflowed, self.socket.as_fd()).unwrap_or(false)
    }

    /// Gives the oldest unit back to the kernel. One thread at a time may call this.
    #[inline]
    pub fn release(&self, has_overflowed: bool) {
        if has_overflowed {
            self.overflow.release();
        }
        let unit = self.released.load(Relaxed);
        let (start, status) = self.locate(unit);
        if self.unit != Unit::Frame {
            let first = start + self.memory.peek(start + BLOCK_FIRST) as usize;
            self.memory.word(first + offset_of!(tpacket3_hdr, tp_status)).store(0, Relaxed);
            self.memory.word(start + BLOCK_FRAMES).store(0, Relaxed);
        }
        self.memory.word(status).store(libc::TP_STATUS_KERNEL, Release);
        self.released.store(unit + 1, Release);
    }

    /// The frame at `offset` and the kernel's time stamp, in nanoseconds since the Unix epoch. `None`
    /// for the gap that V3 leaves for a frame that the kernel dropped.
    ///
    /// # Safety
    ///
    /// `offset` is from `peek`, `overflowed` has been fetched for it, and its unit is not released
    /// while the result lives.
    #[inline]
    pub unsafe fn arrival(
        &self,
        offset: usize,
        overflowed: Option<u64>,
    ) -> Option<(Arrival<'_>, u64)> {
        // SAFETY: the unit is ours, by the caller's promise.
        let bytes = |start, len| unsafe { self.memory.bytes(offset + start, len) };
        let (status, mac, lens, time, tag) = if self.unit == Unit::Frame {
            let header = bytes(0, size_of::<tpacket2_hdr>()).as_ptr().cast::<tpacket2_hdr>();
            // SAFETY: those bytes are a header, which consists of integers.
            let it = unsafe { header.read_unaligned() };
            let tag = [it.tp_vlan_tpid, it.tp_vlan_tci];
            (it.tp_status, it.tp_mac, [it.tp_snaplen, it.tp_len], [it.tp_sec, it.tp_nsec], tag)
        } else {
            let header = bytes(0, size_of::<tpacket3_hdr>()).as_ptr().cast::<tpacket3_hdr>();
            // SAFETY: as above.
            let it = unsafe { header.read_unaligned() };
            let tag = [it.hv1.tp_vlan_tpid, it.hv1.tp_vlan_tci as u16];
            (it.tp_status, it.tp_mac, [it.tp_snaplen, it.tp_len], [it.tp_sec, it.tp_nsec], tag)
        };
        if status & libc::TP_STATUS_USER == 0 {
            return None;
        }
        let [kept, len] = lens.map(|len| len as usize);
        let message = match overflowed {
            // SAFETY: it has been fetched, and is released with the unit.
            Some(number) => unsafe { self.overflow.message(number) },
            None => {
                bytes(usize::from(mac).checked_sub(VirtioHeader::LEN)?, VirtioHeader::LEN + kept)
            }
        };
        let mut frame = Arrival::of(message);
        let tag = (u32::from(tag[0]) << 16 | u32::from(tag[1])).to_be_bytes();
        frame.tag = (status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag);
        frame.checksum_valid |= status & libc::TP_STATUS_CSUM_VALID != 0;
        if frame.bytes.len() < len {
            let is_queue_full = self.unit == Unit::Frame && overflowed.is_none();
            frame.loss = Some(if is_queue_full { cause::RX_RING_FULL } else { cause::RX_OVERSIZE });
        }
        Some((frame, u64::from(time[0]) * 1_000_000_000 + u64::from(time[1])))
    }

    /// The frames that the kernel has put in the ring, and those that it has dropped, since the last
    /// call.
    pub fn take_statistics(&self) -> (u64, u64) {
        let statistics =
            self.socket.get::<libc::tpacket_stats>(SOL_PACKET, libc::PACKET_STATISTICS);
        statistics.map_or((0, 0), |it| {
            (it.tp_packets.wrapping_sub(it.tp_drops).into(), it.tp_drops.into())
        })
    }

    /// How many frames have been given back, if the ring has one in each unit.
    pub fn frames_released(&self) -> Option<u64> {
        (self.unit == Unit::Frame).then(|| self.released.load(Acquire))
    }
}
