//! The frames that a thread works on.
#![allow(unsafe_code)]

mod rows;

use std::fmt;

use super::frame::{Base, Place};
use super::{Cache, Columns, Entry, Frame, FrameMut, FrameRef, Pool, Received};
use crate::{Claim, Error, ErrorKind, Result};

/// Frames in order, the claim that they arrived under, and a cache of free buffers.
///
/// A worker makes its batches once, with [`Pool::batch`], and uses them over and over.
///
/// ```
/// let pool = ixy_corec::Pool::builder().build()?;
/// let mut batch = pool.batch(32);
/// batch.push_bytes(b"keep")?;
/// batch.push_bytes(b"drop")?;
/// batch.retain(|frame| frame.starts_with(b"k"));
/// for mut frame in batch.iter_mut() {
///     frame[0] = b'd';
/// }
/// assert_eq!(&batch.pop().unwrap()[..], b"deep");
/// # Ok::<(), ixy_corec::Error>(())
/// ```
pub struct Batch {
    /// The first `len` rows each lie within a buffer that the batch owns.
    columns: Box<Columns>,
    len: usize,
    burst: usize,
    cache: Cache,
    /// Empty for none.
    claim: Claim,
    /// The claims before it, from receives whose frames the batch still held at the next one.
    earlier_claims: Vec<Claim>,
    /// New frames that were added since the last `take_created`.
    created: u64,
}

/// Where [`Batch::distribute`] puts a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Destination {
    /// It stays.
    Keep,
    /// Its buffer is freed.
    Discard,
    /// It moves to the end of the batch with this index. It stays if that is full or missing.
    Batch(usize),
}

impl Pool {
    /// An empty batch, which each receive fills with up to `burst` frames.
    ///
    /// `burst` is brought into the range from 1 to [`Batch::CAPACITY`].
    pub fn batch(&self, burst: usize) -> Batch {
        Batch::new(self.clone(), burst)
    }

    /// Refuses a batch that belongs to another pool.
    #[inline]
    pub(crate) fn expect_own(&self, batch: &Batch) -> Result<()> {
        if self == batch.pool() { Ok(()) } else { Err(foreign_batch()) }
    }
}

#[cold]
fn foreign_batch() -> Error {
    Error::new(ErrorKind::ForeignPool, "batch", "it belongs to another pool")
        .with_remedy("use one pool for all ports, or copy the frames with `Batch::push`")
}

impl Batch {
    /// The most frames that any batch holds.
    pub const CAPACITY: usize = Columns::CAPACITY;

    /// The buffers to allow in a pool for a batch with this burst: a burst of frames and a cache.
    pub fn buffers(burst: usize) -> usize {
        let burst = burst.clamp(1, Self::CAPACITY);
        burst + Cache::limit(burst)
    }

    fn new(pool: Pool, burst: usize) -> Self {
        let burst = burst.clamp(1, Self::CAPACITY);
        let cache = Cache::new(pool, burst);
        Self {
            columns: Columns::new(),
            len: 0,
            burst,
            cache,
            claim: Claim::NONE,
            earlier_claims: Vec::new(),
            created: 0,
        }
    }

    /// How many frames it holds.
    #[inline(always)]
    pub fn len(&self) -> usize {
        // SAFETY: nothing adds a frame to a full batch. Knowing so spares every bounds check.
        unsafe { std::hint::assert_unchecked(self.len <= Self::CAPACITY) };
        self.len
    }

    /// Whether it holds no frame.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The length up to which a receive fills it.
    #[inline]
    pub fn burst(&self) -> usize {
        self.burst
    }

    /// The pool that its buffers belong to.
    #[inline]
    pub fn pool(&self) -> &Pool {
        self.cache.pool()
    }

    /// The slots that the last receive took, if any. It lasts until the next receive, whatever
    /// happens to the frames, and may have yielded none.
    #[inline]
    pub fn claim(&self) -> Option<Claim> {
        (self.claim.start() != self.claim.end()).then_some(self.claim)
    }

