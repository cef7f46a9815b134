//! The table of connections, and what it tells a firewall.

use std::borrow::Borrow;
use std::time::Duration;

use super::config::ConntrackConfig;
use super::connection::{Heard, Outcome, TcpState};
use super::entry::{Arrival, Entry, Rules};
use super::observation::{Observation, Role};
use super::segment::Segment;
use crate::packet::{Flow, with_packet};
use crate::{Expiring, FlowTable, Program, Stamp};

/// Which way a packet goes within its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// As the connection's first packet did.
    Original,
    /// Towards the sender of the first packet.
    Reply,
}

impl Direction {
    #[inline(always)]
    fn reply_if(condition: bool) -> Self {
        if condition { Self::Reply } else { Self::Original }
    }
}

/// What a packet is to a [`Tracker`]. The names are those of Linux's `ct state`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tracked {
    /// It opens a connection, or follows the first packet of one that has had no reply.
    New,
    /// It is a reply, or belongs to a connection that has had one.
    Established(Direction),
    /// It is an ICMP error about a packet of a connection.
    Related(Direction),
    /// It is IPv6's neighbour discovery or multicast listener discovery, which have no connections.
    Untracked,
    /// It would be new, but the caller did not admit it.
    Refused,
    /// It is malformed, or neither fits a connection nor can open one.
    Invalid,
}

impl Tracked {
    /// Whether the packet is neither refused nor invalid.
    #[inline]
    pub fn passes(self) -> bool {
        !matches!(self, Self::Refused | Self::Invalid)
    }
}

/// A firewall's connection tracker, for every protocol.
///
/// It follows TCP as [`Conntrack`](super::Conntrack) does, UDP by its ports, ICMP queries by their
/// identifiers, and other protocols by their addresses. It verifies no checksum. Use it within a
/// handler or a [`Program`] of your own. As a program itself it admits every new connection, and its
/// control event forgets the connection of a flow.
///
/// ```
/// use ixy_packet::Packet;
/// use ixy_scr::programs::{Direction, Observation, Tracked, Tracker};
///
/// # let udp = |source, destination, ports: [u16; 2]| {
/// #     let mut frame = Vec::new();
/// #     etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(source, destination, 64)
/// #         .udp(ports[0], ports[1]).write(&mut frame, &[]).unwrap();
/// #     frame
/// # };
/// let question = udp([10, 0, 0, 2], [192, 0, 2, 9], [5000, 53]);
/// let answer = udp([192, 0, 2, 9], [10, 0, 0, 2], [53, 5000]);
///
/// let mut tracker = Tracker::default();
/// let mut filter = |frame: &[u8]| {
///     let seen = Observation::of(&Packet::parse(frame).unwrap()).unwrap();
///     tracker.track(&seen, 0, || seen.flow().destination_port == 53)
/// };
/// assert_eq!(filter(&answer), Tracked::Refused);
/// assert_eq!(filter(&question), Tracked::New);
/// assert_eq!(filter(&answer), Tracked::Established(Direction::Reply));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tracker {
    rules: Rules,
    /// Apart from `confirmed`, so that a flood of first packets evicts no working connection.
    tentative: FlowTable<Flow, Entry>,
    confirmed: FlowTable<Flow, Entry>,
}

/// What a packet is, and for TCP that passes, the connection's state after it.
type Finding = (Tracked, Option<TcpState>);

/// The key of both directions of `flow`, and whether it is the reverse of `flow`.
#[inline(always)]
fn key_of(flow: Flow, role: Role) -> (Flow, bool) {
    let is_reversed = match role {
        Role::Query => false,
        Role::Answer => true,
        _ => {
            (flow.source.bits(), flow.source_port)
                > (flow.destination.bits(), flow.destination_port)
        }
    };
    (if is_reversed { flow.reversed() } else { flow }, is_reversed)
}

/// `None` if the packet belongs to a later connection with the same ports.
#[inline(always)]
fn follow(tracked: &mut Expiring<Entry>, packet: Arrival, rules: &Rules) -> Option<Finding> {
    let outcome = Entry::follow(tracked, packet, rules);
    match outcome {
        Outcome::Invalid => return Some((Tracked::Invalid, None)),
        Outcome::Reopened => return None,
        Outcome::Ended => tracked.expires = packet.now,
        Outcome::Accepted | Outcome::Ignored => {}
    }
    let entry = &tracked.value;
    let direction = Direction::reply_if(packet.is_reversed != entry.is_reversed);
    let state = if entry.replied { Tracked::Established(direction) } else { Tracked::New };
    Some((state, entry.tcp_state()))
}

impl Tracker {
    /// A tracker that knows no connection.
    pub fn new(config: &ConntrackConfig) -> Self {
        let table = || FlowTable::new(config.capacity, Duration::MAX);
        Self { rules: Rules::new(config), tentative: table(), confirmed: table() }
    }

    /// Tells what a packet is, and follows its connection. `now` is in nanoseconds.
    ///
    /// `admit` is asked only about a packet that would be [`New`](Tracked::New). If it says no, the
    /// packet leaves no trace, so nothing can pass as a reply to it.
    #[inline(always)]
    pub fn track(&mut self, seen: &Observation, now: u64, admit: impl FnMut() -> bool) -> Tracked {
        let (key, is_reversed) = key_of(seen.flow, seen.role);
        let packet =
            Arrival { tcp: Heard { fields: &seen.tcp, options: &seen.options }, is_reversed, now };
        match seen.role {
            Role::Untracked => Tracked::Untracked,
            Role::Invalid => Tracked::Invalid,
            _ if seen.is_error => self.relate(&key, packet),
            role => self.follow(&key, packet, role != Role::Answer, admit).0,
        }
    }

