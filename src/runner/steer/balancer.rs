//! Compares the workers' loads and rewrites the cards' RSS tables, away from the data path.

use std::sync::Arc;
use std::time::Duration;

use super::board::{Board, Stage};
use super::buckets::BUCKETS;
use super::plan::plan;
use crate::Rss;

/// How soon the balancer looks again at a card whose clock is behind.
const RECHECK: Duration = Duration::from_micros(50);

/// What steering needs of a run.
pub(in crate::runner) trait Run {
    fn now(&self) -> Duration;
    /// The time on each port. A software NIC has its own, which stands still unless it is stepped.
    fn card_times(&self) -> Vec<Duration>;
    /// Returns whether every port has taken the settings.
    fn set_rss(&self, rss: &Rss) -> bool;
    /// Whether one of the worker's rings is over half full.
    fn is_behind(&self, worker: usize) -> bool;
    fn wake(&self, worker: usize);
}

pub(in crate::runner) struct Balancer {
    board: Arc<Board>,
    rss: Rss,
    /// Some port has failed to take `rss`.
    is_stale: bool,
    /// For each bucket, all arrivals at the last plan, and a sum of them in which older ones fade.
    counted: Vec<u64>,
    loads: Vec<u64>,
    next_plan: Duration,
    settling: Option<Settling>,
}

struct Settling {
    /// The time that each card has to reach.
    until: Vec<Duration>,
    /// A software NIC sets its clock before it does the step's work, so it must be seen to move on
    /// once more.
    was_reached: bool,
}

impl Balancer {
    pub fn new(board: Arc<Board>) -> Self {
        Self {
            rss: board.first_rss.clone(),
            is_stale: false,
            counted: vec![0; BUCKETS],
            loads: vec![0; BUCKETS],
            next_plan: board.settings.interval,
            settling: None,
            board,
        }
    }

    /// Does what is due, and returns how long there will be nothing to do.
    pub fn step(&mut self, run: &impl Run) -> Duration {
        if self.settling.is_none() && run.now() >= self.next_plan {
            self.next_plan = run.now().saturating_add(self.board.settings.interval);
            self.begin_round(run);
        }
        while let Some(Settling { until, was_reached }) = &mut self.settling {
            let times = run.card_times();
            let left =
                until.iter().zip(&times).map(|(until, &now)| until.saturating_sub(now)).max();
            if let Some(left) = left.filter(|left| !left.is_zero()) {
                return left.max(RECHECK);
            }
            *until = times.into_iter().map(|time| time + Duration::from_nanos(1)).collect();
            if std::mem::replace(was_reached, true) {
                self.settle(run);
            }
        }
        self.next_plan.saturating_sub(run.now())
    }

    fn begin_round(&mut self, run: &impl Run) {
        if self.is_stale {
            self.is_stale = !run.set_rss(&self.rss);
        }
        if self.is_stale || self.board.is_moving() {
            return;
        }
        for (bucket, (counted, load)) in self.counted.iter_mut().zip(&mut self.loads).enumerate() {
            let total: u64 = self.board.arrivals.iter().map(|worker| worker.0[bucket].get()).sum();
            *load = *load / 2 + (total - std::mem::replace(counted, total));
        }
        // A stalled worker receives nothing, and must not pass for an idle one.
        let can_take: Vec<_> =
            (0..self.board.arrivals.len()).map(|it| !run.is_behind(it)).collect();
        let moves = plan(&self.loads, &self.rss.table, &can_take);
        let announce = || {
            self.board.publish(|round| {
                let moves = moves.iter().filter(|_| !round.is_last);
                round.moves = moves.map(|&planned| (planned, Stage::Announced)).collect();
                !round.is_last
            })
        };
        if moves.is_empty() || !announce() {
            return;
        }
        moves.iter().for_each(|planned| self.rss.table[planned.bucket] = planned.to as u16);
        self.is_stale = !run.set_rss(&self.rss);
        let until = run.card_times().into_iter().map(|now| now + self.board.settings.settling_time);
        self.settling = Some(Settling { until: until.collect(), was_reached: false });
    }

    fn settle(&mut self, run: &impl Run) {
        self.settling = None;
        let mut givers = Vec::new();
        self.board.publish(|round| {
            for (planned, stage) in &mut round.moves {
                if matches!(stage, Stage::Announced) {
                    *stage = Stage::Settled;
                    givers.push(planned.from);
                }
            }
        });
        givers.dedup();
        givers.into_iter().for_each(|worker| run.wake(worker));
    }
}
