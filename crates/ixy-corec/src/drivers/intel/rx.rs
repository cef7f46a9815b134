//! A NIC's receive ring, as the slots behind the shared [`Ring`].
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_utils::CachePadded;

use super::descriptors::{Backing, Descriptors};
use super::format::{Descriptor, Format, RX_DONE, RX_END_OF_PACKET};
use super::path::{Path, Portable, RX_MIN_LEN, Refill};
use crate::buffer::{BLOCK, Columns, Entry, status};
use crate::bus::barrier;
use crate::port::cause;
use crate::ring::{Closed, HandBack, Ring, Slots};
use crate::{Batch, Error, ErrorKind, PortConfig, Result};

/// Every slot always holds a buffer, which the ring owns.
pub(super) struct RxRing {
    pub ring: Ring,
    pub slots: Descriptors,
    timestamps: bool,
    /// Whether claims take a [second look](Self::look_again): for timestamps, or because the chip
    /// has spread a frame over several buffers, which the frame limit should have prevented.
    looks_again: AtomicBool,
    /// The id of a slot that holds more of such a frame. A worker whose claim begins there may look
    /// before this is set, and then delivers the rest as a frame.
    continued_at: AtomicU64,
    /// The slots whose frames were dropped, counted before their claim is released.
    pub dropped: CachePadded<AtomicU64>,
}

impl RxRing {
    pub fn new(backing: Backing<'_>, config: &PortConfig, tail: u32) -> Result<Self> {
        let size = config.rx_ring_size;
        let slots = Descriptors::new(backing, size, tail)?;
        let mut batch = backing.pool.batch(1);
        let cache = batch.cache();
        let buffers: Vec<_> = (0..size).map_while(|_| cache.take_one(0)).collect();
        if buffers.len() < size {
            // SAFETY: they were just taken, and are not used again.
            unsafe { backing.pool.store().give(&buffers) };
            let cause = format!("the pool has too few free buffers for a ring of {size} slots");
            return Err(Error::new(ErrorKind::Exhausted, backing.device.name(), cause)
                .with_remedy(format!("allow {} buffers for this port", config.buffers())));
        }
        // SAFETY: the shadow has `size` entries, and nobody else can see it yet.
        unsafe { slots.shadow(0).copy_from(buffers.as_ptr(), size) };
        // A doorbell is dear on PCIe, and the X710 takes its tail in eights.
        let ring = Ring::new(size, BLOCK.min(size / 4), config.first_id);
        Ok(Self {
            ring,
            slots,
            timestamps: config.timestamps,
            looks_again: config.timestamps.into(),
            continued_at: config.first_id.wrapping_sub(1).into(),
            dropped: CachePadded::default(),
        })
    }

    /// Returns how many frames were added, or `None` if nothing was claimed.
    ///
    /// # Safety
    ///
    /// The processor must have the path's instructions, and the batch be of the ring's pool.
    #[inline(always)]
    pub unsafe fn recv<F: Format, P: Path>(&self, batch: &mut Batch) -> Option<usize> {
        let (before, wanted) = (batch.len(), batch.wanted());
        let mut access = Access::<F, P> { rx: self, batch, path: PhantomData };
        let ids = self.ring.receive(wanted, &mut access)?;
        batch.set_claim(ids);
        Some(batch.len() - before)
    }

    /// Like [`recv`](Self::recv), but makes one attempt at the slot `id` alone.
    ///
    /// # Safety
    ///
    /// The batch must be of the ring's pool.
    #[inline(always)]
    pub unsafe fn recv_one<F: Format>(&self, batch: &mut Batch, id: u64) -> Option<usize> {
        let (before, wanted) = (batch.len(), batch.wanted().min(1));
        let mut access = Access::<F, Portable> { rx: self, batch, path: PhantomData };
        let ids = self.ring.try_receive(id, wanted, &mut access)?;
        batch.set_claim(ids);
        Some(batch.len() - before)
    }

    /// Gives a hint whether at least so many frames wait from the id `next` on. Its "no" is sure only
    /// if `next` is still unclaimed afterwards.
    #[inline(always)]
    pub fn peek(&self, next: u64) -> impl Fn(usize) -> bool {
        let (slots, mask, next) = (self.slots.all(), self.ring.size() - 1, next as usize);
        // SAFETY: the ring has as many slots as there are descriptors.
        move |count| is_done(unsafe { slots.get_unchecked(next.wrapping_add(count - 1) & mask) })
    }

    /// About how many slots are ready. An answer of none is sure, since workers go to sleep on it.
    pub fn backlog(&self) -> usize {
        loop {
            let (start, room) = self.ring.window();
            let ready = self.ready_from(start, room);
            if ready > 0 || self.ring.next_id() == start {
                return ready;
            }
        }
    }

    /// By bisection, since chips write back in order.
    fn ready_from(&self, start: u64, room: usize) -> usize {
        let (mut ready, mut limit) = (0, room.min(self.ring.size()));
        while ready < limit {
            let middle = (ready + limit) / 2;
            if is_done(&self.slots.all()[self.ring.index(start.wrapping_add(middle as u64))]) {
                ready = middle + 1;
            } else {
                limit = middle;
            }
        }
        ready
    }

