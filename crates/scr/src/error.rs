//! What can go wrong.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A failure to set up or to control replicas.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error("{setting} is {value}; choose from {} to {}", allowed.start(), allowed.end())]
    #[non_exhaustive]
    Setting {
        /// Its name.
        setting: &'static str,
        /// What it was.
        value: usize,
        /// What it may be.
        allowed: RangeInclusive<usize>,
    },
    /// The process cannot get the memory for the log, which is so many MiB.
    #[error(
        "there is no room for {0} MiB of log; raise `ulimit -v`, or use fewer workers or `log_events`"
    )]
    NoMemory(usize),
    /// The request needs a replica to act, and none did.
    #[error("no replica answered within {0:?}; have idle workers call `tick`, or raise `patience`")]
    Unanswered(Duration),
    /// Every replica has been dropped, or the program has panicked in its only copy.
    #[error("the program has no replica left; replicate it again")]
    Stopped,
}

/// Why frames got no verdict. The caller drops them, and counts them under [`cause`](Self::cause).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Dropped {
    /// Peers gave up waiting for these frames. No replica applies their events.
    #[error("the frames came too late and no replica applies them; raise `patience`")]
    Voided,
    /// The replica's state has moved past these frames. All replicas applied their events, or none.
    #[error("the replica's state is already past these frames; raise `log_events` or `patience`")]
    Overtaken,
    /// Not a history frame of this version and program. It changed no state.
    #[error("not a valid history frame; run the sequencer with the same version and program")]
    Malformed,
    /// The claim names a queue that does not exist, or has more than 256 frames.
    #[error("the claim has over 256 frames, or a queue that is missing from `first_ids`")]
    InvalidClaim,
    /// The program panicked in this replica earlier, so its state cannot be trusted.
    #[error("the program panicked in this replica; drop the replica")]
    Poisoned,
}

impl Dropped {
    /// A name for a drop counter.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Voided => "scr_voided",
            Self::Overtaken => "scr_overtaken",
            Self::Malformed => "scr_malformed",
            Self::InvalidClaim => "scr_invalid_claim",
            Self::Poisoned => "scr_poisoned",
        }
    }
}

/// Replicas of a program disagree. Steps (events, ticks and control events) count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Divergence {
    /// They gave different verdicts, at or before this step.
    #[error("replicas gave different verdicts by step {0}; {REMEDY}")]
    Verdict(u64),
    /// Their states differ after this step.
    #[error("replicas hold different states after step {0}; {REMEDY}")]
    State(u64),
    /// This step's record does not survive encoding.
    #[error("the record of step {0} changes when written and read; fix its `Record` methods")]
    Record(u64),
}

const REMEDY: &str =
    "take time and randomness from the stamp only, and let clones share nothing that changes";
