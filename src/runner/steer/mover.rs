//! A worker's part in moves: holding the frames of buckets that come, and handing over those that go.

use std::collections::VecDeque;
use std::sync::Arc;

use super::balancer::Run;
use super::board::{Board, Stage};
use super::buckets::{Buckets, Place, bucket_of};
use crate::runner::input::{Input, Origin};
use crate::{Batch, Frame};

/// The drop cause of a frame whose bucket has moved on: the card was slower than assumed.
const BUCKET_GONE: &str = "bucket_gone";
/// The drop cause of a frame that there was no room to hold.
const HOLD_FULL: &str = "bucket_hold_full";

/// How far a worker has come with its queues.
#[derive(Clone, Copy)]
pub(in crate::runner) enum Progress {
    /// It has handled all that it has received.
    BetweenBatches,
    /// It has handled all but so many frames, which are from the queue with this index.
    Before { queue: usize, frames: u64 },
    /// It will receive no more of the buckets that it is to give.
    Ended,
}

pub(in crate::runner) struct Mover {
    board: Arc<Board>,
    worker: usize,
    seen_edition: u64,
    /// The worker's queues, each with the frames that it has given. Ids would not do, since a reset
    /// skips some.
    queues: Vec<(Input, u64)>,
    /// While buckets are to be given, the count of each queue by which their last frames have come.
    fences: Option<Vec<u64>>,
    coming: usize,
    held: Vec<(Origin, usize, Frame)>,
    /// Frames that were held, and whose buckets are here now.
    released: VecDeque<(Origin, Frame)>,
}

impl Mover {
    pub fn new(board: Arc<Board>, worker: usize, inputs: &[Input]) -> Self {
        let queues = inputs.iter().map(|input| (input.clone(), 0)).collect();
        let (held, released) = Default::default();
        Self { board, worker, seen_edition: 0, queues, fences: None, coming: 0, held, released }
    }

    /// Whether a bucket is on its way here.
    pub fn is_waiting(&self) -> bool {
        self.coming > 0
    }

    /// Whether the worker must not receive, because it could hold no more.
    pub fn must_pause(&self) -> bool {
        self.board.is_lossless && self.held.len() >= self.board.settings.max_held
    }

    /// Takes the worker's next steps in the moves under way. Returns how many buckets it has gained.
    #[inline]
    pub fn tend(&mut self, progress: Progress, buckets: &mut Buckets, run: &impl Run) -> u64 {
        if let Progress::Before { queue, frames } = progress {
            self.queues[queue].1 += frames;
        }
        let (edition, mut gained) = (self.board.edition(), 0);
        if std::mem::replace(&mut self.seen_edition, edition) != edition {
            gained = self.read_board(buckets);
        }
        if self.has_passed_fences(progress) {
            self.hand_over(buckets, run);
        }
        gained
    }

    #[cold]
    fn read_board(&mut self, buckets: &mut Buckets) -> u64 {
        let (mut gained, mut coming, mut must_give) = (0, 0, false);
        self.board.with_round(|round| {
            round.moves.retain_mut(|(planned, stage)| {
                must_give |= planned.from == self.worker && matches!(stage, Stage::Settled);
                if planned.to != self.worker {
                    return true;
                }
                if let Stage::HandedOver(state) = stage {
                    buckets.0[planned.bucket] = Place::Here(state.take());
                    gained += 1;
                    return false;
                }
                buckets.0[planned.bucket] = Place::Coming;
                coming += 1;
                true
            });
        });
        self.coming = coming;
        if must_give && self.fences.is_none() {
            let fence = |(input, given): &(Input, u64)| given + input.rx.backlog() as u64;
            self.fences = Some(self.queues.iter().map(fence).collect());
        }
        let free = self.held.extract_if(.., |held| matches!(buckets.0[held.1], Place::Here(_)));
        self.released.extend(free.map(|(origin, _, frame)| (origin, frame)));
        gained
    }

    #[inline]
    fn has_passed_fences(&self, progress: Progress) -> bool {
        let has_passed =
            |(index, ((input, given), fence)): (usize, (&(Input, u64), &u64))| match progress {
                Progress::Before { queue, frames } if queue == index => given - frames >= *fence,
                // A reset empties the ring, and then the fence may never be reached.
                _ => given >= fence || input.rx.backlog() == 0,
            };
        matches!(progress, Progress::Ended)
            || (self.fences.as_ref())
                .is_some_and(|fences| self.queues.iter().zip(fences).enumerate().all(has_passed))
    }

    #[cold]
    fn hand_over(&mut self, buckets: &mut Buckets, run: &impl Run) {
        self.fences = None;
        let mut takers = Vec::new();
        self.board.publish(|round| {
            for (planned, stage) in round.moves.iter_mut().filter(|it| it.0.from == self.worker) {
                let place = std::mem::replace(&mut buckets.0[planned.bucket], Place::Elsewhere);
                if let Place::Here(state) = place {
                    *stage = Stage::HandedOver(state);
                    takers.push(planned.to);
                }
            }
        });
        takers.into_iter().for_each(|worker| run.wake(worker));
    }

    /// Counts a received batch, and takes out the frames whose buckets are not here. Frames with no
    /// hash are in no bucket, and stay.
    #[inline]
    pub fn sort(
        &mut self,
        batch: &mut Batch,
        origin: Origin,
        buckets: &Buckets,
        mut discard: impl FnMut(&'static str),
    ) {
        let (arrivals, mut index) = (&self.board.arrivals[self.worker].0, 0);
        while let Some(frame) = batch.get(index) {
            let bucket = frame.rss_hash().map(bucket_of);
            bucket.into_iter().for_each(|bucket| arrivals[bucket].add(1));
            let Some(bucket) = bucket.filter(|&it| !matches!(buckets.0[it], Place::Here(_))) else {
                index += 1;
                continue;
            };
            let has_room = self.board.is_lossless || self.held.len() < self.board.settings.max_held;
            match (batch.take(index), &buckets.0[bucket]) {
                (Some(frame), Place::Coming) if has_room => self.held.push((origin, bucket, frame)),
                (_, Place::Coming) => discard(HOLD_FULL),
                _ => discard(BUCKET_GONE),
            }
        }
    }

    /// Fills an empty batch with the oldest released frames, and says where they are from.
    #[inline]
    pub fn next_released(&mut self, batch: &mut Batch) -> Option<Origin> {
        let origin = self.released.front()?.0;
        while batch.len() < batch.burst()
            && let Some((_, frame)) = self.released.pop_front_if(|next| next.0.port == origin.port)
        {
            batch.push(frame).expect("the batch has room, and is of the frame's pool");
        }
        Some(origin)
    }
}

/// A worker that has panicked must not leave others waiting for its buckets.
impl Drop for Mover {
    fn drop(&mut self) {
        self.board.publish(|round| {
            round.is_last = true;
            for (_, stage) in round.moves.iter_mut().filter(|it| it.0.from == self.worker) {
                if !matches!(stage, Stage::HandedOver(_)) {
                    *stage = Stage::HandedOver(None);
                }
            }
        });
    }
}
