//! One connection of any protocol, and how long it lasts.

use ixy_packet::protocol::{ICMP, ICMPV6, TCP, UDP};

use super::config::ConntrackConfig;
use super::connection::{Connection, Heard, Outcome, TcpState};
use crate::Expiring;
use crate::program::nanos;

const SECOND: u64 = 1_000_000_000;
/// UDP that is still in use after this long is a stream, and not one question with its answer.
const UDP_STREAM_AGE: u64 = 2 * SECOND;
const UNSETTLED_TIMEOUT: u64 = 300 * SECOND;

/// The settings, with times in nanoseconds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Rules {
    pick_up: bool,
    opening: u64,
    established: u64,
    unsettled: u64,
    closing: u64,
    reset: u64,
    udp: u64,
    udp_stream: u64,
    icmp: u64,
    other: u64,
}

impl Rules {
    pub(super) fn new(config: &ConntrackConfig) -> Self {
        Self {
            pick_up: config.pick_up,
            opening: nanos(config.opening_timeout),
            established: nanos(config.established_timeout),
            unsettled: nanos(config.established_timeout).min(UNSETTLED_TIMEOUT),
            closing: nanos(config.closing_timeout),
            reset: nanos(config.reset_timeout),
            udp: nanos(config.udp_timeout),
            udp_stream: nanos(config.udp_stream_timeout),
            icmp: nanos(config.icmp_timeout),
            other: nanos(config.other_timeout),
        }
    }
}

/// A packet, as its connection sees it.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub(super) tcp: Heard<'a>,
    /// Whether it flows against the direction of its connection's key.
    pub(super) is_reversed: bool,
    pub(super) now: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Protocol {
    Tcp(Connection),
    Udp { opened: u64 },
    Query,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    /// Whether the first packet flowed against the direction of the key.
    pub(super) is_reversed: bool,
    /// Whether a packet has passed in the other direction.
    pub(super) replied: bool,
    protocol: Protocol,
}

// With its key and deadline, an entry fills two cache lines.
const _: () = assert!(size_of::<Entry>() <= 80);

impl Entry {
    /// The connection that a first packet opens, with its deadline.
    pub(super) fn open(protocol: u8, first: Arrival, rules: &Rules) -> Option<Expiring<Self>> {
        let protocol = match protocol {
            TCP => {
                Protocol::Tcp(Connection::open(first.tcp, first.tcp.fields.kind()?, rules.pick_up)?)
            }
            UDP => Protocol::Udp { opened: first.now },
            ICMP | ICMPV6 => Protocol::Query,
            _ => Protocol::Other,
        };
        let value = Self { is_reversed: first.is_reversed, replied: false, protocol };
        Some(Expiring { expires: value.deadline(first.now, rules), value })
    }

    #[inline(always)]
    pub(super) fn follow(tracked: &mut Expiring<Self>, packet: Arrival, rules: &Rules) -> Outcome {
        let entry = &mut tracked.value;
        let is_reply = packet.is_reversed != entry.is_reversed;
        let outcome = match (&mut entry.protocol, packet.tcp.fields.kind()) {
            (Protocol::Tcp(connection), Some(kind)) => {
                connection.follow(packet.tcp, kind, is_reply.into(), entry.replied)
            }
            (Protocol::Tcp(_), None) => Outcome::Invalid,
            _ => Outcome::Accepted,
        };
        entry.replied |= is_reply && outcome != Outcome::Invalid;
        if outcome == Outcome::Accepted {
            tracked.expires = entry.deadline(packet.now, rules);
        }
        outcome
    }

    #[inline(always)]
    pub(super) fn tcp_state(&self) -> Option<TcpState> {
        if let Protocol::Tcp(connection) = &self.protocol { Some(connection.state) } else { None }
    }

    /// Whether both ends have shown that they take part.
    pub(super) fn is_confirmed(&self) -> bool {
        self.replied && self.tcp_state().is_none_or(|state| state == TcpState::Established)
    }

    #[inline(always)]
    fn deadline(&self, now: u64, rules: &Rules) -> u64 {
        now.saturating_add(match &self.protocol {
            Protocol::Tcp(connection) => match connection.state {
                TcpState::Established if self.replied && connection.is_unsettled() => {
                    rules.unsettled
                }
                TcpState::Established if self.replied => rules.established,
                TcpState::Close => rules.reset,
                state if state > TcpState::Established => rules.closing,
                _ => rules.opening,
            },
            Protocol::Udp { opened }
                if self.replied && now.saturating_sub(*opened) > UDP_STREAM_AGE =>
            {
                rules.udp_stream
            }
            Protocol::Udp { .. } => rules.udp,
            Protocol::Query => rules.icmp,
            Protocol::Other => rules.other,
        })
    }
}
