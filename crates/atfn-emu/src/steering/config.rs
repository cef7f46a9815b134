//! The engine's settings.

use std::time::Duration;

/// Settings of a [`Steering`](super::Steering). Every combination is valid.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// When a moving flow's packets go on to its new core. Default: the paper's timer of 100 µs.
    pub release: Release,
    /// The most flows with an entry. All others go by RSS. Default 10,000.
    pub max_flows: usize,
    /// Hash buckets in the table; 0 counts as 1. Default 8192.
    pub buckets: usize,
    /// The most entries in a bucket. No flow is evicted for another. Default 6.
    pub max_chain: usize,
    /// About how many unfinished handshakes are remembered, in a table apart from the flows' where
    /// new ones overwrite old ones. Default 32,768.
    pub max_handshakes: usize,
    /// The most packets held, over all flows. Default 4096.
    pub max_held: usize,
    /// How long a silent flow keeps its entry while the table is at most half full. Default 60 s.
    pub idle_timeout: Duration,
    /// The same for a full table; between the two the timeout falls evenly. A flow that expires
    /// returns to RSS at once, so keep this far above the time that a packet waits in a queue.
    /// Default 2 s.
    pub idle_timeout_when_full: Duration,
    /// Steer UDP too. One datagram each way counts as its handshake. Default off.
    pub udp: bool,
    /// Seeds the tables' hash. Choose it at random if senders might aim at a bucket. Default 0.
    pub seed: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            release: Release::Timer(Duration::from_micros(100)),
            max_flows: 10_000,
            buckets: 8192,
            max_chain: 6,
            max_handshakes: 32_768,
            max_held: 4096,
            idle_timeout: Duration::from_secs(60),
            idle_timeout_when_full: Duration::from_secs(2),
            udp: false,
            seed: 0,
        }
    }
}

/// What ends a flow's transition from one core to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// This time after the move, as published: `(ring size - 1) / service rate`. It reorders if the
    /// old core stalls for longer, and waits for nothing if that core is already done. Zero holds
    /// nothing, like Flow Director.
    Timer(Duration),
    /// The old core's report, through [`finished`](super::Steering::finished), that it has handled
    /// the flow's last packet.
    OnDrain {
        /// The longest wait for that report, in case the old core has died.
        deadline: Duration,
    },
}

impl Release {
    pub(super) fn longest_wait(self) -> Duration {
        match self {
            Self::Timer(wait) | Self::OnDrain { deadline: wait } => wait,
        }
    }
}
