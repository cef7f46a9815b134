//! Which back end each connection has.
//!
//! Any worker may get any packet, so all share one table, in shards with a lock each. A worker takes
//! each lock once for a batch. There are few shards, so that a batch has many packets in each, whose
//! cache misses overlap.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ixy_nf::FlowTable;
use ixy_nf::scr::packet::Flow;

use super::Edition;
use super::backends::Backend;
use super::request::{Request, Stage};

/// How long a TCP connection that is opening or closing may be silent.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(30);
/// Large enough for the shards to fill evenly.
const SMALLEST_SHARD: usize = 1024;

/// With its key and its deadline, this is one cache line.
struct Connection {
    backend: Backend,
    stage: Stage,
    /// The number of the newest edition that is known to have the back end.
    edition: u64,
}

/// A cache line or two of its own for each lock.
#[repr(align(128))]
struct Shard(Mutex<FlowTable<Flow, Connection>>);

pub struct Connections {
    shards: Vec<Shard>,
    /// Secret, so that no sender can aim at one shard.
    salt: u64,
    idle_timeout: Duration,
}

impl Connections {
    pub fn new(workers: usize, capacity: usize, idle_timeout: Duration) -> Self {
        let count = (capacity / SMALLEST_SHARD).clamp(1, 2 * workers - 1);
        let shard =
            |index| Shard(Mutex::new(FlowTable::new((capacity + index) / count, idle_timeout)));
        let salt = RandomState::new().hash_one(()) | 1;
        Self { shards: (0..count).map(shard).collect(), salt, idle_timeout }
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    #[inline(always)]
    pub fn shard_of(&self, flow: &Flow) -> usize {
        if self.shards.len() == 1 {
            return 0;
        }
        let client = match flow.source.ip() {
            IpAddr::V4(address) => u64::from(address.to_bits()),
            IpAddr::V6(address) => (address.to_bits() >> 64 ^ address.to_bits()) as u64,
        };
        let hash = (client ^ u64::from(flow.source_port) << 32).wrapping_mul(self.salt) >> 32;
        ((hash * self.shards.len() as u64) >> 32) as usize
    }

    /// One shard at the time `now`.
    pub(super) fn lock(&self, shard: usize, now: Duration) -> Locked<'_> {
        let nanos = |time: Duration| time.as_nanos() as u64;
        Locked {
            table: self.shards[shard].0.lock().unwrap_or_else(PoisonError::into_inner),
            now: nanos(now),
            idle_deadline: nanos(now + self.idle_timeout),
            brief_deadline: nanos(now + self.idle_timeout.min(BRIEF_TIMEOUT)),
        }
    }
}

pub(super) struct Locked<'a> {
    table: MutexGuard<'a, FlowTable<Flow, Connection>>,
    now: u64,
    idle_deadline: u64,
    brief_deadline: u64,
}

impl Locked<'_> {
    #[inline]
    pub fn prefetch<'a>(&self, requests: impl Iterator<Item = &'a Request>) {
        self.table.prefetch(requests.map(|request| &request.flow));
    }

    /// The back end for a client's packet; `None` if it needs a new one and all are draining.
    /// `count` is told the name of anything that the report counts.
    #[inline(always)]
    pub fn assign(
        &mut self,
        request: &Request,
        edition: &Edition,
        count: impl FnOnce(&'static str),
    ) -> Option<Backend> {
        let mut counter = "connections";
        if let Some(known) = self.table.get_mut(&request.flow, self.now)
            && (known.value.stage, request.stage) != (Stage::Closing, Stage::Opening)
        {
            let connection = &mut known.value;
            if connection.follow(edition) {
                // Packets overtake each other, so a connection never goes back a stage.
                if request.stage == Stage::Closing || connection.stage == Stage::Opening {
                    connection.stage = request.stage;
                }
                let is_open = connection.stage == Stage::Open;
                known.expires = if is_open { self.idle_deadline } else { self.brief_deadline };
                return Some(connection.backend);
            }
            counter = "moved_connections";
        }
        let (backend, is_tracked) = self.open(request, edition)?;
        count(if is_tracked { counter } else { "untracked_packets" });
        Some(backend)
    }

    /// Chooses a back end, and tells whether there was room to remember it.
    #[inline(never)]
    fn open(
        &mut self,
        &Request { flow, stage }: &Request,
        edition: &Edition,
    ) -> Option<(Backend, bool)> {
        self.table.remove(&flow);
        let backend = edition.backends.choose(&flow)?;
        // Evicting would let a flood of new connections break the open ones.
        let has_room = self.table.make_room(self.now);
        if has_room {
            let expires =
                if stage == Stage::Open { self.idle_deadline } else { self.brief_deadline };
            let connection = Connection { backend, stage, edition: edition.number };
            self.table.insert(flow, connection, self.now, expires);
        }
        Some((backend, has_room))
    }

    /// The back end of a connection, which is neither made nor kept alive by this.
    pub fn peek(&self, flow: &Flow) -> Option<Backend> {
        self.table.peek(flow, self.now).map(|connection| connection.backend)
    }

    pub fn expire(&mut self) {
        self.table.expire(self.now);
    }
}

impl Connection {
    /// Whether the back end is still there. A worker whose edition is older than the connection's
    /// may not have heard of it yet, and must not take it for removed.
    #[inline(always)]
    fn follow(&mut self, edition: &Edition) -> bool {
        if edition.number > self.edition {
            std::hint::cold_path();
            let Some(backend) = edition.backends.find(self.backend.mac) else { return false };
            (self.backend, self.edition) = (backend, edition.number);
        }
        true
    }
}
