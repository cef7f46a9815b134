//! Encoded records with rising sequence numbers, most of which are consecutive.

use std::ops::Range;

/// Where consecutive numbers begin.
#[derive(Clone, Copy)]
struct Run {
    first: u64,
    index: usize,
}

#[derive(Default)]
pub(super) struct Records {
    runs: Vec<Run>,
    len: usize,
    /// One more than the last number, if there is any.
    end: u64,
    pub(super) bytes: Vec<u8>,
}

impl Records {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn clear(&mut self) {
        self.runs.clear();
        self.bytes.clear();
        self.len = 0;
    }

    /// Numbers the next records, of which there is at least one. The caller adds their bytes.
    #[inline(always)]
    pub(super) fn number(&mut self, sequences: Range<u64>) {
        if self.len == 0 || self.end != sequences.start {
            self.runs.push(Run { first: sequences.start, index: self.len });
        }
        self.len += (sequences.end - sequences.start) as usize;
        self.end = sequences.end;
    }

    /// The index at which this run begins, or would begin.
    fn start_of_run(&self, run: usize) -> usize {
        self.runs.get(run).map_or(self.len, |run| run.index)
    }

    /// How many records have a lower number.
    pub(super) fn index_of(&self, sequence: u64) -> usize {
        let later = self.runs.partition_point(|run| run.first <= sequence);
        let Some(run) = self.runs[..later].last() else { return 0 };
        let len = self.start_of_run(later) - run.index;
        run.index + (sequence - run.first).min(len as u64) as usize
    }

    pub(super) fn sequence_at(&self, index: usize) -> Option<u64> {
        self.runs_from(index).next().map(|(_, sequences)| sequences.start)
    }

    /// The stretches of consecutive numbers from `index` on, each behind its first record's index.
    pub(super) fn runs_from(&self, index: usize) -> impl Iterator<Item = (usize, Range<u64>)> {
        let skipped = self.runs.partition_point(|run| run.index <= index).saturating_sub(1);
        self.runs.iter().enumerate().skip(skipped).filter_map(move |(number, run)| {
            let (start, end) = (run.index.max(index), self.start_of_run(number + 1));
            let sequence = |index: usize| run.first + (index - run.index) as u64;
            (start < end).then(|| (start, sequence(start)..sequence(end)))
        })
    }

    /// Removes the first `count` records, of `size` bytes each.
    pub(super) fn forget(&mut self, count: usize, size: usize) {
        let kept = self.runs_from(count);
        self.runs = kept.map(|(index, it)| Run { first: it.start, index: index - count }).collect();
        self.len -= count;
        self.bytes.drain(..count * size);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_a_list_of_all_numbers_would() {
        let (mut records, mut all) = (Records::default(), Vec::new());
        for sequences in [5..8, 8..9, 12..13, 20..24] {
            all.extend(sequences.clone());
            records.bytes.extend(sequences.clone().map(|sequence| sequence as u8));
            records.number(sequences);
        }
        for forgotten in [0, 2, 2, 1, 3, 1] {
            records.forget(forgotten, 1);
            all.drain(..forgotten);
            assert!(records.bytes.iter().map(|&byte| u64::from(byte)).eq(all.iter().copied()));
            for sequence in (0..30).chain([u64::MAX]) {
                assert_eq!(records.index_of(sequence), all.partition_point(|&it| it < sequence));
            }
            for index in 0..=all.len() {
                assert_eq!(records.sequence_at(index), all.get(index).copied());
                assert!(
                    records.runs_from(index).flat_map(|it| it.1).eq(all[index..].iter().copied())
                );
            }
        }
    }
}
