//! What the log's entries mean.
//!
//! An entry is a header of five words (length; kind, queue and count; time; first id; end id) and
//! `count` records. A record that repeats the one before it is a set bit in a bitmap and nothing
//! more, so that a train of packets of one flow moves two cache lines between cores, not twenty.

use std::ops::Range;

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
    pub(super) fn of(entry: &[u64]) -> Self {
        let kind = [Kind::Claim, Kind::Void, Kind::Tick, Kind::Control][entry[1] as usize % 4];
        let queue = (entry[1] >> 16) as u16 as usize;
        Self { kind, queue, time: entry[2], ids: entry[3]..entry[4] }
    }
}

const fn words_of<R: Record>() -> usize {
    if R::SIZE == 0 { 1 } else { R::SIZE.div_ceil(8) }
}

/// Word by word, as they were written a moment ago: a wider load would wait for those stores.
#[inline(always)]
fn same(a: &[[u8; 8]], b: &[[u8; 8]]) -> bool {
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

/// Builds entries from records of one type.
#[derive(Default)]
pub(super) struct Encoder {
    records: Vec<[u8; 8]>,
    entry: Vec<u64>,
}

impl Encoder {
    #[inline(always)]
    pub(super) fn push<R: Record>(&mut self, record: &R) {
        let start = self.records.len();
        self.records.resize(start + words_of::<R>(), [0; 8]);
        record.write(&mut self.records[start..].as_flattened_mut()[..R::SIZE]);
    }

    pub(super) fn discard(&mut self) {
        self.records.clear();
    }

    /// Makes an entry of the records pushed since the last one.
    #[inline]
    pub(super) fn finish<R: Record>(&mut self, header: Header) {
        let count = self.records.len() / words_of::<R>();
        let summary = header.kind as u64 | (header.queue as u64) << 16 | (count as u64) << 32;
        self.entry.clear();
        self.entry.extend([0, summary, header.time, header.ids.start, header.ids.end]);
        self.entry.resize(HEADER_WORDS + count.div_ceil(64), 0);
        let mut previous = None;
        for (index, record) in self.records.chunks_exact(words_of::<R>()).enumerate() {
            if previous.is_some_and(|previous| same(previous, record)) {
                self.entry[HEADER_WORDS + index / 64] |= 1 << (index % 64);
            } else {
                self.entry.extend(record.iter().map(|&word| u64::from_ne_bytes(word)));
            }
            previous = Some(record);
        }
        self.entry[0] = self.entry.len() as u64;
        self.discard();
    }

    #[inline]
    pub(super) fn entry(&self) -> &[u64] {
        &self.entry
    }
}

/// Calls `each` with every record of an entry: `None` for one that its own type refuses to read.
#[inline]
pub(super) fn for_each_record<R: Record>(entry: &[u64], mut each: impl FnMut(Option<&R>)) {
    let count = (entry[1] >> 32) as usize;
    let (repeats, records) = entry[HEADER_WORDS..].split_at(count.div_ceil(64));
    let mut bytes = [[0; 8]; 128];
    let mut index = 0;
    for words in records.chunks_exact(words_of::<R>()) {
        bytes.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_ne_bytes());
        let record = R::read(&bytes.as_flattened()[..R::SIZE]);
        loop {
            each(record.as_ref());
            index += 1;
            if index == count || repeats[index / 64] & 1 << (index % 64) == 0 {
                break;
            }
        }
    }
}
