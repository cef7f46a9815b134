//! What the receive queues, the transmit queues and the control plane of an AF_XDP port share.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::bpf::{Hook, Link, Program};
use super::loans::Loans;
use super::program::STAMP_LEN;
use super::queues::{Queue, Queues};
use crate::Batch;
use crate::drivers::linux::attachment::Attachment;

pub(super) struct Shared {
    pub state: Arc<Attachment>,
    pub queues: Queues,
    pub loans: Loans,
    pub program: Program,
    pub link: Option<Link>,
    pub hook: Hook,
    /// If the program stamps frames: what its clock read when arrival times were zero.
    pub clock_origin: Option<u64>,
}

impl Shared {
    /// How many more buffers the queue's fill ring should get now.
    #[inline]
    pub fn shortfall(&self, queue: &Queue) -> u32 {
        let (fill, rx) = (&queue.rings.fill, &queue.rings.rx);
        let (returned, taken) = (rx.consumed(), fill.consumed());
        let lent = fill.produced();
        // The kernel may be late in saying what it has taken off the ring.
        let room = fill.size.saturating_sub(lent.wrapping_sub(taken));
        self.queues.share().saturating_sub(lent.wrapping_sub(returned)).min(room)
    }

    /// Lends the queue what it lacks, unless another thread is at it. False if the pool ran empty.
    ///
    /// The turn is taken only with work to do and a buffer to do it with, so never by a worker that
    /// polls an idle queue. What a loser leaves undone, the next poll does.
    #[inline]
    pub fn refill(&self, queue: &Queue, batch: &mut Batch) -> bool {
        if self.shortfall(queue) == 0 {
            return true;
        } else if batch.cache().reserve(1) == 0 {
            return false;
        } else if queue.refilling.swap(true, Acquire) {
            return true;
        }
        let (fill, wanted) = (&queue.rings.fill, self.shortfall(queue));
        let (start, mut lent) = (fill.produced(), 0);
        while lent < wanted
            && let Some((buffer, chunk)) = self.loans.lend_free(batch.cache())
        {
            if self.clock_origin.is_some() {
                // SAFETY: the buffer is ours until the ring is published.
                unsafe { self.stamp_of(buffer).write([0; STAMP_LEN]) };
            }
            fill.set_address(start.wrapping_add(lent), chunk);
            lent += 1;
        }
        fill.set_produced(start.wrapping_add(lent));
        queue.refilling.store(false, Release);
        lent == wanted
    }

    /// Where the program leaves its stamp. That lies in the buffer's headroom if there is a
    /// `clock_origin`.
    pub fn stamp_of(&self, buffer: u32) -> *mut [u8; STAMP_LEN] {
        self.state.pool.store().base().as_ptr().wrapping_add(buffer as usize - STAMP_LEN).cast()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.link = None;
        // If the driver never lets go, the buffers stay lent for ever.
        if self.queues.close(&self.state.interface) {
            // SAFETY: the sockets are closed, and no device has the buffers.
            unsafe { self.loans.free_all() };
        }
    }
}
