//! Programs whose events are ordered by the ids that workers claim.

use std::fmt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ixy_scr::log::{self, Claim, Controller, Replica};
use ixy_scr::{Config, Dropped, Program};

use super::counters::{Reported, bad_setting};
use crate::runner::context::Context;
use crate::runner::handler::{Handler, HandlerResult};
use crate::runner::launch::Runner;
use crate::runner::running::Running;
use crate::runner::verdict::Verdict;
use crate::{Batch, Error, ErrorKind, FrameMut, Result};

/// Starts `program` on all workers of `runner`, as [`Replicated`] handlers with copies of `action`.
///
/// Unless [`Config::start_time`] is set, stamps count from the first such run of the process. So a
/// [snapshot](Controller::snapshot) of one run can be the `program` of the next, and its entries
/// expire when they would have.
///
/// # Errors
///
/// A setting is out of range, or as for [`Runner::start`].
pub fn start<P, A>(
    runner: Runner,
    program: P,
    config: &Config,
    action: A,
) -> Result<(Running, Controller<P>)>
where
    P: Program<Verdict: Send>,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict,
    A: Clone + Send + 'static,
{
    start_with(runner, program, config, |replica| Replicated::new(replica, action.clone()))
}

/// Like [`start`], with a step before sequencing: see [`Replicated::prepared`].
///
/// ```
/// use ixy_nf::scr::{self, Program, programs::Ddos};
/// use ixy_nf::{Runner, Verdict};
///
/// let (outer_header, shortest) = (0, 60); // settings, which `Program::event` cannot have
/// let (running, _) = scr::start_prepared(
///     Runner::builder().port("emu:82599,gen=60,count=10").open()?,
///     Ddos::default(),
///     &scr::Config::default(),
///     move |frame, cx| {
///         if frame.len() < shortest {
///             return Err(Verdict::Drop("too_short"));
///         }
///         frame.shrink_front(outer_header);
///         Ddos::event(frame, cx.port()).ok_or(Verdict::Drop("not_ip"))
///     },
///     |_frame, _verdict, cx| Verdict::Send(cx.port()),
/// )?;
/// assert_eq!(running.join()?.tx_packets, 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// As for [`start`].
pub fn start_prepared<P, F, A>(
    runner: Runner,
    program: P,
    config: &Config,
    prepare: F,
    action: A,
) -> Result<(Running, Controller<P>)>
where
    P: Program<Verdict: Send>,
    F: FnMut(&mut FrameMut<'_>, &mut Context) -> Result<P::Event, Verdict>,
    F: Clone + Send + 'static,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict,
    A: Clone + Send + 'static,
{
    start_with(runner, program, config, |replica| {
        Replicated::new(replica, action.clone()).prepared(prepare.clone())
    })
}

/// Like [`start`], for a handler of your own, which `handler` makes of each worker's [`Replica`].
///
/// # Errors
///
/// As for [`start`].
pub fn start_with<P: Program, H: Handler>(
    runner: Runner,
    program: P,
    config: &Config,
    mut handler: impl FnMut(Replica<P>) -> H,
) -> Result<(Running, Controller<P>)> {
    static FIRST_RUN: OnceLock<Instant> = OnceLock::new();
    if runner.settings.balancing.is_some() {
        let cause = "every worker has the whole state, so moving buckets gains nothing";
        return Err(Error::new(ErrorKind::InvalidInput, "replication", cause)
            .with_remedy("use shared or fixed steering"));
    }
    let mut config = config.clone();
    config.first_ids = Config::default().first_ids;
    config.start_time.get_or_insert_with(|| FIRST_RUN.get_or_init(Instant::now).elapsed());
    let (mut replicas, controller) =
        log::replicate(program, runner.workers(), &config).map_err(bad_setting)?;
    Ok((runner.start(|_| handler(replicas.remove(0)))?, controller))
}

/// The [`Handler`] that [`start`] runs, for wrapping in another or for a test bench.
///
/// It sequences each batch, and gives the action each frame with its verdict: `None` if the frame
/// has no event. Frames that get no verdict are dropped under their [`Dropped::cause`]. The
/// replica's [`Counters`](ixy_scr::Counters) appear in the report as `scr_rejoins`,
/// `scr_checkpoints` and `scr_timeouts`, and a [`Divergence`](ixy_scr::Divergence) ends the run with
/// an error.
pub struct Replicated<P: Program, A> {
    replica: Replica<P>,
    action: A,
    reported: Reported,
}

impl<P: Program, A> Replicated<P, A>
where
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict,
{
    /// One worker's handler. It learns the queues and their first ids from the run.
    pub fn new(replica: Replica<P>, action: A) -> Self {
        Self { replica, action, reported: Reported::default() }
    }

    /// The replica, whose [`state`](Replica::state) can be read.
    pub fn replica(&self) -> &Replica<P> {
        &self.replica
    }

    /// Has `prepare` make each frame's event, in place of [`Program::event`].
    ///
    /// It runs once, on the worker that has the frame, so it may have settings, keep counts and
    /// change the frame: to take it out of a tunnel, for example. If it returns a [`Verdict`], that
    /// is carried out at once and the state never hears of the frame. With [`Verdict::Keep`] the
    /// action gets the frame as one that has no event.
    pub fn prepared<F>(self, prepare: F) -> impl Handler
    where
        P: Program<Verdict: Send>,
        A: Send + 'static,
        F: FnMut(&mut FrameMut<'_>, &mut Context) -> Result<P::Event, Verdict> + Send + 'static,
    {
        Prepared { inner: self, prepare, events: Vec::new() }
    }
}

/// The claim of a batch that has just been received.
#[inline]
fn begin(batch: &Batch, cx: &Context) -> Result<Claim, &'static str> {
    let ids = batch.claim().ok_or("a replicated program takes only received batches")?;
    // Peers wait for these events, so all headers are fetched at once, not one per parse.
    batch.iter().for_each(|frame| frame.first().into_iter().for_each(ixy_scr::prefetch));
    let claim = Claim::new(cx.queue() * cx.ports().len() + cx.port(), ids.start()..ids.end());
    Ok(claim.on_port(cx.port()).with_first_id(cx.shared().first_id))
}

#[inline]
fn act<V>(
    verdicts: Result<&[Option<V>], Dropped>,
    action: &mut impl FnMut(&mut FrameMut<'_>, Option<&V>, &mut Context) -> Verdict,
    batch: &mut Batch,
    cx: &mut Context,
) -> HandlerResult {
    match verdicts {
        Ok(verdicts) => {
            let mut verdicts = verdicts.iter().map(Option::as_ref);
            cx.dispatch(batch, |frame, cx| action(frame, verdicts.next().flatten(), cx));
        }
        Err(error @ Dropped::InvalidClaim) => return Err(error.into()),
        Err(dropped) => cx.discard(batch, dropped.cause()),
    }
    Ok(())
}

impl<P, A> Handler for Replicated<P, A>
where
    P: Program<Verdict: Send>,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict + Send + 'static,
{
    #[inline]
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let verdicts = self.replica.process(begin(batch, cx)?, cx.now(), batch.iter());
        act(verdicts, &mut self.action, batch, cx)
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(self.replica.tick_interval())
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.replica.tick(cx.now());
        self.reported.update(self.replica.counters(), self.replica.divergence(), cx)
    }

    /// A sleeper that keeps up stays a member, and costs its peers no checkpoints.
    fn before_sleep(&mut self, _cx: &mut Context) -> HandlerResult {
        self.replica.catch_up();
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.replica.catch_up();
        self.reported.update(self.replica.counters(), self.replica.divergence(), cx)
    }
}

impl<P: Program, A> fmt::Debug for Replicated<P, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicated").field("replica", &self.replica).finish_non_exhaustive()
    }
}

struct Prepared<P: Program, F, A> {
    inner: Replicated<P, A>,
    prepare: F,
    /// One for each frame that is left in the batch.
    events: Vec<Option<P::Event>>,
}

impl<P, F, A> Handler for Prepared<P, F, A>
where
    P: Program<Verdict: Send>,
    F: FnMut(&mut FrameMut<'_>, &mut Context) -> Result<P::Event, Verdict> + Send + 'static,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict + Send + 'static,
{
    #[inline]
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let claim = begin(batch, cx)?;
        cx.dispatch(batch, |frame, cx| match (self.prepare)(frame, cx) {
            event @ (Ok(_) | Err(Verdict::Keep)) => {
                self.events.push(event.ok());
                Verdict::Keep
            }
            Err(verdict) => verdict,
        });
        let Replicated { replica, action, .. } = &mut self.inner;
        act(replica.process_events(claim, cx.now(), self.events.drain(..)), action, batch, cx)
    }

    fn tick_interval(&self) -> Option<Duration> {
        self.inner.tick_interval()
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.inner.tick(cx)
    }

    fn before_sleep(&mut self, cx: &mut Context) -> HandlerResult {
        self.inner.before_sleep(cx)
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.inner.finish(cx)
    }
}
