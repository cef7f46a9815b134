//! A ring of our own, for frames that have to be fetched with `read`.
//!
//! Workers share the segments of a coalesced frame, so it must lie where all of them can see it.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::errno::Errno;

use super::cut::Glimpse;
use super::header::VirtioHeader;
use crate::drivers::linux::sys::SharedMemory;
use crate::{Error, Result};

/// Where a slot has its frame. The header lies before that, and the length of both at the start.
const FRAME: usize = 64;
const MESSAGE: usize = FRAME - VirtioHeader::LEN;

/// Frames are numbered from zero, in the order in which they were read.
pub(crate) struct Stage {
    memory: SharedMemory,
    slots: u64,
    slot_len: usize,
    fetched: AtomicU64,
    released: AtomicU64,
    /// One worker at a time reads, which keeps the order, and nobody waits for a turn.
    reading: AtomicBool,
}

impl Stage {
    /// `longest` is a multiple of 64.
    pub fn new(port: &str, slots: usize, longest: usize) -> Result<Self> {
        let slot_len = FRAME + longest;
        let memory = SharedMemory::anonymous(slots * slot_len);
        let memory = memory.map_err(|error| Error::os(port, "allocate a ring", error))?;
        let (fetched, released, reading) = Default::default();
        Ok(Self { memory, slots: slots as u64, slot_len, fetched, released, reading })
    }

    fn slot(&self, number: u64) -> usize {
        (number % self.slots) as usize * self.slot_len
    }

    /// How many frames from `number` on have been read.
    pub fn ahead_of(&self, number: u64) -> usize {
        self.fetched.load(Acquire).saturating_sub(number) as usize
    }

    /// Whether frame `number` is here, after reading it from `source` if it is the next.
    pub fn fetch(&self, number: u64, source: BorrowedFd) -> nix::Result<bool> {
        if self.ahead_of(number) > 0 {
            return Ok(true);
        }
        if self.reading.swap(true, Acquire) {
            return Ok(false);
        }
        let next = self.fetched.load(Relaxed);
        let mut outcome = Ok(next > number);
        if next == number && next - self.released.load(Acquire) < self.slots {
            let slot = self.slot(next);
            // SAFETY: the slot's last frame has been released, and the turn is ours.
            let read =
                unsafe { self.memory.read_from(source, slot + MESSAGE, self.slot_len - MESSAGE) };
            outcome = read.map(|len| {
                self.memory.word(slot).store(len as u32, Relaxed);
                self.fetched.store(next + 1, Release);
                true
            });
        }
        self.reading.store(false, Release);
        outcome.or_else(|errno| if errno == Errno::EAGAIN { Ok(false) } else { Err(errno) })
    }

    pub fn glimpse(&self, number: u64) -> Glimpse<'_> {
        let slot = self.slot(number);
        let len = (self.memory.peek(slot) as usize).saturating_sub(VirtioHeader::LEN);
        Glimpse { memory: &self.memory, start: slot + FRAME, len }
    }

    /// Frame `number` behind its header.
    ///
    /// # Safety
    ///
    /// It has been fetched, and is not released while the result lives.
    pub unsafe fn message(&self, number: u64) -> &[u8] {
        let slot = self.slot(number);
        // SAFETY: nothing is read into the slot before its release.
        unsafe { self.memory.bytes(slot + MESSAGE, self.memory.peek(slot) as usize) }
    }

    /// Frees the oldest frame's slot.
    pub fn release(&self) {
        self.released.fetch_add(1, Release);
    }
}
