//! Page-aligned memory, on hugepages where there are any.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{Error, Result};

pub(crate) const HUGEPAGE: usize = 2 << 20;
pub(crate) const GIGANTIC_PAGE: usize = 1 << 30;

/// The kernel's page size: 4 KiB on x86-64, and 4, 16 or 64 KiB on arm64.
pub(crate) fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Zeroed, page-aligned memory that is only ever reached through raw pointers.
pub(crate) struct Region {
    map: MmapRaw,
    /// The part of `map` that is used, so that a small pool does not pin a whole gigabyte.
    len: usize,
    hugepages: bool,
    /// How many [`Pinned`] there are.
    pins: Mutex<usize>,
}

impl Region {
    /// Takes reserved 2 MiB pages if the size is worth it and there are any, else ordinary pages.
    pub fn new(object: &str, len: usize, numa_node: Option<u32>) -> Result<Self> {
        let region = Self::on_pages(object, len, &[HUGEPAGE], page_size())?;
        if let Some(node) = numa_node {
            region.prefer_node(node);
        }
        Ok(region)
    }

    /// Also takes 1 GiB pages: first if it fills half of one, and otherwise for want of others.
    pub fn for_pool(len: usize) -> Result<Self> {
        let mut sizes = [HUGEPAGE, GIGANTIC_PAGE];
        if len >= GIGANTIC_PAGE / 2 {
            sizes.reverse();
        }
        Self::on_pages("pool", len, &sizes, page_size())
    }

    fn on_pages(object: &str, len: usize, hugepages: &[usize], page: usize) -> Result<Self> {
        let map = |options: &mut MmapOptions| options.map_anon().map(MmapRaw::from);
        let huge = hugepages.iter().filter(|_| len >= HUGEPAGE / 2).find_map(|&size| {
            let bits = Some(size.ilog2() as u8);
            map(MmapOptions::new().len(len.next_multiple_of(size)).huge(bits)).ok().filter(populate)
        });
        let pins = Mutex::new(0);
        if let Some(map) = huge {
            return Ok(Self { map, len: len.next_multiple_of(HUGEPAGE), hugepages: true, pins });
        }
        let map = map(MmapOptions::new().len(len.next_multiple_of(page)))
            .map_err(|error| Error::os(object, &format!("allocate {len} bytes"), error))?;
        // Only a wish: the kernel may have transparent hugepages turned off.
        let _ = map.advise(Advice::HugePage);
        Ok(Self { len: map.len(), map, hugepages: false, pins })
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
        NonNull::slice_from_raw_parts(start, self.len)
    }

    pub fn has_hugepages(&self) -> bool {
        self.hugepages
    }
}

/// Keeps a region from the children of a `fork` while a device uses it. Otherwise the kernel copies
/// all of it for the child, or, before Linux 5.9, may leave the device with the child's pages.
pub(crate) struct Pinned(Arc<Region>);

impl Pinned {
    pub fn new(object: &str, region: &Arc<Region>) -> Result<Self> {
        let mut pins = region.pins.lock().unwrap_or_else(PoisonError::into_inner);
        (region.map.advise(Advice::DontFork))
            .map_err(|error| Error::os(object, "keep its memory from child processes", error))?;
        *pins += 1;
        Ok(Self(region.clone()))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let mut pins = self.0.pins.lock().unwrap_or_else(PoisonError::into_inner);
        *pins -= 1;
        if *pins == 0 {
            let _ = self.0.map.advise(Advice::DoFork);
        }
    }
}

/// Whether hugepages are really to be had. A container's limit may apply only when they are first
/// touched, and then by `SIGBUS`. Kernels before 5.14 cannot be asked.
fn populate(map: &MmapRaw) -> bool {
    let refusal = map.advise(Advice::PopulateWrite).err();
    refusal.is_none_or(|error| error.raw_os_error() == Some(libc::EINVAL))
}

#[cfg(test)]
mod tests {
    use super::Region;

    #[test]
    fn a_region_fills_whole_pages_of_any_size() {
        for (page, lens) in [(4, [4, 8, 140]), (16, [16, 16, 144]), (64, [64, 64, 192])] {
            let kib = |len| Region::on_pages("test", len, &[], page << 10).unwrap().as_ptr().len();
            assert_eq!([1024, 8192, 140 << 10].map(|len| kib(len) >> 10), lens);
        }
    }
}
