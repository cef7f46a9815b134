//! The sending end of the paper's deployment, which stands where its switch would.

use std::time::Duration;

use ixy_scr::spray::Sequencer;
use ixy_scr::{Config, Program};

use super::counters::bad_setting;
use crate::runner::books::cause;
use crate::runner::builder::RunnerBuilder;
use crate::runner::context::Context;
use crate::runner::handler::{Handler, HandlerResult};
use crate::runner::running::Running;
use crate::runner::verdict::Verdict;
use crate::{Batch, Error, ErrorKind, Result};

/// Starts a [`Sequencer`] for `workers` replicas of `P`, which [`start_sequenced`] runs elsewhere.
///
/// Every frame leaves by the last port, behind the records of the last `workers` frames, and so do
/// ticks. If there are other ports, what arrives on the last is dropped as `scr_wrong_way`. The MTU
/// and the headroom of `settings` are raised by the length of the history.
///
/// # Errors
///
/// `settings` has more than one worker, a setting is out of range, or the run cannot start.
///
/// [`start_sequenced`]: super::start_sequenced
pub fn start_sequencer<P: Program>(
    settings: RunnerBuilder,
    workers: usize,
    config: &Config,
) -> Result<Running> {
    if settings.worker_count() > 1 {
        let cause = "it numbers all frames, which only one worker can do";
        return Err(Error::new(ErrorKind::InvalidInput, "sequencer", cause)
            .with_remedy("run it on one worker, and give the others to the replicas"));
    }
    let sequencer = Sequencer::<P>::new(workers, workers, config).map_err(bad_setting)?;
    let runner = with_room_for(sequencer.prefix_len(), settings);
    let runner = runner.headroom(sequencer.prefix_len()).open()?;
    let (exit, tick_interval) = (runner.ports().len() - 1, config.tick_interval);
    let mut handler = Some(Sequencing { sequencer, exit, tick_interval });
    runner.start(|_| handler.take().expect("there is one worker"))
}

/// Raises the MTU, so that the longest frame still fits with its history.
pub(super) fn with_room_for(history: usize, mut settings: RunnerBuilder) -> RunnerBuilder {
    settings.mtu = settings.mtu.saturating_add(history);
    settings
}

struct Sequencing<P> {
    sequencer: Sequencer<P>,
    /// The port that leads to the replicas.
    exit: usize,
    tick_interval: Duration,
}

impl<P: Program> Handler for Sequencing<P> {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        if cx.port() == self.exit && self.exit > 0 {
            cx.discard(batch, "scr_wrong_way");
            return Ok(());
        }
        let now = cx.now();
        cx.dispatch(batch, |frame, cx| {
            let prefix = self.sequencer.frame(frame, cx.port(), now).bytes;
            // To the replicas, a frame that cannot grow is one that the link has lost.
            frame.grow_front(prefix.len()).map_or(Verdict::Drop(cause::TX_OVERSIZE), |room| {
                room.copy_from_slice(prefix);
                Verdict::Send(self.exit)
            })
        });
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(self.tick_interval)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        cx.create(self.exit, self.sequencer.tick(cx.now()).bytes);
        Ok(())
    }
}
