//! A pool's memory, how it is cut into buffers, and the lists of free ones.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use super::free_list::{BLOCK, FreeList};
use crate::memory::Region;
use crate::{Error, ErrorKind, Result};

pub(crate) const ETHERNET_HEADER: usize = 14;
const VLAN_TAG: usize = 4;
const CRC: usize = 4;
const CACHE_LINE: usize = 64;
pub(crate) const PAGE: usize = 4096;
/// What Linux leaves free in front of a frame that it receives for AF_XDP.
pub(crate) const XDP_HEADROOM: usize = 256;
/// The largest IPv6 packet behind a header and two tags.
const LARGE_FRAME: usize = 65_535 + 40 + ETHERNET_HEADER + 2 * VLAN_TAG;

/// A buffer is named by the offset at which its frames start, which is after its headroom.
pub(crate) struct Store {
    base: NonNull<u8>,
    region: Arc<Region>,
    mtu: usize,
    headroom: usize,
    stride: usize,
    large_stride: usize,
    /// Large buffers lie from this offset on.
    large_start: usize,
    capacity: usize,
    free: FreeList,
    free_large: FreeList,
    /// For reports only: it lags behind the lists.
    available: CachePadded<AtomicIsize>,
}

// SAFETY: `base` points into `region`, and only a buffer's one owner follows it there.
unsafe impl Send for Store {}
// SAFETY: as above.
unsafe impl Sync for Store {}

