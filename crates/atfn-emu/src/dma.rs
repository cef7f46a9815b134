//! The translator from the addresses that a device uses to the memory behind them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A range of device addresses and the memory behind it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Window {
    address: u64,
    len: u64,
    host: *mut u8,
    writable: bool,
}

// SAFETY: a window's memory is valid from any thread, by the contract of `Window::new`.
unsafe impl Send for Window {}

impl Window {
    const EMPTY: Self = Self { address: 0, len: 0, host: ptr::null_mut(), writable: false };

    /// # Safety
    ///
    /// Until the window is unmapped, whatever a driver points the device at within `host..host +
    /// len` must be valid for reading, and for writing if `writable`, from any thread.
    pub unsafe fn new(address: u64, len: u64, host: *mut u8, writable: bool) -> Self {
        Self { address, len, host, writable }
    }

    fn end(&self) -> u64 {
        self.address + self.len
    }

    #[inline]
    fn reach(&self, address: u64, len: usize, write: bool) -> Option<*mut u8> {
        let offset = address.wrapping_sub(self.address);
        (offset < self.len && len as u64 <= self.len - offset && (self.writable || !write))
            .then(|| self.host.wrapping_add(offset as usize))
    }
}

/// Why an access was not made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    BusMasterOff,
    Unmapped,
    ReadOnly,
    Misaligned,
}

#[derive(Clone, Copy)]
enum Purpose {
    Buffer,
    Descriptor,
}

/// The memory that the device may reach.
pub(crate) struct Dma {
    windows: BTreeMap<u64, Window>,
    /// The window last used for each [`Purpose`]. Empty while bus mastering is off, so a hit needs
    /// no other check.
    recent: [Window; 2],
    bus_master: bool,
}

impl Dma {
    pub fn new() -> Self {
        Self { windows: BTreeMap::new(), recent: [Window::EMPTY; 2], bus_master: false }
    }

    pub fn is_bus_master(&self) -> bool {
        self.bus_master
    }

    pub fn set_bus_master(&mut self, on: bool) {
        self.bus_master = on;
        self.recent.fill(Window::EMPTY);
    }

    pub fn map(&mut self, window: Window) -> io::Result<()> {
        let refuse = |kind, why| {
            let Window { address, len, .. } = window;
            Err(io::Error::new(kind, format!("DMA range {address:#x} + {len:#x} {why}")))
        };
        if window.len == 0 || window.address.checked_add(window.len).is_none() {
            return refuse(io::ErrorKind::InvalidInput, "is empty or wraps around");
        }
        if self.last_before(window.end()).is_some_and(|other| other.end() > window.address) {
            return refuse(io::ErrorKind::AlreadyExists, "overlaps another; unmap that first");
        }
        self.windows.insert(window.address, window);
        Ok(())
    }

    /// Unmaps a range, which may cover any number of windows and cut through two.
    pub fn unmap(&mut self, address: u64, len: u64) {
        let end = address.saturating_add(len);
        self.recent.fill(Window::EMPTY);
        while let Some(window) = self.last_before(end).filter(|w| len > 0 && w.end() > address) {
            self.windows.remove(&window.address);
            if window.end() > end {
                let host = window.host.wrapping_add((end - window.address) as usize);
                let above = Window { address: end, len: window.end() - end, host, ..window };
                self.windows.insert(end, above);
            }
            if window.address < address {
                let below = Window { len: address - window.address, ..window };
                self.windows.insert(window.address, below);
            }
        }
    }

    fn last_before(&self, address: u64) -> Option<Window> {
        self.windows.range(..address).next_back().map(|(_, window)| *window)
    }

    /// The memory at `address`, and how many bytes of its window follow.
    #[cold]
    fn look_up(
        &mut self,
        purpose: Purpose,
        address: u64,
        write: bool,
    ) -> Result<(*mut u8, u64), Refusal> {
        if !self.bus_master {
            return Err(Refusal::BusMasterOff);
        }
        let window = self.last_before(address.saturating_add(1)).filter(|w| address < w.end());
        let window = window.ok_or(Refusal::Unmapped)?;
        let host = window.reach(address, 1, write).ok_or(Refusal::ReadOnly)?;
        self.recent[purpose as usize] = window;
        Ok((host, window.end() - address))
    }

    /// Calls `copy(memory, done, len)` for each contiguous piece of a range.
    #[inline(always)]
    fn for_pieces(
        &mut self,
        address: u64,
        len: usize,
        write: bool,
        copy: impl Fn(*mut u8, usize, usize),
    ) -> Result<(), Refusal> {
        let Some(host) = self.recent[Purpose::Buffer as usize].reach(address, len, write) else {
            return self.look_up_pieces(address, len, write, copy);
        };
        copy(host, 0, len);
        Ok(())
    }

    #[cold]
    fn look_up_pieces(
        &mut self,
        address: u64,
        len: usize,
        write: bool,
        copy: impl Fn(*mut u8, usize, usize),
    ) -> Result<(), Refusal> {
        let mut done = 0;
        while done < len {
            let (host, room) = self.look_up(Purpose::Buffer, address + done as u64, write)?;
            let piece = room.min((len - done) as u64) as usize;
            copy(host, done, piece);
            done += piece;
        }
        Ok(())
    }

