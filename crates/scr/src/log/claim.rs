//! What a worker took from a receive queue.

use std::ops::Range;

/// The most frames in a claim. Loom's models are smaller with a log sized for two.
pub(super) const MAX_FRAMES: usize = if cfg!(all(test, loom)) { 2 } else { 256 };
const MAX_QUEUES: usize = 1 << 16;

/// The ids that a worker took from one receive queue. A queue's claims tile its ids, which wrap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub(super) queue: usize,
    pub(super) port: usize,
    ids: Range<u64>,
    first_id: Option<u64>,
}

impl Claim {
    /// A claim on port 0. `queue` is an index into [`Config::first_ids`](crate::Config::first_ids),
    /// unless the claim has a [first id](Self::with_first_id) of its own.
    pub fn new(queue: usize, ids: Range<u64>) -> Self {
        Self { queue, port: 0, ids, first_id: None }
    }

    /// Sets the port that [`Program::event`](crate::Program::event) is told.
    #[must_use]
    pub fn on_port(self, port: usize) -> Self {
        Self { port, ..self }
    }

    /// Says at which id the queue began. The queue may then have any number below 65,536, and needs
    /// no entry in [`Config::first_ids`](crate::Config::first_ids).
    #[must_use]
    pub fn with_first_id(self, first_id: u64) -> Self {
        Self { first_id: Some(first_id), ..self }
    }

    /// The ids, counted from the queue's first. `None` if the queue is unknown.
    #[inline]
    pub(super) fn ids_from_zero(&self, first_ids: &[u64]) -> Option<Range<u64>> {
        let first = self.first_id.or_else(|| first_ids.get(self.queue).copied())?;
        let ids = self.ids.start.wrapping_sub(first)..self.ids.end.wrapping_sub(first);
        (self.queue < MAX_QUEUES).then_some(ids)
    }
}
