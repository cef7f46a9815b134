//! One thread's stack of free buffers, which keeps the shared list off the data path.
#![allow(unsafe_code)]

use super::{BLOCK, Columns, Pool};

const ROOM: usize = Cache::limit(Columns::CAPACITY);

/// Owns ordinary buffers of one pool.
pub(crate) struct Cache {
    pool: Pool,
    len: usize,
    /// At most `ROOM`, and never below `len`.
    limit: usize,
    buffers: Box<[u32; ROOM]>,
}

impl Cache {
    /// The most buffers that the cache of a batch with this burst holds.
    pub(super) const fn limit(burst: usize) -> usize {
        burst.next_multiple_of(BLOCK) + 3 * BLOCK
    }

    pub(super) fn new(pool: Pool, burst: usize) -> Self {
        Self { pool, len: 0, limit: Self::limit(burst).min(ROOM), buffers: Box::new([0; ROOM]) }
    }

    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Tries to have `count` buffers in hand, and says how many of them it has. It can always hold
    /// its batch's burst.
    #[inline]
    pub fn reserve(&mut self, count: usize) -> usize {
        if self.len >= count { count } else { self.refill(count) }
    }

    #[inline(never)]
    fn refill(&mut self, count: usize) -> usize {
        while self.len < count && self.len + BLOCK <= self.limit {
            match self.pool.store().take_block(&mut self.buffers[self.len..][..BLOCK]) {
                0 => break,
                taken => self.len += taken,
            }
        }
        self.len.min(count)
    }

    /// Hands `count` reserved buffers over to the caller.
    #[inline]
    pub fn take(&mut self, count: usize) -> &[u32] {
        let len = self.len;
        self.len = len.checked_sub(count).expect("the buffers were reserved");
        // SAFETY: `len` never exceeds the array's length.
        unsafe { self.buffers.get_unchecked(self.len..len) }
    }

    /// Hands over a buffer that holds `len` bytes.
    #[inline]
    pub fn take_one(&mut self, len: usize) -> Option<u32> {
        if len > self.pool.store().small_len() {
            return self.pool.store().take_one(len);
        }
        (self.reserve(1) == 1).then(|| self.take(1)[0])
    }

    /// Frees a buffer of either class.
    ///
    /// # Safety
    ///
    /// It must be this pool's, and the caller must own it and use it no more.
    #[inline]
    pub unsafe fn give_one(&mut self, buffer: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.pool.store().is_large(buffer) {
                self.pool.store().give_one(buffer);
            } else {
                self.give(&[buffer]);
            }
        }
    }

    /// Frees up to a block of ordinary buffers.
    ///
    /// # Safety
    ///
    /// As for [`give_one`](Self::give_one).
    #[inline]
    pub unsafe fn give<const N: usize>(&mut self, buffers: &[u32; N]) {
        const { assert!(N <= BLOCK) };
        if self.len + N > self.limit {
            self.shrink_to(self.len - BLOCK);
        }
        // SAFETY: `len + N` is now within `limit`, and so within the array.
        unsafe { self.buffers.get_unchecked_mut(self.len..self.len + N) }.copy_from_slice(buffers);
        self.len += N;
    }

    /// Takes up to `count` buffers from a cache of the same pool.
    #[inline]
    pub(super) fn take_from(&mut self, other: &mut Self, count: usize) {
        assert!(self.pool == other.pool);
        let count = count.min(other.len).min(self.limit - self.len);
        self.buffers[self.len..][..count].copy_from_slice(other.take(count));
        self.len += count;
    }

    /// Gives all but `len` buffers back to the pool.
    #[inline(never)]
    pub(super) fn shrink_to(&mut self, len: usize) {
        let surplus = &self.buffers[len..self.len];
        self.len = len;
        // SAFETY: the cache owned these buffers, and has just forgotten them.
        unsafe { self.pool.store().give(surplus) };
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
