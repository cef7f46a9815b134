//! The choice of a polling policy.

/// How workers wait for frames.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum Poll {
    /// Spin: the lowest latency, at a whole core for each worker.
    #[default]
    Busy,
    /// Sleep until the port signals a frame. An idle link costs nothing.
    Interrupt,
    /// Sleep for as long as the load allows, and park on an idle link. Processor time follows the
    /// load, and frames wait for about the configured vacation.
    Metronome(ixy_metronome::Config),
}
