//! Which back end each connection has.
//!
//! Any worker may get any packet, so there is one table, in shards with a lock each. Replicas
//! would not do: the choice depends on the set of back ends, which workers learn at different times.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ixy_nf::scr::Table;
use ixy_nf::scr::packet::Flow;

use super::Edition;
use super::backends::Backend;
use super::packet::{Stage, hash};

/// How long a TCP connection that is opening or closing may be silent.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_SHARDS: usize = 256;
/// Large enough for the shards to fill evenly.
const SMALLEST_SHARD: usize = 1024;
/// Entries that each new connection checks for expiry.
const SWEEP: usize = 4;

struct Connection {
    backend: Backend,
    /// The number of the newest edition that is known to have the back end.
    edition: u64,
    stage: Stage,
    expires: Duration,
}

/// How a packet has come by its back end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Remembered,
    New,
    /// Its back end has been removed.
    Moved,
    /// The table is full, so the hash alone has decided.
    Untracked,
}

/// A cache line or two of its own for each lock.
#[repr(align(128))]
struct Shard(Mutex<Table<Flow, Connection>>);

pub struct Connections {
    shards: Vec<Shard>,
    shard_capacity: usize,
    idle_timeout: Duration,
}

impl Connections {
    pub fn new(capacity: usize, idle_timeout: Duration) -> Self {
        let count = (capacity / SMALLEST_SHARD).clamp(1, MOST_SHARDS);
        let shard_capacity = capacity / count;
        // Entries have deadlines of their own, so the table's clock stays at 0.
        let shard = |_| Shard(Mutex::new(Table::new(shard_capacity, idle_timeout)));
        Self { shards: (0..count).map(shard).collect(), shard_capacity, idle_timeout }
    }

    /// The back end for a client's packet; `None` if it needs a new one and all are draining.
    pub(super) fn assign(
        &self,
        (flow, stage): (Flow, Stage),
        edition: &Edition,
        now: Duration,
    ) -> Option<(Backend, Choice)> {
        let mut table = self.shard(&flow);
        let mut choice = Choice::New;
        if let Some(connection) = table.touch(&flow, 0) {
            let is_reopened = (connection.stage, stage) == (Stage::Closing, Stage::Opening);
            if now < connection.expires && !is_reopened {
                if connection.follow(edition) {
                    // Packets overtake each other, so a connection never goes back a stage.
                    if stage == Stage::Closing || connection.stage == Stage::Opening {
                        connection.stage = stage;
                    }
                    connection.expires = now + self.timeout(connection.stage);
                    return Some((connection.backend, Choice::Remembered));
                }
                choice = Choice::Moved;
            }
            table.remove(&flow);
        }
        let backend = edition.backends.choose(&flow)?;
        table.sweep(SWEEP, |_, connection| now < connection.expires);
        // Evicting would let a flood of new connections break the open ones.
        if table.len() >= self.shard_capacity {
            return Some((backend, Choice::Untracked));
        }
        let expires = now + self.timeout(stage);
        table.entry(flow, 0, || Connection { backend, edition: edition.number, stage, expires });
        Some((backend, choice))
    }

    /// The back end of a connection, which is neither made nor kept alive by this.
    pub fn peek(&self, flow: &Flow, now: Duration) -> Option<Backend> {
        self.shard(flow).peek(flow).filter(|it| now < it.expires).map(|it| it.backend)
    }

    fn timeout(&self, stage: Stage) -> Duration {
        if stage == Stage::Open { self.idle_timeout } else { self.idle_timeout.min(BRIEF_TIMEOUT) }
    }

    fn shard(&self, flow: &Flow) -> MutexGuard<'_, Table<Flow, Connection>> {
        let shard = &self.shards[hash(flow) as usize % self.shards.len()];
        shard.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    /// Whether the back end is still there. A worker whose edition is older than the connection's
    /// may not have heard of it yet, and must not take it for removed.
    fn follow(&mut self, edition: &Edition) -> bool {
        if edition.number > self.edition {
            let Some(backend) = edition.backends.find(self.backend.mac) else { return false };
            (self.backend, self.edition) = (backend, edition.number);
        }
        true
    }
}
