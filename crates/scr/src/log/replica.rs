//! A worker's copy of the program.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Encoder, Header, Kind, MAX_FRAMES};
use super::replay::{Awaited, Replay};
use super::store::{Full, Lapped, Word, Writer};
use super::{Claim, Shared};
use crate::program::nanos;
use crate::roster::{Checkpoint, Obstacle};
use crate::sync::Wait;
use crate::sync::atomic::Ordering::Relaxed;
use crate::{Counters, Divergence, Dropped, Program};

/// One worker's copy of a program, from [`replicate`](super::replicate).
///
/// Dropping it, also in a panic, takes it out of the group at no cost to the others.
pub struct Replica<P: Program> {
    shared: Arc<Shared<P>>,
    seat: usize,
    replay: Replay<P>,
    writer: Writer,
    encoder: Encoder,
    buffer: Vec<Word>,
    awaited: Awaited<P::Verdict>,
    /// The indices of the batch's frames that have no event.
    eventless: Vec<usize>,
    /// Set during each call, so that it stays set after a panic.
    poisoned: bool,
    counters: Counters,
}

impl<P: Program> Replica<P> {
    pub(super) fn new(shared: Arc<Shared<P>>, seat: usize, replay: Replay<P>) -> Self {
        Self {
            shared,
            seat,
            replay,
            writer: Writer::new(seat),
            encoder: Encoder::new::<P>(),
            buffer: Vec::new(),
            awaited: Awaited::nothing(),
            eventless: Vec::new(),
            poisoned: false,
            counters: Counters::default(),
        }
    }

