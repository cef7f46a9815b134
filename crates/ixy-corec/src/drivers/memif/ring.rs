//! A memif ring.
//!
//! The client owns the buffers and moves `head`; the server moves `tail`. Towards the server, the
//! slots between the two hold frames. Towards the client, they hold empty buffers.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, fence};

use super::message::RingPlace;
use crate::Batch;
use crate::buffer::Received;
use crate::drivers::copying::{
    ChecksumRequest, Doorbell, Inbound, Listed, Memory, Outbound, View, store_if_changed,
};
use crate::drivers::peer::Role;
use crate::port::cause;

pub(super) const MAX_LOG2_SIZE: u8 = 14;

// Offsets in a ring.
const COOKIE: usize = 0;
const FLAGS: usize = 4;
const HEAD: usize = 6;
const TAIL: usize = 64;
const DESCRIPTORS: usize = 128;

const COOKIE_VALUE: u32 = 0x3e3_1f20;
/// In `FLAGS`: the receiver wants no interrupt.
const MASK_INTERRUPTS: u16 = 1;
/// In a descriptor's flags: the frame goes on in the next slot.
const NEXT: u16 = 1;

/// The size of a client's buffers. DPDK copies a whole buffer into one of its own, of this size.
const BUFFER: usize = 2048;
/// An odd number of cache lines, so that short frames use every cache set.
const STRIDE: usize = BUFFER + 64;

/// The peer has offered a buffer that is empty, or outside its memory.
const TX_BAD_DESCRIPTOR: &str = "tx_bad_descriptor";

/// A descriptor's words: the flags beside the region, the length, the offset, and one unused.
type Words = [AtomicU32; 4];

#[derive(Clone, Copy)]
struct Descriptor {
    flags: u16,
    region: u16,
    len: u32,
    offset: u32,
}

impl Descriptor {
    #[inline(always)]
    fn load([first, len, offset, _]: &Words) -> Self {
        let [a, b, c, d] = first.load(Relaxed).to_ne_bytes();
        let (flags, region) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        Self { flags, region, len: len.load(Relaxed), offset: offset.load(Relaxed) }
    }

    /// Stores the flags and the length. A descriptor's buffer never changes.
    #[inline(always)]
    fn store(self, [first, len, ..]: &Words) {
        let ([a, b], [c, d]) = (self.flags.to_ne_bytes(), self.region.to_ne_bytes());
        store_if_changed(first, u32::from_ne_bytes([a, b, c, d]));
        store_if_changed(len, self.len);
    }
}

pub(super) struct Ring {
    cookie: View<AtomicU32>,
    flags: View<AtomicU16>,
    /// The index that we move, and the one that the peer does.
    ours: View<AtomicU16>,
    theirs: View<AtomicU16>,
    descriptors: View<Words>,
    regions: Arc<[Memory]>,
    role: Role,
}

impl Ring {
    /// `None` if such a ring cannot be, or does not lie within its region.
    pub fn at(regions: &Arc<[Memory]>, place: RingPlace, role: Role) -> Option<Self> {
        let is_plain = place.log2_size <= MAX_LOG2_SIZE && place.private_header == 0;
        let memory = regions.get(usize::from(place.region)).filter(|_| is_plain)?;
        let start = place.offset as usize;
        let (ours, theirs) = if role == Role::Client { (HEAD, TAIL) } else { (TAIL, HEAD) };
        Some(Self {
            cookie: memory.view(start + COOKIE, 1)?,
            flags: memory.view(start + FLAGS, 1)?,
            ours: memory.view(start + ours, 1)?,
            theirs: memory.view(start + theirs, 1)?,
            descriptors: memory.view(start + DESCRIPTORS, 1 << place.log2_size)?,
            regions: regions.clone(),
            role,
        })
    }

    pub fn has_cookie(&self) -> bool {
        self.cookie.load(Relaxed) == COOKIE_VALUE
    }

    /// The bytes that a client's ring takes together with its buffers.
    pub fn footprint(log2_size: u8) -> usize {
        (Self::first_buffer(1 << log2_size) + (STRIDE << log2_size)).next_multiple_of(128)
    }

