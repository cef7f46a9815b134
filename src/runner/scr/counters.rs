//! What replicas add to a run's report, and their errors.

use ixy_scr::{Counters, Divergence};

use crate::runner::context::Context;
use crate::runner::handler::HandlerResult;
use crate::{Error, ErrorKind};

/// The counters of one replica, as far as they are in the report.
#[derive(Debug, Default)]
pub(super) struct Reported(Counters);

impl Reported {
    /// Counts what is new. A divergence is an error, and so ends the run.
    pub fn update(
        &mut self,
        now: Counters,
        divergence: Option<Divergence>,
        cx: &mut Context,
    ) -> HandlerResult {
        let before = std::mem::replace(&mut self.0, now);
        let news = [
            ("scr_rejoins", now.rejoins - before.rejoins),
            ("scr_checkpoints", now.checkpoints - before.checkpoints),
            ("scr_timeouts", now.timeouts - before.timeouts),
            ("scr_recovered", now.recovered - before.recovered),
            ("scr_skipped", now.skipped - before.skipped),
        ];
        for (counter, amount) in news.into_iter().filter(|&(_, amount)| amount > 0) {
            cx.count(counter, amount);
        }
        divergence.map_or(Ok(()), |divergence| Err(divergence.into()))
    }
}

pub(super) fn bad_setting(error: ixy_scr::Error) -> Error {
    let is_short = matches!(error, ixy_scr::Error::NoMemory(_));
    Error::new(
        if is_short { ErrorKind::Exhausted } else { ErrorKind::InvalidInput },
        "replication",
        error,
    )
}
