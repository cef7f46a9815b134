//! A device for the ring's tests. Each slot holds the id of its frame, so a mistake shows at once.
//!
//! It orders nothing that a real one would not, and under loom a missing ordering in the ring
//! shows as a race on a cell.

#[cfg(not(loom))]
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
use loom::cell::Cell;

use super::protocol::{HandBack, Ids, Ring, Slots};
use crate::sync::AtomicU64;

pub struct Fake {
    pub ring: Ring,
    ready: Vec<AtomicU64>,
    /// The id that each slot was last refilled for.
    shadow: Vec<Cell<u64>>,
    handed_back: Cell<u64>,
    tail: AtomicU64,
    /// The next id that the device fills.
    head: Cell<u64>,
}

impl Fake {
    pub fn new(size: usize, granule: usize, first_id: u64) -> Self {
        let ring = Ring::new(size, granule, first_id);
        Self {
            ready: (0..size).map(|_| AtomicU64::new(0)).collect(),
            shadow: (0..size as u64).map(|index| Cell::new(first_id + index)).collect(),
            handed_back: Cell::new(first_id),
            tail: AtomicU64::new(size as u64 - 1),
            head: Cell::new(first_id),
            ring,
        }
    }

    /// Delivers up to `count` frames as a NIC does, stopping at its tail. Returns how many.
    pub fn deliver(&self, count: usize) -> usize {
        let owns_head = || self.ring.index(self.head.get()) as u64 != self.tail.load(Acquire);
        (0..count).take_while(|_| owns_head()).map(|_| self.deliver_one()).count()
    }

    /// Delivers a frame whatever the tail says, as Linux does, whose rings have no gap.
    pub fn deliver_one(&self) {
        let id = self.head.get();
        let index = self.ring.index(id);
        assert_eq!(self.shadow[index].get(), id, "the device got a slot before its refill");
        self.ready[index].store(1, Release);
        self.head.set(id.wrapping_add(1));
    }

    pub fn handed_back(&self) -> u64 {
        self.handed_back.get()
    }

    /// What a reset does between closing the ring and restarting it.
    pub fn reset_to(&self, id: u64) {
        for (index, (ready, shadow)) in (0..).zip(self.ready.iter().zip(&self.shadow)) {
            ready.store(0, Relaxed);
            shadow.set(id.wrapping_add(index));
        }
        self.handed_back.set(id);
        self.head.set(id);
        self.tail.store(self.ring.size() as u64 - 1, Relaxed);
    }

    pub fn receive(&self, limit: usize) -> Option<Ids> {
        self.receive_stalling(limit, || {})
    }

    /// The second half of a receive, for a claim that is taken as made.
    #[cfg(loom)]
    pub fn finish(&self, ids: Ids) {
        let mut worker = Worker { fake: self, stall: || {} };
        worker.take(ids.start, self.ring.index(ids.start), ids.len() as usize);
        self.ring.release(ids.start, ids.end, &mut worker);
    }

    /// Runs `stall` between the claim and the refill.
    pub fn receive_stalling(&self, limit: usize, stall: impl FnMut()) -> Option<Ids> {
        self.ring.receive(limit, &mut Worker { fake: self, stall })
    }
}

struct Worker<'a, S> {
    fake: &'a Fake,
    stall: S,
}

impl<S: FnMut()> Slots for Worker<'_, S> {
    fn ready(&mut self, index: usize, limit: usize) -> usize {
        let slots = self.fake.ready[index..index + limit].iter();
        slots.take_while(|ready| ready.load(Acquire) != 0).count()
    }

    fn take(&mut self, id: u64, index: usize, count: usize) {
        (self.stall)();
        let Fake { ring, ready, shadow, .. } = self.fake;
        for offset in 0..count {
            let (id, index) = (id.wrapping_add(offset as u64), index + offset);
            assert_eq!(shadow[index].get(), id, "a slot was claimed a lap early");
            shadow[index].set(id.wrapping_add(ring.size() as u64));
            assert_eq!(ready[index].swap(0, Relaxed), 1, "an empty slot was claimed");
        }
    }
}

impl<S> HandBack for Worker<'_, S> {
    fn hand_back(&mut self, from: u64, to: u64) {
        let Fake { ring, shadow, handed_back, tail, .. } = self.fake;
        assert_eq!(handed_back.get(), from, "slots were handed back out of order");
        for id in (0..to.wrapping_sub(from)).map(|offset| from.wrapping_add(offset)) {
            let refilled_for = shadow[ring.index(id)].get();
            assert_eq!(refilled_for, id.wrapping_add(ring.size() as u64), "a refill was not seen");
        }
        handed_back.set(to);
        tail.store(ring.tail(to) as u64, Release);
    }
}

/// Asserts that the claims cover the ids from `start` on with no gap or overlap; returns their end.
pub fn assert_tiling(start: u64, claims: impl IntoIterator<Item = Ids>) -> u64 {
    let mut claims: Vec<_> = claims.into_iter().collect();
    claims.sort_by_key(|claim| claim.start.wrapping_sub(start));
    claims.iter().fold(start, |next, claim| {
        assert_eq!(claim.start, next, "claims do not tile: {claims:?}");
        claim.end
    })
}
