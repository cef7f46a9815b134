//! Turns the order of publication into the order of application.
//!
//! Workers publish without waiting for each other, so a claim can precede the one before it in its
//! queue. It is then parked until that one, or a void for it, turns up. All of this is a function
//! of the log's contents, so every replica decides alike.

use std::time::Duration;

use super::entry::{self, Decoded, Decoder, Header, Kind};
use super::run::Run;
use super::store::{Lapped, Reader, Store, Word};
use super::updates::Updates;
use crate::digest::Digests;
use crate::roster::{Checkpoint, Roster};
use crate::sync::atomic::AtomicBool;
use crate::{Config, Dropped, Error, HugeVec, Program};

/// A guess at what a replica needs at its start, apart from its lane.
const ROOM_FOR_A_COPY: usize = 2 << 20;

/// What the replicas of a program and their controller share.
pub(super) struct Log<P> {
    pub(super) store: Store,
    pub(super) roster: Roster<Replay<P>>,
    pub(super) updates: Updates<P>,
    pub(super) digests: Digests,
    /// A controller waits for a usable checkpoint.
    pub(super) checkpoint_wanted: AtomicBool,
    pub(super) patience: Duration,
}

impl<P: Program> Log<P> {
    /// A log with a lane for each worker and one for the controller, and the state at its start.
    pub(super) fn new(
        program: P,
        workers: usize,
        config: &Config,
    ) -> Result<(Self, Replay<P>), Error> {
        let (lanes, lane_words) = (workers + 1, config.log_events * entry::event_words::<P>());
        // An allocation that fails ends the process, so the room is tried first.
        let bytes = lanes * (size_of::<Word>() * lane_words.next_power_of_two() + ROOM_FOR_A_COPY);
        HugeVec::<u8>::try_with_capacity(bytes).map_err(|_| Error::NoMemory(bytes >> 20))?;
        let start =
            Replay { run: Run::new(program, config), reader: Reader::new(lanes), parked: vec![] };
        let log = Self {
            store: Store::new(config.log_events / 8, lanes, lane_words, entry::max_words::<P>()),
            roster: Roster::new(workers, start.checkpoint()),
            updates: Updates::new(),
            digests: Digests::new(),
            checkpoint_wanted: AtomicBool::new(false),
            patience: config.patience,
        };
        Ok((log, start))
    }
}

/// Everything that is the same on all replicas at one position.
#[derive(Clone)]
pub(super) struct Replay<P> {
    pub(super) run: Run<P>,
    pub(super) reader: Reader,
    /// Early claims, each with its position.
    parked: Vec<(u64, Vec<Word>)>,
}

/// One thread's room for replaying, and the claim whose verdicts it is waiting for.
pub(super) struct Workspace<P: Program> {
    /// The claim's position, until it is decided.
    pub(super) awaited: Option<u64>,
    pub(super) outcome: Result<(), Dropped>,
    /// The claim's events, which their owner need not decode.
    pub(super) events: Vec<P::Event>,
    /// One for each event.
    pub(super) verdicts: Vec<Option<P::Verdict>>,
    entry: Vec<Word>,
    decoder: Decoder<P::Event>,
}

impl<P: Program> Workspace<P> {
    pub(super) fn new() -> Self {
        let (events, verdicts, entry) = Default::default();
        Self { awaited: None, outcome: Ok(()), events, verdicts, entry, decoder: Decoder::new() }
    }

    pub(super) fn decide(&mut self, outcome: Result<(), Dropped>) {
        (self.awaited, self.outcome) = (None, outcome);
    }
}

impl<P: Program> Replay<P> {
    pub(super) fn checkpoint(&self) -> Checkpoint<Self> {
        Checkpoint { position: self.reader.position, state: self.clone() }
    }

    /// Whether the claim published at `position` has been applied or voided.
    pub(super) fn has_decided(&self, position: u64) -> bool {
        position < self.reader.position && self.parked.iter().all(|parked| parked.0 != position)
    }

    /// Takes in the next entry. False at the end of the log.
    #[inline]
    pub(super) fn step(&mut self, log: &Log<P>, work: &mut Workspace<P>) -> Result<bool, Lapped> {
        let floor = || log.roster.floor();
        let Some(position) = log.store.read(&mut self.reader, &mut work.entry, floor)? else {
            return Ok(false);
        };
        let Header { kind, queue, time, ids } = Header::of(&work.entry);
        match kind {
            Kind::Claim if self.run.is_early(queue, ids.start) => {
                self.parked.push((position, work.entry.clone()));
            }
            Kind::Claim => {
                self.decide_claim(position, work);
                self.unpark(work);
            }
            Kind::Void if self.run.next_id(queue) == ids.start => {
                let parked = self.parked.iter().map(|(_, entry)| Header::of(entry));
                let behind_hole = parked.filter(|claim| claim.queue == queue);
                self.run.void(queue, behind_hole.map(|claim| claim.ids.start));
                self.unpark(work);
            }
            // A peer was quicker to fill the hole.
            Kind::Void => {}
            Kind::Tick => self.run.tick(time),
            Kind::Control => {
                if let Decoded::Train(control, _) = Decoder::new().decode(&work.entry) {
                    self.run.steps.control(&control, Duration::ZERO);
                }
            }
            Kind::Update => {
                let Some(update) = log.updates.get(ids.start) else {
                    // The floor has passed the entry since it was read.
                    self.reader.position = position;
                    return Err(Lapped);
                };
                self.run.steps.update(&*update);
            }
        }
        self.run.steps.audit(&log.digests);
        Ok(true)
    }

    #[inline]
    fn unpark(&mut self, work: &mut Workspace<P>) {
        while let Some(index) = self.parked.iter().position(|(_, claim)| {
            let Header { queue, ids, .. } = Header::of(claim);
            !self.run.is_early(queue, ids.start)
        }) {
            let position;
            (position, work.entry) = self.parked.remove(index);
            self.decide_claim(position, work);
        }
    }

    /// Applies the claim in `work.entry`, unless it was voided.
    fn decide_claim(&mut self, position: u64, work: &mut Workspace<P>) {
        let Header { queue, time, ids, .. } = Header::of(&work.entry);
        let is_accepted = self.run.accept(queue, ids.start, ids.end);
        let steps = &mut self.run.steps;
        match (work.awaited == Some(position), is_accepted) {
            (true, true) => {
                steps.apply_batch::<true>(&work.events, time, &mut work.verdicts);
                work.decide(Ok(()));
            }
            (true, false) => work.decide(Err(Dropped::Voided)),
            (false, true) => match work.decoder.decode(&work.entry) {
                Decoded::Train(event, times) => steps.replay_train(&event, times, time),
                Decoded::Various(events) => steps.replay_batch(events, time),
            },
            (false, false) => {}
        }
    }
}
