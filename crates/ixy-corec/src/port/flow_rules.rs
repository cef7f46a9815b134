//! Settings for the 82599's Flow Director, which overrides RSS for chosen flows.

use std::net::SocketAddrV4;

/// What the 82599's Flow Director does. It has room for one mode at a time; other ports have none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowDirector {
    /// Nothing: RSS alone picks the queue.
    #[default]
    Off,
    /// Applies the rules given to [`set_flow_rules`](crate::PortControl::set_flow_rules).
    Rules,
    /// Brings a TCP connection's frames to receive queue `n` once transmit queue `n` sends on it,
    /// modulo the number of receive queues. Each SYN and every 20th frame is looked at. Frames can
    /// overtake each other when a connection moves.
    FollowTransmit,
}

/// An exact match on a received IPv4 packet, whatever its VLAN, and what to do with it.
///
/// ```
/// use ixy_corec::{FlowAction, FlowRule};
///
/// let rule = FlowRule::udp("10.0.0.1:5353".parse()?, "10.0.0.2:53".parse()?, FlowAction::Drop);
/// # Ok::<(), std::net::AddrParseError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FlowRule {
    pub(crate) flow: RuleKey,
    pub(crate) action: FlowAction,
}

impl FlowRule {
    /// Matches TCP from `source` to `destination`.
    pub fn tcp(source: SocketAddrV4, destination: SocketAddrV4, action: FlowAction) -> Self {
        Self { flow: RuleKey { is_tcp: true, source, destination }, action }
    }

    /// Matches UDP from `source` to `destination`.
    pub fn udp(source: SocketAddrV4, destination: SocketAddrV4, action: FlowAction) -> Self {
        Self { flow: RuleKey { is_tcp: false, source, destination }, action }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RuleKey {
    pub is_tcp: bool,
    pub source: SocketAddrV4,
    pub destination: SocketAddrV4,
}

/// What happens to a frame that matches a [`FlowRule`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowAction {
    /// It goes to this receive queue.
    Queue(usize),
    /// It is dropped, and counted as `rx_filtered`.
    Drop,
}