    fn first_buffer(size: usize) -> usize {
        (DESCRIPTORS + size * size_of::<Words>()).next_multiple_of(128)
    }

    /// Fills in a client's zeroed ring, which lies at `start` in region 0.
    pub fn format(&self, start: u32) {
        self.cookie.store(COOKIE_VALUE, Relaxed);
        let size = self.descriptors.count();
        for slot in 0..size {
            let [_, len, offset, _] = self.descriptors.at(slot as u16);
            len.store(BUFFER as u32, Relaxed);
            offset.store(start + (Self::first_buffer(size) + slot * STRIDE) as u32, Relaxed);
        }
    }

    pub fn start_receiving(self) -> Self {
        self.set_interrupts(false);
        self.hand_back(0);
        self
    }

    #[inline(always)]
    fn descriptor(&self, position: u16) -> Descriptor {
        Descriptor::load(self.descriptors.at(position))
    }

    #[inline(always)]
    fn region(&self, region: u16) -> Option<&Memory> {
        self.regions.get(usize::from(region))
    }

    /// How far the client's index is ahead when the ring is empty, in the direction that leads to
    /// it; and how far ahead of the server's it may get, in the other.
    #[inline(always)]
    fn lead(&self) -> u16 {
        if self.role == Role::Client { self.descriptors.count() as u16 } else { 0 }
    }

    #[cold]
    fn list_chain(&self, position: u16, filled: u16) -> Listed {
        let mut len = 0_u32;
        for slots in 1..=filled {
            let descriptor = self.descriptor(position.wrapping_add(slots - 1));
            len = len.saturating_add(descriptor.len);
            if descriptor.flags & NEXT == 0 {
                return Listed { position, slots, len, place: CHAINED };
            }
        }
        Listed { position, slots: filled, len: 0, place: CHAINED }
    }

    /// Fills all of `out`, unless the chain has changed since it was listed.
    #[cold]
    fn read_chain(&self, frame: Listed, mut out: &mut [u8]) -> Option<()> {
        for slot in 0..frame.slots {
            let piece = self.descriptor(frame.position.wrapping_add(slot));
            let target = out.split_off_mut(..piece.len as usize)?;
            self.region(piece.region)?.read(piece.offset as usize, target)?;
        }
        out.is_empty().then_some(())
    }
}

/// The `place` of a frame in several slots. That of any other is its region, above its offset.
const CHAINED: u64 = u64::MAX;

impl Inbound for Ring {
    #[inline(always)]
    fn size(&self) -> usize {
        self.descriptors.count()
    }

    #[inline(always)]
    fn published(&self) -> u16 {
        self.theirs.load(Acquire)
    }

    #[inline(always)]
    fn list(&self, position: u16, filled: u16) -> Listed {
        let Descriptor { flags, region, len, offset } = self.descriptor(position);
        if flags & NEXT != 0 {
            return self.list_chain(position, filled);
        }
        if let Some(memory) = self.region(region) {
            memory.prefetch::<false>(offset as usize);
        }
        Listed { position, slots: 1, len, place: u64::from(region) << 32 | u64::from(offset) }
    }

    #[inline(always)]
    fn take(&self, frame: Listed, notes: Received, batch: &mut Batch) -> Result<(), &'static str> {
        let mut out = batch.push_received(frame.len as usize, notes).ok_or(cause::RX_ERROR)?;
        let copied = match frame.place {
            CHAINED => self.read_chain(frame, &mut out),
            place => (self.region((place >> 32) as u16))
                .and_then(|memory| memory.read(place as u32 as usize, &mut out)),
        };
        copied.ok_or(cause::RX_BAD_DESCRIPTOR)
    }

    #[inline(always)]
    fn recycle(&self, frame: Listed) {
        if frame.place == CHAINED {
            std::hint::cold_path();
            // DPDK 22.11 never clears the flag that it set on the lap before.
            for slot in 0..frame.slots {
                let words = self.descriptors.at(frame.position.wrapping_add(slot));
                let old = Descriptor::load(words);
                let len = if self.role == Role::Client { BUFFER as u32 } else { old.len };
                Descriptor { flags: 0, len, ..old }.store(words);
            }
        } else if self.role == Role::Client {
            let [_, len, ..] = self.descriptors.at(frame.position);
            len.store(BUFFER as u32, Relaxed);
        }
    }

    #[inline(always)]
    fn hand_back(&self, position: u16) {
        self.ours.store(position.wrapping_add(self.lead()), Release);
    }

    fn set_interrupts(&self, on: bool) {
        self.flags.store(if on { 0 } else { MASK_INTERRUPTS }, Relaxed);
    }
}

