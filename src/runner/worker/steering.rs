//! What steering adds to a worker's steps. With shared or fixed queues none of it runs.

use std::time::Duration;

use super::Worker;
use crate::runner::books::cause;
use crate::runner::handler::Handler;
use crate::runner::input::Input;
use crate::runner::shared::Shared;
use crate::runner::steer::{Mover, Progress};
use crate::{Batch, Claim};

/// The counter of buckets that have reached their new worker.
const BUCKET_MOVES: &str = "bucket_moves";
/// How often a worker that is ending looks for the buckets that it still expects.
const ENDING_RECHECK: Duration = Duration::from_micros(200);

pub(super) struct Balanced {
    mover: Mover,
    /// Carries the frames that were held.
    batch: Batch,
    /// The worker's queues, while it must not receive.
    paused: Vec<Input>,
}

impl Balanced {
    pub(super) fn new(shared: &Shared, worker: usize, inputs: &[Input]) -> Option<Box<Self>> {
        let mover = Mover::new(shared.board.clone()?, worker, inputs);
        Some(Box::new(Self { mover, batch: shared.pool.batch(shared.burst), paused: Vec::new() }))
    }
}

impl<H: Handler> Worker<H> {
    /// Takes the worker's next steps in moves, while it has no batch in hand.
    pub fn tend_buckets(&mut self) {
        self.steer(Progress::BetweenBatches);
    }

    /// Takes those steps, and handles the frames that they release. Then it takes the frames of
    /// buckets that are not here out of the batch in hand.
    pub(super) fn steer(&mut self, progress: Progress) {
        let Some(mut balanced) = self.balanced.take() else { return };
        let gained = balanced.mover.tend(progress, &mut self.cx.buckets, &*self.shared);
        if gained > 0 {
            self.cx.count(BUCKET_MOVES, gained);
            self.handle_released(&mut balanced);
        }
        if let Progress::Before { .. } = progress {
            let dropped = &mut self.cx.output.ledger.dropped;
            let discard = |cause| dropped.add(cause, 1);
            balanced.mover.sort(&mut self.batch, self.cx.origin, &self.cx.buckets, discard);
        }
        if balanced.mover.must_pause() == balanced.paused.is_empty() {
            std::mem::swap(&mut self.inputs, &mut balanced.paused);
        }
        self.balanced = Some(balanced);
    }

    #[cold]
    fn handle_released(&mut self, balanced: &mut Balanced) {
        let origin_in_hand = self.cx.origin;
        std::mem::swap(&mut self.batch, &mut balanced.batch);
        while let Some(origin) = balanced.mover.next_released(&mut self.batch) {
            self.cx.origin = origin;
            if self.failed {
                self.cx.discard(&mut self.batch, cause::UNHANDLED);
            } else {
                self.handle();
            }
        }
        self.batch.release_cache();
        std::mem::swap(&mut self.batch, &mut balanced.batch);
        self.cx.origin = origin_in_hand;
    }

    /// Ends the worker's moves once its rings are empty, or it is paused. Returns whether it has
    /// waited for buckets, after which the rings may hold more.
    pub(super) fn end_moves(&mut self) -> bool {
        let is_waiting = |worker: &Self| worker.balanced.iter().any(|it| it.mover.is_waiting());
        let was_waiting = is_waiting(self);
        self.steer(Progress::Ended);
        while is_waiting(self) {
            std::thread::sleep(ENDING_RECHECK);
            self.tend_buckets();
        }
        if self.balanced.is_some() {
            // So that the report has the counter even if nothing has moved.
            self.cx.count(BUCKET_MOVES, 0);
        }
        was_waiting
    }

    /// Tells a software NIC with A-TFN that the claim has been handled.
    pub(super) fn report_drain(&self, claim: Claim) {
        let origin = self.cx.origin;
        if let Some(drains) = &self.shared.drains
            && let Some(simulation) = &self.shared.simulations[usize::from(origin.port)]
        {
            drains.finish(origin, claim, |next| simulation.report_drain(origin.queue.into(), next));
        }
    }
}
