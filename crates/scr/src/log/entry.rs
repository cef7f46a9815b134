//! What the log's entries mean.
//!
//! An entry is a header of five words (length; kind, queue and count; time; first id; end id),
//! `count` records and a bitmap. A record that repeats the one before it is a set bit there and
//! nothing more, so that a train of packets of one flow moves two cache lines, not twenty.

use std::ops::Range;

use super::store::Word;
use crate::record::{MAX_RECORD_SIZE, largest};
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

pub(super) const fn event_words<P: Program>() -> usize {
    words_of::<P::Event>()
}

pub(super) const fn max_words<P: Program>() -> usize {
    let events = MAX_FRAMES * event_words::<P>();
    let control = largest::<P>().div_ceil(8);
    HEADER_WORDS + MAX_FRAMES.div_ceil(64) + if events > control { events } else { control }
}

/// Room for one entry at a time.
pub(super) struct Encoder(Box<[Word]>);

impl Encoder {
    pub(super) fn new<P: Program>() -> Self {
        Self(vec![[0; 8]; max_words::<P>()].into())
    }

    #[inline]
    pub(super) fn start(&mut self) -> Draft<'_> {
        Draft { entry: &mut self.0, length: HEADER_WORDS, count: 0, repeats: [u64::MAX; _] }
    }

    /// The entry that was finished last.
    #[inline]
    pub(super) fn entry(&self) -> &[Word] {
        &self.0[..u64::from_ne_bytes(self.0[0]) as usize]
    }
}

/// An entry that is taking records, all of one type.
pub(super) struct Draft<'a> {
    entry: &'a mut [Word],
    length: usize,
    count: usize,
    repeats: [u64; MAX_FRAMES.div_ceil(64)],
}

impl Draft<'_> {
    #[inline(always)]
    pub(super) fn put<R: Record>(&mut self, record: &R) {
        // A small record stays in registers: read back from memory, it would wait for its stores.
        if words_of::<R>() <= 8 {
            self.put_through(&mut [[0; 8]; 8], record);
        } else {
            self.put_through(&mut [[0; 8]; MAX_RECORD_SIZE / 8], record);
        }
    }

    #[inline(always)]
    fn put_through<R: Record>(&mut self, zeros: &mut [Word], record: &R) {
        let words = &mut zeros[..words_of::<R>()];
        record.write(&mut words.as_flattened_mut()[..R::SIZE]);
        if self.count == 0 || !same(&self.entry[self.length - words.len()..][..words.len()], words)
        {
            self.entry[self.length..][..words.len()].copy_from_slice(words);
            self.length += words.len();
            self.repeats[self.count / 64] &= !(1 << (self.count % 64));
        }
        self.count += 1;
    }

    #[inline]
    pub(super) fn finish(self, header: Header) {
        let Self { entry, mut length, count, repeats } = self;
        for bits in &repeats[..count.div_ceil(64)] {
            entry[length] = bits.to_ne_bytes();
            length += 1;
        }
        let summary = header.kind as u64 | (header.queue as u64) << 16 | (count as u64) << 32;
        let header = [length as u64, summary, header.time, header.ids.start, header.ids.end];
        entry[..HEADER_WORDS].copy_from_slice(&header.map(u64::to_ne_bytes));
    }
}

/// Word by word, which keeps both sides out of vector registers.
#[inline(always)]
fn same(a: &[Word], b: &[Word]) -> bool {
    a.iter().zip(b).all(|(a, b)| a == b)
}

/// Calls `each` with every record of an entry, and how often it comes in a row. The record is
/// `None` if its own type refuses to read it.
#[inline(always)]
pub(super) fn for_each_run<R: Record>(entry: &[Word], mut each: impl FnMut(Option<&R>, usize)) {
    let count = (u64::from_ne_bytes(entry[1]) >> 32) as usize;
    let (records, repeats) = entry.split_at(entry.len() - count.div_ceil(64));
    let mut index = 0;
    for words in records[HEADER_WORDS..].chunks_exact(words_of::<R>()) {
        let first = index;
        index += 1;
        while let Some(&bits) = repeats.get(index / 64)
            && let run @ 1.. = (u64::from_ne_bytes(bits) >> (index % 64)).trailing_ones()
        {
            index += run as usize;
        }
        each(R::read(&words.as_flattened()[..R::SIZE]).as_ref(), index.min(count) - first);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Encodes trains of these lengths, each of another record, and reads them back.
    fn round_trip<const SIZE: usize>(trains: &[usize]) {
        // They differ in their last byte only, and the first is all zeros.
        let record = |train: usize| -> [u8; SIZE] {
            std::array::from_fn(|index| if index == SIZE - 1 { train as u8 } else { 0 })
        };
        let sent: Vec<_> = (0..).map(record).zip(trains.iter().copied()).collect();
        let mut encoder = Encoder(vec![[0; 8]; 1 << 16].into());
        let mut draft = encoder.start();
        sent.iter().for_each(|(record, times)| (0..*times).for_each(|_| draft.put(record)));
        draft.finish(Header::without_claim(Kind::Claim, 0));

        let mut read = Vec::new();
        for_each_run(encoder.entry(), |record, times| read.push((*record.unwrap(), times)));
        assert_eq!(read, sent);
    }

    #[test]
    fn trains_come_back_across_the_words_of_the_bitmap() {
        let cases: [&[usize]; _] =
            [&[], &[1], &[64], &[63, 2], &[64, 64, 1], &[1, 200, 3], &[256], &[1; 256]];
        for trains in cases {
            round_trip::<1>(trains);
            round_trip::<64>(trains);
            round_trip::<65>(trains);
            round_trip::<MAX_RECORD_SIZE>(trains);
        }
    }
}