    /// Makes every slot ready for the device, and returns how many held a frame.
    ///
    /// # Safety
    ///
    /// The device must be stopped.
    pub unsafe fn clear(&self, closed: Closed) -> u64 {
        assert!(self.ring.is_idle(closed));
        let frames = self.slots.all().iter().filter(|descriptor| is_done(descriptor)).count();
        for (index, descriptor) in self.slots.all().iter().enumerate() {
            // SAFETY: a closed and idle ring's slots are the closer's.
            let buffer = unsafe { *self.slots.shadow(index) };
            descriptor[0].store(self.slots.pool_address + u64::from(buffer), Relaxed);
            descriptor[1].store(0, Relaxed);
        }
        frames as u64
    }

    /// How many of `wanted` buffers the batch's cache can get.
    #[inline(never)]
    fn restock(&self, batch: &mut Batch, wanted: usize) -> usize {
        let in_hand = batch.cache().reserve(wanted);
        if in_hand == 0 {
            self.slots.port.pool_empty.fetch_add(1, Relaxed);
        }
        in_hand
    }

    /// Notes the time of arrival, and returns whether the rows begin in the middle of a frame.
    #[inline(never)]
    fn look_again(&self, columns: &mut Columns, rows: std::ops::Range<usize>) -> bool {
        let first_id = columns.notes.id[rows.start];
        if self.timestamps {
            columns.notes.arrival[rows.clone()].fill(Entry::now());
            columns.notes.status[rows].iter_mut().for_each(|bits| *bits |= status::HAS_ARRIVAL);
        }
        self.continued_at.load(Relaxed) == first_id
    }

    /// Keeps those of the `count` rows after the batch's end that hold a good frame.
    ///
    /// # Safety
    ///
    /// Each row must hold a buffer that the caller gives up, with the length that the chip gave.
    #[cold]
    #[inline(never)]
    unsafe fn adopt_good_rows(&self, batch: &mut Batch, count: usize, errors: u32) {
        let store = self.slots.pool.store();
        let first_id = batch.columns().notes.id[batch.len()];
        let mut is_later_part = self.continued_at.load(Relaxed) == first_id;
        for row in batch.len()..batch.len() + count {
            let entry = batch.columns().get(row);
            let len = entry.len as usize;
            let goes_on = entry.status & RX_END_OF_PACKET == 0 && len == store.device_len();
            let sound = entry.status & (RX_END_OF_PACKET | errors) == RX_END_OF_PACKET
                && (RX_MIN_LEN as usize..=store.device_len()).contains(&len);
            // SAFETY: the buffer is ours, and a sound length lies within it.
            unsafe {
                let start = store.base().as_ptr().add(entry.start as usize);
                if sound && !is_later_part && store.within_mtu(slice::from_raw_parts(start, len)) {
                    batch.adopt(entry);
                } else {
                    let is_long = sound || goes_on;
                    let cause = if is_long { cause::RX_OVERSIZE } else { cause::RX_BAD_DESCRIPTOR };
                    self.slots.port.drop_rx(cause, (!is_later_part).into());
                    self.dropped.fetch_add(1, Relaxed);
                    batch.cache().give_one(entry.buffer);
                }
            }
            is_later_part = goes_on;
        }
        if is_later_part {
            self.continued_at.store(first_id.wrapping_add(count as u64), Relaxed);
            self.looks_again.store(true, Relaxed);
        }
    }
}

impl Drop for RxRing {
    /// The port never drops a ring that its device may still write to.
    fn drop(&mut self) {
        // SAFETY: each slot holds a buffer that nobody else uses now.
        unsafe {
            let buffers = slice::from_raw_parts(self.slots.shadow(0), self.ring.size());
            self.slots.pool.store().give(buffers);
        }
    }
}

#[inline(always)]
fn is_done(descriptor: &Descriptor) -> bool {
    descriptor[1].load(Acquire) & RX_DONE != 0
}

/// Only [`RxRing::recv`] makes one, under its caller's promises.
struct Access<'a, F, P> {
    rx: &'a RxRing,
    batch: &'a mut Batch,
    path: PhantomData<(F, P)>,
}

impl<F: Format, P: Path> Slots for Access<'_, F, P> {
    #[inline(always)]
    fn ready(&mut self, index: usize, limit: usize) -> usize {
        // SAFETY: the ring keeps a run within its slots.
        let ready = unsafe { P::ready(self.rx.slots.all().as_ptr().add(index), limit) };
        if ready <= self.batch.cache().len() {
            return ready;
        }
        // The bound tells the compiler that a lone frame needs no loop.
        self.rx.restock(self.batch, ready).min(ready)
    }

    #[inline(always)]
    fn take(&mut self, first_id: u64, index: usize, count: usize) {
        barrier::after_device_write();
        let row = self.batch.len();
        // SAFETY: the claim makes the slots ours, and `ready` kept `count` within the batch's burst
        // and its reserved buffers. Rows become live only with lengths that fit their buffers.
        unsafe {
            let (columns, cache) = self.batch.parts_mut();
            let refill = Refill { buffers: cache.take(count).as_ptr(), first_id };
            let mut suspect = P::take::<F>(self.rx.slots.run(index, columns, row, count), refill);
            if self.rx.looks_again.load(Relaxed) {
                suspect |= self.rx.look_again(columns, row..row + count);
            }
            if suspect {
                self.rx.adopt_good_rows(self.batch, count, F::RX_ERRORS);
            } else {
                self.batch.adopt_rows(count);
            }
        }
    }
}

impl<F, P> HandBack for Access<'_, F, P> {
    #[inline(always)]
    fn hand_back(&mut self, _from: u64, to: u64) {
        self.rx.slots.tail.ring(self.rx.ring.tail(to) as u32);
    }
}
