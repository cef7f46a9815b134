//! Hints that hide the cache misses of a queue that several cores share.
#![allow(unsafe_code)]

/// What a worker remembers of its last claim on a queue. Only speed depends on it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trail {
    pub(super) end: u64,
    /// Others had claimed in between, and there was a full burst to take.
    pub(super) contended: bool,
}

/// Starts fetching a cache line that is about to be written, which a load would fetch twice.
#[inline(always)]
pub(super) fn for_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing and never faults, whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
