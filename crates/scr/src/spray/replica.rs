//! A core's copy of the program, and its recovery from loss.

use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::history::{History, Lookup};
use super::records::Records;
use super::wire::{self, Content, HistoryFrame};
use crate::digest::Digests;
use crate::roster::{Checkpoint, Obstacle, Roster};
use crate::sync::Wait;
use crate::{Counters, Divergence, Dropped, Program, Sequential, prefetch};

/// After so many records a log forgets what every replica has applied, and so stays in the cache.
const TIDY_INTERVAL: u64 = 1024;
/// History spans several cache lines, which are asked for so many frames early.
const READ_AHEAD: usize = 6;
/// A first frame that is further than this behind the first sequence number is not a late one.
const LATEST: i32 = 1 << 20;

/// What the replicas of a program share.
pub(super) struct Shared<P: Program> {
    pub(super) histories: Box<[History]>,
    pub(super) roster: Roster<Sequential<P>>,
    pub(super) digests: Digests,
    pub(super) patience: Duration,
    pub(super) log_records: usize,
    pub(super) first_sequence: u32,
    /// What all add to sequence numbers. The first frame that any of them gets decides it.
    pub(super) shift: OnceLock<u32>,
}

impl<P: Program> Shared<P> {
    /// Half of all numbers look late to replicas that join a running stream, and are moved ahead.
    #[inline]
    fn shifted(&self, sequence: u32) -> u32 {
        let shift = self.shift.get_or_init(|| {
            let ahead = sequence.wrapping_sub(self.first_sequence).cast_signed();
            if ahead < -LATEST { LATEST.wrapping_sub(ahead).cast_unsigned() } else { 0 }
        });
        sequence.wrapping_add(*shift)
    }
}

/// A history frame whose record was applied.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery<V> {
    /// Where in it the original frame is. Empty for a tick or a control event.
    pub frame: Range<usize>,
    /// The original frame's verdict, if it had an event.
    pub verdict: Option<V>,
}

/// A frame of the batch that awaits its turn.
struct Pending {
    sequence: u64,
    /// Of its result.
    index: usize,
}

/// One core's copy of a program, from [`replicate`](super::replicate).
///
/// Dropping it, also in a panic, takes it out of the group at no cost to the others.
pub struct Replica<P: Program> {
    shared: Arc<Shared<P>>,
    core: usize,
    run: Sequential<P>,
    /// The first sequence number that is neither applied nor skipped.
    position: u64,
    /// The position from which the log is tidied next.
    tidy_at: u64,
    received: Records,
    /// Events that are about to be applied. The wrappers keep their type out of this one's auto traits.
    #[allow(clippy::box_collection)]
    events: AssertUnwindSafe<Box<Vec<P::Event>>>,
    verdicts: Vec<Option<P::Verdict>>,
    pending: Vec<Pending>,
    /// How many of `pending` the position has passed.
    passed: usize,
    results: Vec<Result<Delivery<P::Verdict>, Dropped>>,
    /// Set during each call, so that it stays set after a panic.
    poisoned: bool,
    counters: Counters,
}

impl<P: Program> Replica<P> {
    const RECORD_SIZE: usize = wire::record_size::<P>();

    pub(super) fn new(shared: Arc<Shared<P>>, core: usize, run: Sequential<P>, start: u64) -> Self {
        Self {
            shared,
            core,
            run,
            position: start,
            tidy_at: start,
            received: Records::default(),
            events: Default::default(),
            verdicts: Vec::new(),
            pending: Vec::new(),
            passed: 0,
            results: Vec::new(),
            poisoned: false,
            counters: Counters::default(),
        }
    }

