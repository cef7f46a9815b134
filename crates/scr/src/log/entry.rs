//! What the log's entries mean.
//!
//! An entry is a header of five words (length; kind, queue and count; time; first id; end id) and
//! `count` records. A record that repeats the one before it is a set bit in a bitmap and nothing
//! more, so that a train of packets of one flow moves two cache lines between cores, not twenty.

use std::ops::Range;

use super::store::Word;
use crate::record::largest;
use crate::{Program, Record};

/// The most frames in a claim. Loom's models are smaller with a log sized for two.
pub(super) const MAX_FRAMES: usize = if cfg!(all(test, loom)) { 2 } else { 256 };
const HEADER_WORDS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The events of the claim `ids` of `queue`.
    Claim,
    /// Gives up on the hole that starts at `ids.start` of `queue`, if it is still there.
    Void,
    Tick,
    Control,
}

pub(super) struct Header {
    pub(super) kind: Kind,
    pub(super) queue: usize,
    pub(super) time: u64,
    pub(super) ids: Range<u64>,
}

impl Header {
    pub(super) fn without_claim(kind: Kind, time: u64) -> Self {
        Self { kind, queue: 0, time, ids: 0..0 }
    }

    #[inline]
    pub(super) fn of(entry: &[Word]) -> Self {
        let word = |index: usize| u64::from_ne_bytes(entry[index]);
        let kind = [Kind::Claim, Kind::Void, Kind::Tick, Kind::Control][word(1) as usize % 4];
        let queue = (word(1) >> 16) as u16 as usize;
        Self { kind, queue, time: word(2), ids: word(3)..word(4) }
    }
}

const fn words_of<R: Record>() -> usize {
    if R::SIZE == 0 { 1 } else { R::SIZE.div_ceil(8) }
}

/// Word by word, as they were written a moment ago: a wider load would wait for those stores.
#[inline(always)]
fn same(a: &[Word], b: &[Word]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b)
}

pub(super) const fn event_words<P: Program>() -> usize {
    words_of::<P::Event>()
}

pub(super) const fn max_words<P: Program>() -> usize {
    let events = MAX_FRAMES * event_words::<P>();
    let control = largest::<P>().div_ceil(8);
    HEADER_WORDS + MAX_FRAMES.div_ceil(64) + if events > control { events } else { control }
}

/// Builds entries from records of one type. Its buffers only grow, so that a batch allocates nothing.
#[derive(Default)]
pub(super) struct Encoder {
    records: Vec<Word>,
    entry: Vec<Word>,
}

impl Encoder {
    /// Sets the record at `index` of the next entry.
    #[inline(always)]
    pub(super) fn put<R: Record>(&mut self, index: usize, record: &R) {
        let end = (index + 1) * words_of::<R>();
        if self.records.len() < end {
            self.records.resize(end, [0; 8]);
        }
        let words = &mut self.records[end - words_of::<R>()..][..words_of::<R>()];
        words.fill([0; 8]);
        record.write(&mut words.as_flattened_mut()[..R::SIZE]);
    }

    /// Makes an entry of the first `count` records.
    #[inline]
    pub(super) fn finish<R: Record>(&mut self, header: Header, count: usize) {
        let width = words_of::<R>();
        let records = &self.records[..count * width];
        let mut length = HEADER_WORDS + count.div_ceil(64);
        if self.entry.len() < length + records.len() {
            self.entry.resize(length + records.len(), [0; 8]);
        }
        let entry = &mut self.entry[..];
        let mut previous = None;
        for (group, records) in records.chunks(64 * width).enumerate() {
            let mut repeats = 0_u64;
            for (index, record) in records.chunks_exact(width).enumerate() {
                if previous.replace(record).is_some_and(|previous| same(previous, record)) {
                    repeats |= 1 << index;
                } else {
                    entry[length..][..width].copy_from_slice(record);
                    length += width;
                }
            }
            entry[HEADER_WORDS + group] = repeats.to_ne_bytes();
        }
        let summary = header.kind as u64 | (header.queue as u64) << 16 | (count as u64) << 32;
        let header = [length as u64, summary, header.time, header.ids.start, header.ids.end];
        entry[..HEADER_WORDS].copy_from_slice(&header.map(u64::to_ne_bytes));
    }

    #[inline]
    pub(super) fn entry(&self) -> &[Word] {
        &self.entry[..u64::from_ne_bytes(self.entry[0]) as usize]
    }
}

/// Calls `each` with every record of an entry: `None` for one that its own type refuses to read.
#[inline(always)]
pub(super) fn for_each_record<R: Record>(entry: &[Word], mut each: impl FnMut(Option<&R>)) {
    let count = (u64::from_ne_bytes(entry[1]) >> 32) as usize;
    let (repeats, records) = entry[HEADER_WORDS..].split_at(count.div_ceil(64));
    let mut index = 0;
    for words in records.chunks_exact(words_of::<R>()) {
        let first = index;
        index += 1;
        while let Some(&bits) = repeats.get(index / 64)
            && let run @ 1.. = (u64::from_ne_bytes(bits) >> (index % 64)).trailing_ones()
        {
            index += run as usize;
        }
        match R::read(&words.as_flattened()[..R::SIZE]) {
            Some(record) => {
                for _ in first..index {
                    each(Some(&record));
                }
            }
            None => (first..index).for_each(|_| each(None)),
        }
    }
}
