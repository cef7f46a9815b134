//! The trackers' settings.

use std::time::Duration;

use crate::programs::DEFAULT_CAPACITY;

/// Settings of [`Conntrack`](super::Conntrack) and [`Tracker`](super::Tracker). A timeout runs from
/// the connection's last accepted packet.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConntrackConfig {
    /// Track a connection whose handshake was missed, without checking its numbers. Default on.
    pub pick_up: bool,
    /// The timeout before both sides are established. Default 2 min.
    pub opening_timeout: Duration,
    /// The timeout while established. As in Linux, it is at most 5 min while data is unacknowledged
    /// or a window is shut. Default 5 days.
    pub established_timeout: Duration,
    /// The timeout after a FIN. Default 2 min.
    pub closing_timeout: Duration,
    /// The timeout after a reset. Default 10 s.
    pub reset_timeout: Duration,
    /// The timeout of UDP, until it counts as a stream. Default 30 s.
    pub udp_timeout: Duration,
    /// The timeout of UDP that has had a reply and is still in use after 2 s. Default 2 min.
    pub udp_stream_timeout: Duration,
    /// The timeout of an ICMP query, such as a ping. Default 30 s.
    pub icmp_timeout: Duration,
    /// The timeout of other protocols. Default 10 min.
    pub other_timeout: Duration,
    /// The most connections that were once established, and also the most others. Default 65,536.
    pub capacity: usize,
}

impl Default for ConntrackConfig {
    fn default() -> Self {
        Self {
            pick_up: true,
            opening_timeout: Duration::from_secs(120),
            established_timeout: Duration::from_secs(5 * 24 * 3600),
            closing_timeout: Duration::from_secs(120),
            reset_timeout: Duration::from_secs(10),
            udp_timeout: Duration::from_secs(30),
            udp_stream_timeout: Duration::from_secs(120),
            icmp_timeout: Duration::from_secs(30),
            other_timeout: Duration::from_secs(600),
            capacity: DEFAULT_CAPACITY,
        }
    }
}