    /// Applies a batch of history frames, and returns a result for each. A duplicate, or a frame
    /// that comes after a later one, is [`Dropped::Overtaken`].
    ///
    /// After a loss this may wait for peers, for at most [`patience`](crate::Config::patience) each.
    pub fn process(
        &mut self,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> &[Result<Delivery<P::Verdict>, Dropped>] {
        if self.enter() {
            let end = self.take_all(&Vec::from_iter(frames));
            self.advance_to(end);
        } else {
            self.results.extend(frames.into_iter().map(|_| Err(Dropped::Poisoned)));
        }
        &self.results
    }

    /// Applies the last records, which only peers have seen. Call it once traffic has ended: frames
    /// still on their way to this core would be overtaken.
    pub fn catch_up(&mut self) {
        if self.enter() {
            let ends = self.shared.histories.iter().filter_map(|history| history.nth_last(1));
            let end = ends.map(|last| last + 1).fold(self.position, u64::max);
            self.advance_to(end.max(self.shared.roster.floor()));
        }
    }

    /// The program, as far as this replica has come.
    pub fn state(&self) -> &P {
        self.run.state()
    }

    /// What this replica has been through.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// See [`log::Replica::divergence`](crate::log::Replica::divergence).
    pub fn divergence(&self) -> Option<Divergence> {
        self.shared.digests.divergence()
    }

    fn enter(&mut self) -> bool {
        self.results.clear();
        self.received.clear();
        self.pending.clear();
        self.passed = 0;
        if std::mem::replace(&mut self.poisoned, true) {
            return false;
        }
        self.shared.roster.set_busy(self.core, true);
        self.rejoin_if_out();
        true
    }

    /// Notes the frames' new records, and returns the sequence number after the last.
    #[inline(never)]
    fn take_all(&mut self, frames: &[impl AsRef<[u8]>]) -> u64 {
        let ask_for =
            |frame: &[u8]| [0, 64, 128].into_iter().flat_map(|at| frame.get(at)).for_each(prefetch);
        frames.iter().take(READ_AHEAD).for_each(|frame| ask_for(frame.as_ref()));
        let mut end = self.position;
        for (index, frame) in frames.iter().enumerate() {
            frames.get(index + READ_AHEAD).into_iter().for_each(|frame| ask_for(frame.as_ref()));
            let result = self.take(frame.as_ref(), index, &mut end);
            self.results.push(result);
        }
        end
    }

    /// Notes a frame's records from `end` on, and moves that. The result stands unless the frame is
    /// passed over.
    #[inline(always)]
    fn take(
        &mut self,
        frame: &[u8],
        index: usize,
        end: &mut u64,
    ) -> Result<Delivery<P::Verdict>, Dropped> {
        let Some(frame) = HistoryFrame::parse::<P>(frame) else {
            self.counters.malformed += 1;
            return Err(Dropped::Malformed);
        };
        let ahead = self.shared.shifted(frame.sequence).wrapping_sub(*end as u32).cast_signed();
        let ahead = usize::try_from(ahead).map_err(|_| Dropped::Overtaken)?;
        let new = frame.records.min(ahead + 1);
        let mut place = frame.oldest + frame.records - new;
        for _ in 0..new {
            place -= if place < frame.records { 0 } else { frame.records };
            self.received
                .bytes
                .extend_from_slice(&frame.ring[place * Self::RECORD_SIZE..][..Self::RECORD_SIZE]);
            place += 1;
        }
        *end += ahead as u64 + 1;
        self.received.number(*end - new as u64..*end);
        self.pending.push(Pending { sequence: *end - 1, index });
        Ok(Delivery { frame: frame.original, verdict: None })
    }

    fn advance_to(&mut self, end: u64) {
        let received = std::mem::take(&mut self.received);
        let (late, logged) = self.shared.histories[self.core].append(&received, end);
        for (index, sequences) in received.runs_from(late) {
            self.recover_to(sequences.start);
            while self.position < sequences.end {
                let at =
                    |sequence| (index + (sequence - sequences.start) as usize) * Self::RECORD_SIZE;
                self.apply_some(&received.bytes[at(self.position)..at(sequences.end)]);
            }
        }
        self.recover_to(end);
        self.received = received;

        self.shared.roster.advance(self.core, self.position);
        self.shared.roster.set_busy(self.core, false);
        if logged > 2 * self.shared.log_records {
            self.trim_history();
        } else if self.position >= self.tidy_at {
            self.tidy_at = self.position + TIDY_INTERVAL;
            self.shared.histories[self.core].tidy(self.shared.roster.raise_floor_to_slowest());
        }
        self.poisoned = false;
    }

    /// Applies the events that `records` begin with, or else the first record. It is at the position.
    #[inline(never)]
    fn apply_some(&mut self, records: &[u8]) {
        let records = records.chunks_exact(Self::RECORD_SIZE).take(self.run.steps_to_audit());
        read_events::<P>(records.clone(), &mut self.events);
        let mut count = self.events.len() as u64;
        if count > 0 {
            self.run.apply_timed(&self.events, records.map(wire::time_of), &mut self.verdicts);
        } else {
            match records.take(1).find_map(wire::read_record::<P>) {
                Some((time, Content::Tick)) => self.run.tick(Duration::from_nanos(time)),
                Some((time, Content::Control(it))) => {
                    self.run.control(&it, Duration::from_nanos(time))
                }
                _ => {}
            }
            self.verdicts.clear();
            count = 1;
        }
        self.run.audit(&self.shared.digests);
        let first = self.position;
        self.position += count;
        for pending in
            self.pending[self.passed..].iter().take_while(|it| it.sequence < first + count)
        {
            if let Some(verdict) = self.verdicts.get_mut((pending.sequence - first) as usize)
                && let Ok(delivery) = &mut self.results[pending.index]
            {
                delivery.verdict = verdict.take();
            }
            self.passed += 1;
        }
    }

    /// Moves the position past records that are not applied here, and drops their frames.
    fn pass_to(&mut self, position: u64, dropped: Dropped) {
        self.position = position;
        while let Some(pending) = self.pending.get(self.passed).filter(|it| it.sequence < position)
        {
            self.results[pending.index] = Err(dropped);
            self.passed += 1;
        }
    }

    /// Fills the gap from the position to `end` from the peers' logs.
    #[inline(never)]
    fn recover_to(&mut self, end: u64) {
        let mut record = Vec::new();
        let mut wait = Wait::new(self.shared.patience);
        let mut force = false;
        while self.position < end {
            record.resize(Self::RECORD_SIZE, 0);
            match self.ask_peers(end, std::mem::take(&mut force), &mut record) {
                Lookup::Found => {
                    self.counters.recovered += 1;
                    self.apply_some(&record);
                }
                // A record that a log has forgotten looks lost, but only to a replica that is out.
                _ if self.rejoin_if_out() => {}
                Lookup::LostUntil(next) => {
                    self.counters.skipped += next - self.position;
                    self.pass_to(next, Dropped::Voided);
                }
                Lookup::Open => {
                    force = !wait.pause();
                    self.counters.timeouts += u64::from(force);
                    continue;
                }
            }
            wait = Wait::new(self.shared.patience);
            self.shared.roster.advance(self.core, self.position);
        }
    }

    fn ask_peers(&self, end: u64, force: bool, record: &mut [u8]) -> Lookup {
        let peers = self.shared.histories.iter().enumerate().filter(|(core, _)| *core != self.core);
        let mut lost_until = Some(end);
        for (_, history) in peers {
            match history.look_up(self.position, end, force, record) {
                Lookup::Found => return Lookup::Found,
                Lookup::LostUntil(next) => lost_until = lost_until.min(Some(next)),
                Lookup::Open => lost_until = None,
            }
        }
        lost_until.map_or(Lookup::Open, Lookup::LostUntil)
    }

    fn rejoin_if_out(&mut self) -> bool {
        let out = self.position < self.shared.roster.floor();
        if out {
            self.counters.rejoins += 1;
            let checkpoint = self.shared.roster.rejoin(self.core);
            self.run.clone_from(&checkpoint.state);
            self.pass_to(checkpoint.position, Dropped::Overtaken);
        }
        out
    }

    #[cold]
    fn trim_history(&mut self) {
        let Shared { histories, roster, patience, log_records, .. } = &*self.shared;
        let needed = histories[self.core].nth_last(*log_records).expect("the log is longer");
        let mut wait = Wait::new(*patience);
        let (mut fresh, mut force) = (None, false);
        while let Err(obstacle) = roster.raise_floor(needed, &mut fresh, force) {
            match obstacle {
                Obstacle::BusyReplica => force = !wait.pause(),
                Obstacle::OldCheckpoint => {
                    self.counters.checkpoints += 1;
                    let state = self.run.clone();
                    fresh = Some(Arc::new(Checkpoint { position: self.position, state }));
                }
            }
        }
        self.counters.timeouts += u64::from(force);
        histories[self.core].forget_below(roster.floor());
    }
}

/// Decodes records up to the first that is no event.
#[inline(never)]
fn read_events<'a, P: Program>(
    records: impl Iterator<Item = &'a [u8]>,
    events: &mut Vec<P::Event>,
) {
    events.clear();
    for record in records {
        let Some(event) = wire::read_event::<P>(record) else { return };
        events.push(event);
    }
}

impl<P: Program> Drop for Replica<P> {
    fn drop(&mut self) {
        self.shared.histories[self.core].append(&Records::default(), u64::MAX);
        self.shared.roster.leave(self.core);
    }
}

impl<P: Program> fmt::Debug for Replica<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Replica").field("counters", &self.counters).finish_non_exhaustive()
    }
}