    /// Starts to fetch the connections of a batch from memory, as [`FlowTable::prefetch`] does.
    #[inline]
    pub fn prefetch_for(
        &self,
        batch: impl IntoIterator<Item: Borrow<Observation>, IntoIter: Clone>,
    ) {
        self.prefetch_keys(
            batch.into_iter().map(|it| key_of(it.borrow().flow, it.borrow().role).0),
        );
    }

    /// Frees the places of connections that have expired. Call it on every tick.
    pub fn expire(&mut self, now: u64) {
        self.tentative.expire(now);
        self.confirmed.expire(now);
    }

    /// The number of connections remembered.
    pub fn tracked(&self) -> usize {
        self.entries().count()
    }

    #[inline(always)]
    pub(super) fn track_segment(&mut self, segment: &Segment, now: u64) -> Option<TcpState> {
        let (key, is_reversed) = key_of(segment.flow, Role::Plain);
        let options = segment.options();
        let tcp = Heard { fields: &segment.tcp, options: &options };
        self.follow(&key, Arrival { tcp, is_reversed, now }, true, || true).1
    }

    #[inline]
    pub(super) fn prefetch_segments(&self, segments: &[Segment]) {
        self.prefetch_keys(segments.iter().map(|segment| key_of(segment.flow, Role::Plain).0));
    }

    /// Each TCP connection's flow from its client, and its state.
    pub(super) fn tcp_connections(&self) -> impl Iterator<Item = (Flow, TcpState)> {
        self.entries().filter_map(|(key, entry)| {
            Some((if entry.is_reversed { key.reversed() } else { *key }, entry.tcp_state()?))
        })
    }

    fn entries(&self) -> impl Iterator<Item = (&Flow, &Entry)> {
        self.confirmed.iter().chain(self.tentative.iter())
    }

    #[inline(always)]
    fn prefetch_keys(&self, keys: impl Iterator<Item = Flow> + Clone) {
        self.confirmed.prefetch(keys.clone());
        self.tentative.prefetch(keys);
    }

    #[inline(always)]
    fn follow(
        &mut self,
        key: &Flow,
        packet: Arrival,
        may_open: bool,
        mut admit: impl FnMut() -> bool,
    ) -> Finding {
        if let Some(tracked) = self.confirmed.get_mut(key, packet.now)
            && let Some(finding) = follow(tracked, packet, &self.rules)
        {
            return finding;
        }
        self.follow_tentative(key, packet, may_open, &mut admit)
    }

    #[inline(never)]
    fn follow_tentative(
        &mut self,
        key: &Flow,
        packet: Arrival,
        may_open: bool,
        admit: &mut dyn FnMut() -> bool,
    ) -> Finding {
        if let Some(tracked) = self.tentative.get_mut(key, packet.now) {
            let is_new = !tracked.value.replied && packet.is_reversed == tracked.value.is_reversed;
            if is_new && !admit() {
                return (Tracked::Refused, None);
            }
            if let Some(finding) = follow(tracked, packet, &self.rules) {
                let expires = tracked.expires;
                if (tracked.value.is_confirmed() || expires <= packet.now)
                    && let Some(entry) = self.tentative.remove(key).filter(Entry::is_confirmed)
                {
                    self.confirmed.insert(*key, entry, packet.now, expires);
                }
                return finding;
            }
        }
        let opened = Entry::open(key.protocol, packet, &self.rules).filter(|_| may_open);
        let Some(Expiring { value, expires }) = opened else { return (Tracked::Invalid, None) };
        if !admit() {
            return (Tracked::Refused, None);
        }
        let state = value.tcp_state();
        self.confirmed.remove(key);
        self.tentative.insert(*key, value, packet.now, expires);
        (Tracked::New, state)
    }

    /// An error neither keeps its connection alive nor ends it.
    fn relate(&self, key: &Flow, quoted: Arrival) -> Tracked {
        let entry =
            self.confirmed.peek(key, quoted.now).or_else(|| self.tentative.peek(key, quoted.now));
        entry.map_or(Tracked::Invalid, |entry| {
            Tracked::Related(Direction::reply_if(quoted.is_reversed == entry.is_reversed))
        })
    }
}

impl Default for Tracker {
    fn default() -> Self {
        Self::new(&ConntrackConfig::default())
    }
}

impl Program for Tracker {
    type Event = Observation;
    type Verdict = Tracked;
    type Control = Flow;

    #[inline(always)]
    fn event(frame: &[u8], _port: usize) -> Option<Observation> {
        with_packet(frame, Observation::of)
    }

    #[inline]
    fn prefetch(&self, batch: &[Observation]) {
        self.prefetch_for(batch);
    }

    #[inline(always)]
    fn apply(&mut self, seen: &Observation, stamp: Stamp) -> Tracked {
        self.track(seen, stamp.time(), || true)
    }

    fn tick(&mut self, stamp: Stamp) {
        self.expire(stamp.time());
    }

    fn control(&mut self, flow: &Flow, _stamp: Stamp) {
        let (key, _) = key_of(*flow, Role::Plain);
        self.tentative.remove(&key);
        self.confirmed.remove(&key);
    }
}
