//! The paper's five programs, for IPv4 and IPv6 behind any VLAN tags, and a firewall's [`Tracker`].
//!
//! Each has a bounded [`FlowTable`](crate::FlowTable), expires idle entries, and is built from its
//! settings with `new`, or from the default ones with `default`.

mod conntrack;
mod ddos;
mod heavy_hitter;
mod port_knock;
mod token_bucket;

pub use conntrack::{
    Conntrack, ConntrackConfig, Direction, Observation, Segment, TcpState, Tracked, Tracker,
};
pub use ddos::{Ddos, DdosConfig};
pub use heavy_hitter::{HeavyHitter, HeavyHitterConfig};
pub use port_knock::{PortKnock, PortKnockConfig};
pub use token_bucket::{TokenBucket, TokenBucketConfig};

const DEFAULT_CAPACITY: usize = 1 << 16;

/// The verdict of a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// Forward the frame.
    Pass,
    /// Drop it.
    Drop,
}

impl Action {
    #[inline]
    fn pass_if(condition: bool) -> Self {
        if condition { Self::Pass } else { Self::Drop }
    }
}
