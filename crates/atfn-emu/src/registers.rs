//! The flat image of BAR 0.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use memmap2::{MmapOptions, MmapRaw};

/// Page-aligned register memory, which a driver may store to at any time.
#[derive(Clone)]
pub(crate) struct Image {
    start: *const AtomicU32,
    words: usize,
    _memory: Arc<MmapRaw>,
}

// SAFETY: the memory is shared, and only ever reached as atomics.
unsafe impl Send for Image {}
// SAFETY: as above.
unsafe impl Sync for Image {}

impl Image {
    pub fn new(len: usize) -> io::Result<Self> {
        let memory = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        Ok(Self { start: memory.as_mut_ptr().cast(), words: len / 4, _memory: Arc::new(memory) })
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is aligned, initialised, this long, and kept alive by `self`.
        unsafe { std::slice::from_raw_parts(self.start, self.words) }
    }

    /// Makes `other` equal to this image, without making untouched pages resident.
    pub fn copy_to(&self, other: &Self) {
        for (from, to) in self.words().iter().zip(other.words()) {
            let value = from.load(Acquire);
            if to.load(Acquire) != value {
                to.store(value, Release);
            }
        }
    }
}

/// The chip's side of the image.
pub(crate) struct Registers {
    image: Image,
    /// A copy for those who may look at the registers, but whose stores must have no effect.
    mirror: Option<Image>,
    /// What the chip last knew each register to hold. Empty unless writes are found by scanning.
    seen: Vec<u32>,
}

impl Registers {
    pub fn new(image: Image, scanned: bool) -> Self {
        Self { seen: vec![0; if scanned { image.words } else { 0 }], image, mirror: None }
    }

    pub fn uses(&self, image: &Image) -> bool {
        [&self.image].into_iter().chain(&self.mirror).any(|used| used.start == image.start)
    }

    /// Goes on in `image`, and keeps `mirror` up to date. Both get the present values.
    pub fn move_to(&mut self, image: &Image, mirror: Option<&Image>) {
        for target in [image].into_iter().chain(mirror).filter(|it| it.start != self.image.start) {
            self.image.copy_to(target);
        }
        (self.image, self.mirror) = (image.clone(), mirror.cloned());
    }

    pub fn contains(&self, offset: u32) -> bool {
        offset.is_multiple_of(4) && (offset as usize / 4) < self.image.words
    }

    #[inline]
    pub fn get(&self, offset: u32) -> u32 {
        self.image.words()[offset as usize / 4].load(Acquire)
    }

    /// Reads a register that the driver stores to directly.
    #[inline]
    pub fn doorbell(&self, offset: u32) -> u32 {
        let value = self.get(offset);
        self.reflect(offset, value);
        value
    }

    #[inline]
    fn reflect(&self, offset: u32, value: u32) {
        if let Some(mirror) = &self.mirror {
            mirror.words()[offset as usize / 4].store(value, Release);
        }
    }

    /// The value of two neighbouring registers, the low half first.
    pub fn get_pair(&self, offset: u32) -> u64 {
        u64::from(self.get(offset)) | u64::from(self.get(offset + 4)) << 32
    }

    #[inline]
    pub fn set(&mut self, offset: u32, value: u32) {
        self.image.words()[offset as usize / 4].store(value, Release);
        self.reflect(offset, value);
        if let Some(seen) = self.seen.get_mut(offset as usize / 4) {
            *seen = value;
        }
    }

    /// Sets a register unless the driver has just stored something other than `expected` in it.
    pub fn replace(&mut self, offset: u32, expected: u32, value: u32) -> bool {
        let word = &self.image.words()[offset as usize / 4];
        word.compare_exchange(expected, value, AcqRel, Acquire).is_ok()
    }

    pub fn update(&mut self, offset: u32, change: impl FnOnce(u32) -> u32) {
        self.set(offset, change(self.get(offset)));
    }

    /// Sets or clears some bits of a register.
    pub fn switch(&mut self, offset: u32, bits: u32, on: bool) {
        self.update(offset, |value| if on { value | bits } else { value & !bits });
    }

    /// The old and new value of a register that the driver has stored to since the last look.
    #[inline]
    pub fn take_change(&mut self, offset: u32) -> Option<(u32, u32)> {
        let value = self.get(offset);
        let old = std::mem::replace(&mut self.seen[offset as usize / 4], value);
        (old != value).then_some((old, value))
    }

    /// Zeroes all registers but `kept`.
    pub fn clear_except<const COUNT: usize>(&mut self, kept: [u32; COUNT]) {
        let kept = kept.map(|offset| (offset, self.get(offset)));
        self.clear();
        kept.into_iter().for_each(|(offset, value)| self.set(offset, value));
    }

    /// Zeroes everything, without making untouched pages resident.
    pub fn clear(&mut self) {
        for word in self.image.words().iter().filter(|word| word.load(Acquire) != 0) {
            word.store(0, Release);
        }
        self.mirror.iter().for_each(|mirror| self.image.copy_to(mirror));
        self.seen = vec![0; self.seen.len()];
    }
}
