//! One stateful program on all workers, by state-compute replication.
//!
//! This is [`ixy_scr`], whose front page shows how to write a [`Program`], with the means to run
//! one. The program decides, alike on every replica; an *action* then does what the verdict says,
//! on the one worker that has the frame.
//!
//! ```
//! use ixy_nf::scr::programs::HeavyHitter;
//! use ixy_nf::{Runner, Verdict, scr};
//!
//! let port = "emu:82599,gen=1000,flows=1,count=1500";
//! let runner = Runner::builder().port(port).workers(2).open()?;
//! let config = scr::Config::default();
//! let (running, controller) = scr::start(runner, HeavyHitter::default(), &config, |_frame, heavy, cx| {
//!     if heavy == Some(&true) { Verdict::Drop("heavy") } else { Verdict::Send(cx.port()) }
//! })?;
//! assert_eq!(running.join()?.tx_packets, 999);
//! assert_eq!(controller.snapshot()?.heavy().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt;
use std::time::Duration;

pub use ixy_scr::*;

use self::log::{Claim, Controller, Replica};
use crate::{
    Batch, Context, ErrorKind, FrameMut, Handler, HandlerResult, Runner, Running, Verdict,
};

/// Starts `program` on all workers of `runner`, as [`Replicated`] handlers with copies of `action`.
///
/// [`Config::first_ids`] is taken from the runner.
///
/// # Errors
///
/// A setting is out of range, or as for [`Runner::start`].
pub fn start<P, A>(
    runner: Runner,
    program: P,
    config: &Config,
    action: A,
) -> crate::Result<(Running, Controller<P>)>
where
    P: Program<Verdict: Send>,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict,
    A: Clone + Send + 'static,
{
    let mut config = config.clone();
    let queues = runner.ports().len() * runner.queues();
    config.first_ids = vec![runner.settings.config().first_id; queues];
    let (mut replicas, controller) = log::replicate(program, runner.workers(), &config)
        .map_err(|error| crate::Error::new(ErrorKind::InvalidInput, "replication", error))?;
    let running = runner.start(|_| Replicated::new(replicas.remove(0), action.clone()))?;
    Ok((running, controller))
}

/// The [`Handler`] that [`start`] runs, for wrapping in another or for a test bench.
///
/// It sequences each batch, and gives the action each frame with its verdict: `None` if the frame
/// has no event. Frames that get no verdict are dropped under their [`Dropped::cause`]. The
/// replica's [`Counters`] appear in the report as `scr_rejoins`, `scr_checkpoints` and
/// `scr_timeouts`, and a [`Divergence`] ends the run with an error.
pub struct Replicated<P: Program, A> {
    replica: Replica<P>,
    action: A,
    reported: Counters,
}

impl<P: Program, A> Replicated<P, A>
where
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict,
{
    /// One worker's handler. [`Config::first_ids`] must have an entry for every queue of every port:
    /// that of queue `q` on port `p` is `q * ports + p`.
    pub fn new(replica: Replica<P>, action: A) -> Self {
        Self { replica, action, reported: Counters::default() }
    }

    /// The replica, whose [`state`](Replica::state) can be read.
    pub fn replica(&self) -> &Replica<P> {
        &self.replica
    }

    fn report(&mut self, cx: &mut Context) -> HandlerResult {
        let now = self.replica.counters();
        let before = std::mem::replace(&mut self.reported, now);
        let news = [
            ("scr_rejoins", now.rejoins - before.rejoins),
            ("scr_checkpoints", now.checkpoints - before.checkpoints),
            ("scr_timeouts", now.timeouts - before.timeouts),
        ];
        for (counter, amount) in news.into_iter().filter(|&(_, amount)| amount > 0) {
            cx.count(counter, amount);
        }
        self.replica.divergence().map_or(Ok(()), |divergence| Err(divergence.into()))
    }
}

impl<P, A> Handler for Replicated<P, A>
where
    P: Program<Verdict: Send>,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict + Send + 'static,
{
    #[inline]
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let ids = batch.claim().ok_or("a replicated program takes only received batches")?;
        // Peers wait for these events, so all headers are fetched at once, not one per parse.
        std::hint::black_box(batch.iter().fold(0, |sum, frame| sum ^ frame.first().unwrap_or(&0)));
        let queue = cx.queue() * cx.ports().len() + cx.port();
        let claim = Claim::new(queue, ids.start()..ids.end()).on_port(cx.port());
        match self.replica.process(claim, cx.now(), batch.iter()) {
            Ok(verdicts) => {
                let mut verdicts = verdicts.iter().map(Option::as_ref);
                cx.dispatch(batch, |frame, cx| (self.action)(frame, verdicts.next().flatten(), cx));
            }
            Err(error @ Dropped::InvalidClaim) => return Err(error.into()),
            Err(dropped) => cx.discard(batch, dropped.cause()),
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(self.replica.tick_interval())
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.replica.tick(cx.now());
        self.report(cx)
    }

    /// A sleeper that keeps up stays a member, and costs its peers no checkpoints.
    fn before_sleep(&mut self, _cx: &mut Context) -> HandlerResult {
        self.replica.catch_up();
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.replica.catch_up();
        self.report(cx)
    }
}

impl<P: Program, A> fmt::Debug for Replicated<P, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicated").field("replica", &self.replica).finish_non_exhaustive()
    }
}
