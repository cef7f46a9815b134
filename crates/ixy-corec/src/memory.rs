//! Page-aligned memory, on hugepages where there are any.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{Error, Result};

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
