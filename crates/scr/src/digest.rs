//! The run-time comparison of replicas.

use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Divergence;

const DIGEST_BITS: u32 = 40;

/// A running hash of verdicts, at one multiplication a word.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Digest(u64);

impl Hasher for Digest {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            // Inverted, so that a run of zeros counts too.
            self.0 = (self.0.rotate_left(23) ^ !u64::from_le_bytes(word))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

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

    pub(crate) fn compare(&self, audit: u64, step: u64, digest: Digest) {
        let ours = audit << DIGEST_BITS | digest.finish() >> (u64::BITS - DIGEST_BITS);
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
