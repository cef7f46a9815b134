//! Who has replayed how far, and so what a log may forget.
//!
//! Positions below the *floor* may be overwritten. A replica at or above the floor is a member,
//! and one below it is out. While any is out, the checkpoint is at or above the floor, so it can
//! always rejoin by itself. While none is, no checkpoint is made.
//!
//! The lock is taken about once per lap of the log, and no user code runs under it.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Mutex, lock};

/// The position of a replica that was dropped.
const LEFT: u64 = u64::MAX;

/// A replica's whole state, having replayed everything before `position`.
pub(crate) struct Checkpoint<S> {
    pub(crate) position: u64,
    pub(crate) state: S,
}

struct Seat {
    position: AtomicU64,
    /// It has frames that await verdicts, and is worth waiting for. Safety never rests on this.
    busy: AtomicBool,
}

pub(crate) struct Roster<S> {
    floor: CachePadded<AtomicU64>,
    seats: Box<[CachePadded<Seat>]>,
    checkpoint: Mutex<Arc<Checkpoint<S>>>,
}

/// What keeps the floor from rising.
pub(crate) enum Obstacle {
    /// A replica that would be put out has frames in hand.
    BusyReplica,
    /// A replica must be put out, and the checkpoint is too old for it.
    OldCheckpoint,
}

impl<S> Roster<S> {
    pub(crate) fn new(replicas: usize, start: Checkpoint<S>) -> Self {
        let seat =
            || Seat { position: AtomicU64::new(start.position), busy: AtomicBool::new(false) };
        Self {
            floor: AtomicU64::new(start.position).into(),
            seats: (0..replicas).map(|_| seat().into()).collect(),
            checkpoint: Mutex::new(Arc::new(start)),
        }
    }

    #[inline]
    pub(crate) fn floor(&self) -> u64 {
        self.floor.load(Acquire)
    }

    #[inline]
    pub(crate) fn advance(&self, seat: usize, position: u64) {
        self.seats[seat].position.store(position, Release);
    }

    #[inline]
    pub(crate) fn set_busy(&self, seat: usize, busy: bool) {
        self.seats[seat].busy.store(busy, Relaxed);
    }

    pub(crate) fn leave(&self, seat: usize) {
        self.advance(seat, LEFT);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.seats.iter().all(|seat| seat.position.load(Acquire) == LEFT)
    }

    /// Makes a replica that is out a member again, at the checkpoint.
    pub(crate) fn rejoin(&self, seat: usize) -> Arc<Checkpoint<S>> {
        let checkpoint = lock(&self.checkpoint);
        self.advance(seat, checkpoint.position);
        Arc::clone(&checkpoint)
    }

    /// The checkpoint, if the log still has all that follows it.
    pub(crate) fn usable_checkpoint(&self) -> Option<Arc<Checkpoint<S>>> {
        let checkpoint = lock(&self.checkpoint);
        (checkpoint.position >= self.floor()).then(|| Arc::clone(&checkpoint))
    }

    /// Replaces a checkpoint that is no longer usable.
    pub(crate) fn offer(&self, fresh: Checkpoint<S>) {
        // Declared first, so that the loser is dropped after the lock is released.
        let mut fresh = Arc::new(fresh);
        let mut checkpoint = lock(&self.checkpoint);
        if checkpoint.position < self.floor() {
            std::mem::swap(&mut *checkpoint, &mut fresh);
        }
    }

    /// Raises the floor as far as puts nobody out, and returns it.
    pub(crate) fn raise_floor_to_slowest(&self) -> u64 {
        let slowest = self.seats.iter().map(|seat| seat.position.load(Acquire)).min();
        // The only obstacle is that no replica is left, and then the floor may stay.
        let _ = self.raise_floor(slowest.unwrap_or(LEFT), &mut None, false);
        self.floor()
    }

    /// Raises the floor to `needed` or further, putting out the replicas below `needed`: the busy
    /// ones only with `force`. If that takes `fresh`, the checkpoint that it replaces is left there.
    pub(crate) fn raise_floor(
        &self,
        needed: u64,
        fresh: &mut Option<Arc<Checkpoint<S>>>,
        force: bool,
    ) -> Result<(), Obstacle> {
        let mut checkpoint = lock(&self.checkpoint);
        if self.floor() >= needed {
            return Ok(());
        }
        let (mut floor, mut laggards) = (LEFT, false);
        for seat in &self.seats {
            let position = seat.position.load(Acquire);
            if position >= needed {
                floor = floor.min(position);
                continue;
            }
            laggards = true;
            if force {
                // Nobody waits for the same stall twice.
                seat.busy.store(false, Relaxed);
            } else if seat.busy.load(Relaxed) {
                return Err(Obstacle::BusyReplica);
            }
        }
        if laggards || floor == LEFT {
            if checkpoint.position < needed {
                let fresh = fresh.as_mut().filter(|fresh| fresh.position >= needed);
                std::mem::swap(&mut *checkpoint, fresh.ok_or(Obstacle::OldCheckpoint)?);
            }
            floor = floor.min(checkpoint.position);
        }
        self.floor.store(floor, Release);
        Ok(())
    }
}
