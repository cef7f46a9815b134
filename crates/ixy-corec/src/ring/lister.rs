//! The shared ring, for sources that do not have one frame in each slot.
//!
//! A kernel's block holds many frames, a coalesced frame stands for many, and several rings may
//! feed one queue. So where the next frame lies does not follow from its id: it is a [`Cursor`] of
//! several words. A worker copies the current cursor into a cell of its own, lists frames from
//! there, and makes its cell the current one with a compare-and-swap. That swap is the claim. A
//! worker that loses forgets what it has listed, and one that is frozen before it stops nobody.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::protocol::{HandBack, Ids, Ring};
use crate::sync::{AtomicBool, AtomicU64, fence};

/// The bits of `current` that name a cell.
const CELL: u64 = 0xff;
/// Each thread inside a receive holds one cell. A further thread finds nothing on that poll.
const CELLS: usize = if cfg!(all(test, loom)) { 3 } else { CELL as usize + 1 };

/// How far a source has been listed, in words whose meaning is the source's. All start as zero.
///
/// A cursor may be out of date while it is read, and then what it points to may be changing. So
/// it is followed only by atomic loads, within bounds, and what they yield must not cause a panic.
pub(crate) struct Cursor(Box<[AtomicU64]>);

impl Cursor {
    #[inline]
    pub fn get(&self, word: usize) -> u64 {
        self.0[word].load(Relaxed)
    }

    /// Only for the cursor that is passed to [`Listing::list`].
    #[inline]
    pub fn set(&self, word: usize, value: u64) {
        self.0[word].store(value, Relaxed);
    }
}

/// One thread's access to the source behind a [`Lister`], for the length of one receive.
pub(crate) trait Listing: HandBack {
    /// Whether `list` may find anything. An empty poll does nothing but this, and writes nothing.
    fn has_arrivals(&mut self, cursor: &Cursor) -> bool;

    /// Notes up to `limit` frames, moves the cursor past them, and says how many they are.
    fn list(&mut self, cursor: &Cursor, limit: usize) -> usize;

    /// Another worker has claimed the noted frames first.
    fn forget(&mut self);

    /// Takes the noted frames, whose ids start at `id`. Must not panic, or the ring stops.
    fn take(&mut self, id: u64);
}

/// Who is told about the ids that a receive takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The caller.
    Deliver,
    /// The next worker, as part of its claim, so that the claims of a queue leave no gap.
    Discard,
}

struct Cell {
    in_use: AtomicBool,
    /// The id of the frame at the cursor.
    next_id: AtomicU64,
    /// The first id that no worker has been told about.
    untold_id: AtomicU64,
    cursor: Cursor,
}

pub(crate) struct Lister {
    /// Supplies the done-bitmap and the release. Its own claim cursor is not used.
    ring: Ring,
    /// The cell with the present cursor, below a count of claims.
    current: CachePadded<AtomicU64>,
    cells: Box<[CachePadded<Cell>]>,
}

impl Lister {
    /// At most `size` ids are claimed and not yet handed back; see [`Ring::new`].
    /// The first claim also covers `untold`, and the first frame has the id after those.
    pub fn new(size: usize, untold: Ids, cursor_words: usize) -> Self {
        let cell = |number| Cell {
            in_use: AtomicBool::new(number == 0),
            next_id: AtomicU64::new(untold.end),
            untold_id: AtomicU64::new(untold.start),
            cursor: Cursor((0..cursor_words).map(|_| AtomicU64::new(0)).collect()),
        };
        Self {
            ring: Ring::new(size, 1, untold.end),
            current: CachePadded::default(),
            cells: (0..CELLS).map(cell).map(CachePadded::new).collect(),
        }
    }

    /// Claims, takes and releases up to `limit` frames. Never waits for another thread.
    #[inline]
    pub fn receive(
        &self,
        limit: usize,
        purpose: Purpose,
        source: &mut impl Listing,
    ) -> Option<Ids> {
        if !self.read(|cell| source.has_arrivals(&cell.cursor)).1 {
            return None;
        }
        let is_won = |cell: &CachePadded<Cell>| {
            !cell.in_use.load(Relaxed) && !cell.in_use.swap(true, Acquire)
        };
        let number = self.cells.iter().position(is_won)?;
        let own = &self.cells[number];
        // Whoever reads our stores to this cell must also see that it is no longer the current one.
        fence(Release);
        loop {
            let (seen, (start, untold)) = self.read(|cell| {
                (0..own.cursor.0.len()).for_each(|at| own.cursor.set(at, cell.cursor.get(at)));
                (cell.next_id.load(Relaxed), cell.untold_id.load(Relaxed))
            });
            let room = self.ring.room_from(start).min(self.ring.size() - self.ring.index(start));
            let count = source.list(&own.cursor, limit.min(room));
            if count == 0 {
                if self.is_current(seen) {
                    own.in_use.store(false, Release);
                    return None;
                }
                continue;
            }
            let end = start.wrapping_add(count as u64);
            own.next_id.store(end, Relaxed);
            own.untold_id.store(if purpose == Purpose::Deliver { end } else { untold }, Relaxed);
            let claimed = (seen | CELL).wrapping_add(1) | number as u64;
            if self.current.compare_exchange(seen, claimed, AcqRel, Relaxed).is_err() {
                source.forget();
                continue;
            }
            self.cells[(seen & CELL) as usize].in_use.store(false, Release);
            source.take(start);
            self.ring.release(start, end, source);
            return Some(Ids { start: untold, end });
        }
    }

    /// What `look` makes of the present cursor. It may be called several times.
    pub fn look<T>(&self, mut look: impl FnMut(&Cursor) -> T) -> T {
        self.read(|cell| look(&cell.cursor)).1
    }

    /// The ids since the last claim that a worker was told about.
    pub fn untold(&self) -> Ids {
        self.read(|cell| Ids {
            start: cell.untold_id.load(Relaxed),
            end: cell.next_id.load(Relaxed),
        })
        .1
    }

    /// Whether every claim so far has been handed back.
    pub fn is_idle(&self) -> bool {
        self.ring.released_since(self.read(|cell| cell.next_id.load(Relaxed)).1) == 0
    }

    /// Reads the current cell, again if a claim has replaced it meanwhile.
    #[inline]
    fn read<T>(&self, mut read: impl FnMut(&Cell) -> T) -> (u64, T) {
        loop {
            let seen = self.current.load(Acquire);
            let value = read(&self.cells[(seen & CELL) as usize]);
            if self.is_current(seen) {
                return (seen, value);
            }
        }
    }

    #[inline]
    fn is_current(&self, seen: u64) -> bool {
        fence(Acquire);
        self.current.load(Relaxed) == seen
    }
}
