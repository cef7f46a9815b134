//! One copy of a program, and the stamping that every copy does alike.

use std::hash::Hash;
use std::time::Duration;

use crate::digest::{Digest, Digests};
use crate::program::nanos;
use crate::{Program, Stamp};

/// Steps between comparisons of the replicas' digests. Every tick brings one too.
const AUDIT_STEPS: u64 = 4096;

/// A program on one thread: the run that replicas reproduce.
///
/// ```
/// use ixy_scr::programs::{Action, PortKnock};
/// use std::{net::IpAddr, time::Duration};
///
/// let mut run = ixy_scr::Sequential::new(PortKnock::default(), 0);
/// let source = IpAddr::from([10, 0, 0, 1]).into();
/// let verdicts = [100, 101, 102].map(|port| run.apply(&(source, Some(port)), Duration::ZERO));
/// assert_eq!(verdicts, [Action::Drop, Action::Drop, Action::Pass]);
/// ```
#[derive(Debug, Clone)]
pub struct Sequential<P> {
    program: P,
    progress: Progress,
    audits: u64,
    audit_at: u64,
}

/// What changes with every step, apart from the program.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Progress {
    seed: u64,
    time: u64,
    steps: u64,
    digest: Digest,
}

impl Progress {
    #[inline(always)]
    fn stamp(&mut self, time: u64) -> Stamp {
        self.time = self.time.max(time);
        self.steps += 1;
        Stamp::from_nanos(self.time, self.seed.wrapping_add(self.steps))
    }

    #[inline(always)]
    pub(crate) fn apply<P: Program>(
        &mut self,
        program: &mut P,
        event: &P::Event,
        time: u64,
    ) -> P::Verdict {
        let verdict = program.apply(event, self.stamp(time));
        verdict.hash(&mut self.digest);
        verdict
    }
}

impl<P: Program> Sequential<P> {
    /// Starts a run. `seed` plays the part of [`Config::seed`](crate::Config::seed).
    pub fn new(program: P, seed: u64) -> Self {
        let progress = Progress { seed, time: 0, steps: 0, digest: Digest::default() };
        Self { program, progress, audits: 0, audit_at: AUDIT_STEPS }
    }

    /// Applies an event that happened at `now`.
    #[inline(always)]
    pub fn apply(&mut self, event: &P::Event, now: Duration) -> P::Verdict {
        self.apply_at(event, nanos(now))
    }

    /// Applies a tick.
    pub fn tick(&mut self, now: Duration) {
        let stamp = self.progress.stamp(nanos(now));
        self.program.tick(stamp);
        self.audit_at = self.progress.steps;
    }

    /// Applies a control event.
    pub fn control(&mut self, control: &P::Control, now: Duration) {
        let stamp = self.progress.stamp(nanos(now));
        self.program.control(control, stamp);
    }

    /// The program as it is now.
    pub fn state(&self) -> &P {
        &self.program
    }

    /// Ends the run.
    pub fn into_state(self) -> P {
        self.program
    }

    #[inline(always)]
    pub(crate) fn apply_at(&mut self, event: &P::Event, time: u64) -> P::Verdict {
        self.progress.apply(&mut self.program, event, time)
    }

    /// Lends the progress out as a local copy, which can stay in registers over a batch.
    #[inline(always)]
    pub(crate) fn in_batch(&mut self, batch: impl FnOnce(&mut Progress, &mut P)) {
        let mut progress = self.progress;
        batch(&mut progress, &mut self.program);
        self.progress = progress;
    }

    /// Compares digests if that is due. All replicas must call this after the same steps.
    #[inline]
    pub(crate) fn audit(&mut self, digests: &Digests) {
        let Progress { steps, digest, .. } = self.progress;
        if steps >= self.audit_at {
            self.audits += 1;
            self.audit_at = steps + AUDIT_STEPS;
            digests.compare(self.audits, steps, digest);
        }
    }
}
