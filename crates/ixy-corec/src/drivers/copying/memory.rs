//! Memory that somebody else may write at any moment.
//!
//! It is reached only through atomics and through copies whose bounds are checked, and no
//! reference to its plain bytes is ever made.
#![allow(unsafe_code)]

use std::any::Any;
use std::fs::File;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, compiler_fence};

use memmap2::MmapOptions;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::{Error, Result};

/// A range of shared bytes, which stays mapped while any clone, part or view of it lives.
#[derive(Clone)]
pub(crate) struct Memory {
    start: NonNull<u8>,
    len: usize,
    _mapping: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the pointer leads into the mapping, whose contents no thread relies on.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// New, zeroed memory, and the file through which a peer maps it. Nobody can resize that.
    pub fn create(port: &str, len: usize) -> Result<(Self, OwnedFd)> {
        let create = || {
            let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
            let file = File::from(memfd_create("ixy-rings", flags)?);
            file.set_len(len as u64)?;
            let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
            fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
            std::io::Result::Ok((Self::map(&file, len)?, file.into()))
        };
        create().map_err(|error| Error::os(port, &format!("share {len} bytes of memory"), error))
    }

    /// Maps a peer's file, or says why that would not be safe: touching a page that the peer has
    /// taken away would end this process with `SIGBUS`.
    #[cfg(feature = "memif")]
    pub fn adopt(file: OwnedFd, len: usize) -> Result<Self, &'static str> {
        use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

        let file = File::from(file);
        // This fails if the peer has closed the set of seals, which may hold this one already.
        let _ = fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK));
        let seals = fcntl(&file, FcntlArg::F_GET_SEALS).unwrap_or(0);
        // No seal forbids punching a hole, and one in hugepages cannot always be filled again.
        if seals & libc::F_SEAL_SHRINK == 0
            || !fstatfs(&file).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC)
        {
            return Err("its memory is not a sealed memfd of ordinary pages (turn zero-copy off)");
        }
        if len == 0 || !file.metadata().is_ok_and(|file| file.len() >= len as u64) {
            return Err("its memory is not as large as it says");
        }
        Self::map(&file, len).map_err(|_| "its memory cannot be mapped")
    }

    /// The file must be at least `len` long, and sealed against shrinking.
    fn map(file: &File, len: usize) -> std::io::Result<Self> {
        let map = MmapOptions::new().len(len).map_raw(file)?;
        let start = NonNull::new(map.as_mut_ptr()).expect("mmap does not return null");
        Ok(Self { start, len, _mapping: Arc::new(map) })
    }

    /// New, zeroed memory, and the address at which `device` reaches it.
    #[cfg(feature = "virtio")]
    pub fn for_device(device: &Arc<dyn crate::Device>, len: usize) -> Result<(Self, u64)> {
        let region = crate::memory::Region::new(device.name(), len, device.numa_node())?;
        let start = region.as_ptr().cast();
        let mapping = crate::bus::Mapping::new(device, Arc::new(region))?;
        let address = mapping.address();
        Ok((Self { start, len, _mapping: Arc::new(mapping) }, address))
    }

    #[inline(always)]
    fn locate(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: the offset is within the mapping, or at its end.
        (offset.checked_add(len)? <= self.len).then(|| unsafe { self.start.add(offset) })
    }

    /// `len` bytes from `offset` on, if they lie inside.
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        Some(Self { start: self.locate(offset, len)?, len, ..self.clone() })
    }

    /// One or more values from `offset` on, if they are aligned and lie inside.
    pub fn view<T: Atomics>(&self, offset: usize, count: usize) -> Option<View<T>> {
        let memory = self.part(offset, count.checked_mul(size_of::<T>())?)?;
        let first = memory.start.cast::<T>();
        (count > 0 && first.is_aligned()).then(|| View { first, count, _memory: memory })
    }

    /// Fills `out` from `offset`. `None` if that would reach outside.
    #[inline(always)]
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        let source = self.locate(offset, out.len())?;
        // SAFETY: the source is mapped, and no slice overlaps it. A write by the other side can
        // only change which bytes arrive.
        unsafe { copy(source.as_ptr(), out.as_mut_ptr(), out.len()) };
        // Later reads of `out` must not be turned into second reads of the source.
        compiler_fence(SeqCst);
        Some(())
    }

    /// Stores `bytes` at `offset`. `None` if that would reach outside.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let target = self.locate(offset, bytes.len())?;
        // SAFETY: the target is mapped and writable, and no slice overlaps it.
        unsafe { copy(bytes.as_ptr(), target.as_ptr(), bytes.len()) };
        Some(())
    }

    /// Asks for the cache line at `offset`, which need not lie inside.
    #[inline(always)]
    pub fn prefetch<const FOR_WRITING: bool>(&self, offset: usize) {
        let _line = self.start.as_ptr().wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes no state and cannot fault.
        unsafe {
            use std::arch::asm;
            if FOR_WRITING {
                asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
            } else {
                asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
            }
        }
    }
}

/// Copies the shortest frames without a call.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: each copy stays within the `len` bytes that the caller vouches for.
    unsafe {
        if (32..=64).contains(&len) {
            target.copy_from_nonoverlapping(source, 32);
            target.add(len - 32).copy_from_nonoverlapping(source.add(len - 32), 32);
        } else {
            target.copy_from_nonoverlapping(source, len);
        }
    }
}

/// A type for which shared memory can stand.
///
/// # Safety
///
/// It consists of atomic integers alone.
pub(crate) unsafe trait Atomics: Sync {}
// SAFETY: it is an atomic integer.
unsafe impl Atomics for AtomicU16 {}
// SAFETY: it is an atomic integer.
unsafe impl Atomics for AtomicU32 {}
// SAFETY: an array has nothing but its elements.
unsafe impl<T: Atomics, const N: usize> Atomics for [T; N] {}

/// An array in shared memory. It dereferences to its first element.
pub(crate) struct View<T> {
    first: NonNull<T>,
    count: usize,
    _memory: Memory,
}

// SAFETY: a view hands out only shared references, to values that its memory keeps alive.
unsafe impl<T: Sync> Send for View<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for View<T> {}

impl<T> View<T> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The slot at a position of a ring, whose count of slots is a power of two.
    #[inline(always)]
    pub fn at(&self, position: u16) -> &T {
        // SAFETY: the mask keeps the index below `count`, and `Memory::view` has checked that so
        // many aligned atomics are mapped.
        unsafe { self.first.add(usize::from(position) & (self.count - 1)).as_ref() }
    }
}

impl<T> Deref for View<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.at(0)
    }
}

/// Leaves the cache line in the other side's cache too, unless the value is new.
#[inline(always)]
pub(crate) fn store_if_changed(word: &AtomicU32, value: u32) {
    if word.load(Relaxed) != value {
        word.store(value, Relaxed);
    }
}