    /// The slots of every receive since the one that found the batch empty, oldest first.
    ///
    /// These are the claims that a batch which was topped up stands for. Those that follow on from
    /// each other are joined. A batch that is never emptied remembers the newest 256.
    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        let (mut earlier, mut last) = (self.earlier_claims.as_slice(), self.claim());
        if let (Some((&(mut before), rest)), Some(claim)) = (earlier.split_last(), last)
            && before.extend(claim)
        {
            (earlier, last) = (rest, Some(before));
        }
        earlier.iter().copied().chain(last)
    }

    /// The frame at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<FrameRef<'_>> {
        (index < self.len()).then(|| {
            let Columns { start, len, notes } = &*self.columns;
            let place = Place { pool: self.pool(), base: Base::of(self.pool()), notes, row: index };
            // SAFETY: the row is live, and the batch stays borrowed.
            unsafe { FrameRef::new(place, start[index], len[index]) }
        })
    }

    /// The frame at `index`, to change.
    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<FrameMut<'_>> {
        // SAFETY: the row is live.
        (index < self.len()).then(|| unsafe { self.row_mut(index) })
    }

    /// # Safety
    ///
    /// The row must lie within a buffer that the batch owns.
    #[inline(always)]
    unsafe fn row_mut(&mut self, row: usize) -> FrameMut<'_> {
        let (Columns { start, len, notes }, pool) = (&mut *self.columns, self.cache.pool());
        let place = Place { pool, base: Base::of(pool), notes, row };
        // SAFETY: the caller's promise, and the batch stays borrowed exclusively.
        unsafe { FrameMut::new(place, &mut start[row], &mut len[row]) }
    }

    /// The frames in order.
    #[inline]
    pub fn iter(
        &self,
    ) -> impl ExactSizeIterator<Item = FrameRef<'_>> + DoubleEndedIterator + Clone {
        let Columns { start, len, notes } = &*self.columns;
        let (pool, base) = (self.pool(), Base::of(self.pool()));
        (0..self.len()).map(move |row| {
            // SAFETY: the row is live, and the batch stays borrowed.
            unsafe { FrameRef::new(Place { pool, base, notes, row }, start[row], len[row]) }
        })
    }

    /// The frames in order, to change.
    #[inline]
    pub fn iter_mut(
        &mut self,
    ) -> impl ExactSizeIterator<Item = FrameMut<'_>> + DoubleEndedIterator {
        let rows = 0..self.len();
        let (Columns { start, len, notes }, pool) = (&mut *self.columns, self.cache.pool());
        let (base, notes) = (Base::of(pool), &*notes);
        rows.zip(start.iter_mut().zip(len)).map(move |(row, (start, len))| {
            // SAFETY: each live row has a buffer of its own and is yielded once.
            unsafe { FrameMut::new(Place { pool, base, notes, row }, start, len) }
        })
    }

    /// Keeps the frames for which `keep` is true, in order, and frees the rest.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&mut FrameMut<'_>) -> bool) {
        self.sift(
            &mut [],
            |frame| if keep(frame) { Destination::Keep } else { Destination::Discard },
        );
    }

    /// Splits the frames over `batches` as `choose` says, in order and without copying them.
    ///
    /// # Errors
    ///
    /// If one of the batches belongs to another pool. Nothing has moved then.
    #[inline]
    pub fn distribute(
        &mut self,
        batches: &mut [Batch],
        choose: impl FnMut(&mut FrameMut<'_>) -> Destination,
    ) -> Result<()> {
        batches.iter().try_for_each(|batch| self.pool().expect_own(batch))?;
        self.sift(batches, choose);
        batches.iter_mut().for_each(|batch| self.restock_from(batch));
        Ok(())
    }

    /// `batches` must be of this pool.
    #[inline(always)]
    fn sift(
        &mut self,
        batches: &mut [Batch],
        mut choose: impl FnMut(&mut FrameMut<'_>) -> Destination,
    ) {
        /// Rows `kept..next` are stale. Dropping this removes them, also after a panic.
        struct Pass<'a> {
            batch: &'a mut Batch,
            kept: usize,
            next: usize,
        }
        impl Drop for Pass<'_> {
            #[inline]
            fn drop(&mut self) {
                self.batch.forget_rows(self.kept, self.next);
            }
        }

        let len = self.len();
        let mut pass = Pass { batch: self, kept: 0, next: 0 };
        for row in 0..len {
            // SAFETY: rows from `next` on are live.
            let destination = choose(&mut unsafe { pass.batch.row_mut(row) });
            let Batch { columns, cache, .. } = &mut *pass.batch;
            match destination {
                // SAFETY: the row becomes stale below, so this was its buffer's last use.
                Destination::Discard => unsafe { cache.give_one(columns.notes.buffer[row]) },
                Destination::Batch(index) if batches.get(index).is_some_and(Batch::has_room) => {
                    // SAFETY: as above, and the other batch is of the same pool.
                    unsafe { batches[index].adopt(columns.get(row)) };
                }
                _ => continue,
            }
            // The rows that stay are moved a whole run at a time, when the run has ended.
            if pass.kept < pass.next && pass.next < row {
                columns.close_gap(pass.kept, pass.next, row);
            }
            pass.kept += row - pass.next;
            pass.next = row + 1;
        }
    }

    /// Moves the frames of `other` to the end of this batch, as many as fit.
    ///
    /// # Errors
    ///
    /// If `other` belongs to another pool.
    pub fn append(&mut self, other: &mut Batch) -> Result<()> {
        self.pool().expect_own(other)?;
        let count = other.len().min(Self::CAPACITY - self.len());
        if self.is_empty() {
            std::mem::swap(&mut self.columns, &mut other.columns);
            std::mem::swap(&mut self.len, &mut other.len);
        } else {
            for row in 0..count {
                // SAFETY: `other` is of this pool, and forgets the row below.
                unsafe { self.adopt(other.columns.get(row)) };
            }
            other.forget_rows(0, count);
        }
        self.created += other.take_created();
        other.restock_from(self);
        Ok(())
    }

    /// Buffers are freed where frames are sent and needed where they are received. Passing them
    /// against the frames' direction keeps them from going round through the pool.
    #[inline]
    fn restock_from(&mut self, other: &mut Batch) {
        if self.cache.len() < self.burst && other.cache.len() > 0 {
            self.cache.take_from(&mut other.cache, usize::MAX);
        }
    }

    /// Adds a frame at the end. One of another pool is copied.
    ///
    /// # Errors
    ///
    /// Gives the frame back if the batch is full, or there is no buffer for the copy.
    pub fn push(&mut self, frame: Frame) -> Result<(), Frame> {
        if !self.has_room() {
            return Err(frame);
        }
        let is_new = u64::from(frame.is_new());
        if frame.pool() == self.pool() {
            self.created += is_new;
            // SAFETY: the frame is of this pool, and gives up its buffer.
            unsafe { self.adopt(frame.into_entry()) };
            return Ok(());
        }
        let Some(mut copy) = self.push_stale(frame.len(), |new| new.copy_of(frame.entry())) else {
            return Err(frame);
        };
        copy.copy_from_slice(&frame);
        self.created += is_new;
        Ok(())
    }

    /// Adds a new frame that holds a copy of `bytes`, such as a template or another frame.
    ///
    /// # Errors
    ///
    /// If the batch is full, no buffer is free, or none is that long.
    #[inline]
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<FrameMut<'_>> {
        let mut frame = self.push_new(bytes.len())?;
        frame.copy_from_slice(bytes);
        Ok(frame)
    }

    /// Adds a new frame of `len` zeros.
    ///
    /// # Errors
    ///
    /// As for [`push_bytes`](Self::push_bytes).
    #[inline]
    pub fn push_zeroed(&mut self, len: usize) -> Result<FrameMut<'_>> {
        let mut frame = self.push_new(len)?;
        frame.fill(0);
        Ok(frame)
    }

    #[inline]
    fn push_new(&mut self, len: usize) -> Result<FrameMut<'_>> {
        let row = self.len();
        if self.push_stale(len, |entry| entry).is_none() {
            return Err(if self.has_room() { self.pool().store().shortage(len) } else { full() });
        }
        self.created += 1;
        // SAFETY: the row was just added.
        Ok(unsafe { self.row_mut(row) })
    }

    /// Adds a received frame, if there is room and a buffer. The caller must write every byte.
    #[inline]
    pub(crate) fn push_received(&mut self, len: usize, notes: Received) -> Option<FrameMut<'_>> {
        self.push_stale(len, |entry| entry.received(notes))
    }

    /// Adds a frame that still holds its buffer's old bytes. `note` must not move its bounds.
    #[inline]
    fn push_stale(
        &mut self,
        len: usize,
        note: impl FnOnce(Entry) -> Entry,
    ) -> Option<FrameMut<'_>> {
        let row = self.len();
        let buffer = self.has_room().then(|| self.cache.take_one(len))??;
        // SAFETY: the cache handed over a buffer that holds `len` bytes.
        unsafe {
            self.adopt(note(Entry::new(self.pool().store(), buffer, len)));
            Some(self.row_mut(row))
        }
    }

    /// How many made or copied frames were added since the last call. The runner counts by this.
    #[doc(hidden)]
    #[inline]
    pub fn take_created(&mut self) -> u64 {
        if self.created == 0 { 0 } else { std::mem::take(&mut self.created) }
    }

    /// Takes the frame at `index` out, to keep it or to send it from elsewhere.
    pub fn take(&mut self, index: usize) -> Option<Frame> {
        let entry = (index < self.len()).then(|| self.columns.get(index))?;
        self.forget_rows(index, index + 1);
        // SAFETY: the batch owned the buffer, and has just forgotten it.
        Some(unsafe { Frame::from_entry(self.pool().clone(), entry) })
    }

    /// Takes the last frame out.
    pub fn pop(&mut self) -> Option<Frame> {
        self.take(self.len.checked_sub(1)?)
    }

    /// Frees all but the first `len` frames.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.discard_rows(len.min(self.len()), self.len());
    }

    /// Frees all frames.
    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Gives the cached buffers back to the pool. Call it before sleeping, and when the pool has
    /// run empty, so that other threads can have them.
    #[inline]
    pub fn release_cache(&mut self) {
        if self.cache.len() > 0 {
            self.cache.shrink_to(0);
        }
    }
}

#[cold]
fn full() -> Error {
    let cause = format!("it already holds {} frames", Batch::CAPACITY);
    Error::new(ErrorKind::NoRoom, "batch", cause).with_remedy("send them first")
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.clear();
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Batch");
        fields.field("len", &self.len).field("claim", &self.claim()).finish_non_exhaustive()
    }
}
