//! The rules that say which packets to protect, let by or discard (RFC 4301).

use std::net::IpAddr;

use ixy_nf::scr::packet::Headers;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Any,
    Prefix(IpAddr, u32),
}

impl Network {
    fn contains(self, address: IpAddr) -> bool {
        let Self::Prefix(prefix, len) = self else { return true };
        match (prefix, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= len,
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= len,
            _ => false,
        }
    }
}

/// A rule covers both directions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub inside: Network,
    pub outside: Network,
    pub protocol: Option<u8>,
    /// At either end.
    pub port: Option<u16>,
    pub action: Action,
}

/// The action of the first rule that matches.
pub fn decide(rules: &[Rule], packet: &Headers, direction: Direction) -> Action {
    let flow = if direction == Direction::Outbound { packet.flow } else { packet.flow.reversed() };
    let (inside, outside) = (flow.source.ip(), flow.destination.ip());
    for rule in rules {
        if rule.inside.contains(inside)
            && rule.outside.contains(outside)
            && rule.protocol.is_none_or(|protocol| protocol == flow.protocol)
        {
            match rule.port {
                // It might belong to this rule, so a later one must not send it in the clear.
                Some(_) if packet.transport.is_none() => return Action::Discard("fragment"),
                Some(port) if port != flow.source_port && port != flow.destination_port => {}
                _ => return rule.action,
            }
        }
    }
    Action::Discard("no_rule")
}
