//! The places that a prefetch has found for a batch's keys, so that the look-ups that follow it need
//! not hash them again. They are only guesses: a look-up compares the key, and searches if it differs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// The longest batch.
const ROOM: usize = 256;
const NONE: u32 = u32::MAX;

/// Atomic only because a prefetch takes the table by a shared reference.
pub(super) struct Guesses {
    places: [AtomicU32; ROOM],
    len: AtomicUsize,
    next: AtomicUsize,
}

impl Guesses {
    pub(super) fn new() -> Self {
        Self { places: [const { AtomicU32::new(NONE) }; ROOM], len: 0.into(), next: 0.into() }
    }

    #[inline(always)]
    pub(super) fn set(&self, index: usize, place: Option<usize>) {
        self.places[index % ROOM].store(place.map_or(NONE, |place| place as u32), Relaxed);
    }

    /// Offers the first `len` to the next look-ups.
    #[inline(always)]
    pub(super) fn offer(&self, len: usize) {
        self.len.store(len, Relaxed);
        self.next.store(0, Relaxed);
    }

    #[inline(always)]
    pub(super) fn untaken(&self) -> impl Iterator<Item = usize> {
        let indices = self.next.load(Relaxed)..self.len.load(Relaxed);
        indices.map(|index| self.places[index % ROOM].load(Relaxed) as usize)
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<usize> {
        let next = *self.next.get_mut();
        if next >= *self.len.get_mut() {
            return None;
        }
        *self.next.get_mut() = next + 1;
        Some(*self.places[next % ROOM].get_mut() as usize)
    }
}

impl Clone for Guesses {
    fn clone(&self) -> Self {
        Self::new()
    }
}
