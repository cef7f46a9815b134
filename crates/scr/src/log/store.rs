//! The log's memory: a total order of entries, which are opaque words here.
//!
//! Each writer has a *lane* that only it writes, so one that stalls halfway spoils nothing. An entry
//! enters the order by one compare-and-swap on the first free *slot*, which then names the lane.
//! Readers know where each lane's next entry starts, and fetch it along with the slot.
//!
//! Nothing at or above the floor is overwritten. A reader below it may see a mixture, so as with a
//! sequence lock it copies the entry first and looks at the floor afterwards.

use std::collections::VecDeque;

use crate::prefetch;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};

const LINE_WORDS: usize = 8;
const LANE_BITS: u32 = 8;

/// Bytes, so that records can be read where they lie.
pub(super) type Word = [u8; 8];

#[derive(Default)]
#[repr(align(64))]
struct Line([AtomicU64; LINE_WORDS]);

/// A ring of entries. Each starts a cache line, and its first word is its length in words.
struct Lane(Box<[Line]>);

impl Lane {
    #[inline]
    fn line(&self, index: usize) -> &[AtomicU64; LINE_WORDS] {
        &self.0[index & (self.0.len() - 1)].0
    }

    /// Visits `words` cells from the start of a line, with their indices.
    #[inline(always)]
    fn zip(&self, first_line: usize, words: usize, mut visit: impl FnMut(&AtomicU64, usize)) {
        let mut visit_line = |line: usize, words: usize| {
            for (index, cell) in self.line(first_line + line)[..words].iter().enumerate() {
                visit(cell, line * LINE_WORDS + index);
            }
        };
        (0..words / LINE_WORDS).for_each(|line| visit_line(line, LINE_WORDS));
        visit_line(words / LINE_WORDS, words % LINE_WORDS);
    }
}

pub(super) struct Store {
    /// One more than the entry's position, above its lane. Positions take centuries to fill 56 bits.
    slots: Box<[AtomicU64]>,
    lanes: Box<[Lane]>,
    max_words: usize,
}

pub(super) struct Writer {
    lane: usize,
    next_line: usize,
    /// No slot before this position is free.
    hint: u64,
    /// The position and first line of each entry of the lane that may be above the floor.
    live: VecDeque<(u64, usize)>,
    /// The size of the last entry, as a guess at the size of everybody's next one.
    usual_lines: usize,
}

impl Writer {
    pub(super) fn new(lane: usize) -> Self {
        Self { lane, next_line: 0, hint: 0, live: VecDeque::new(), usual_lines: 1 }
    }
}

#[derive(Clone)]
pub(super) struct Reader {
    pub(super) position: u64,
    next_lines: Box<[usize]>,
}

impl Reader {
    pub(super) fn new(lanes: usize) -> Self {
        Self { position: 0, next_lines: vec![0; lanes].into() }
    }
}

/// There is no room until the floor has risen to `needed`.
pub(super) struct Full {
    pub(super) needed: u64,
}

/// The reader is below the floor.
pub(super) struct Lapped;

impl Store {
    pub(super) fn new(slots: usize, lanes: usize, lane_words: usize, max_words: usize) -> Self {
        let lines = lane_words.max(max_words).div_ceil(LINE_WORDS).next_power_of_two();
        let lane = |_| Lane((0..lines).map(|_| Line::default()).collect());
        Self {
            slots: (0..slots.next_power_of_two()).map(|_| AtomicU64::new(0)).collect(),
            lanes: (0..lanes).map(lane).collect(),
            max_words,
        }
    }

    #[inline]
    fn slot(&self, position: u64) -> &AtomicU64 {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }

    /// The first free position, which is at `from` or later.
    #[inline]
    pub(super) fn end(&self, from: u64) -> u64 {
        self.first_free(from).0
    }

    #[inline]
    fn first_free(&self, mut position: u64) -> (u64, u64) {
        loop {
            let slot = self.slot(position).load(Acquire);
            if slot >> LANE_BITS <= position {
                return (position, slot);
            }
            position = slot >> LANE_BITS;
        }
    }

    /// Appends an entry, whose first word is its length, and returns its position.
    #[inline]
    pub(super) fn append(
        &self,
        writer: &mut Writer,
        entry: &[Word],
        floor: u64,
    ) -> Result<u64, Full> {
        let lane = &self.lanes[writer.lane];
        let lines = entry.len().div_ceil(LINE_WORDS);
        while writer.live.pop_front_if(|(position, _)| *position < floor).is_some() {}
        let end = writer.next_line + lines;
        let in_the_way = writer.live.iter().take_while(|(_, line)| end - line > lane.0.len());
        if let Some((position, _)) = in_the_way.last() {
            return Err(Full { needed: position + 1 });
        }

        // Pairs with the fence in `read`: whoever sees these words also sees this floor.
        fence(Release);
        lane.zip(writer.next_line, entry.len(), |cell, index| {
            cell.store(u64::from_ne_bytes(entry[index]), Relaxed)
        });

        loop {
            let (position, old) = self.first_free(writer.hint.max(floor));
            writer.hint = position;
            if position - floor >= self.slots.len() as u64 {
                return Err(Full { needed: position + 1 - self.slots.len() as u64 });
            }
            let new = (position + 1) << LANE_BITS | writer.lane as u64;
            if self.slot(position).compare_exchange(old, new, AcqRel, Relaxed).is_ok() {
                writer.live.push_back((position, writer.next_line));
                (writer.hint, writer.next_line, writer.usual_lines) = (position + 1, end, lines);
                return Ok(position);
            }
        }
    }

    /// Copies the reader's next entry and returns its position, or `None` at the end of the log.
    #[inline]
    pub(super) fn read(
        &self,
        reader: &mut Reader,
        entry: &mut Vec<Word>,
        floor: impl FnOnce() -> u64,
    ) -> Result<Option<u64>, Lapped> {
        let position = reader.position;
        let slot = self.slot(position).load(Acquire);
        if slot >> LANE_BITS <= position {
            return Ok(None);
        }
        let writer = slot as usize % (1 << LANE_BITS);
        let (lane, first_line) = (&self.lanes[writer], reader.next_lines[writer]);
        let length = (lane.line(first_line)[0].load(Relaxed) as usize).min(self.max_words);
        entry.resize(length, [0; 8]);
        let entry = &mut entry[..length];
        lane.zip(first_line, length, |cell, index| entry[index] = cell.load(Relaxed).to_ne_bytes());
        fence(Acquire);
        if floor() > position {
            return Err(Lapped);
        }
        reader.next_lines[writer] += length.div_ceil(LINE_WORDS);
        reader.position += 1;
        Ok(Some(position))
    }

    /// Asks for the lines that appending and replaying will need, so that their trips overlap.
    #[inline]
    pub(super) fn prefetch_turn(&self, writer: &Writer, reader: &Reader) {
        prefetch::for_write(self.slot(reader.position));
        // The last lane is the controller's, and mostly idle.
        let workers = self.lanes.iter().zip(&reader.next_lines).take(self.lanes.len() - 1);
        for (lane, next) in workers {
            (0..writer.usual_lines).for_each(|line| prefetch::for_read(lane.line(next + line)));
        }
    }

    /// Takes the lines of the writer's next entry back from the caches of last lap's readers.
    #[inline]
    pub(super) fn prefetch_lane(&self, writer: &Writer) {
        for line in 0..writer.usual_lines {
            prefetch::for_write(self.lanes[writer.lane].line(writer.next_line + line));
        }
    }
}
