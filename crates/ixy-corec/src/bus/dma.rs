//! Memory that devices can reach.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Device, barrier};
use crate::Result;
use crate::memory::{Pinned, Region};

/// A device's access to a region, which it keeps allocated.
pub(crate) struct Mapping {
    device: Arc<dyn Device>,
    region: Arc<Region>,
    address: u64,
    _pinned: Option<Pinned>,
}

impl Mapping {
    pub fn new(device: &Arc<dyn Device>, region: Arc<Region>) -> Result<Self> {
        // A model that is stepped by hand is copied along with its memory, and works in the child.
        let pin = || Pinned::new(device.name(), &region);
        let _pinned = device.manual_clock().is_none().then(pin).transpose()?;
        // SAFETY: `self` holds the region, and unmaps before letting go of it.
        let address = unsafe { device.map_dma(region.as_ptr()) }?;
        Ok(Self { device: device.clone(), region, address, _pinned })
    }

    /// Where the device sees the region's first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.device.unmap_dma(self.address, self.region.as_ptr().len());
    }
}

/// Zeroed, page-aligned memory that a driver shares with its device: rings, commands, contexts.
/// Clones share it.
#[derive(Clone)]
pub(crate) struct DmaMemory {
    words: NonNull<[AtomicU64]>,
    mapping: Arc<Mapping>,
}

// SAFETY: the pointer leads to atomics that `mapping` keeps alive.
unsafe impl Send for DmaMemory {}
// SAFETY: as above.
unsafe impl Sync for DmaMemory {}

impl DmaMemory {
    pub fn new(device: &Arc<dyn Device>, len: usize) -> Result<Self> {
        let region = Region::new(device.name(), len, device.numa_node())?;
        let words = NonNull::slice_from_raw_parts(region.as_ptr().cast(), len.div_ceil(8));
        Ok(Self { words, mapping: Arc::new(Mapping::new(device, Arc::new(region))?) })
    }

    /// Where the device sees the first byte.
    pub fn address(&self) -> u64 {
        self.mapping.address()
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the region is aligned, initialised, at least this long and alive, and every
        // access to it is atomic or the device's.
        unsafe { self.words.as_ref() }
    }

    /// Stores `bytes` at `offset`, a multiple of eight, and zeros up to the next multiple.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        for (index, chunk) in bytes.chunks(8).enumerate() {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.words()[offset / 8 + index].store(u64::from_ne_bytes(word), Ordering::Release);
        }
    }

    /// Fills `bytes` from `offset`, a multiple of eight.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        barrier::after_device_write();
        for (index, chunk) in bytes.chunks_mut(8).enumerate() {
            let word = self.words()[offset / 8 + index].load(Ordering::Acquire);
            chunk.copy_from_slice(&word.to_ne_bytes()[..chunk.len()]);
        }
    }
}
