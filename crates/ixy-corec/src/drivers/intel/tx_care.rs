//! Frames that cannot go into a transmit ring as they are: short, long, coalesced, in a large
//! buffer, or with checksums that the chip cannot fill in.
#![allow(unsafe_code)]

use std::slice;

use ixy_packet::Segments;

use super::format::Format;
use super::path::{PADDED_LEN, Path, Portable, TX_MIN_LEN};
use super::tx::TxRing;
use crate::Batch;
use crate::buffer::{Cache, ETHERNET_HEADER, Entry, Store, flag};
use crate::port::cause;

enum Outcome {
    /// The ring has its buffer.
    Queued,
    /// The ring has copies.
    Copied,
    Oversize,
    Malformed,
    /// The ring or the pool has no room now.
    Later,
}

impl TxRing {
    /// Queues or drops the rows from `row` on, and returns the row at which it stopped.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send). The caller must forget the rows before the result.
    #[inline(never)]
    pub(super) unsafe fn queue_rest<F: Format, P: Path>(
        &mut self,
        batch: &mut Batch,
        mut row: usize,
    ) -> usize {
        // SAFETY: the caller's promises. Each row that is passed gives up its buffer once.
        unsafe {
            while row < batch.len() {
                // A frame may need a context descriptor before its own.
                if !self.make_room::<F>(2, batch.cache()) && self.free() == 0 {
                    break;
                }
                let queued = if batch.columns().len[row] & flag::CHECKSUMS == 0 {
                    self.queue_plain::<F, Portable>(batch, row)
                } else {
                    self.queue_offloaded::<F, P>(batch, row)
                };
                if queued > 0 {
                    row += queued;
                    continue;
                }
                let entry = batch.columns().get(row);
                match self.queue_with_care::<F>(entry, batch.cache()) {
                    Outcome::Later => break,
                    Outcome::Queued => {}
                    outcome => {
                        match outcome {
                            Outcome::Oversize => self.slots.port.drop_tx(cause::TX_OVERSIZE, 1),
                            Outcome::Malformed => self.slots.port.drop_tx(cause::TX_MALFORMED, 1),
                            _ => {}
                        }
                        batch.cache().give_one(entry.buffer);
                    }
                }
                row += 1;
            }
        }
        row
    }

    /// # Safety
    ///
    /// The entry and the cache must be of the ring's pool, and the caller must own the entry.
    unsafe fn queue_with_care<F: Format>(&mut self, entry: Entry, cache: &mut Cache) -> Outcome {
        // SAFETY: the caller's promises.
        let frame = unsafe { bytes(cache.pool().store(), entry) };
        if frame.len() < ETHERNET_HEADER {
            return Outcome::Malformed;
        }
        let fits = cache.pool().store().within_mtu(frame);
        if entry.len & flag::COALESCED != 0 {
            match Segments::new(frame, entry.segment_size.into()) {
                Some(segments) => {
                    // SAFETY: the caller's promise.
                    return unsafe { self.queue_segments::<F>(frame, segments, cache) };
                }
                None if !fits => return Outcome::Malformed,
                None => {}
            }
        }
        if !fits {
            return Outcome::Oversize;
        }
        // SAFETY: the caller's promises. A copy is in a fresh ordinary buffer, which holds the MTU.
        unsafe {
            if !self.make_room::<F>(1, cache) {
                return Outcome::Later;
            }
            let wants_checksums = entry.len & flag::CHECKSUMS != 0;
            if entry.len & flag::LARGE == 0 && frame.len() >= TX_MIN_LEN as usize {
                if wants_checksums {
                    self.slots.port.fill_checksums(frame);
                }
                self.queue_one::<F>(entry);
                return Outcome::Queued;
            }
            let Some(buffer) = cache.take_one(0) else { return Outcome::Later };
            let copy = Entry::new(cache.pool().store(), buffer, frame.len().max(PADDED_LEN));
            let (start, padding) = bytes(cache.pool().store(), copy).split_at_mut(frame.len());
            start.copy_from_slice(frame);
            padding.fill(0);
            if wants_checksums {
                self.slots.port.fill_checksums(start);
            }
            self.queue_one::<F>(copy);
        }
        Outcome::Copied
    }

    /// Queues all of a frame's segments or none.
    ///
    /// # Safety
    ///
    /// The cache must be of the ring's pool.
    unsafe fn queue_segments<F: Format>(
        &mut self,
        frame: &[u8],
        segments: Segments<'_>,
        cache: &mut Cache,
    ) -> Outcome {
        let count = segments.count();
        if count > self.usable()
            || !cache.pool().store().within_mtu(&frame[..segments.frame_len(0)])
        {
            return Outcome::Oversize;
        }
        // SAFETY: the caller's promise. Each segment is within the MTU, so a fresh buffer holds it.
        unsafe {
            if !self.make_room::<F>(count, cache) {
                return Outcome::Later;
            }
            let mut buffers = std::mem::take(&mut self.scratch);
            buffers.extend((0..count).map_while(|_| cache.take_one(0)));
            let outcome = if buffers.len() == count { Outcome::Copied } else { Outcome::Later };
            for (index, buffer) in buffers.drain(..).enumerate() {
                if matches!(outcome, Outcome::Later) {
                    cache.give_one(buffer);
                    continue;
                }
                let segment = Entry::new(cache.pool().store(), buffer, segments.frame_len(index));
                segments.write(index, bytes(cache.pool().store(), segment));
                self.queue_one::<F>(segment);
            }
            if matches!(outcome, Outcome::Copied) {
                self.slots.port.add_extra_segments(count - 1);
            }
            self.scratch = buffers;
            outcome
        }
    }

    /// # Safety
    ///
    /// The cache must be of the ring's pool.
    unsafe fn make_room<F: Format>(&mut self, slots: usize, cache: &mut Cache) -> bool {
        if self.free() < slots || cache.len() < slots {
            // SAFETY: the caller's promise.
            unsafe { self.reclaim::<F>(cache) };
        }
        self.free() >= slots
    }
}

/// # Safety
///
/// The entry must lie within a buffer of this pool that the caller owns while it uses the result.
unsafe fn bytes<'a>(store: &Store, entry: Entry) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        slice::from_raw_parts_mut(store.base().as_ptr().add(entry.start as usize), entry.length())
    }
}
