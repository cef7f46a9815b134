//! The receiving end of the paper's deployment: a queue and a replica for each worker.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ixy_scr::spray::{self, Replica, Sequencer};
use ixy_scr::{Config, Program};

use super::counters::{Reported, bad_setting};
use super::sequencer::with_room_for;
use crate::runner::builder::RunnerBuilder;
use crate::runner::context::Context;
use crate::runner::handler::{Handler, HandlerResult};
use crate::runner::running::Running;
use crate::runner::steer::Steer;
use crate::runner::verdict::Verdict;
use crate::{Batch, FrameMut, Result, Rss};

/// Starts `program` behind a sequencer: [`start_sequencer`], or one in hardware.
///
/// Each worker gets a receive queue and a [`spray::Replica`]. The action is given the original
/// frames, as with [`start`]. Records that the link has lost are counted as `scr_recovered` if a
/// peer had them, and otherwise as `scr_skipped`. The MTU of `settings` is raised by the length of
/// the history, and its steering and RSS key are replaced.
///
/// The sequencer is behind the first port. What arrives on another is dropped as `scr_wrong_way`.
///
/// The cell that is returned holds the final state once the run has ended without an error.
///
/// # Errors
///
/// A setting is out of range, or the run cannot start.
///
/// [`start`]: super::start
/// [`start_sequencer`]: super::start_sequencer
pub fn start_sequenced<P, A>(
    settings: RunnerBuilder,
    program: P,
    config: &Config,
    action: A,
) -> Result<(Running, Arc<OnceLock<P>>)>
where
    P: Program<Verdict: Send>,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict,
    A: Clone + Send + 'static,
{
    let workers = settings.worker_count();
    let history = Sequencer::<P>::new(workers, workers, config).map_err(bad_setting)?.prefix_len();
    let mut settings = with_room_for(history, settings).steer(Steer::Fixed);
    let mut rss = Rss::default();
    rss.key = spray::RSS_KEY;
    settings.port_config.rss = Some(rss);

    let runner = settings.open()?;
    let mut replicas = spray::replicate(program, workers, config).map_err(bad_setting)?;
    let (unfinished, final_state) = (Arc::new(AtomicUsize::new(workers)), Arc::default());
    let running = runner.start(|_| Sequenced {
        replica: replicas.remove(0),
        action: action.clone(),
        reported: Reported::default(),
        report_interval: config.tick_interval,
        unfinished: Arc::clone(&unfinished),
        final_state: Arc::clone(&final_state),
    })?;
    Ok((running, final_state))
}

struct Sequenced<P: Program, A> {
    replica: Replica<P>,
    action: A,
    reported: Reported,
    report_interval: Duration,
    unfinished: Arc<AtomicUsize>,
    final_state: Arc<OnceLock<P>>,
}

impl<P, A> Handler for Sequenced<P, A>
where
    P: Program<Verdict: Send>,
    A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict + Send + 'static,
{
    #[inline]
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        // Whoever can send history frames can set the state.
        if cx.port() != 0 {
            cx.discard(batch, "scr_wrong_way");
            return Ok(());
        }
        let mut results = self.replica.process(batch.iter()).iter();
        cx.dispatch(batch, |frame, cx| match results.next().expect("each frame has a result") {
            // This was a tick or a control event.
            Ok(delivery) if delivery.frame.is_empty() => Verdict::Consume,
            Ok(delivery) => {
                frame.truncate(delivery.frame.end);
                frame.shrink_front(delivery.frame.start);
                (self.action)(frame, delivery.verdict.as_ref(), cx)
            }
            Err(dropped) => Verdict::Drop(dropped.cause()),
        });
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(self.report_interval)
    }

    /// The program's own ticks come from the sequencer.
    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.reported.update(self.replica.counters(), self.replica.divergence(), cx)
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        // What catching up takes from the peers' logs was not lost, and so is not counted.
        let counters = self.replica.counters();
        // Only the last worker finds every record in the logs.
        if self.unfinished.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.replica.catch_up();
            self.final_state.get_or_init(|| self.replica.state().clone());
        }
        self.reported.update(counters, self.replica.divergence(), cx)
    }
}
