//! Memory that devices can reach.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{Device, Error, Result};

const PAGE: usize = 4096;
const HUGEPAGE: usize = 2 << 20;

/// Zeroed, page-aligned memory that is only ever reached through raw pointers.
pub(crate) struct Region {
    map: MmapRaw,
    hugepages: bool,
}

impl Region {
    /// Takes reserved hugepages if the size is worth it and there are any, else ordinary pages.
    pub fn new(object: &str, len: usize, numa_node: Option<u32>) -> Result<Self> {
        let map = |options: &mut MmapOptions| options.map_anon().map(MmapRaw::from);
        let huge = (len >= HUGEPAGE / 2)
            .then(|| map(MmapOptions::new().len(len.next_multiple_of(HUGEPAGE)).huge(Some(21))));
        let region = if let Some(map) = huge.and_then(Result::ok).filter(populate) {
            Self { map, hugepages: true }
        } else {
            let map = map(MmapOptions::new().len(len.next_multiple_of(PAGE)))
                .map_err(|error| Error::os(object, &format!("allocate {len} bytes"), error))?;
            // Only a wish: the kernel may have transparent hugepages turned off.
            let _ = map.advise(Advice::HugePage);
            Self { map, hugepages: false }
        };
        if let Some(node) = numa_node {
            region.prefer_node(node);
        }
        Ok(region)
    }

    /// Asks for pages on `node`, and moves those that exist. Kernels without NUMA refuse.
    pub fn prefer_node(&self, node: u32) {
        const MOVE: libc::c_uint = 1 << 1;
        let Some(mask) = 1_u64.checked_shl(node) else { return };
        let (start, len) = (self.map.as_mut_ptr(), self.map.len());
        // SAFETY: the range is our own mapping, whose contents a policy does not change, and the
        // kernel reads one word of mask.
        unsafe {
            libc::syscall(libc::SYS_mbind, start, len, libc::MPOL_PREFERRED, &mask, 65_u64, MOVE)
        };
    }

    pub fn as_ptr(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.map.as_mut_ptr()).expect("mmap does not return null");
        NonNull::slice_from_raw_parts(start, self.map.len())
    }

    pub fn has_hugepages(&self) -> bool {
        self.hugepages
    }
}

/// Whether hugepages are really to be had. A container's limit may apply only when they are first
/// touched, and then by `SIGBUS`. Kernels before 5.14 cannot be asked.
fn populate(map: &MmapRaw) -> bool {
    let refusal = map.advise(Advice::PopulateWrite).err();
    refusal.is_none_or(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// A device's access to a region, which it keeps allocated.
pub(crate) struct Mapping {
    device: Arc<dyn Device>,
    region: Arc<Region>,
    address: u64,
}

impl Mapping {
    pub fn new(device: &Arc<dyn Device>, region: Arc<Region>) -> Result<Self> {
        // SAFETY: `self` holds the region, and unmaps before letting go of it.
        let address = unsafe { device.map_dma(region.as_ptr()) }?;
        Ok(Self { device: device.clone(), region, address })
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
pub(crate) struct DmaMemory {
    words: NonNull<[AtomicU64]>,
    mapping: Mapping,
}

// SAFETY: the pointer leads to atomics that `mapping` keeps alive.
unsafe impl Send for DmaMemory {}
// SAFETY: as above.
unsafe impl Sync for DmaMemory {}

impl DmaMemory {
    pub fn new(device: &Arc<dyn Device>, len: usize) -> Result<Self> {
        let region = Region::new(device.name(), len, device.numa_node())?;
        let words = NonNull::slice_from_raw_parts(region.as_ptr().cast(), len.div_ceil(8));
        Ok(Self { words, mapping: Mapping::new(device, Arc::new(region))? })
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
        crate::barrier::after_device_write();
        for (index, chunk) in bytes.chunks_mut(8).enumerate() {
            let word = self.words()[offset / 8 + index].load(Ordering::Acquire);
            chunk.copy_from_slice(&word.to_ne_bytes()[..chunk.len()]);
        }
    }
}
