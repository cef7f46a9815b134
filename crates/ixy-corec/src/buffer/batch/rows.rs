//! A batch as ports see it: rows whose buffers come from rings and go to them.

use super::Batch;
use crate::buffer::{Cache, Columns, Entry};
use crate::ring::{Ids, QueueId};

impl Batch {
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.len < Self::CAPACITY
    }

    /// How many more frames a receive may add.
    #[inline]
    pub(crate) fn wanted(&self) -> usize {
        self.burst.saturating_sub(self.len)
    }

    /// Makes way for the claim of a receive from `queue`.
    #[inline]
    pub(crate) fn begin_claim(&mut self, queue: QueueId) {
        if self.is_empty() {
            self.earlier_claims.clear();
        } else {
            self.remember_claim();
        }
        self.claim.begin(queue);
    }

    #[cold]
    fn remember_claim(&mut self) {
        let Some(claim) = self.claim() else { return };
        if !self.earlier_claims.last_mut().is_some_and(|last| last.extend(claim)) {
            if self.earlier_claims.len() == Self::CAPACITY - 1 {
                self.earlier_claims.remove(0);
            }
            self.earlier_claims.push(claim);
        }
    }

    #[inline]
    pub(crate) fn set_claim(&mut self, ids: Ids) {
        self.claim.set(ids);
    }

    #[inline]
    pub(crate) fn cache(&mut self) -> &mut Cache {
        &mut self.cache
    }

    #[inline]
    pub(crate) fn columns(&self) -> &Columns {
        &self.columns
    }

    /// # Safety
    ///
    /// The caller must leave the live rows alone.
    #[inline]
    pub(crate) unsafe fn parts_mut(&mut self) -> (&mut Columns, &mut Cache) {
        (&mut self.columns, &mut self.cache)
    }

    /// # Safety
    ///
    /// The next `count` rows must be within the capacity, and each lie within a buffer of this
    /// pool that the caller gives up.
    #[inline]
    pub(crate) unsafe fn adopt_rows(&mut self, count: usize) {
        self.len += count;
    }

    /// Adds a row, for which there must be room.
    ///
    /// # Safety
    ///
    /// The entry must lie within a buffer of this pool, which the caller owns and gives up.
    #[inline]
    pub(crate) unsafe fn adopt(&mut self, entry: Entry) {
        assert!(self.has_room());
        self.columns.set(self.len, entry);
        self.len += 1;
    }

    /// Removes the rows `start..end`, and hands their buffers over to the caller.
    #[inline]
    pub(crate) fn forget_rows(&mut self, start: usize, end: usize) {
        assert!(start <= end && end <= self.len);
        if start < end && end < self.len {
            self.columns.close_gap(start, end, self.len);
        }
        self.len -= end - start;
    }

    /// Removes the rows `start..end`, and frees their buffers.
    #[inline]
    pub(crate) fn discard_rows(&mut self, start: usize, end: usize) {
        for &buffer in &self.columns.notes.buffer[..self.len][start..end] {
            // SAFETY: the row is live, and is forgotten below.
            unsafe { self.cache.give_one(buffer) };
        }
        self.forget_rows(start, end);
    }
}
