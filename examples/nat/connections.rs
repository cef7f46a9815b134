//! The TCP connections through one public port, followed as far as its timeout needs (RFC 7857,
//! section 2). No segment is refused here.

use std::net::SocketAddrV4;

use ixy_nf::packet::tcp_flags::{ACK, FIN, RST, SYN};

use super::INSIDE;

/// An endpoint with more established connections than this keeps its port until it falls silent.
const MOST_CONNECTIONS: usize = 16;

/// What a port is used for. It is in the highest phase of any of its connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Only stragglers can follow, so the port may go to another endpoint if there is no free one.
    Closed,
    /// TCP that is opening or closing.
    Transitory,
    Established,
    /// UDP or ping, which have no connections.
    Datagrams,
}

#[derive(Clone, Copy)]
pub struct Segment {
    /// The connection's outside end.
    pub remote: SocketAddrV4,
    /// The side that has sent it.
    pub side: usize,
    pub flags: u8,
}

#[derive(Clone)]
struct Connection {
    remote: SocketAddrV4,
    last_seen: u64,
    /// By side.
    has_spoken: [bool; 2],
    has_finished: [bool; 2],
    /// The side that owes the last acknowledgement.
    first_to_finish: Option<u8>,
    is_acknowledged: bool,
    reset_by: Option<u8>,
}

impl Connection {
    fn new(remote: SocketAddrV4) -> Self {
        Self {
            remote,
            last_seen: 0,
            has_spoken: [false; 2],
            has_finished: [false; 2],
            first_to_finish: None,
            is_acknowledged: false,
            reset_by: None,
        }
    }

    fn phase(&self) -> Phase {
        if self.is_acknowledged || self.reset_by.is_some() {
            Phase::Closed
        } else if self.has_spoken == [true; 2] && self.has_finished != [true; 2] {
            Phase::Established
        } else {
            Phase::Transitory
        }
    }

    fn follow(&mut self, Segment { remote, side, flags }: Segment) {
        let sender = Some(side as u8);
        if flags & RST != 0 {
            self.reset_by = self.reset_by.or(sender);
            return;
        }
        let is_over = self.reset_by.is_some() || self.has_finished == [true; 2];
        if flags & (SYN | ACK) == SYN && is_over {
            *self = Self::new(remote);
        }
        // A side that goes on talking did not send that reset. Its peer's segments may just be late.
        if self.reset_by == sender {
            self.reset_by = None;
        }
        self.has_spoken[side] = true;
        if flags & FIN != 0 {
            self.has_finished[side] = true;
            self.first_to_finish = self.first_to_finish.or(sender);
        } else if self.has_finished == [true; 2] && self.first_to_finish == sender {
            self.is_acknowledged = true;
        }
    }
}

#[derive(Clone, Default)]
pub struct Connections {
    known: Vec<Connection>,
    has_overflowed: bool,
}

impl Connections {
    /// Returns the port's phase after a segment, or `None` for a stray one from outside. Connections
    /// that are not established are forgotten after `timeout`.
    pub fn follow(&mut self, segment: Segment, now: u64, timeout: u64) -> Option<Phase> {
        self.known.retain(|it| it.phase() == Phase::Established || now < it.last_seen + timeout);
        let mut place = self.known.iter().position(|it| it.remote == segment.remote);
        if place.is_none() {
            if segment.side != INSIDE && segment.flags & (SYN | RST) != SYN {
                return None;
            }
            place = self.add(segment.remote);
        }
        if let Some(place) = place {
            self.known[place].follow(segment);
            self.known[place].last_seen = now;
        }
        let phase = self.known.iter().map(Connection::phase).max();
        if self.has_overflowed { Some(Phase::Established) } else { phase }
    }

    fn add(&mut self, remote: SocketAddrV4) -> Option<usize> {
        if self.known.len() < MOST_CONNECTIONS {
            // Nearly every port has just one.
            self.known.reserve_exact(1);
            self.known.push(Connection::new(remote));
            return Some(self.known.len() - 1);
        }
        let places = self.known.iter_mut().enumerate();
        let (place, weakest) = places.min_by_key(|(_, it)| (it.phase(), it.last_seen))?;
        if weakest.phase() == Phase::Established {
            self.has_overflowed = true;
            return None;
        }
        *weakest = Connection::new(remote);
        Some(place)
    }
}