    #[inline]
    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Refusal> {
        let start = into.as_mut_ptr();
        self.for_pieces(address, into.len(), false, move |host, done, len| {
            // SAFETY: the piece lies in a mapped window, and `done + len` within `into`.
            unsafe { ptr::copy_nonoverlapping(host, start.add(done), len) }
        })
    }

    #[inline]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        self.for_pieces(address, bytes.len(), true, move |host, done, len| {
            // SAFETY: the piece lies in a writable window, and `done + len` within `bytes`.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr().add(done), host, len) }
        })
    }

    /// Lends an aligned `T`, which is an atomic integer or an array of them, within one window.
    #[inline]
    fn atomic<T>(&mut self, address: u64, write: bool) -> Result<&T, Refusal> {
        let host =
            match self.recent[Purpose::Descriptor as usize].reach(address, size_of::<T>(), write) {
                Some(host) => host,
                None => match self.look_up(Purpose::Descriptor, address, write)? {
                    (host, room) if room >= size_of::<T>() as u64 => host,
                    _ => return Err(Refusal::Unmapped),
                },
            };
        if !host.cast::<T>().is_aligned() {
            return Err(Refusal::Misaligned);
        }
        // SAFETY: aligned and inside a window, which stays mapped while `self` is borrowed; any
        // bytes are a valid atomic.
        Ok(unsafe { &*host.cast() })
    }

    #[inline]
    pub fn load_descriptor(&mut self, address: u64) -> Result<[u64; 2], Refusal> {
        let [first, second] = self.atomic::<[AtomicU64; 2]>(address, false)?;
        Ok([first.load(Acquire), second.load(Acquire)].map(u64::from_le))
    }

    /// The second word, which holds the done bit, goes last and releases all earlier writes.
    #[inline]
    pub fn store_descriptor(&mut self, address: u64, words: [u64; 2]) -> Result<(), Refusal> {
        let [first, second] = self.atomic::<[AtomicU64; 2]>(address, true)?;
        first.store(words[0].to_le(), Relaxed);
        second.store(words[1].to_le(), Release);
        Ok(())
    }

    #[inline]
    pub fn store_u64(&mut self, address: u64, value: u64) -> Result<(), Refusal> {
        self.atomic::<AtomicU64>(address, true).map(|word| word.store(value.to_le(), Release))
    }

    pub fn store_u32(&mut self, address: u64, value: u32) -> Result<(), Refusal> {
        self.atomic::<AtomicU32>(address, true).map(|word| word.store(value.to_le(), Release))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Maps `memory` in pieces of 16 bytes, in reverse order, from address 0x100.
    fn scattered(memory: &mut [u8; 64], writable: bool) -> Dma {
        let mut dma = Dma::new();
        dma.set_bus_master(true);
        let start = memory.as_mut_ptr();
        for piece in 0..4 {
            let host = start.wrapping_add(48 - 16 * piece);
            // SAFETY: each test keeps `memory` for longer than the map.
            dma.map(unsafe { Window::new(0x100 + 16 * piece as u64, 16, host, writable) }).unwrap();
        }
        dma
    }

    #[test]
    fn an_access_spans_windows_and_stops_at_their_end() {
        let mut memory = [0; 64];
        let mut dma = scattered(&mut memory, true);
        dma.write(0x10e, &[1, 2, 3, 4]).unwrap();
        assert_eq!(dma.write(0x13f, &[0, 0]), Err(Refusal::Unmapped));
        assert_eq!(dma.write(0xff, &[0]), Err(Refusal::Unmapped));
        assert_eq!(dma.write(u64::MAX, &[0, 0]), Err(Refusal::Unmapped));
        assert_eq!((&memory[62..], &memory[32..34]), (&[1, 2][..], &[3, 4][..]));
    }

    #[test]
    fn unmapping_cuts_through_windows_that_were_just_used() {
        let mut memory = std::array::from_fn(|index| index as u8);
        let mut dma = scattered(&mut memory, true);
        dma.read(0x100, &mut [0; 64]).unwrap();
        dma.unmap(0x108, 0x20);
        let mut byte = |address| {
            let mut byte = [0];
            dma.read(address, &mut byte).ok().map(|()| byte[0])
        };
        assert_eq!([0x107, 0x108, 0x127, 0x128].map(&mut byte), [Some(55), None, None, Some(24)]);
    }

    #[test]
    fn rights_are_checked_on_every_access() {
        let mut memory = [0; 64];
        let mut dma = scattered(&mut memory, false);
        dma.read(0x100, &mut [0]).unwrap();
        assert_eq!(dma.write(0x100, &[0]), Err(Refusal::ReadOnly));
        dma.set_bus_master(false);
        assert_eq!(dma.read(0x100, &mut [0]), Err(Refusal::BusMasterOff));
    }
}
