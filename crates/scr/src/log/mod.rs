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
//! A lone worker needs no log, and neither do workers that [take turns](Config::in_turns) at one
//! copy of the state. The same types serve them, with the same results.
//!
//! The [crate's front page](crate) has an example.

mod claim;
mod controller;
mod entry;
#[cfg(all(test, loom))]
mod loom;
mod member;
mod publisher;
mod replay;
mod replica;
mod run;
mod store;
mod turns;
mod updates;

use std::sync::Arc;

pub use claim::Claim;
pub use controller::Controller;
pub use replica::Replica;

use crate::{Config, Error, Program};
use controller::Route;
use member::Member;
use publisher::Publisher;
use replay::Log;
use replica::Access;
use turns::{SoleCopy, Taker};

/// Makes one replica of `program` for each of `workers` (1 to 128), and their controller.
pub fn replicate<P: Program>(
    program: P,
    workers: usize,
    config: &Config,
) -> Result<(Vec<Replica<P>>, Controller<P>), Error> {
    config.validate(workers)?;
    let (accesses, route): (Vec<_>, _) = if workers == 1 || config.in_turns {
        let copy = Arc::new(SoleCopy::new(program, workers, config));
        let taker = |_| Access::InTurns(Taker::new(Arc::clone(&copy)));
        ((0..workers).map(taker).collect(), Route::Direct(copy))
    } else {
        let (log, start) = Log::new(program, workers, config)?;
        let log = Arc::new(log);
        let member = |(seat, start)| Access::OwnCopy(Member::new(Arc::clone(&log), seat, start));
        let members = std::iter::repeat_n(start, workers).enumerate().map(member).collect();
        (members, Route::ByLog(Arc::new(Publisher::new(log, workers))))
    };
    let replicas = accesses.into_iter().map(|access| Replica::new(access, config));
    Ok((replicas.collect(), Controller(route)))
}
