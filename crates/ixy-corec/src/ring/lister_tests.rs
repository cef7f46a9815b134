//! The lister on a source in plain memory, whose arrivals each stand for several frames.

#[cfg(not(loom))]
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};

#[cfg(loom)]
use loom::cell::Cell;

use super::fake::assert_tiling;
use super::lister::{Cursor, Lister, Listing, Purpose};
use super::protocol::{HandBack, Ids};
use crate::sync::AtomicU64;

const SEGMENTS: u64 = 2;
const ARRIVAL: usize = 0;
const SEGMENT: usize = 1;

struct Source {
    lister: Lister,
    first_id: u64,
    arrived: AtomicU64,
    /// How often each frame was taken. Under loom, a missing ordering shows as a race here.
    taken: Vec<Cell<u8>>,
    handed_back: Cell<u64>,
}

impl Source {
    fn new(size: usize, arrivals: u64) -> Self {
        // The ids wrap after one lap.
        let first_id = 0_u64.wrapping_sub(size as u64);
        Self {
            lister: Lister::new(size, Ids::none_at(first_id), 2),
            first_id,
            arrived: AtomicU64::new(0),
            taken: (0..arrivals * SEGMENTS).map(|_| Cell::new(0)).collect(),
            handed_back: Cell::new(first_id),
        }
    }

    fn arrive(&self, count: u64) {
        self.arrived.fetch_add(count, Release);
    }

    fn receive(&self, limit: usize) -> Option<Ids> {
        self.receive_with(limit, Purpose::Deliver, |_| {})
    }

    fn receive_with(&self, limit: usize, purpose: Purpose, stall: impl FnMut(At)) -> Option<Ids> {
        self.lister.receive(limit, purpose, &mut Worker { source: self, noted: Vec::new(), stall })
    }

    /// Receives the rest, and asserts that every frame was taken once and handed back.
    fn assert_complete(&self, mut claims: Vec<Ids>) {
        claims.extend(std::iter::from_fn(|| self.receive(8)));
        let end = assert_tiling(self.first_id, claims);
        assert_eq!(end, self.first_id.wrapping_add(self.taken.len() as u64));
        assert_eq!(self.handed_back.get(), end);
        assert!(self.taken.iter().all(|times| times.get() == 1) && self.lister.is_idle());
    }
}

/// Where a worker can be made to stall.
#[derive(Clone, Copy, PartialEq)]
enum At {
    Looking,
    Listing,
    Taking,
}

struct Worker<'a, S> {
    source: &'a Source,
    /// The numbers of the listed frames.
    noted: Vec<u64>,
    stall: S,
}

impl<S: FnMut(At)> Listing for Worker<'_, S> {
    fn has_arrivals(&mut self, cursor: &Cursor) -> bool {
        (self.stall)(At::Looking);
        cursor.get(ARRIVAL) < self.source.arrived.load(Acquire)
    }

    fn list(&mut self, cursor: &Cursor, limit: usize) -> usize {
        let first = cursor.get(ARRIVAL) * SEGMENTS + cursor.get(SEGMENT);
        self.noted.extend((first..self.source.arrived.load(Acquire) * SEGMENTS).take(limit));
        (self.stall)(At::Listing);
        let next = first + self.noted.len() as u64;
        cursor.set(ARRIVAL, next / SEGMENTS);
        cursor.set(SEGMENT, next % SEGMENTS);
        self.noted.len()
    }

    fn forget(&mut self) {
        self.noted.clear();
    }

    fn take(&mut self, id: u64) {
        (self.stall)(At::Taking);
        assert_eq!(self.noted[0], id.wrapping_sub(self.source.first_id), "ids are out of order");
        for times in self.noted.iter().map(|&frame| &self.source.taken[frame as usize]) {
            times.set(times.get() + 1);
        }
    }
}

impl<S> HandBack for Worker<'_, S> {
    fn hand_back(&mut self, from: u64, to: u64) {
        let Source { first_id, taken, handed_back, .. } = self.source;
        assert_eq!(handed_back.replace(to), from, "frames were handed back out of order");
        let frames = from.wrapping_sub(*first_id) as usize..to.wrapping_sub(*first_id) as usize;
        assert!(taken[frames].iter().all(|times| times.get() == 1));
    }
}

#[cfg(not(loom))]
mod stalls {
    use super::*;

    /// The claims that others make while one worker stalls once, and then that worker's.
    fn claims_around_a_stall(source: &Source, place: At) -> (Vec<Ids>, Option<Ids>) {
        let mut others = None;
        let own = source.receive_with(1, Purpose::Deliver, |at| {
            if at == place && others.is_none() {
                others = Some(std::iter::from_fn(|| source.receive(3)).collect());
            }
        });
        (others.unwrap(), own)
    }

    #[test]
    fn a_worker_that_is_frozen_before_its_claim_stops_nobody() {
        for place in [At::Looking, At::Listing] {
            let source = Source::new(8, 500);
            source.arrive(500);
            let (others, own) = claims_around_a_stall(&source, place);
            assert_eq!((others.iter().map(|ids| ids.len()).sum(), own), (1000_u64, None));
            source.assert_complete(others);
        }
    }

    #[test]
    fn a_worker_that_is_frozen_inside_its_claim_stops_the_others_after_a_lap() {
        let source = Source::new(8, 20);
        source.arrive(20);
        let (mut claims, own) = claims_around_a_stall(&source, At::Taking);
        assert_eq!(claims.iter().map(|ids| ids.len()).sum::<u64>(), 7);
        claims.extend(own);
        source.assert_complete(claims);
    }

    #[test]
    fn discarded_ids_are_part_of_the_next_claim() {
        let source = Source::new(8, 3);
        source.arrive(2);
        while source.receive_with(1, Purpose::Discard, |_| {}).is_some() {}
        assert_eq!(source.receive(8), None);
        source.arrive(1);
        let claim = source.receive(8).unwrap();
        assert_eq!(claim.len(), 6);
        source.assert_complete(vec![claim]);
    }
}

#[cfg(loom)]
mod loom_tests {
    use std::rc::Rc;

    use loom::thread;

    use super::*;
    use crate::sync::model;

    #[test]
    fn racing_workers_take_each_frame_once_and_in_order() {
        model(2, || {
            let source = Rc::new(Source::new(4, 2));
            source.arrive(2);
            let other = source.clone();
            let thread = thread::spawn(move || other.receive(1));
            // Two claims, so that the cell which the other worker has seen is used again.
            let own = [source.receive(1), source.receive(1), thread.join().unwrap()];
            assert!(own.iter().all(Option::is_some), "a worker missed a waiting frame");
            source.assert_complete(own.into_iter().flatten().collect());
        });
    }

    #[test]
    fn a_stop_beside_a_worker_keeps_the_ids_whole() {
        model(2, || {
            let source = Rc::new(Source::new(2, 2));
            source.arrive(1);
            let other = source.clone();
            let thread = thread::spawn(move || other.receive(1));
            source.receive_with(1, Purpose::Discard, |_| {});
            source.arrive(1);
            source.assert_complete(thread.join().unwrap().into_iter().collect());
        });
    }
}
