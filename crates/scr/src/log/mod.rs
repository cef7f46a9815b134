//! Sequencing by claim id: no hardware, only the ids that receive queues give their packets.
//!
//! A worker claims the ids `a..b` of a queue and hands the frames to its [`Replica`]. That
//! publishes their events in a shared log with one compare-and-swap, replays what its peers
//! published before, and gives the verdicts. Events apply in one order over all queues, in which
//! each queue's claims stand in id order, however the workers race.
//!
//! - **Every claim must be processed, also one with no frames.** A missing claim is a hole. Those
//!   behind it wait for [`Config::patience`] and then void it.
//! - A replica that sleeps through a lap of the log is put out, and its peers keep a checkpoint for
//!   it, at the price of one clone of the state per lap. It rejoins on its next call.
//! - A [`Controller`] sends control events through the same log, and takes snapshots.
//!
//! The [crate's front page](crate) has an example.

mod controller;
mod entry;
#[cfg(all(test, loom))]
mod loom;
mod replay;
mod replica;
mod store;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use controller::Controller;
pub use replica::Replica;

use crate::digest::Digests;
use crate::roster::Roster;
use crate::sync::atomic::AtomicBool;
use crate::{Config, Error, Program};
use replay::Replay;
use store::Store;

/// The ids that a worker took from one receive queue. A queue's claims tile its ids, which wrap.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    queue: usize,
    port: usize,
    ids: Range<u64>,
}

impl Claim {
    /// A claim on port 0. `queue` is an index into [`Config::first_ids`].
    pub fn new(queue: usize, ids: Range<u64>) -> Self {
        Self { queue, port: 0, ids }
    }

    /// Sets the port that [`Program::event`] is told.
    #[must_use]
    pub fn on_port(self, port: usize) -> Self {
        Self { port, ..self }
    }
}

struct Shared<P> {
    store: Store,
    roster: Roster<Replay<P>>,
    digests: Digests,
    /// A controller waits for a usable checkpoint.
    checkpoint_wanted: AtomicBool,
    patience: Duration,
}

/// Makes one replica of `program` for each of `workers` (1 to 128), and their controller.
pub fn replicate<P: Program>(
    program: P,
    workers: usize,
    config: &Config,
) -> Result<(Vec<Replica<P>>, Controller<P>), Error> {
    config.validate(workers)?;
    // The controller has a lane too.
    let lanes = workers + 1;
    let lane_words = config.log_events * entry::event_words::<P>();
    let store = Store::new(config.log_events / 8, lanes, lane_words, entry::max_words::<P>());
    let start = Replay::new(program, lanes, config);
    let shared = Arc::new(Shared {
        store,
        roster: Roster::new(workers, start.checkpoint()),
        digests: Digests::new(),
        checkpoint_wanted: AtomicBool::new(false),
        patience: config.patience,
    });
    let replica = |seat| Replica::new(Arc::clone(&shared), seat, start.clone());
    Ok(((0..workers).map(replica).collect(), Controller::new(shared, workers)))
}
