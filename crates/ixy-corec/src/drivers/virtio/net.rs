//! Frames on virtqueues (5.1.6). Each is one buffer, with its header at the end of the cache line
//! before it. That line seldom changes, and so stays in both sides' caches.

use std::sync::Arc;

use super::features;
use super::virtqueue::{DEVICE_WRITES, Layout, Virtqueue};
use crate::buffer::Received;
use crate::drivers::copying::{ChecksumRequest, Doorbell, Inbound, Listed, Outbound};
use crate::offload::finish_partial_checksum;
use crate::port::cause;
use crate::{Batch, Pool};

// Offsets in the header.
const FLAGS: usize = 0;
const GSO_TYPE: usize = 1;
const CHECKSUM_START: usize = 6;
const CHECKSUM_OFFSET: usize = 8;
const HASH: usize = 12;
const HASH_TYPE: usize = 16;
const PLAIN_HEADER: usize = 12;
/// With hash reports it has this length in both directions.
const HASH_HEADER: usize = 20;

const NEEDS_CHECKSUM: u8 = 1;
const DATA_VALID: u8 = 2;

/// The `place` of a used entry that names no descriptor. That of any other is its descriptor.
const NO_DESCRIPTOR: u64 = u64::MAX;

/// A queue of `slots` frames of the pool's MTU.
pub(super) fn layout(slots: usize, pool: &Pool) -> Layout {
    Layout { slots, capacity: pool.store().device_len() }
}

fn header_len(features: u64) -> usize {
    if features & features::HASH_REPORT != 0 { HASH_HEADER } else { PLAIN_HEADER }
}

pub(super) struct RxRing {
    queue: Virtqueue,
    doorbell: Arc<dyn Doorbell>,
    header_len: usize,
}

impl RxRing {
    /// Offers every buffer of a new queue, which must come before its first kick.
    pub fn fill(queue: &Virtqueue, features: u64) {
        let (header_len, Layout { slots, capacity }) = (header_len(features), queue.layout);
        for id in 0..slots as u16 {
            queue.describe(id, header_len, header_len + capacity, DEVICE_WRITES);
        }
        queue.publish(slots as u16);
    }

    /// The queue has been filled.
    pub fn new(queue: Virtqueue, doorbell: Arc<dyn Doorbell>, features: u64) -> Self {
        Self { queue, doorbell, header_len: header_len(features) }
    }

    /// Takes a frame whose header says something.
    #[inline(never)]
    fn take_described(
        &self,
        buffer: usize,
        len: usize,
        notes: Received,
        batch: &mut Batch,
    ) -> Option<()> {
        let mut header = [0; HASH_HEADER];
        self.queue.memory.read(buffer - self.header_len, &mut header[..self.header_len])?;
        let half = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let hash = header[HASH..].first_chunk().filter(|_| half(HASH_TYPE) != 0);
        // An unfinished checksum means that the frame has not been on a wire.
        let checked = header[FLAGS] & (NEEDS_CHECKSUM | DATA_VALID) != 0;
        let notes = Received { checked, hash: hash.copied().map(u32::from_le_bytes), ..notes };
        let mut frame = batch.push_received(len, notes)?;
        self.queue.memory.read(buffer, &mut frame)?;
        let is_whole = header[FLAGS] & NEEDS_CHECKSUM == 0
            || finish_partial_checksum(&mut frame, half(CHECKSUM_START), half(CHECKSUM_OFFSET));
        (is_whole && header[GSO_TYPE] == 0).then_some(())
    }
}

impl Inbound for RxRing {
    #[inline(always)]
    fn size(&self) -> usize {
        self.queue.layout.slots
    }

    #[inline(always)]
    fn published(&self) -> u16 {
        self.queue.used_index()
    }

    #[inline(always)]
    fn list(&self, position: u16, _: u16) -> Listed {
        let Some((id, len)) = self.queue.used(position) else {
            return Listed { position, slots: 1, len: 0, place: NO_DESCRIPTOR };
        };
        self.queue.memory.prefetch::<false>(self.queue.buffer(id) - 1);
        self.queue.memory.prefetch::<false>(self.queue.buffer(id));
        let len = len.saturating_sub(self.header_len as u32);
        Listed { position, slots: 1, len, place: id.into() }
    }

