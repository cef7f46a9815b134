//! What the runner does for a port that is simulated, in a form that builds without the simulator.
#![cfg_attr(not(feature = "emu"), allow(dead_code))]

use std::time::Duration;

use crate::Result;

/// What is still to arrive at a port.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Supply {
    Silent,
    Endless,
    Playing { progress: Option<f64> },
    Drained,
}

pub(crate) trait Simulation: Send + Sync {
    /// The time on its own clock, which a step sets before it does its work.
    fn time(&self) -> Duration;
    /// Whether it steers a flow to the queue that sends for it.
    fn follows_senders(&self) -> bool;
    /// Tells A-TFN that all of the queue's ids before `next_id` have been handled.
    fn report_drain(&self, queue: usize, next_id: u64);
    /// Lets frames arrive.
    fn start_supply(&self);
    /// Lets the NIC transmit, in case nobody else steps it.
    fn take_turn(&self);
    /// Whether it sends nothing for now because its capture is being read slowly.
    fn is_held_up(&self) -> bool;
    /// Lets no more frames arrive, and shows the driver those that have.
    fn end_supply(&self);
    fn supply(&self) -> Supply;
    /// Whether the NIC or its sink has failed. A source that fails is drained.
    fn has_failed(&self) -> bool;
    /// Packets that the source has skipped, and frames that the port has sent to a failed sink.
    fn wire_losses(&self) -> (u64, u64);
    /// Completes the output, and reports any failure.
    fn finish(&self) -> Result<()>;
}

#[cfg(feature = "emu")]
impl Simulation for crate::emu::SoftNic {
    fn time(&self) -> Duration {
        self.now()
    }

    fn follows_senders(&self) -> bool {
        self.follows_transmit || self.model().steering_stats().is_some()
    }

    fn report_drain(&self, queue: usize, next_id: u64) {
        self.model().finished(queue, next_id);
    }

    fn start_supply(&self) {
        self.model().pause_source(false);
    }

    fn take_turn(&self) {
        self.model().transmit_now();
    }

    fn is_held_up(&self) -> bool {
        self.model().is_held_up_by_sink()
    }

    fn end_supply(&self) {
        self.model().pause_source(true);
        self.model().receive_now(0);
    }

    fn supply(&self) -> Supply {
        use atfn_emu::SourceStatus;
        match self.model().source_status() {
            SourceStatus::Absent => Supply::Silent,
            SourceStatus::Playing { progress } => Supply::Playing { progress },
            SourceStatus::Drained => Supply::Drained,
            _ => Supply::Endless,
        }
    }

    fn has_failed(&self) -> bool {
        let stats = self.model().stats();
        stats.violations > 0 || stats.dropped(atfn_emu::DropCause::SinkFailed) > 0
    }

    fn wire_losses(&self) -> (u64, u64) {
        use atfn_emu::DropCause::{LinkType, SinkFailed};
        let stats = self.model().stats();
        (stats.dropped(LinkType), stats.dropped(SinkFailed))
    }

    fn finish(&self) -> Result<()> {
        self.check()
    }
}
