//! The table of TCP connections.

mod connection;
mod segment;

use std::time::Duration;

pub use connection::TcpState;
pub use segment::Segment;

use super::DEFAULT_CAPACITY;
use crate::packet::Flow;
use crate::program::nanos;
use crate::{Program, Stamp, Table};
use connection::{Connection, Outcome};
use segment::Kind;

/// The entries of each table that a tick looks at.
const SWEEP: usize = 4096;

/// Settings of [`Conntrack`]. A timeout runs from the connection's last accepted segment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConntrackConfig {
    /// Track a connection whose handshake was missed, without checking its numbers. Default on.
    pub pick_up: bool,
    /// The timeout before both sides are established. Default 2 min.
    pub opening_timeout: Duration,
    /// The timeout while established. Default 5 days.
    pub established_timeout: Duration,
    /// The timeout after a FIN. Default 2 min.
    pub closing_timeout: Duration,
    /// The timeout after a reset. Default 10 s.
    pub reset_timeout: Duration,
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
            capacity: DEFAULT_CAPACITY,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Timeouts {
    opening: u64,
    established: u64,
    closing: u64,
    reset: u64,
}

impl Timeouts {
    #[inline]
    fn deadline(&self, connection: &Connection, now: u64) -> u64 {
        now.saturating_add(match connection.state {
            _ if connection.is_confirmed() => self.established,
            TcpState::Close => self.reset,
            state if state > TcpState::Established => self.closing,
            _ => self.opening,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Tracked {
    connection: Connection,
    deadline: u64,
}

impl Tracked {
    /// Whether a segment belongs to this connection, and not to a later one with the same ports.
    #[inline]
    fn covers(&self, kind: Kind, now: u64) -> bool {
        now < self.deadline && !(kind == Kind::Syn && self.connection.is_finished())
    }

    #[inline]
    fn follow(&mut self, arrival: &Arrival, timeouts: &Timeouts) -> Option<TcpState> {
        match self.connection.follow(arrival.segment, arrival.kind, arrival.from) {
            Outcome::Accepted => self.deadline = timeouts.deadline(&self.connection, arrival.now),
            Outcome::Ignored => {}
            Outcome::Invalid => return None,
        }
        Some(self.connection.state)
    }
}

struct Arrival<'a> {
    segment: &'a Segment,
    kind: Kind,
    /// 0 if the segment flows in the direction of its connection's key, and 1 if against it.
    from: usize,
    now: u64,
}

/// A TCP connection tracker, with sequence checks and timeouts. Its verdict is the connection's
/// state after the segment, or `None` if the segment is invalid.
///
/// Only unfragmented TCP has events. The control event forgets the connection of a flow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Conntrack {
    pick_up: bool,
    timeouts: Timeouts,
    /// Apart from `confirmed`, so that a flood of SYNs evicts no working connection.
    tentative: Table<Flow, Tracked>,
    confirmed: Table<Flow, Tracked>,
}

/// The key of both directions of `flow`, and which of the two `flow` is.
#[inline(always)]
fn key_of(flow: Flow) -> (Flow, usize) {
    let ascending =
        (flow.source.bits(), flow.source_port) <= (flow.destination.bits(), flow.destination_port);
    if ascending { (flow, 0) } else { (flow.reversed(), 1) }
}

impl Conntrack {
    /// A tracker that knows no connection.
    pub fn new(config: &ConntrackConfig) -> Self {
        let table = || Table::new(config.capacity, Duration::MAX);
        let timeouts = Timeouts {
            opening: nanos(config.opening_timeout),
            established: nanos(config.established_timeout),
            closing: nanos(config.closing_timeout),
            reset: nanos(config.reset_timeout),
        };
        Self { pick_up: config.pick_up, timeouts, tentative: table(), confirmed: table() }
    }

    /// Each connection's flow from its client, and its state.
    pub fn connections(&self) -> impl Iterator<Item = (Flow, TcpState)> {
        self.confirmed.iter().chain(self.tentative.iter()).map(
            |(key, Tracked { connection, .. })| {
                (if connection.client == 0 { *key } else { key.reversed() }, connection.state)
            },
        )
    }

    /// The number of connections remembered.
    pub fn tracked(&self) -> usize {
        self.tentative.len() + self.confirmed.len()
    }

    fn follow_tentative(&mut self, key: Flow, arrival: &Arrival) -> Option<TcpState> {
        let &Arrival { segment, kind, from, now } = arrival;
        if let Some(tracked) = self.tentative.touch(&key, now).filter(|it| it.covers(kind, now)) {
            let state = tracked.follow(arrival, &self.timeouts);
            if tracked.connection.is_confirmed() {
                let tracked = self.tentative.remove(&key)?;
                self.confirmed.entry(key, now, || tracked);
            }
            return state;
        }
        self.forget(&key);
        let connection = Connection::open(segment, kind, from, self.pick_up)?;
        let deadline = self.timeouts.deadline(&connection, now);
        Some(self.tentative.entry(key, now, || Tracked { connection, deadline }).connection.state)
    }

    fn forget(&mut self, key: &Flow) {
        self.tentative.remove(key);
        self.confirmed.remove(key);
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

    #[inline(always)]
    fn apply(&mut self, segment: &Segment, stamp: Stamp) -> Option<TcpState> {
        let (key, from) = key_of(segment.flow);
        let (kind, now) = (segment.kind()?, stamp.time());
        let arrival = Arrival { segment, kind, from, now };
        match self.confirmed.touch(&key, now) {
            Some(tracked) if tracked.covers(kind, now) => tracked.follow(&arrival, &self.timeouts),
            _ => self.follow_tentative(key, &arrival),
        }
    }

    fn tick(&mut self, stamp: Stamp) {
        for table in [&mut self.tentative, &mut self.confirmed] {
            table.sweep(SWEEP, |_, tracked| stamp.time() < tracked.deadline);
        }
    }

    fn control(&mut self, flow: &Flow, _stamp: Stamp) {
        self.forget(&key_of(*flow).0);
    }
}