    /// Publishes the events of a claim's frames (at most 256), and returns a verdict for each frame:
    /// `None` if it has no event. All are stamped `now`, on a clock that the workers share.
    ///
    /// This waits until the queue's earlier claims are published, or voids them when
    /// [`patience`](crate::Config::patience) runs out.
    pub fn process(
        &mut self,
        claim: Claim,
        now: Duration,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<&[Option<P::Verdict>], Dropped> {
        let Claim { queue, port, ids } = claim;
        if queue >= self.replay.next_ids.len() {
            return Err(Dropped::InvalidClaim);
        }
        self.enter()?;
        self.shared.store.prefetch_turn(&self.writer, &self.replay.reader);
        self.shared.roster.set_busy(self.seat, true);

        let header = Header { kind: Kind::Claim, queue, time: nanos(now), ids };
        let encoded = self.encode_claim(header, port, frames);
        self.awaited.verdicts.clear();
        self.awaited.position = Some(self.publish());
        self.await_verdicts(queue);

        self.shared.roster.set_busy(self.seat, false);
        self.shared.store.prefetch_lane(&self.writer);
        self.exit();
        encoded.and(self.awaited.outcome)?;
        self.spread_verdicts();
        Ok(&self.awaited.verdicts)
    }

    /// Catches up, and publishes a tick unless a peer has done so in this
    /// [`tick_interval`](crate::Config::tick_interval). Call it at that interval, also when idle.
    pub fn tick(&mut self, now: Duration) {
        self.catch_up();
        if nanos(now) >= self.replay.next_tick && self.enter().is_ok() {
            self.encoder.start().finish(Header::without_claim(Kind::Tick, nanos(now)));
            self.publish();
            self.replay_to_end();
            self.exit();
        }
    }

    /// How often to call [`tick`](Self::tick).
    pub fn tick_interval(&self) -> Duration {
        Duration::from_nanos(self.replay.tick_interval)
    }

    /// Replays what has been published so far. It waits for nobody.
    pub fn catch_up(&mut self) {
        if self.enter().is_ok() {
            self.replay_to_end();
            self.exit();
        }
    }

    /// The program, as far as this replica has replayed.
    pub fn state(&self) -> &P {
        self.replay.run.state()
    }

    /// What this replica has been through.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Whether any two replicas have been found to disagree. They compare digests of their verdicts
    /// at each tick and about every 4096 events.
    pub fn divergence(&self) -> Option<Divergence> {
        self.shared.digests.divergence()
    }

    #[inline]
    fn enter(&mut self) -> Result<(), Dropped> {
        if std::mem::replace(&mut self.poisoned, true) { Err(Dropped::Poisoned) } else { Ok(()) }
    }

    #[inline]
    fn exit(&mut self) {
        let wanted = &self.shared.checkpoint_wanted;
        if wanted.load(Relaxed) && wanted.swap(false, Relaxed) {
            self.replay_to_end();
            self.offer_checkpoint();
        }
        self.poisoned = false;
    }

    /// A claim with too many frames is encoded with no events, to leave no hole.
    #[inline]
    fn encode_claim(
        &mut self,
        header: Header,
        port: usize,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<(), Dropped> {
        self.eventless.clear();
        let mut draft = self.encoder.start();
        for (index, frame) in frames.into_iter().enumerate() {
            if index == MAX_FRAMES {
                self.encoder.start().finish(header);
                return Err(Dropped::InvalidClaim);
            }
            match P::event(frame.as_ref(), port) {
                Some(event) => draft.put(&event),
                None => self.eventless.push(index),
            }
        }
        draft.finish(header);
        Ok(())
    }

    /// Turns a verdict per event into one per frame.
    #[inline]
    fn spread_verdicts(&mut self) {
        let verdicts = &mut self.awaited.verdicts;
        let mut end = verdicts.len() + self.eventless.len();
        verdicts.resize_with(end, || None);
        for (earlier_gaps, &gap) in self.eventless.iter().enumerate().rev() {
            (gap + 1..end).rev().for_each(|frame| verdicts.swap(frame, frame - earlier_gaps - 1));
            end = gap;
        }
    }

    #[inline]
    fn publish(&mut self) -> u64 {
        loop {
            let floor = self.shared.roster.floor();
            match self.shared.store.append(&mut self.writer, self.encoder.entry(), floor) {
                Ok(position) => return position,
                Err(Full { needed }) => self.make_room(needed),
            }
        }
    }

    #[cold]
    fn make_room(&mut self, needed: u64) {
        let mut wait = Wait::new(self.shared.patience);
        let (mut fresh, mut force) = (None, false);
        loop {
            self.replay_to_end();
            match self.shared.roster.raise_floor(needed, &mut fresh, force) {
                Ok(()) => break,
                Err(Obstacle::BusyReplica) => force = !wait.pause(),
                Err(Obstacle::OldCheckpoint) => fresh = Some(Arc::new(self.checkpoint())),
            }
        }
        self.counters.timeouts += u64::from(force);
    }

    #[inline]
    fn await_verdicts(&mut self, queue: usize) {
        while self.awaited.position.is_some() {
            if !self.step() {
                self.await_hole(queue);
            }
        }
    }

    /// Waits until the first hole of `queue` is filled, and voids it if that takes too long.
    #[cold]
    fn await_hole(&mut self, queue: usize) {
        let hole = self.replay.next_ids[queue];
        let mut wait = Wait::new(self.shared.patience);
        while wait.pause() {
            self.replay_to_end();
            if self.awaited.position.is_none() || self.replay.next_ids[queue] != hole {
                return;
            }
        }
        self.counters.timeouts += 1;
        self.encoder.start().finish(Header { kind: Kind::Void, queue, time: 0, ids: hole..hole });
        self.publish();
    }

    /// The end is fixed first, so that busy peers cannot keep this going.
    fn replay_to_end(&mut self) {
        let end = self.shared.store.end(self.replay.reader.position);
        while self.replay.reader.position < end && self.step() {}
    }

    /// False at the end of the log.
    #[inline]
    fn step(&mut self) -> bool {
        match self.replay.step(&self.shared, &mut self.buffer, &mut self.awaited) {
            Ok(false) => return false,
            Ok(true) => self.shared.roster.advance(self.seat, self.replay.reader.position),
            Err(Lapped) => self.rejoin(),
        }
        true
    }

    #[cold]
    fn rejoin(&mut self) {
        self.counters.rejoins += 1;
        self.replay.clone_from(&self.shared.roster.rejoin(self.seat).state);
        if self.awaited.position.is_some_and(|position| self.replay.has_decided(position)) {
            self.awaited.decide(Err(Dropped::Overtaken));
        }
    }

    fn checkpoint(&mut self) -> Checkpoint<Replay<P>> {
        self.counters.checkpoints += 1;
        self.replay.checkpoint()
    }

    #[cold]
    fn offer_checkpoint(&mut self) {
        if self.shared.roster.usable_checkpoint().is_none() {
            let fresh = self.checkpoint();
            self.shared.roster.offer(fresh);
        }
    }
}

impl<P: Program> Drop for Replica<P> {
    fn drop(&mut self) {
        // So that a snapshot still works when the last replica is gone.
        if !self.poisoned && !std::thread::panicking() {
            self.offer_checkpoint();
        }
        self.shared.roster.leave(self.seat);
    }
}

impl<P: Program> fmt::Debug for Replica<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Replica").field("counters", &self.counters).finish_non_exhaustive()
    }
}
