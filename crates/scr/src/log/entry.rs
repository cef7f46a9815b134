//! What the log's entries mean.
//!
//! Every cache line of an entry travels to every other core, and a batch's events differ in few of
//! their bytes: an IPv4 flow in 12 of 37. So records are cut into *cells* of four bytes, and only
//! the cells that vary within the entry are stored for each record.
//!
//! | Words | Content |
//! |---|---|
//! | 5 | The length; the kind, queue and count; the time; the first id; the end id |
//! | 1 to 4 | A bit for each cell that varies |
//! | One record's | The first record, whole |
//! | The rest | For each cell that varies, a column with its value in every record |

use std::ops::Range;

use super::claim::MAX_FRAMES;
use super::store::Word;
use crate::program::largest;
use crate::record::MAX_RECORD_SIZE;
use crate::{Program, Record};

const HEADER_WORDS: usize = 5;
/// Records of up to so many words are encoded in registers.
const SMALL_RECORD: usize = 8;
const CELLS_PER_WORD: usize = 2;

type Cell = [u8; 4];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The events of the claim `ids` of `queue`.
    Claim,
    /// Gives up on the hole that starts at `ids.start` of `queue`, if it is still there.
    Void,
    Tick,
    Control,
    /// Calls the closure whose serial number is `ids.start`.
    Update,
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
        const KINDS: [Kind; 5] = [Kind::Claim, Kind::Void, Kind::Tick, Kind::Control, Kind::Update];
        let word = |index: usize| u64::from_ne_bytes(entry[index]);
        let (kind, queue) = (KINDS[usize::from(word(1) as u16)], (word(1) >> 16) as u16);
        Self { kind, queue: queue.into(), time: word(2), ids: word(3)..word(4) }
    }
}

const fn words_for(bytes: usize) -> usize {
    if bytes == 0 { 1 } else { bytes.div_ceil(8) }
}

const fn mask_words(record_words: usize) -> usize {
    (record_words * CELLS_PER_WORD).div_ceil(64)
}

pub(super) const fn event_words<P: Program>() -> usize {
    words_for(P::Event::SIZE)
}

pub(super) const fn max_words<P: Program>() -> usize {
    let first = words_for(largest::<P>());
    HEADER_WORDS + mask_words(first) + first + MAX_FRAMES * event_words::<P>()
}

#[inline(always)]
fn cells(words: &[Word]) -> &[Cell] {
    words.as_flattened().as_chunks().0
}

#[inline(always)]
fn cells_mut(words: &mut [Word]) -> &mut [Cell] {
    words.as_flattened_mut().as_chunks_mut().0
}

