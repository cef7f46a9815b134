//! A batch's entries as parallel arrays, which vector instructions fill and read.

use super::Entry;

/// One line more than a batch holds, so that the columns start in different cache sets.
const ROWS: usize = Columns::CAPACITY + 16;

/// The fields of [`Entry`], a column each.
#[repr(C, align(64))]
pub(crate) struct Columns {
    pub start: [u32; ROWS],
    pub len: [u32; ROWS],
    pub notes: Notes,
}

/// The columns that changing a frame leaves alone.
#[repr(C)]
pub(crate) struct Notes {
    pub buffer: [u32; ROWS],
    pub status: [u32; ROWS],
    pub hash: [u32; ROWS],
    pub id: [u64; ROWS],
    pub arrival: [u64; ROWS],
    pub segment_size: [u16; ROWS],
}

impl Columns {
    /// The most rows that are ever in use.
    pub const CAPACITY: usize = 256;

    pub(super) fn new() -> Box<Self> {
        let notes = Notes {
            buffer: [0; ROWS],
            status: [0; ROWS],
            hash: [0; ROWS],
            id: [0; ROWS],
            arrival: [0; ROWS],
            segment_size: [0; ROWS],
        };
        Box::new(Self { start: [0; ROWS], len: [0; ROWS], notes })
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Entry {
        self.notes.entry(row, self.start[row], self.len[row])
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, entry: Entry) {
        self.start[row] = entry.start;
        self.len[row] = entry.len;
        self.notes.buffer[row] = entry.buffer;
        self.notes.status[row] = entry.status;
        self.notes.hash[row] = entry.hash;
        self.notes.id[row] = entry.id;
        self.notes.arrival[row] = entry.arrival;
        self.notes.segment_size[row] = entry.segment_size;
    }

    /// Moves the rows `from..end` down to `to`.
    #[inline(never)]
    pub(super) fn close_gap(&mut self, to: usize, from: usize, end: usize) {
        /// Fewer rows are not worth a call of `memmove` for each column.
        const MANY: usize = 6;
        if end - from < MANY {
            return (from..end).for_each(|row| self.set(row - from + to, self.get(row)));
        }
        let Self { start, len, notes: Notes { buffer, status, hash, id, arrival, segment_size } } =
            self;
        for column in [start, len, buffer, status, hash] {
            column.copy_within(from..end, to);
        }
        id.copy_within(from..end, to);
        arrival.copy_within(from..end, to);
        segment_size.copy_within(from..end, to);
    }
}

impl Notes {
    #[inline(always)]
    pub(super) fn entry(&self, row: usize, start: u32, len: u32) -> Entry {
        Entry {
            buffer: self.buffer[row],
            start,
            len,
            status: self.status[row],
            hash: self.hash[row],
            segment_size: self.segment_size[row],
            id: self.id[row],
            arrival: self.arrival[row],
        }
    }
}