    #[inline(always)]
    fn take(&self, frame: Listed, notes: Received, batch: &mut Batch) -> Result<(), &'static str> {
        let (buffer, len) = (self.queue.buffer(frame.place as u16), frame.len as usize);
        let mut flags_and_gso_type = [0; 2];
        self.queue.memory.read(buffer - self.header_len, &mut flags_and_gso_type);
        let taken = if flags_and_gso_type == [0; 2] && self.header_len == PLAIN_HEADER {
            let out = batch.push_received(len, notes);
            out.and_then(|mut out| self.queue.memory.read(buffer, &mut out))
        } else {
            self.take_described(buffer, len, notes, batch)
        };
        taken.ok_or(cause::RX_BAD_DESCRIPTOR)
    }

    #[inline(always)]
    fn recycle(&self, frame: Listed) {
        if frame.place != NO_DESCRIPTOR {
            self.queue.offer(frame.position, frame.place as u16);
        }
    }

    #[inline(always)]
    fn hand_back(&self, position: u16) {
        self.queue.publish(position.wrapping_add(self.size() as u16));
    }

    #[inline]
    fn announce_room(&self) {
        if self.queue.wants_kick() {
            self.doorbell.ring();
        }
    }

    fn set_interrupts(&self, on: bool) {
        self.queue.set_interrupts(on);
    }
}

pub(super) struct TxRing {
    queue: Virtqueue,
    doorbell: Arc<dyn Doorbell>,
    features: u64,
    header_len: usize,
    /// How far the used ring has been read.
    done: u16,
    /// For each descriptor, what its header asks for now.
    requests: Box<[Option<ChecksumRequest>]>,
}

impl TxRing {
    pub fn new(queue: Virtqueue, doorbell: Arc<dyn Doorbell>, features: u64) -> Self {
        let (header_len, slots) = (header_len(features), queue.layout.slots);
        (0..slots as u16).for_each(|id| queue.describe(id, header_len, 0, 0));
        Self { queue, doorbell, features, header_len, done: 0, requests: vec![None; slots].into() }
    }

    #[inline(never)]
    fn write_header(&mut self, id: u16, checksum: Option<ChecksumRequest>) {
        let mut header = [0; PLAIN_HEADER];
        if let Some((start, offset)) = checksum {
            header[FLAGS] = NEEDS_CHECKSUM;
            header[CHECKSUM_START..][..2].copy_from_slice(&start.to_le_bytes());
            header[CHECKSUM_OFFSET..][..2].copy_from_slice(&offset.to_le_bytes());
        }
        self.queue.memory.write(self.queue.buffer(id) - self.header_len, &header);
        self.requests[usize::from(id)] = checksum;
    }
}

impl Outbound for TxRing {
    fn size(&self) -> usize {
        self.queue.layout.slots
    }

    fn finishes_checksums(&self) -> bool {
        self.features & features::CSUM != 0
    }

    fn room(&mut self, position: u16) -> Option<usize> {
        let used = self.queue.used_index();
        if used.wrapping_sub(self.done) > position.wrapping_sub(self.done) {
            return None;
        }
        while self.done != used {
            self.queue.offer(self.done, self.queue.used(self.done)?.0);
            self.done = self.done.wrapping_add(1);
        }
        self.size().checked_sub(position.wrapping_sub(used).into())
    }

    #[inline(always)]
    fn prefetch(&self, position: u16) {
        self.queue.memory.prefetch::<true>(self.queue.buffer(self.queue.offered(position)));
    }

    #[inline(always)]
    fn push(
        &mut self,
        position: u16,
        _: usize,
        frame: &[u8],
        checksum: Option<ChecksumRequest>,
    ) -> Result<usize, &'static str> {
        let id = self.queue.offered(position);
        if self.requests[usize::from(id)] != checksum {
            self.write_header(id, checksum);
        }
        self.queue.memory.write(self.queue.buffer(id), frame).ok_or(cause::TX_OVERSIZE)?;
        self.queue.set_len(id, self.header_len + frame.len());
        Ok(1)
    }

    #[inline]
    fn publish(&mut self, position: u16) -> Option<Arc<dyn Doorbell>> {
        self.queue.publish(position);
        self.queue.wants_kick().then(|| self.doorbell.clone())
    }
}
