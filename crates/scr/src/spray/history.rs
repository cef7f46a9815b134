//! A core's log of the records that it received.
//!
//! The paper's logs have no lock, and a core waits for ever on a peer that gets no more traffic.
//! Here a waiter may mark a gap in a silent peer's log, which must not race with that peer's
//! append. So each log has a lock. Its owner takes it once a batch, and others only after a loss.

use crossbeam_utils::CachePadded;

use super::records::Records;
use crate::sync::{Mutex, lock};

struct Log {
    records: Records,
    /// Below this, what is not in the log never will be.
    closed_to: u64,
    /// A peer ran out of patience with the owner, who has not been heard from since.
    silent: bool,
}

pub(super) struct History {
    log: CachePadded<Mutex<Log>>,
    record_size: usize,
}

/// What one log knows about a sequence number.
pub(super) enum Lookup {
    Found,
    /// It has lost everything from there up to this number.
    LostUntil(u64),
    /// Its owner has not come so far.
    Open,
}

impl History {
    pub(super) fn new(start: u64, record_size: usize) -> Self {
        let log = Log { records: Records::default(), closed_to: start, silent: false };
        Self { log: Mutex::new(log).into(), record_size }
    }

    /// Logs `new`, and marks all else below `end` as lost. Returns how many of `new` came too late
    /// to be logged, and the length of the log.
    pub(super) fn append(&self, new: &Records, end: u64) -> (usize, usize) {
        let mut log = lock(&self.log);
        let late = new.index_of(log.closed_to);
        new.runs_from(late).for_each(|(_, sequences)| log.records.number(sequences));
        log.records.bytes.extend_from_slice(&new.bytes[late * self.record_size..]);
        log.closed_to = log.closed_to.max(end);
        log.silent = false;
        (late, log.records.len())
    }

    /// Looks for `sequence`, the start of a gap that ends at `end`, and copies it into `record`. If
    /// the owner is silent, or `force` declares it so, the gap is marked as lost for it.
    pub(super) fn look_up(
        &self,
        sequence: u64,
        end: u64,
        force: bool,
        record: &mut [u8],
    ) -> Lookup {
        let mut log = lock(&self.log);
        if log.closed_to <= sequence {
            if !(force || log.silent) {
                return Lookup::Open;
            }
            (log.closed_to, log.silent) = (end, true);
        }
        let index = log.records.index_of(sequence);
        match log.records.sequence_at(index) {
            Some(found) if found == sequence => {
                record.copy_from_slice(&log.records.bytes[index * record.len()..][..record.len()]);
                Lookup::Found
            }
            next => Lookup::LostUntil(next.unwrap_or(log.closed_to)),
        }
    }

    /// The number of the record that is `count` from the end.
    pub(super) fn nth_last(&self, count: usize) -> Option<u64> {
        let records = &lock(&self.log).records;
        records.sequence_at(records.len().checked_sub(count)?)
    }

    pub(super) fn forget_below(&self, floor: u64) {
        let records = &mut lock(&self.log).records;
        records.forget(records.index_of(floor), self.record_size);
    }

    /// Forgets what is below `floor` if that is most of the log, so that little has to move.
    pub(super) fn tidy(&self, floor: u64) {
        let records = &mut lock(&self.log).records;
        let count = records.index_of(floor);
        if 2 * count >= records.len() {
            records.forget(count, self.record_size);
        }
    }
}
