//! The run-time comparison of replicas.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Divergence;

const DIGEST_BITS: u32 = 40;

/// Where each replica leaves its digest for the next one that reaches the same step.
pub(crate) struct Digests {
    /// The low bits of an audit's number, above the high bits of a digest.
    recent: Box<[AtomicU64; 256]>,
    diverged_by: AtomicU64,
}

impl Digests {
    pub(crate) fn new() -> Self {
        Self { recent: Box::new([const { AtomicU64::new(0) }; _]), diverged_by: u64::MAX.into() }
    }

    pub(crate) fn compare(&self, audit: u64, step: u64, digest: u64) {
        let ours = audit << DIGEST_BITS | digest >> (u64::BITS - DIGEST_BITS);
        let theirs = self.recent[audit as usize % self.recent.len()].swap(ours, Relaxed);
        if theirs >> DIGEST_BITS == ours >> DIGEST_BITS && theirs != ours {
            self.diverged_by.fetch_min(step, Relaxed);
        }
    }

    pub(crate) fn divergence(&self) -> Option<Divergence> {
        let step = self.diverged_by.load(Relaxed);
        (step != u64::MAX).then_some(Divergence::Verdict(step))
    }
}
