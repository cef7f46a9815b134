//! The rules that say which packets to protect, let by or discard (RFC 4301).

use ixy_nf::net::{Rule, Rules};
use ixy_nf::packet::Packet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Through the tunnel of this index.
    Protect(usize),
    Bypass,
    /// Under this cause.
    Discard(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Outbound,
    Inbound,
}

/// A rule covers both directions. Its source is the inside, and its destination the outside.
pub struct Policy {
    with_ports: Rules<Action>,
    /// For packets whose ports cannot be seen. One that might belong to a rule with ports is
    /// discarded there, so that a later rule does not send it in the clear.
    without_ports: Rules<Action>,
}

impl Policy {
    pub fn new(rules: Vec<(Rule, Action)>) -> Self {
        let without_ports = rules.iter().cloned().map(|(mut rule, action)| {
            match (rule.source_ports.take(), rule.destination_ports.take()) {
                (None, None) => (rule, action),
                _ => (rule, Action::Discard("fragment")),
            }
        });
        Self { without_ports: without_ports.collect(), with_ports: rules.into_iter().collect() }
    }

    /// The action of the first rule that matches.
    #[inline(always)]
    pub fn decide(&self, packet: &Packet<&[u8]>, direction: Direction) -> Action {
        let (from, to) = (packet.source(), packet.destination());
        let (addresses, ports) = match direction {
            Direction::Outbound => ((from, to), packet.ports()),
            Direction::Inbound => ((to, from), packet.ports().map(|(from, to)| (to, from))),
        };
        let rules = if ports.is_some() { &self.with_ports } else { &self.without_ports };
        *rules
            .action_for(packet.protocol(), addresses, ports)
            .unwrap_or(&Action::Discard("no_rule"))
    }
}
