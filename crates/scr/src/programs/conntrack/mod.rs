//! Connection tracking: the paper's program for TCP, and a firewall's for every protocol.

mod config;
mod connection;
mod entry;
mod observation;
mod segment;
mod tcp_fields;
mod tracker;
mod window;

pub use config::ConntrackConfig;
pub use connection::TcpState;
pub use observation::Observation;
pub use segment::Segment;
pub use tracker::{Direction, Tracked, Tracker};

use crate::packet::Flow;
use crate::{Program, Stamp};

/// A TCP connection tracker, with Linux's states and sequence checks, and timeouts. Its verdict is
/// the connection's state after the segment, or `None` if the segment is invalid.
///
/// Only unfragmented TCP has events. The control event forgets the connection of a flow. [`Tracker`]
/// also follows the other protocols, and its event holds TCP's options exactly, where this one has a
/// single byte for them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conntrack(Tracker);

impl Conntrack {
    /// A tracker that knows no connection.
    pub fn new(config: &ConntrackConfig) -> Self {
        Self(Tracker::new(config))
    }

    /// Each connection's flow from its client, and its state.
    pub fn connections(&self) -> impl Iterator<Item = (Flow, TcpState)> {
        self.0.tcp_connections()
    }

    /// The number of connections remembered.
    pub fn tracked(&self) -> usize {
        self.0.tracked()
    }
}

impl Default for Conntrack {
    fn default() -> Self {
        Self::new(&ConntrackConfig::default())
    }
}

impl Program for Conntrack {
    type Event = Segment;
    type Verdict = Option<TcpState>;
    type Control = Flow;

    #[inline(always)]
    fn event(frame: &[u8], _port: usize) -> Option<Segment> {
        Segment::parse(frame)
    }

    #[inline]
    fn prefetch(&self, segments: &[Segment]) {
        self.0.prefetch_segments(segments);
    }

    #[inline(always)]
    fn apply(&mut self, segment: &Segment, stamp: Stamp) -> Option<TcpState> {
        self.0.track_segment(segment, stamp.time())
    }

    fn tick(&mut self, stamp: Stamp) {
        self.0.tick(stamp);
    }

    fn control(&mut self, flow: &Flow, stamp: Stamp) {
        self.0.control(flow, stamp);
    }
}
