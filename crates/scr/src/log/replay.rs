//! Turns the order of publication into the order of application.
//!
//! Workers publish without waiting for each other, so a claim can precede the one before it in its
//! queue. It is then parked until that one, or a void for it, turns up. All of this is a function
//! of the log's contents, so every replica decides alike.

use std::time::Duration;

use super::Shared;
use super::entry::{Header, Kind, for_each_run};
use super::store::{Lapped, Reader, Word};
use crate::program::nanos;
use crate::roster::Checkpoint;
use crate::{Config, Dropped, Program, Sequential};

/// Everything that is the same on all replicas at one position.
#[derive(Clone)]
pub(super) struct Replay<P> {
    pub(super) run: Sequential<P>,
    pub(super) reader: Reader,
    /// For each queue, the first id that is neither applied nor voided.
    pub(super) next_ids: Box<[u64]>,
    pub(super) next_tick: u64,
    pub(super) tick_interval: u64,
    /// Early claims, each with its position.
    parked: Vec<(u64, Vec<Word>)>,
}

/// The claim whose verdicts a replica is waiting for.
pub(super) struct Awaited<V> {
    /// Its position, until it is decided.
    pub(super) position: Option<u64>,
    pub(super) outcome: Result<(), Dropped>,
    /// One for each event.
    pub(super) verdicts: Vec<Option<V>>,
}

impl<V> Awaited<V> {
    pub(super) fn nothing() -> Self {
        Self { position: None, outcome: Ok(()), verdicts: Vec::new() }
    }

    pub(super) fn decide(&mut self, outcome: Result<(), Dropped>) {
        (self.position, self.outcome) = (None, outcome);
    }
}

impl<P: Program> Replay<P> {
    pub(super) fn new(program: P, lanes: usize, config: &Config) -> Self {
        Self {
            run: Sequential::new(program, config.seed),
            reader: Reader::new(lanes),
            next_ids: config.first_ids.as_slice().into(),
            next_tick: 0,
            tick_interval: nanos(config.tick_interval).max(1),
            parked: Vec::new(),
        }
    }

    pub(super) fn checkpoint(&self) -> Checkpoint<Self> {
        Checkpoint { position: self.reader.position, state: self.clone() }
    }

    /// Whether the claim published at `position` has been applied or voided.
    pub(super) fn has_decided(&self, position: u64) -> bool {
        position < self.reader.position && self.parked.iter().all(|parked| parked.0 != position)
    }

    /// Takes in the next entry, using `entry` as a buffer. False at the end of the log.
    #[inline]
    pub(super) fn step(
        &mut self,
        shared: &Shared<P>,
        entry: &mut Vec<Word>,
        awaited: &mut Awaited<P::Verdict>,
    ) -> Result<bool, Lapped> {
        let floor = || shared.roster.floor();
        let Some(position) = shared.store.read(&mut self.reader, entry, floor)? else {
            return Ok(false);
        };
        let Header { kind, queue, time, ids } = Header::of(entry);
        match kind {
            Kind::Claim if self.is_early(entry) => self.parked.push((position, entry.clone())),
            Kind::Claim => {
                self.decide_claim(position, entry, awaited);
                self.unpark(awaited);
            }
            Kind::Void if self.next_ids[queue] == ids.start => {
                let parked = self.parked.iter().map(|(_, entry)| Header::of(entry));
                let behind_hole = parked.filter(|claim| claim.queue == queue);
                let hole = behind_hole.map(|claim| claim.ids.start.wrapping_sub(ids.start)).min();
                self.next_ids[queue] = ids.start.wrapping_add(hole.unwrap_or(0));
                self.unpark(awaited);
            }
            Kind::Tick if time >= self.next_tick => {
                self.next_tick =
                    (time - time % self.tick_interval).saturating_add(self.tick_interval);
                self.run.tick(Duration::from_nanos(time));
            }
            Kind::Control => for_each_run(entry, |control, _once| {
                if let Some(control) = control {
                    self.run.control(control, Duration::from_nanos(time));
                }
            }),
            // A peer was quicker to fill the hole, or to tick.
            Kind::Void | Kind::Tick => {}
        }
        self.run.audit(&shared.digests);
        Ok(true)
    }

    #[inline]
    fn is_early(&self, claim: &[Word]) -> bool {
        let Header { queue, ids, .. } = Header::of(claim);
        ids.start.wrapping_sub(self.next_ids[queue]).cast_signed() > 0
    }

    #[inline]
    fn unpark(&mut self, awaited: &mut Awaited<P::Verdict>) {
        while let Some(index) = self.parked.iter().position(|(_, claim)| !self.is_early(claim)) {
            let (position, claim) = self.parked.remove(index);
            self.decide_claim(position, &claim, awaited);
        }
    }

    fn decide_claim(&mut self, position: u64, claim: &[Word], awaited: &mut Awaited<P::Verdict>) {
        let Header { queue, time, ids, .. } = Header::of(claim);
        let is_awaited = awaited.position == Some(position);
        if ids.start == self.next_ids[queue] {
            self.next_ids[queue] = ids.end;
        } else if ids.start != ids.end {
            if is_awaited {
                awaited.decide(Err(Dropped::Voided));
            }
            return;
        }
        if is_awaited {
            self.apply_events(claim, time, |verdict| awaited.verdicts.push(verdict));
            awaited.decide(Ok(()));
        } else {
            self.apply_events(claim, time, drop);
        }
    }

    /// Out of line, so that each of its two loops has the registers to itself.
    #[inline(never)]
    fn apply_events(
        &mut self,
        claim: &[Word],
        time: u64,
        mut take: impl FnMut(Option<P::Verdict>),
    ) {
        self.run.in_batch(|progress, program| {
            for_each_run(
                claim,
                #[inline(always)]
                |event, times| match event {
                    Some(event) => {
                        for _ in 0..times {
                            take(Some(progress.apply(program, event, time)));
                        }
                    }
                    None => (0..times).for_each(|_| take(None)),
                },
            );
        });
    }
}
