//! The pool as a UMEM, and the record of which buffers the kernel holds.
//!
//! The kernel is lent chunks of at most a page, and leaves the first 256 bytes of each free. So a
//! buffer's chunk starts that far before its frames, which may be within the buffer before it. Only
//! a time stamp is ever written there, and only if that falls within the buffer's own headroom.
//!
//! A device needs more: a chunk must not cross a page, because an IOMMU maps the pages apart, and
//! drivers round its room down to whole KiB. Only a page-aligned pool meets both.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use super::socket::Umem;
use crate::Pool;
use crate::buffer::{Cache, PAGE, XDP_HEADROOM};

pub(super) struct Loans {
    pool: Pool,
    stride: usize,
    chunk_size: usize,
    /// For each buffer, the descriptors that the kernel has yet to return, in any order.
    lent: Box<[AtomicU8]>,
    /// For each buffer that is being sent, its frame's length, which the kernel does not return.
    lengths: Box<[AtomicU32]>,
}

impl Loans {
    pub fn new(pool: &Pool) -> Self {
        let store = pool.store();
        let stride = store.headroom() + store.small_len();
        let chunk_size = match store.is_page_aligned() {
            true => PAGE - (store.headroom() - XDP_HEADROOM),
            false => PAGE.min(XDP_HEADROOM + store.small_len()),
        };
        let lent = (0..store.capacity()).map(|_| AtomicU8::new(0)).collect();
        let lengths = (0..store.capacity()).map(|_| AtomicU32::new(0)).collect();
        Self { pool: pool.clone(), stride, chunk_size, lent, lengths }
    }

    pub fn umem(&self) -> Umem {
        Umem { memory: self.pool.store().region().as_ptr(), chunk_size: self.chunk_size }
    }

    /// Whether the MTU allows frames that take more than one chunk.
    pub fn needs_multi_buffer(&self) -> bool {
        self.pool.mtu() > self.single_buffer_mtu()
    }

    pub fn single_buffer_mtu(&self) -> usize {
        self.chunk_size - XDP_HEADROOM - (self.pool.store().max_frame() - self.pool.mtu())
    }

    /// The pieces in which the kernel can send the frame at these offsets of the pool.
    pub fn pieces(&self, frame: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (chunk_size, by_pages) = (self.chunk_size, self.pool.store().is_page_aligned());
        let piece_from = move |start: usize| {
            let room = if by_pages { chunk_size.min(PAGE - start % PAGE) } else { chunk_size };
            (start < frame.end).then(|| start..frame.end.min(start + room))
        };
        std::iter::successors(piece_from(frame.start), move |last| piece_from(last.end))
    }

    /// Lends a free buffer to receive into, and returns it with the address of its chunk. One whose
    /// chunk would start before the pool is set aside until the port closes.
    pub fn lend_free(&self, cache: &mut Cache) -> Option<(u32, usize)> {
        loop {
            let buffer = cache.take_one(0)?;
            self.lent[buffer as usize / self.stride].store(1, Relaxed);
            if let Some(chunk) = (buffer as usize).checked_sub(XDP_HEADROOM) {
                return Some((buffer, chunk));
            }
        }
    }

    /// Lends a buffer whose frame of `len` bytes is to be sent.
    ///
    /// # Safety
    ///
    /// It is an ordinary buffer of the pool, which the caller owns and gives up.
    pub unsafe fn lend(&self, buffer: u32, descriptors: usize, len: usize) {
        let index = buffer as usize / self.stride;
        self.lengths[index].store(len as u32, Relaxed);
        self.lent[index].store(descriptors as u8, Relaxed);
    }

    /// The length with which a buffer was last [lent](Self::lend).
    pub fn sent_len(&self, buffer: u32) -> usize {
        self.lengths[buffer as usize / self.stride].load(Relaxed) as usize
    }

    /// Takes back a descriptor. With a buffer's last one, the loan ends and the caller gets it.
    pub fn recall(&self, address: usize) -> Option<u32> {
        let index = address / self.stride;
        let lent = self.lent.get(index)?;
        let left = lent.load(Relaxed).checked_sub(1)?;
        lent.store(left, Relaxed);
        (left == 0).then(|| self.buffer(index))
    }

    fn buffer(&self, index: usize) -> u32 {
        (index * self.stride + self.pool.store().headroom()) as u32
    }

    /// Frees every lent buffer.
    ///
    /// # Safety
    ///
    /// The kernel and the device are done with them.
    pub unsafe fn free_all(&self) {
        let lent = (0..self.lent.len()).filter(|&index| self.lent[index].swap(0, Relaxed) > 0);
        let buffers: Vec<_> = lent.map(|index| self.buffer(index)).collect();
        // SAFETY: the loans have ended, so the buffers are ours.
        unsafe { self.pool.store().give(&buffers) };
    }
}
