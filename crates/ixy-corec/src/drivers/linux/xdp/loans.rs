//! The pool as a UMEM, and the record of which buffers the kernel holds.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::socket::Umem;
use crate::buffer::Cache;
use crate::drivers::linux::sys;
use crate::{Error, ErrorKind, Pool, Result};

/// XDP_PACKET_HEADROOM, which the kernel leaves free at the start of each chunk.
const KERNEL_HEADROOM: usize = 256;
const HUGEPAGE: usize = 2 << 20;

/// A chunk is an ordinary buffer with its headroom. The kernel may return them in any order.
pub(super) struct Loans {
    pool: Pool,
    stride: usize,
    lent: Box<[AtomicBool]>,
}

impl Loans {
    pub fn new(port: &str, pool: &Pool) -> Result<Self> {
        let store = pool.store();
        let stride = store.headroom() + store.small_len();
        let needed = store.headroom().max(KERNEL_HEADROOM) + store.max_frame();
        let refuse = |cause: &str, remedy: String| {
            let cause = format!("an MTU of {} {cause}", pool.mtu());
            Err(Error::new(ErrorKind::Unsupported, port, cause).with_remedy(remedy))
        };
        if let Some(excess @ 1..) = needed.checked_sub(sys::page_size()) {
            let remedy = format!("lower it to {}, or use `af_packet:`", pool.mtu() - excess);
            return refuse("does not fit the one page that AF_XDP has for a frame", remedy);
        }
        if needed > stride {
            let remedy = format!("give the pool a headroom of {KERNEL_HEADROOM}");
            return refuse("leaves no room for the kernel's headroom", remedy);
        }
        let lent = (0..store.capacity()).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { pool: pool.clone(), stride, lent })
    }

    pub fn umem(&self) -> Umem {
        let store = self.pool.store();
        Umem {
            memory: store.region().as_ptr(),
            chunk_size: self.stride.min(sys::page_size()),
            headroom: store.headroom().saturating_sub(KERNEL_HEADROOM),
        }
    }

    /// A driver refuses a chunk that spans two pages which are apart in physical memory.
    pub fn is_lendable(&self, buffer: u32) -> bool {
        let extent = self.pool.store().extent(buffer);
        !self.pool.store().is_large(buffer)
            && extent.start / HUGEPAGE == (extent.end - 1) / HUGEPAGE
    }

    /// Lends a free buffer. Those that are not lendable are set aside until the port closes.
    pub fn lend_free(&self, cache: &mut Cache) -> Option<u32> {
        loop {
            let buffer = cache.take_one(0)?;
            // SAFETY: the cache has handed it over.
            unsafe { self.lend(buffer) };
            if self.is_lendable(buffer) {
                return Some(buffer);
            }
        }
    }

    /// # Safety
    ///
    /// It is an ordinary buffer of the pool, which the caller owns and gives up.
    pub unsafe fn lend(&self, buffer: u32) {
        self.lent[buffer as usize / self.stride].store(true, Relaxed);
    }

    /// Ends the loan of the buffer that `address` lies in, and hands it to the caller.
    pub fn recall(&self, address: usize) -> Option<u32> {
        let index = address / self.stride;
        let lent = self.lent.get(index).filter(|lent| lent.load(Relaxed))?;
        lent.store(false, Relaxed);
        Some((index * self.stride + self.pool.store().headroom()) as u32)
    }

    /// Frees every lent buffer.
    ///
    /// # Safety
    ///
    /// The kernel and the device are done with them.
    pub unsafe fn free_all(&self) {
        let recall = |index| self.recall(index * self.stride);
        let buffers: Vec<_> = (0..self.lent.len()).filter_map(recall).collect();
        // SAFETY: the loans have ended, so the buffers are ours.
        unsafe { self.pool.store().give(&buffers) };
    }
}
