//! A program, and how far each receive queue and the ticks have come.

use std::time::Duration;

use crate::program::nanos;
use crate::{Config, Program, Sequential};

#[derive(Clone)]
pub(super) struct Run<P> {
    pub(super) steps: Sequential<P>,
    /// For each queue, the first id that is neither applied nor voided. Missing ones are zero.
    next_ids: Vec<u64>,
    next_tick: u64,
    tick_interval: u64,
}

impl<P: Program> Run<P> {
    pub(super) fn new(program: P, config: &Config) -> Self {
        Self {
            steps: Sequential::configured(program, config),
            next_ids: Vec::new(),
            next_tick: 0,
            tick_interval: nanos(config.tick_interval).max(1),
        }
    }

    #[inline]
    pub(super) fn next_id(&self, queue: usize) -> u64 {
        self.next_ids.get(queue).copied().unwrap_or(0)
    }

    /// Whether a claim that starts at `id` has a hole before it.
    #[inline]
    pub(super) fn is_early(&self, queue: usize, id: u64) -> bool {
        id.wrapping_sub(self.next_id(queue)).cast_signed() > 0
    }

    /// Moves past a claim that is not early. False if its events were voided.
    #[inline]
    pub(super) fn accept(&mut self, queue: usize, start: u64, end: u64) -> bool {
        let is_next = start == self.next_id(queue);
        if is_next {
            self.set_next_id(queue, end);
        }
        is_next || start == end
    }

    /// Gives up on the first hole of `queue`, which ends at the nearest of these early ids.
    pub(super) fn void(&mut self, queue: usize, early: impl Iterator<Item = u64>) {
        let hole = self.next_id(queue);
        if let Some(end) = early.min_by_key(|id| id.wrapping_sub(hole)) {
            self.set_next_id(queue, end);
        }
    }

    #[inline]
    fn set_next_id(&mut self, queue: usize, id: u64) {
        if self.next_ids.len() <= queue {
            self.next_ids.resize(queue + 1, 0);
        }
        self.next_ids[queue] = id;
    }

    pub(super) fn is_tick_due(&self, time: u64) -> bool {
        time >= self.next_tick
    }

    /// Applies a tick, unless there has been one in this interval.
    pub(super) fn tick(&mut self, time: u64) {
        if self.is_tick_due(time) {
            self.next_tick = (time - time % self.tick_interval).saturating_add(self.tick_interval);
            self.steps.tick(Duration::from_nanos(time));
        }
    }
}
