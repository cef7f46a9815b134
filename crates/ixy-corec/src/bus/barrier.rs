//! Ordering against a device, which on arm64 is outside the domain of Rust's own fences.
#![allow(unsafe_code)]

/// Orders a load that saw the device's "done" before all later loads and stores.
#[inline(always)]
pub(crate) fn after_device_write() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier has no operands and changes no state.
    unsafe {
        std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
    }
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Acquire);
}

/// Orders earlier stores to DMA memory before a store to a register.
#[inline(always)]
pub(crate) fn before_register_write() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier has no operands and changes no state.
    unsafe {
        std::arch::asm!("dmb oshst", options(nostack, preserves_flags));
    }
}
