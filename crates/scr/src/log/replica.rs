//! A worker's handle to the program.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use super::claim::{Claim, MAX_FRAMES};
use super::member::Member;
use super::replay::Workspace;
use super::turns::Taker;
use crate::program::nanos;
use crate::{Config, Counters, Divergence, Dropped, Program};

/// One worker's copy of a program, or its access to the only copy, from
/// [`replicate`](super::replicate).
///
/// Dropping it, also in a panic, takes it out of the group at no cost to the others.
pub struct Replica<P: Program>(
    /// Unwinding is safe, because a panic poisons the state.
    AssertUnwindSafe<Box<Parts<P>>>,
);

/// Aligned, so that the replicas of different workers share no cache line.
#[repr(align(128))]
struct Parts<P: Program> {
    access: Access<P>,
    work: Workspace<P>,
    /// The indices of the batch's frames that have no event.
    eventless: Vec<usize>,
    first_ids: Box<[u64]>,
    start_time: u64,
    tick_interval: Duration,
}

#[allow(clippy::large_enum_variant, reason = "it is in a box, once for each worker")]
pub(super) enum Access<P: Program> {
    OwnCopy(Member<P>),
    InTurns(Taker<P>),
}

impl<P: Program> Replica<P> {
    pub(super) fn new(access: Access<P>, config: &Config) -> Self {
        Self(AssertUnwindSafe(Box::new(Parts {
            access,
            work: Workspace::new(),
            eventless: Vec::new(),
            first_ids: config.first_ids.as_slice().into(),
            start_time: config.start_nanos(),
            tick_interval: Duration::from_nanos(nanos(config.tick_interval).max(1)),
        })))
    }

    /// Publishes the events of a claim's frames (at most 256), and returns a verdict for each frame:
    /// `None` if it has no event. All are stamped `now`, on a clock that the workers share.
    ///
    /// This waits until the queue's earlier claims are published, or voids them when
    /// [`patience`](crate::Config::patience) runs out.
    #[inline]
    pub fn process(
        &mut self,
        claim: Claim,
        now: Duration,
        frames: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<&[Option<P::Verdict>], Dropped> {
        let port = claim.port;
        self.0.process(
            &claim,
            now,
            frames,
            #[inline(always)]
            |frame| P::event(frame.as_ref(), port),
        )
    }

    /// Like [`process`](Self::process), for a caller that has made each frame's event itself.
    #[inline]
    pub fn process_events(
        &mut self,
        claim: Claim,
        now: Duration,
        events: impl IntoIterator<Item = Option<P::Event>>,
    ) -> Result<&[Option<P::Verdict>], Dropped> {
        self.0.process(&claim, now, events, |event| event)
    }

    /// Catches up, and publishes a tick unless a peer has done so in this
    /// [`tick_interval`](crate::Config::tick_interval). Call it at that interval, also when idle.
    pub fn tick(&mut self, now: Duration) {
        let Parts { access, work, start_time, .. } = &mut **self.0;
        let time = start_time.saturating_add(nanos(now));
        match access {
            Access::OwnCopy(member) => member.tick(time, work),
            Access::InTurns(taker) => taker.tick(time),
        }
    }

    /// How often to call [`tick`](Self::tick).
    pub fn tick_interval(&self) -> Duration {
        self.0.tick_interval
    }

    /// Replays what has been published so far. It waits for nobody.
    pub fn catch_up(&mut self) {
        let Parts { access, work, .. } = &mut **self.0;
        match access {
            Access::OwnCopy(member) => member.catch_up(work),
            Access::InTurns(taker) => taker.catch_up(),
        }
    }

    /// The program, as far as this replica has replayed.
    ///
    /// Where workers take turns, this view stays as it is until the worker's next call. If somebody
    /// else takes a step before that, the state is copied for it.
    pub fn state(&self) -> &P {
        match &self.0.access {
            Access::OwnCopy(member) => member.state(),
            Access::InTurns(taker) => taker.state(),
        }
    }

    /// What this replica has been through.
    pub fn counters(&self) -> Counters {
        match &self.0.access {
            Access::OwnCopy(member) => member.counters,
            Access::InTurns(taker) => taker.counters,
        }
    }

    /// Whether any two replicas have been found to disagree. They compare digests of their verdicts
    /// at each tick and about every 4096 events.
    pub fn divergence(&self) -> Option<Divergence> {
        match &self.0.access {
            Access::OwnCopy(member) => member.divergence(),
            Access::InTurns(_) => None,
        }
    }
}

impl<P: Program> Parts<P> {
    #[inline]
    fn process<F>(
        &mut self,
        claim: &Claim,
        now: Duration,
        frames: impl IntoIterator<Item = F>,
        event_of: impl Fn(F) -> Option<P::Event>,
    ) -> Result<&[Option<P::Verdict>], Dropped> {
        let ids = claim.ids_from_zero(&self.first_ids).ok_or(Dropped::InvalidClaim)?;
        if let Access::OwnCopy(member) = &self.access {
            member.read_ahead();
        }
        let taken = take_events(frames, event_of, &mut self.work.events, &mut self.eventless);
        let (time, work) = (self.start_time.saturating_add(nanos(now)), &mut self.work);
        work.verdicts.clear();
        let outcome = match &mut self.access {
            Access::OwnCopy(member) => member.process(claim.queue, ids, time, work),
            Access::InTurns(taker) => {
                taker.process(claim.queue, ids, time, &work.events, &mut work.verdicts)
            }
        };
        taken.and(outcome)?;
        if !self.eventless.is_empty() {
            spread(&mut work.verdicts, &self.eventless);
        }
        Ok(&work.verdicts)
    }
}

/// A claim with too many frames gets no events, and is still published so that it leaves no hole.
#[inline(never)]
fn take_events<F, E>(
    frames: impl IntoIterator<Item = F>,
    event_of: impl Fn(F) -> Option<E>,
    events: &mut Vec<E>,
    eventless: &mut Vec<usize>,
) -> Result<(), Dropped> {
    events.clear();
    eventless.clear();
    for (index, frame) in frames.into_iter().enumerate() {
        if index == MAX_FRAMES {
            events.clear();
            return Err(Dropped::InvalidClaim);
        }
        match event_of(frame) {
            Some(event) => events.push(event),
            None => eventless.push(index),
        }
    }
    Ok(())
}

/// Turns a verdict per event into one per frame.
fn spread<V>(verdicts: &mut Vec<Option<V>>, eventless: &[usize]) {
    let mut end = verdicts.len() + eventless.len();
    verdicts.resize_with(end, || None);
    for (earlier_gaps, &gap) in eventless.iter().enumerate().rev() {
        (gap + 1..end).rev().for_each(|frame| verdicts.swap(frame, frame - earlier_gaps - 1));
        end = gap;
    }
}

impl<P: Program> fmt::Debug for Replica<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Replica")
            .field("counters", &self.counters())
            .finish_non_exhaustive()
    }
}
