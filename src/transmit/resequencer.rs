//! Puts the results of claims back into the order of their ids.
//!
//! A thread whose claim is the oldest emits its own parcel and then every parked one that follows
//! without a gap. Any other parks its parcel and goes on. The lock is never held while emitting.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

/// A thread that parks more parcels than this sleeps until some have gone.
pub(crate) const WINDOW: usize = 64;

/// What a claim has become.
pub(crate) trait Parcel: Sized {
    /// Moves the contents out, into `spare` if there is one.
    fn detach(&mut self, spare: Option<Self>) -> Self;

    /// Prepares an emitted parcel for a long wait as a spare.
    fn retire(&mut self);
}

/// Whether a parcel is emitted in its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    InOrder,
    /// Later ones have stopped waiting for it.
    Late,
}

#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Resequencer<P> {
    state: Mutex<State<P>>,
    has_room: Condvar,
    has_parked: AtomicBool,
    timeout: Duration,
}

#[derive(Debug)]
struct State<P> {
    /// The first id that is neither emitted nor being emitted.
    next: u64,
    /// Some thread is emitting, and will look at `parked` when it is done.
    emitting: bool,
    /// By id, with each one's start and end.
    parked: VecDeque<(u64, u64, P)>,
    spares: Vec<P>,
    /// Since when parked parcels have waited for the claim at `next`.
    held_since: Option<Instant>,
    /// Threads that wait for room.
    waiting: usize,
    /// How often it has stopped waiting for a claim.
    gaps: u64,
}

impl<P: Parcel> Resequencer<P> {
    pub fn new(first_id: u64, timeout: Duration) -> Self {
        let state = State {
            next: first_id,
            emitting: false,
            parked: VecDeque::new(),
            spares: Vec::new(),
            held_since: None,
            waiting: 0,
            gaps: 0,
        };
        let has_parked = AtomicBool::new(false);
        Self { state: Mutex::new(state), has_room: Condvar::new(), has_parked, timeout }
    }

    /// Hands in the parcel of the ids `start..end`, and leaves it empty. `emit` must empty the
    /// parcels that it is given, which may be other threads'.
    pub fn submit(
        &self,
        (start, end): (u64, u64),
        parcel: &mut P,
        mut emit: impl FnMut(&mut P, Turn),
    ) {
        let mut state = lock(&self.state);
        let next = state.next;
        // Ids wrap, so they are compared by their distance from `next`.
        let distance = |id: u64| id.wrapping_sub(next) as i64;
        if distance(start) < 0 {
            drop(state);
            return emit(parcel, Turn::Late);
        }
        if start == next && !state.emitting {
            (state.next, state.emitting, state.held_since) = (end, true, None);
            drop(state);
            emit(parcel, Turn::InOrder);
            return drop(self.emit_parked(lock(&self.state), &mut emit));
        }

        let parked = (start, end, parcel.detach(state.spares.pop()));
        let place = state.parked.partition_point(|other| distance(other.0) < distance(start));
        state.parked.insert(place, parked);
        self.has_parked.store(true, Ordering::Relaxed);
        loop {
            state = self.skip_if_overdue(state, &mut emit);
            if state.parked.len() <= WINDOW {
                return;
            }
            let held = state.held_since.map_or(Duration::ZERO, |since| since.elapsed());
            let longest = self.timeout.saturating_sub(held).max(Duration::from_micros(100));
            state.waiting += 1;
            let waited = self.has_room.wait_timeout(state, longest);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.waiting -= 1;
        }
    }

    /// Emits what has waited too long. Returns whether anything is still parked.
    #[inline]
    pub fn expire(&self, mut emit: impl FnMut(&mut P, Turn)) -> bool {
        self.has_parked.load(Ordering::Relaxed)
            && !self.skip_if_overdue(lock(&self.state), &mut emit).parked.is_empty()
    }

