//! The state machine that a user writes.

use std::hash::Hash;
use std::time::Duration;

use crate::record::{MAX_RECORD_SIZE, Record};

/// A deterministic, single-threaded state machine over packets.
///
/// Each replica is a clone, and sees the same events, ticks and control events in the same order.
/// So that they stay equal, the methods must depend on nothing but `self` and their arguments (no
/// clock, random generator or global), and clones must share nothing that changes.
/// [`check`](crate::check) tests both. The [crate's front page](crate) has an example.
pub trait Program: Clone + Send + Sync + 'static {
    /// What the state needs to know about one frame. Every replica reads it, so keep it small.
    type Event: Record;
    /// What to do with the frame. Replicas compare a running hash of their verdicts.
    type Verdict: Hash;
    /// An order from outside, such as a new rule; `()` if there are none.
    type Control: Record;

    /// Takes the event from a frame that arrived on `port`. A frame with none changes no state and
    /// gets no verdict.
    fn event(frame: &[u8], port: usize) -> Option<Self::Event>;

    /// Asks for the memory that these events will need, before they are applied one by one. Pass
    /// their keys to [`FlowTable::prefetch`](crate::FlowTable::prefetch). It is only a hint, which
    /// a replica may leave out.
    #[inline]
    fn prefetch(&self, _events: &[Self::Event]) {}

    /// Advances the state by one event.
    fn apply(&mut self, event: &Self::Event, stamp: Stamp) -> Self::Verdict;

    /// Lets time pass, also on an idle link: the place to expire entries.
    fn tick(&mut self, _stamp: Stamp) {}

    /// Carries out an order.
    fn control(&mut self, _control: &Self::Control, _stamp: Stamp) {}
}

/// The size of the larger of a program's two kinds of record.
pub(crate) const fn largest<P: Program>() -> usize {
    const {
        let (event, control) = (P::Event::SIZE, P::Control::SIZE);
        assert!(
            event <= MAX_RECORD_SIZE && control <= MAX_RECORD_SIZE,
            "a record has at most 1024 bytes"
        );
        if event > control { event } else { control }
    }
}

/// The time and randomness of one step, the same on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    nanos: u64,
    entropy: u64,
}

impl Stamp {
    /// A stamp for calling a program by hand. [`random`](Self::random) is a function of `entropy`.
    #[inline]
    pub fn new(time: Duration, entropy: u64) -> Self {
        Self::from_nanos(nanos(time), entropy)
    }

    #[inline]
    pub(crate) fn from_nanos(nanos: u64, entropy: u64) -> Self {
        Self { nanos, entropy }
    }

    /// Nanoseconds on the sequencer's clock. It never goes backwards from one step to the next.
    #[inline]
    pub fn time(self) -> u64 {
        self.nanos
    }

    /// Random bits, new for each step. They are not fit for cryptography.
    #[inline]
    pub fn random(self) -> u64 {
        // SplitMix64.
        let bits = self.entropy.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