impl Store {
    pub(super) fn new(
        mtu: usize,
        headroom: usize,
        small: usize,
        large: usize,
        page_aligned: bool,
    ) -> Result<Self> {
        let headroom = if page_aligned { headroom.max(XDP_HEADROOM) } else { headroom };
        let headroom = headroom.next_multiple_of(CACHE_LINE);
        // An odd number of lines, so that the frames' headers use every cache set.
        let stride_for = |len: usize| ((headroom + len).div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
        let (stride, large_stride) = (stride_for(device_len(mtu)), stride_for(LARGE_FRAME));
        let whole_pages = (headroom + device_len(mtu)).next_multiple_of(PAGE);
        let stride = if page_aligned { whole_pages } else { stride };
        let large_start = small.saturating_mul(stride);
        let len = large_start.saturating_add(large.saturating_mul(large_stride));
        if u32::try_from(len).is_err() {
            let cause = format!("{small} buffers and {large} large ones take more than 4 GiB");
            return Err(Error::new(ErrorKind::InvalidInput, "pool", cause)
                .with_remedy("ask for fewer buffers, smaller rings or a smaller MTU"));
        }
        let region = Arc::new(Region::for_pool(len)?);
        let store = Self {
            base: region.as_ptr().cast(),
            region,
            mtu,
            headroom,
            stride,
            large_stride,
            large_start,
            capacity: small + large,
            free: FreeList::new(small, headroom as u32, stride as u32),
            free_large: FreeList::new(large, (large_start + headroom) as u32, large_stride as u32),
            available: CachePadded::default(),
        };
        let names: Vec<_> = (0..small).map(|index| (index * stride + headroom) as u32).collect();
        // SAFETY: the buffers are new, so nobody else has them.
        unsafe {
            names.chunks(BLOCK).rev().for_each(|block| store.give(block));
            for index in 0..large {
                store.give_one((large_start + index * large_stride + headroom) as u32);
            }
        }
        Ok(store)
    }

    #[inline]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }

    pub fn region(&self) -> &Arc<Region> {
        &self.region
    }

    pub fn mtu(&self) -> usize {
        self.mtu
    }

    pub fn headroom(&self) -> usize {
        self.headroom
    }

    /// Whether each ordinary buffer starts a page, and has at least [`XDP_HEADROOM`].
    pub fn is_page_aligned(&self) -> bool {
        self.stride.is_multiple_of(PAGE)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn available(&self) -> usize {
        self.available.load(Relaxed).max(0).cast_unsigned()
    }

    /// The longest frame that the MTU allows, which has two VLAN tags.
    pub fn max_frame(&self) -> usize {
        self.mtu + ETHERNET_HEADER + 2 * VLAN_TAG
    }

    /// How much a device may write into a buffer.
    pub fn device_len(&self) -> usize {
        device_len(self.mtu)
    }

    /// Whether the MTU allows this frame. Up to two VLAN tags are on top of it.
    pub fn within_mtu(&self, frame: &[u8]) -> bool {
        let is_tag = |index: &usize| {
            let ether_type = frame.get(12 + VLAN_TAG * index..).unwrap_or_default();
            matches!(ether_type, [0x81 | 0x91, 0x00, ..] | [0x88, 0xa8, ..])
        };
        let untagged = self.mtu + ETHERNET_HEADER;
        frame.len() <= untagged
            || frame.len() <= untagged + VLAN_TAG * (0..2).take_while(is_tag).count()
    }

    /// The longest frame that a fresh ordinary buffer holds.
    #[inline]
    pub fn small_len(&self) -> usize {
        self.stride - self.headroom
    }

    /// The longest frame that any fresh buffer holds.
    pub fn max_len(&self) -> usize {
        if self.has_large() { self.large_stride - self.headroom } else { self.small_len() }
    }

    pub fn has_large(&self) -> bool {
        self.capacity > self.large_start / self.stride
    }

    #[inline]
    pub fn is_large(&self, buffer: u32) -> bool {
        buffer as usize >= self.large_start
    }

    /// The offsets that belong to `buffer`, headroom included.
    #[inline]
    pub fn extent(&self, buffer: u32) -> Range<usize> {
        let start = buffer as usize - self.headroom;
        start..start + if self.is_large(buffer) { self.large_stride } else { self.stride }
    }

    /// Hands over up to a block of ordinary buffers, and says how many.
    pub(super) fn take_block(&self, buffers: &mut [u32]) -> usize {
        let taken = self.free.pop(buffers);
        self.available.fetch_sub(taken.cast_signed(), Relaxed);
        taken
    }

    /// Takes a buffer that holds `len` bytes, without a cache.
    pub(super) fn take_one(&self, len: usize) -> Option<u32> {
        let list = if len > self.small_len() { &self.free_large } else { &self.free };
        let mut buffer = [0];
        if len > self.max_len() || list.pop(&mut buffer) == 0 {
            return None;
        }
        self.available.fetch_sub(1, Relaxed);
        Some(buffer[0])
    }

    /// Frees ordinary buffers.
    ///
    /// # Safety
    ///
    /// They must be this pool's, and the caller must own them and use them no more.
    pub unsafe fn give(&self, buffers: &[u32]) {
        for chunk in buffers.chunks(BLOCK) {
            self.free.push(chunk);
            self.available.fetch_add(chunk.len().cast_signed(), Relaxed);
        }
    }

    /// Frees a buffer of either class.
    ///
    /// # Safety
    ///
    /// As for [`give`](Self::give).
    pub unsafe fn give_one(&self, buffer: u32) {
        if self.is_large(buffer) {
            self.free_large.push(&[buffer]);
            self.available.fetch_add(1, Relaxed);
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.give(&[buffer]) };
        }
    }

    /// Why no buffer could be had for a frame of `len` bytes.
    #[cold]
    pub(super) fn shortage(&self, len: usize) -> Error {
        if len > self.max_len() {
            let cause =
                format!("a frame of {len} bytes exceeds the {} of a buffer", self.max_len());
            Error::new(ErrorKind::NoRoom, "pool", cause)
                .with_remedy("raise the MTU, or give the pool large buffers")
        } else {
            Error::new(ErrorKind::Exhausted, "pool", "no buffer is free")
                .with_remedy("send or drop the frames that are held, or ask for more buffers")
        }
    }
}

/// Devices take the size of a buffer in units of up to a kilobyte.
fn device_len(mtu: usize) -> usize {
    (mtu + ETHERNET_HEADER + 2 * VLAN_TAG + CRC).next_multiple_of(1024).max(2048)
}
