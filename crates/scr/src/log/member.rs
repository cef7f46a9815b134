//! A worker's own copy of the program, which follows the log.

use std::ops::Range;
use std::sync::Arc;

use super::entry::{Encoder, Header, Kind};
use super::replay::{Log, Replay, Workspace};
use super::store::{Full, Lapped, Writer};
use crate::roster::{Checkpoint, Obstacle};
use crate::sync::Wait;
use crate::sync::atomic::Ordering::Relaxed;
use crate::{Counters, Divergence, Dropped, Program};

pub(super) struct Member<P: Program> {
    log: Arc<Log<P>>,
    seat: usize,
    replay: Replay<P>,
    writer: Writer,
    encoder: Encoder,
    /// Set during each call, so that it stays set after a panic.
    poisoned: bool,
    pub(super) counters: Counters,
}

impl<P: Program> Member<P> {
    pub(super) fn new(log: Arc<Log<P>>, seat: usize, replay: Replay<P>) -> Self {
        let (writer, encoder) = (Writer::new(seat), Encoder::new::<P>());
        Self { log, seat, replay, writer, encoder, poisoned: false, counters: Counters::default() }
    }

    /// Asks for the peers' entries, which then arrive while the worker makes its own events.
    #[inline]
    pub(super) fn read_ahead(&self) {
        self.log.store.prefetch_turn(&self.writer, &self.replay.reader);
    }

    /// Publishes the events in `work`, and replays until they have their verdicts.
    #[inline]
    pub(super) fn process(
        &mut self,
        queue: usize,
        ids: Range<u64>,
        time: u64,
        work: &mut Workspace<P>,
    ) -> Result<(), Dropped> {
        self.enter()?;
        self.log.roster.set_busy(self.seat, true);
        self.encoder.encode(Header { kind: Kind::Claim, queue, time, ids }, &work.events);
        work.awaited = Some(self.publish(work));
        while work.awaited.is_some() {
            if !self.step(work) {
                self.await_hole(queue, work);
            }
        }
        self.log.roster.set_busy(self.seat, false);
        self.log.store.prefetch_lane(&self.writer);
        self.exit(work);
        work.outcome
    }

    pub(super) fn tick(&mut self, time: u64, work: &mut Workspace<P>) {
        self.catch_up(work);
        if self.replay.run.is_tick_due(time) && self.enter().is_ok() {
            self.encoder.encode::<()>(Header::without_claim(Kind::Tick, time), &[]);
            self.publish(work);
            self.replay_to_end(work);
            self.exit(work);
        }
    }

    pub(super) fn catch_up(&mut self, work: &mut Workspace<P>) {
        if self.enter().is_ok() {
            self.replay_to_end(work);
            self.exit(work);
        }
    }

    pub(super) fn state(&self) -> &P {
        self.replay.run.steps.state()
    }

    pub(super) fn divergence(&self) -> Option<Divergence> {
        self.log.digests.divergence()
    }

    #[inline]
    fn enter(&mut self) -> Result<(), Dropped> {
        if std::mem::replace(&mut self.poisoned, true) { Err(Dropped::Poisoned) } else { Ok(()) }
    }

    #[inline]
    fn exit(&mut self, work: &mut Workspace<P>) {
        let wanted = &self.log.checkpoint_wanted;
        if wanted.load(Relaxed) && wanted.swap(false, Relaxed) {
            self.replay_to_end(work);
            self.offer_checkpoint();
        }
        self.poisoned = false;
    }

    #[inline]
    fn publish(&mut self, work: &mut Workspace<P>) -> u64 {
        loop {
            let floor = self.log.roster.floor();
            match self.log.store.append(&mut self.writer, self.encoder.entry(), floor) {
                Ok(position) => return position,
                Err(Full { needed }) => self.make_room(needed, work),
            }
        }
    }

    #[cold]
    fn make_room(&mut self, needed: u64, work: &mut Workspace<P>) {
        let mut wait = Wait::new(self.log.patience);
        let (mut fresh, mut force) = (None, false);
        loop {
            self.replay_to_end(work);
            match self.log.roster.raise_floor(needed, &mut fresh, force) {
                Ok(()) => break,
                Err(Obstacle::BusyReplica) => force = !wait.pause(),
                Err(Obstacle::OldCheckpoint) => fresh = Some(Arc::new(self.checkpoint())),
            }
        }
        self.counters.timeouts += u64::from(force);
    }

    /// Waits until the first hole of `queue` is filled, and voids it if that takes too long.
    #[cold]
    fn await_hole(&mut self, queue: usize, work: &mut Workspace<P>) {
        let hole = self.replay.run.next_id(queue);
        let mut wait = Wait::new(self.log.patience);
        while wait.pause() {
            self.replay_to_end(work);
            if work.awaited.is_none() || self.replay.run.next_id(queue) != hole {
                return;
            }
        }
        self.counters.timeouts += 1;
        self.encoder
            .encode::<()>(Header { kind: Kind::Void, queue, time: 0, ids: hole..hole }, &[]);
        self.publish(work);
    }

    /// The end is fixed first, so that busy peers cannot keep this going.
    fn replay_to_end(&mut self, work: &mut Workspace<P>) {
        let end = self.log.store.end(self.replay.reader.position);
        while self.replay.reader.position < end && self.step(work) {}
    }

    /// False at the end of the log.
    #[inline]
    fn step(&mut self, work: &mut Workspace<P>) -> bool {
        match self.replay.step(&self.log, work) {
            Ok(false) => return false,
            Ok(true) => self.log.roster.advance(self.seat, self.replay.reader.position),
            Err(Lapped) => self.rejoin(work),
        }
        true
    }

    #[cold]
    fn rejoin(&mut self, work: &mut Workspace<P>) {
        self.counters.rejoins += 1;
        self.replay.clone_from(&self.log.roster.rejoin(self.seat).state);
        if work.awaited.is_some_and(|position| self.replay.has_decided(position)) {
            work.decide(Err(Dropped::Overtaken));
        }
    }

    fn checkpoint(&mut self) -> Checkpoint<Replay<P>> {
        self.counters.checkpoints += 1;
        self.replay.checkpoint()
    }

    #[cold]
    fn offer_checkpoint(&mut self) {
        if self.log.roster.usable_checkpoint().is_none() {
            let fresh = self.checkpoint();
            self.log.roster.offer(fresh);
        }
    }
}

impl<P: Program> Drop for Member<P> {
    fn drop(&mut self) {
        // So that a snapshot still works when the last replica is gone.
        if !self.poisoned && !std::thread::panicking() {
            self.offer_checkpoint();
        }
        self.log.roster.leave(self.seat);
    }
}
