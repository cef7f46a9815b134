//! The socket calls and shared mappings that `nix` does not wrap.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::time::ClockId;

use crate::buffer::Entry;

/// A C structure that the kernel copies in or out.
///
/// # Safety
///
/// Every bit pattern is a valid value, and the kernel follows no pointer in it.
pub(super) unsafe trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: every bit pattern is valid.
        unsafe { mem::zeroed() }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: it consists of integers, none of which is an address.
        unsafe impl Plain for $name {}
    )*};
}
plain!(u32, libc::packet_mreq, libc::sockaddr_ll, libc::tpacket_req3, libc::tpacket_stats);
plain!(libc::sockaddr_xdp, libc::xdp_mmap_offsets, libc::xdp_statistics);

/// A non-blocking raw socket. It stays in the network namespace where it was made.
#[derive(Debug)]
pub(super) struct Socket(OwnedFd);

impl Socket {
    pub fn new(family: c_int) -> nix::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the call takes no pointer.
        let fd = Errno::result(unsafe { libc::socket(family, kind, 0) })?;
        // SAFETY: the descriptor is new, so nobody else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn set<T: Plain>(&self, level: c_int, option: c_int, value: T) -> nix::Result<()> {
        // SAFETY: a plain value holds no pointer.
        unsafe { self.set_with_pointers(level, option, &value) }
    }

    /// # Safety
    ///
    /// What `value` points to is valid for all that this option makes the kernel do with it.
    pub unsafe fn set_with_pointers<T>(
        &self,
        level: c_int,
        option: c_int,
        value: &T,
    ) -> nix::Result<()> {
        let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
        // SAFETY: the kernel reads `len` bytes of `value`; the rest is the caller's promise.
        Errno::result(unsafe { libc::setsockopt(self.raw(), level, option, value, len) }).map(drop)
    }

    /// Sets an option whose value is a classic BPF program.
    pub fn set_program(
        &self,
        level: c_int,
        option: c_int,
        program: &[libc::sock_filter],
    ) -> nix::Result<()> {
        let len = program.len().try_into().map_err(|_| Errno::E2BIG)?;
        let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
        // SAFETY: the kernel copies `len` instructions before it returns.
        unsafe { self.set_with_pointers(level, option, &program) }
    }

    pub fn get<T: Plain>(&self, level: c_int, option: c_int) -> nix::Result<T> {
        let (mut value, mut len) = (T::zeroed(), size_of::<T>() as u32);
        let target = (&raw mut value).cast();
        // SAFETY: the kernel writes at most `len` bytes, and any bytes make a valid `T`.
        Errno::result(unsafe { libc::getsockopt(self.raw(), level, option, target, &mut len) })?;
        Ok(value)
    }

    pub fn bind<T: Plain>(&self, address: T) -> nix::Result<()> {
        let (address, len) = ((&raw const address).cast(), size_of::<T>() as u32);
        // SAFETY: the kernel reads `len` bytes of the address.
        Errno::result(unsafe { libc::bind(self.raw(), address, len) }).map(drop)
    }

    /// The index of the interface that a packet socket is bound to.
    pub fn bound_interface(&self) -> nix::Result<u32> {
        let mut address = libc::sockaddr_ll::zeroed();
        let (target, mut len) = ((&raw mut address).cast(), size_of_val(&address) as u32);
        // SAFETY: the kernel writes at most `len` bytes, and any bytes make a valid address.
        Errno::result(unsafe { libc::getsockname(self.raw(), target, &mut len) })?;
        Ok(address.sll_ifindex.cast_unsigned())
    }

    /// Takes the pending error, which would keep `poll` from blocking.
    pub fn clear_error(&self) {
        let _ = self.get::<u32>(libc::SOL_SOCKET, libc::SO_ERROR);
    }

    pub fn map(&self, offset: u64, len: usize) -> io::Result<SharedMemory> {
        MmapOptions::new().offset(offset).len(len).populate().map_raw(&self.0).map(SharedMemory)
    }

    pub fn raw(&self) -> c_int {
        self.0.as_raw_fd()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Memory that the kernel writes frames to. A socket's ring keeps the socket open.
pub(super) struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Memory for [`read_from`](Self::read_from). Its pages are allocated as they are first used.
    pub fn anonymous(len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_anon().map(|memory| Self(memory.into()))
    }

    /// Reads up to `len` bytes to `offset`, which must be inside, and says how many there were.
    ///
    /// # Safety
    ///
    /// No slice of these bytes is alive.
    pub unsafe fn read_from(
        &self,
        fd: BorrowedFd,
        offset: usize,
        len: usize,
    ) -> nix::Result<usize> {
        assert!(offset <= self.0.len() && len <= self.0.len() - offset);
        // SAFETY: the range is mapped, and by the caller's promise others only peek at it.
        let read =
            unsafe { libc::read(fd.as_raw_fd(), self.0.as_mut_ptr().add(offset).cast(), len) };
        Errno::result(read).map(|read| read as usize)
    }

    /// The word at `offset`, which must be aligned and inside.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4) && offset < self.0.len() & !3);
        // SAFETY: the word is aligned and mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    /// The word at `offset`, which may be anything: zero if there is none.
    #[inline]
    pub fn peek(&self, offset: usize) -> u32 {
        let is_inside = offset.is_multiple_of(4) && offset < self.0.len() & !3;
        if is_inside { self.word(offset).load(Acquire) } else { 0 }
    }

    /// Like [`peek`](Self::peek), for bytes at any offset.
    #[inline]
    pub fn peek_bytes<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|at| self.peek((offset + at) & !3).to_ne_bytes()[(offset + at) % 4])
    }

    /// `len` bytes at `offset`, which must be inside.
    ///
    /// # Safety
    ///
    /// The kernel has handed these bytes over, and does not get them back while the slice lives.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        assert!(offset <= self.0.len() && len <= self.0.len() - offset);
        // SAFETY: the range is mapped, and by the caller's promise nobody writes to it.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(offset), len) }
    }
}

/// What one of the kernel's clocks read, in nanoseconds, when arrival times were zero.
pub(super) fn clock_origin(clock: ClockId) -> u64 {
    let sample = |_| {
        let before = Entry::now();
        let time = clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64);
        (Entry::now() - before, time.wrapping_sub(before))
    };
    // The quickest of several is one that was not interrupted.
    (0..4).map(sample).min().map_or(0, |(_, origin)| origin)
}

pub(super) fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// No user code runs under these drivers' locks, so what they guard is whole after any panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
