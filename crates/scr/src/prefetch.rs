//! Hints that start a cache line's trip from memory or another core early.
#![allow(unsafe_code)]

/// Asks for the cache line in which `value` starts.
#[inline]
pub fn for_read<T>(value: &T) {
    address(value);
}

#[inline]
pub(crate) fn address<T>(_value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch neither faults nor changes memory, and every x86-64 has this one.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _value, options(nostack, readonly, preserves_flags));
    }
}

#[inline]
pub(crate) fn for_write<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above; the x86-64 processors that lack this one treat it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _value, options(nostack, readonly, preserves_flags));
    }
}