/// Calls `visit` with the number of each bit that is set.
#[inline(always)]
fn for_each_bit(mask: &[Word], mut visit: impl FnMut(usize)) {
    for (index, &word) in mask.iter().enumerate() {
        let mut bits = u64::from_ne_bytes(word);
        while bits != 0 {
            visit(index * 64 + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

/// Room for one entry at a time.
pub(super) struct Encoder {
    entry: Box<[Word]>,
    /// The records, each whole.
    rows: Box<[Word]>,
}

impl Encoder {
    pub(super) fn new<P: Program>() -> Self {
        let room = || vec![[0; 8]; max_words::<P>()].into();
        Self { entry: room(), rows: room() }
    }

    /// The entry that was encoded last.
    #[inline]
    pub(super) fn entry(&self) -> &[Word] {
        &self.entry[..u64::from_ne_bytes(self.entry[0]) as usize]
    }

    /// Encodes up to [`MAX_FRAMES`] events, or one control event.
    #[inline]
    pub(super) fn encode<R: Record>(&mut self, header: Header, records: &[R]) {
        let length = match records {
            [] => HEADER_WORDS,
            _ if words_for(R::SIZE) <= SMALL_RECORD => self.put::<R, SMALL_RECORD>(records),
            _ => self.put::<R, { MAX_RECORD_SIZE / 8 }>(records),
        };
        let summary =
            header.kind as u64 | (header.queue as u64) << 16 | (records.len() as u64) << 32;
        let header = [length as u64, summary, header.time, header.ids.start, header.ids.end];
        self.entry[..HEADER_WORDS].copy_from_slice(&header.map(u64::to_ne_bytes));
    }

    /// Writes what follows the header, and returns the entry's length. A record fits `ROOM` words.
    #[inline(never)]
    fn put<R: Record, const ROOM: usize>(&mut self, records: &[R]) -> usize {
        let (width, count) = (words_for(R::SIZE), records.len());
        let rows = &mut self.rows[..count * width];
        let first = to_words::<R, ROOM>(&records[0]);
        let mut differences = [0; ROOM];
        for (row, record) in rows.chunks_exact_mut(width).zip(records) {
            let words = to_words::<R, ROOM>(record);
            for (index, place) in row.iter_mut().enumerate() {
                *place = words[index];
                differences[index] |= u64::from_ne_bytes(*place) ^ u64::from_ne_bytes(first[index]);
            }
        }

        let (mask, rest) = self.entry[HEADER_WORDS..].split_at_mut(mask_words(width));
        let (template, columns) = rest.split_at_mut(width);
        template.copy_from_slice(&rows[..width]);
        for (word, differences) in mask.iter_mut().zip(differences[..width].chunks(32)) {
            let bits = differences.iter().rev().fold(0, |bits, difference| {
                let [a, b, c, d, second @ ..] = difference.to_ne_bytes();
                bits << 2 | u64::from(second != [0; 4]) << 1 | u64::from([a, b, c, d] != [0; 4])
            });
            *word = bits.to_ne_bytes();
        }
        let (columns, mut used) = (cells_mut(columns), 0);
        for_each_bit(mask, |cell| {
            let rows = cells(rows).chunks_exact(width * CELLS_PER_WORD);
            columns[used..][..count].iter_mut().zip(rows).for_each(|(to, row)| *to = row[cell]);
            used += count;
        });
        HEADER_WORDS + mask_words(width) + width + used.div_ceil(CELLS_PER_WORD)
    }
}

#[inline(always)]
fn to_words<R: Record, const ROOM: usize>(record: &R) -> [Word; ROOM] {
    let mut words = [[0; 8]; ROOM];
    record.write(&mut words.as_flattened_mut()[..R::SIZE]);
    words
}

/// Room for the records of one entry at a time.
pub(super) struct Decoder<R> {
    rows: Vec<Word>,
    records: Vec<R>,
}

/// The records of an entry, without any that their own type refuses to read.
pub(super) enum Decoded<'a, R> {
    /// One record, so many times over.
    Train(R, usize),
    Various(&'a [R]),
}

impl<R: Record> Decoder<R> {
    pub(super) fn new() -> Self {
        Self { rows: Vec::new(), records: Vec::new() }
    }

    #[inline(never)]
    pub(super) fn decode(&mut self, entry: &[Word]) -> Decoded<'_, R> {
        let (width, count) = (words_for(R::SIZE), (u64::from_ne_bytes(entry[1]) >> 32) as usize);
        if count == 0 {
            return Decoded::Various(&[]);
        }
        let (mask, rest) = entry[HEADER_WORDS..].split_at(mask_words(width));
        let (template, columns) = rest.split_at(width);
        if columns.is_empty() {
            return from_words(template)
                .map_or(Decoded::Various(&[]), |it| Decoded::Train(it, count));
        }

        self.rows.resize(count * width, [0; 8]);
        let rows = &mut self.rows[..count * width];
        rows.chunks_exact_mut(width).for_each(|row| row.copy_from_slice(template));
        let mut columns = cells(columns);
        for_each_bit(mask, |cell| {
            let rows = cells_mut(rows).chunks_exact_mut(width * CELLS_PER_WORD);
            rows.zip(&columns[..count]).for_each(|(row, value)| row[cell] = *value);
            columns = &columns[count..];
        });
        self.records.clear();
        for row in rows.chunks_exact(width) {
            if let Some(record) = from_words(row) {
                self.records.push(record);
            }
        }
        Decoded::Various(&self.records)
    }
}

#[inline(always)]
fn from_words<R: Record>(words: &[Word]) -> Option<R> {
    R::read(&words.as_flattened()[..R::SIZE])
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Encodes `count` records that differ in the bytes `varying`, and reads them back. Returns the
    /// entry's length in words.
    fn round_trip<const SIZE: usize>(count: usize, varying: &[usize]) -> usize {
        let record = |number: usize| -> [u8; SIZE] {
            std::array::from_fn(|at| (at + number * usize::from(varying.contains(&at))) as u8)
        };
        let sent: Vec<_> = (0..count).map(record).collect();
        let room = || vec![[0; 8]; 1 << 16].into();
        let mut encoder = Encoder { entry: room(), rows: room() };
        encoder.encode(Header::without_claim(Kind::Claim, 0), &sent);
        let read = match Decoder::<[u8; SIZE]>::new().decode(encoder.entry()) {
            Decoded::Train(record, times) => vec![record; times],
            Decoded::Various(records) => records.to_vec(),
        };
        assert_eq!(read, sent);
        encoder.entry().len()
    }

    #[test]
    fn records_come_back_whichever_bytes_vary() {
        for count in [0, 1, 2, 33, 256] {
            for varying in [&[][..], &[0], &[3, 4], &[63, 64], &[255, 256, 1023]] {
                round_trip::<0>(count, varying);
                round_trip::<1>(count, varying);
                round_trip::<64>(count, varying);
                round_trip::<65>(count, varying);
                round_trip::<MAX_RECORD_SIZE>(count, varying);
            }
        }
    }

    #[test]
    fn only_the_cells_that_vary_take_room() {
        let one_flow = round_trip::<37>(32, &[]);
        assert_eq!(one_flow, round_trip::<37>(1, &[]));
        assert_eq!(8 * (round_trip::<37>(32, &[15, 31, 33]) - one_flow), 32 * 12);
    }
}