/// A ring on which we send.
pub(super) struct Sending {
    pub ring: Ring,
    pub doorbell: Arc<dyn Doorbell>,
}

impl Sending {
    /// The buffer at `position`, with its capacity for a length.
    #[inline(always)]
    fn buffer(&self, position: u16) -> Descriptor {
        let descriptor = self.ring.descriptor(position);
        let len = if self.ring.role == Role::Client { BUFFER as u32 } else { descriptor.len };
        Descriptor { len, ..descriptor }
    }

    #[inline(always)]
    fn fill(&self, position: u16, buffer: Descriptor, bytes: &[u8], flags: u16) -> Option<()> {
        self.ring.region(buffer.region)?.write(buffer.offset as usize, bytes)?;
        let filled = Descriptor { flags, len: bytes.len() as u32, ..buffer };
        filled.store(self.ring.descriptors.at(position));
        Some(())
    }

    #[cold]
    fn push_chain(&self, position: u16, room: usize, frame: &[u8]) -> Result<usize, &'static str> {
        // Nothing is written before all is known to fit, since a length replaces a capacity.
        let mut capacity = 0;
        let is_enough = |&slots: &u16| {
            capacity += self.buffer(position.wrapping_add(slots - 1)).len as usize;
            capacity >= frame.len()
        };
        let Some(slots) = (1..=room as u16).find(is_enough) else {
            return if room == self.size() { Err(cause::TX_OVERSIZE) } else { Ok(0) };
        };
        let mut rest = frame;
        for slot in 0..slots {
            let position = position.wrapping_add(slot);
            let buffer = self.buffer(position);
            let (piece, after) = rest.split_at(rest.len().min(buffer.len as usize));
            let flags = if slot + 1 < slots { NEXT } else { 0 };
            self.fill(position, buffer, piece, flags).ok_or(TX_BAD_DESCRIPTOR)?;
            rest = after;
        }
        if rest.is_empty() { Ok(slots.into()) } else { Err(TX_BAD_DESCRIPTOR) }
    }
}

impl Outbound for Sending {
    fn size(&self) -> usize {
        self.ring.descriptors.count()
    }

    fn room(&mut self, position: u16) -> Option<usize> {
        let end = self.ring.theirs.load(Acquire).wrapping_add(self.ring.lead());
        Some(end.wrapping_sub(position).into())
    }

    #[inline(always)]
    fn prefetch(&self, position: u16) {
        let buffer = self.ring.descriptor(position);
        if let Some(memory) = self.ring.region(buffer.region) {
            memory.prefetch::<true>(buffer.offset as usize);
        }
    }

    #[inline(always)]
    fn push(
        &mut self,
        position: u16,
        room: usize,
        frame: &[u8],
        _: Option<ChecksumRequest>,
    ) -> Result<usize, &'static str> {
        let buffer = self.buffer(position);
        if frame.len() > buffer.len as usize {
            return self.push_chain(position, room, frame);
        }
        self.fill(position, buffer, frame, 0).map(|()| 1).ok_or(TX_BAD_DESCRIPTOR)
    }

    #[inline]
    fn publish(&mut self, position: u16) -> Option<Arc<dyn Doorbell>> {
        self.ring.ours.store(position, Release);
        // Either the peer sees the frames before it sleeps, or we see that it wants an interrupt.
        fence(SeqCst);
        (self.ring.flags.load(Relaxed) & MASK_INTERRUPTS == 0).then(|| self.doorbell.clone())
    }
}
