//! The pool of public ports: who has each, and until when.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use ixy_nf::packet::protocol::TCP;
use ixy_nf::packet::tcp_flags::{FIN, RST, SYN};
use ixy_nf::scr::{self, Stamp};

use super::connections::{Connections, Phase, Segment};
use super::state::Endpoint;

/// For TCP that is opening or closing (RFC 5382, REQ-5).
const TRANSITORY_TIMEOUT: Duration = Duration::from_secs(240);
/// The ports that one tick looks at, so that traffic never waits long.
const SWEEP: usize = 4096;

/// How long a lease outlasts its last packet.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// For UDP and ping.
    pub datagrams: Duration,
    /// For established TCP.
    pub tcp: Duration,
}

impl Default for Timeouts {
    /// What RFC 4787 and RFC 5382 ask for, each in its REQ-5.
    fn default() -> Self {
        Self { datagrams: Duration::from_secs(300), tcp: Duration::from_secs(2 * 3600 + 4 * 60) }
    }
}

/// All that an ordinary packet needs of a port, in a quarter of a cache line.
#[derive(Clone, Copy)]
struct Lease {
    expires: u64,
    address: [u8; 4],
    port: u16,
    protocol: u8,
    /// `None` while the port is free.
    phase: Option<Phase>,
}

impl Lease {
    const FREE: Self = Self { expires: 0, address: [0; 4], port: 0, protocol: 0, phase: None };

    #[inline(always)]
    fn holder(&self) -> Endpoint {
        Endpoint { address: self.address.into(), port: self.port, protocol: self.protocol }
    }
}

#[derive(Clone)]
pub struct Leases {
    first_port: u16,
    /// These three have an element for each port of the pool.
    leases: Vec<Lease>,
    connections: Vec<Connections>,
    is_in_closed: Vec<bool>,
    free: Vec<u16>,
    /// The ports whose connections have all closed, oldest first. Some may have opened again.
    closed: VecDeque<u16>,
    /// In nanoseconds.
    datagram_timeout: u64,
    established_timeout: u64,
    transitory_timeout: u64,
    sweep_at: usize,
}

impl Leases {
    pub fn new(pool: RangeInclusive<u16>, timeouts: Timeouts) -> Self {
        let nanos = |time: Duration| time.as_nanos().min((u64::MAX / 2).into()) as u64;
        Self {
            first_port: *pool.start(),
            leases: vec![Lease::FREE; pool.len()],
            connections: vec![Connections::default(); pool.len()],
            is_in_closed: vec![false; pool.len()],
            free: pool.collect(),
            closed: VecDeque::new(),
            datagram_timeout: nanos(timeouts.datagrams),
            established_timeout: nanos(timeouts.tcp),
            transitory_timeout: nanos(timeouts.tcp.min(TRANSITORY_TIMEOUT)),
            sweep_at: 0,
        }
    }

    pub fn leased_and_free(&self) -> (usize, usize) {
        (self.leases.len() - self.free.len(), self.free.len())
    }

    /// A port outside the pool gets a place beyond the last.
    #[inline(always)]
    fn place(&self, port: u16) -> usize {
        port.wrapping_sub(self.first_port).into()
    }

    #[inline(always)]
    pub fn prefetch(&self, port: u16) {
        self.leases.get(self.place(port)).into_iter().for_each(scr::prefetch);
    }

    #[inline(always)]
    pub fn holder(&self, protocol: u8, port: u16, now: u64) -> Option<Endpoint> {
        let lease = self.leases.get(self.place(port))?;
        (lease.protocol == protocol && now < lease.expires).then(|| lease.holder())
    }

    /// Leases a port that nobody can predict. If none is free, it takes the one that has been
    /// closed longest, and also returns who had that.
    pub fn grant(&mut self, to: Endpoint, stamp: Stamp) -> Option<(u16, Option<Endpoint>)> {
        let last_holder = if self.free.is_empty() { Some(self.end_oldest_closed()?) } else { None };
        let port = self.free.swap_remove(stamp.random() as usize % self.free.len());
        let (phase, place) = (
            if to.protocol == TCP { Phase::Transitory } else { Phase::Datagrams },
            self.place(port),
        );
        self.leases[place] = Lease {
            expires: stamp.time() + self.timeout(phase),
            address: to.address.octets(),
            port: to.port,
            protocol: to.protocol,
            phase: Some(phase),
        };
        Some((port, last_holder))
    }

    fn end_oldest_closed(&mut self) -> Option<Endpoint> {
        loop {
            let port = self.closed.pop_front()?;
            let place = self.place(port);
            self.is_in_closed[place] = false;
            if self.leases[place].phase == Some(Phase::Closed) {
                return Some(self.end(port));
            }
        }
    }

    /// Notes a packet through a leased or forwarded port.
    #[inline(always)]
    pub fn renew(&mut self, port: u16, segment: Segment, now: u64) {
        let place = self.place(port);
        let Some(lease) = self.leases.get_mut(place) else { return };
        match lease.phase {
            Some(Phase::Established) if segment.flags & (SYN | FIN | RST) == 0 => {
                lease.expires = now + self.established_timeout;
            }
            Some(Phase::Datagrams) => lease.expires = now + self.datagram_timeout,
            _ => self.follow_tcp(port, segment, now),
        }
    }

    #[inline(never)]
    fn follow_tcp(&mut self, port: u16, segment: Segment, now: u64) {
        let place = self.place(port);
        let Some(phase) = self.connections[place].follow(segment, now, self.transitory_timeout)
        else {
            return;
        };
        self.leases[place].expires = now + self.timeout(phase);
        self.leases[place].phase = Some(phase);
        if phase == Phase::Closed && !std::mem::replace(&mut self.is_in_closed[place], true) {
            self.closed.push_back(port);
        }
    }

    fn timeout(&self, phase: Phase) -> u64 {
        match phase {
            Phase::Datagrams => self.datagram_timeout,
            Phase::Established => self.established_timeout,
            Phase::Transitory | Phase::Closed => self.transitory_timeout,
        }
    }

    /// Frees a leased port, and returns who had it.
    pub fn end(&mut self, port: u16) -> Endpoint {
        let place = self.place(port);
        self.connections[place] = Connections::default();
        self.free.push(port);
        std::mem::replace(&mut self.leases[place], Lease::FREE).holder()
    }

    /// Looks at the next part of the pool, and tells `ended` who has lost a port.
    pub fn expire(&mut self, now: u64, mut ended: impl FnMut(Endpoint)) {
        let end = self.leases.len().min(self.sweep_at + SWEEP);
        for place in self.sweep_at..end {
            if self.leases[place].phase.is_some() && now >= self.leases[place].expires {
                ended(self.end(self.first_port + place as u16));
            }
        }
        self.sweep_at = end % self.leases.len();
    }
}
