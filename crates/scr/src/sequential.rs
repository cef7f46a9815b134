//! One copy of a program, and the stamping that every copy does alike.

use std::hash::Hash;
use std::time::Duration;

use crate::digest::{Digest, Digests};
use crate::program::nanos;
use crate::{Config, Program, Stamp};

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
struct Progress {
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
    fn apply<P: Program>(&mut self, program: &mut P, event: &P::Event, time: u64) -> P::Verdict {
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

    pub(crate) fn configured(program: P, config: &Config) -> Self {
        let mut run = Self::new(program, config.seed);
        run.progress.time = config.start_nanos();
        run
    }

    /// The time of the last step.
    pub(crate) fn time(&self) -> Duration {
        Duration::from_nanos(self.progress.time)
    }

    /// Applies a control event that is a closure.
    pub(crate) fn update(&mut self, update: &dyn Fn(&mut P, Stamp)) {
        update(&mut self.program, self.progress.stamp(0));
    }

    /// Applies a batch and gives its verdicts, which enter the digest if the run is `AUDITED`.
    ///
    /// This and the next three are out of line and work on a copy of the progress, so that each loop
    /// has the registers to itself.
    #[inline(never)]
    pub(crate) fn apply_batch<const AUDITED: bool>(
        &mut self,
        events: &[P::Event],
        time: u64,
        verdicts: &mut Vec<Option<P::Verdict>>,
    ) {
        self.program.prefetch(events);
        let mut progress = self.progress;
        verdicts.resize_with(events.len(), || None);
        for (event, verdict) in events.iter().zip(verdicts) {
            *verdict = Some(if AUDITED {
                progress.apply(&mut self.program, event, time)
            } else {
                self.program.apply(event, progress.stamp(time))
            });
        }
        self.progress = progress;
    }

    /// Applies events that each have a time of their own, and gives their verdicts.
    #[inline(never)]
    pub(crate) fn apply_timed(
        &mut self,
        events: &[P::Event],
        times: impl Iterator<Item = u64>,
        verdicts: &mut Vec<Option<P::Verdict>>,
    ) {
        self.program.prefetch(events);
        let mut progress = self.progress;
        verdicts.resize_with(events.len(), || None);
        for ((event, time), verdict) in events.iter().zip(times).zip(verdicts) {
            *verdict = Some(progress.apply(&mut self.program, event, time));
        }
        self.progress = progress;
    }

    /// Applies a peer's batch.
    #[inline(never)]
    pub(crate) fn replay_batch(&mut self, events: &[P::Event], time: u64) {
        self.program.prefetch(events);
        let mut progress = self.progress;
        for event in events {
            progress.apply(&mut self.program, event, time);
        }
        self.progress = progress;
    }

    /// Applies a peer's batch whose events are all the same.
    #[inline(never)]
    pub(crate) fn replay_train(&mut self, event: &P::Event, times: usize, time: u64) {
        let mut progress = self.progress;
        for _ in 0..times {
            progress.apply(&mut self.program, event, time);
        }
        self.progress = progress;
    }

    /// How many steps can be taken before [`audit`](Self::audit) has to be called: at least one.
    pub(crate) fn steps_to_audit(&self) -> usize {
        self.audit_at.saturating_sub(self.progress.steps).max(1) as usize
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
