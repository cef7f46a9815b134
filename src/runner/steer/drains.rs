//! How far the workers have handled a queue, which A-TFN needs to know to end a flow's move.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::runner::input::{Input, Origin};
use crate::{Claim, lock};

/// For each port, for each of its queues.
pub(in crate::runner) struct Drains(Vec<Vec<Mutex<Handled>>>);

struct Handled {
    /// Every id before this has been handled.
    next: u64,
    /// The ends of claims, by their starts, that were finished before an earlier one.
    ahead: HashMap<u64, u64>,
}

impl Drains {
    pub fn new(inputs: &[Input], ports: usize, first_id: u64) -> Self {
        let queues = |port| {
            let inputs = inputs.iter().filter(|input| usize::from(input.origin.port) == port);
            inputs.map(|_| Mutex::new(Handled { next: first_id, ahead: HashMap::new() })).collect()
        };
        Self((0..ports).map(queues).collect())
    }

    /// Notes a claim that has been handled. If it was the queue's oldest, `report` is given the first
    /// id that has not been.
    pub fn finish(&self, origin: Origin, claim: Claim, report: impl FnOnce(u64)) {
        let handled = &mut *lock(&self.0[usize::from(origin.port)][usize::from(origin.queue)]);
        if claim.start() != handled.next {
            handled.ahead.insert(claim.start(), claim.end());
            return;
        }
        handled.next = claim.end();
        while let Some(end) = handled.ahead.remove(&handled.next) {
            handled.next = end;
        }
        report(handled.next);
    }
}