    fn skip_if_overdue<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<P>>,
        emit: &mut impl FnMut(&mut P, Turn),
    ) -> MutexGuard<'a, State<P>> {
        let Some(&(oldest, ..)) = state.parked.front().filter(|_| !state.emitting) else {
            return state;
        };
        let now = Instant::now();
        if now - *state.held_since.get_or_insert(now) < self.timeout {
            return state;
        }
        let missing = std::mem::replace(&mut state.next, oldest);
        (state.emitting, state.gaps) = (true, state.gaps + 1);
        drop(state);
        tracing::warn!(
            "ordered output waited {:?} for the ids {missing} to {}, and goes on without them: a worker has stalled, or has not handed its claim in",
            self.timeout,
            oldest.wrapping_sub(1),
        );
        self.emit_parked(lock(&self.state), emit)
    }

    /// How often later parcels have stopped waiting for a claim.
    pub fn gaps(&self) -> u64 {
        lock(&self.state).gaps
    }

    /// Takes out what still waits, oldest first.
    pub fn take_parked(&mut self) -> Vec<P> {
        lock(&self.state).parked.drain(..).map(|(.., parcel)| parcel).collect()
    }

    /// Ends the calling thread's time as the one that emits.
    fn emit_parked<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<P>>,
        emit: &mut impl FnMut(&mut P, Turn),
    ) -> MutexGuard<'a, State<P>> {
        loop {
            let next = state.next;
            // A claim that was handed in twice lies before `next`, and must not block the rest.
            let is_due = |first: &mut (u64, u64, P)| first.0.wrapping_sub(next) as i64 <= 0;
            let Some((start, end, mut parcel)) = state.parked.pop_front_if(is_due) else { break };
            let turn = if start == next { Turn::InOrder } else { Turn::Late };
            if turn == Turn::InOrder {
                state.next = end;
            }
            drop(state);
            emit(&mut parcel, turn);
            parcel.retire();
            state = lock(&self.state);
            state.spares.push(parcel);
        }
        state.emitting = false;
        state.held_since = (!state.parked.is_empty()).then(Instant::now);
        self.has_parked.store(!state.parked.is_empty(), Ordering::Relaxed);
        if state.waiting > 0 {
            self.has_room.notify_all();
        }
        state
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::thread;

    use super::*;

    impl Parcel for Vec<u64> {
        fn detach(&mut self, spare: Option<Self>) -> Self {
            std::mem::replace(self, spare.unwrap_or_default())
        }

        fn retire(&mut self) {}
    }

    const NEVER: Duration = Duration::from_secs(3600);

    /// Submits the claim of one id, and returns what that emits.
    fn submit(order: &Resequencer<Vec<u64>>, id: u64) -> Vec<(u64, Turn)> {
        let mut emitted = Vec::new();
        order.submit((id, id.wrapping_add(1)), &mut vec![id], |parcel, turn| {
            emitted.extend(parcel.drain(..).map(|id| (id, turn)));
        });
        emitted
    }

    #[test]
    fn the_oldest_claim_takes_the_others_along_over_the_wrap() {
        let order = Resequencer::new(u64::MAX - 1, NEVER);
        for id in [1, u64::MAX, 3, 0] {
            assert_eq!(submit(&order, id), []);
        }
        let expected = [u64::MAX - 1, u64::MAX, 0, 1].map(|id| (id, Turn::InOrder));
        assert_eq!(submit(&order, u64::MAX - 1), expected);
        assert!(order.expire(|_, _| panic!("3 waits for 2")));
    }

    #[test]
    fn a_stalled_claim_is_passed_and_then_late() {
        let order = Resequencer::new(0, Duration::from_millis(5));
        let mut emitted: Vec<_> = submit(&order, 1).iter().map(|&(id, _)| id).collect();
        while order.expire(|parcel, _| emitted.append(parcel)) {}
        assert_eq!(emitted, [1]);
        assert_eq!(submit(&order, 0), [(0, Turn::Late)]);
        assert_eq!(submit(&order, 2), [(2, Turn::InOrder)]);
    }

    #[test]
    fn a_claim_that_is_parked_twice_holds_nothing_up() {
        let order = Resequencer::new(0, NEVER);
        for id in [1, 1, 2] {
            assert_eq!(submit(&order, id), []);
        }
        let in_order = |id| (id, Turn::InOrder);
        assert_eq!(submit(&order, 0), [in_order(0), in_order(1), (1, Turn::Late), in_order(2)]);
        assert_eq!(submit(&order, 3), [in_order(3)]);
    }

    #[test]
    fn a_full_window_puts_the_submitter_to_sleep() {
        const WINDOW: u64 = super::WINDOW as u64;
        let order = Resequencer::new(0, NEVER);
        thread::scope(|scope| {
            scope.spawn(|| (1..4 * WINDOW).for_each(|id| drop(submit(&order, id))));
            while lock(&order.state).waiting == 0 {
                thread::yield_now();
            }
            assert_eq!(lock(&order.state).parked.len() as u64, WINDOW + 1);
            assert!(submit(&order, 0).len() as u64 >= WINDOW + 2);
        });
        assert_eq!(lock(&order.state).next, 4 * WINDOW);
    }

    #[test]
    fn racing_threads_emit_every_id_in_order() {
        let (order, ids) = (Resequencer::new(0, NEVER), AtomicU64::new(0));
        let emitted = Mutex::new(Vec::new());
        let work = || {
            while let id @ ..50_000 = ids.fetch_add(1, Ordering::Relaxed) {
                order.submit((id, id + 1), &mut vec![id], |ids, _| lock(&emitted).append(ids));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
        assert!(lock(&emitted).iter().copied().eq(0..50_000));
    }
}
