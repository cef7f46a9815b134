//! State-compute replication (SCR): one stateful flow on many cores.
//!
//! Write a single-threaded state machine, a [`Program`]. Every worker gets a private copy, and
//! before it handles its own packets it replays the small events of those that went elsewhere.
//! Verdicts and state are exactly those of a [`Sequential`] run, with no lock or atomic in the
//! program. The idea is from "State-Compute Replication: Parallelizing High-Speed Stateful Packet
//! Processing" (Xu et al.).
//!
//! | Part | Job |
//! |---|---|
//! | [`log`] | Orders events by the ids that workers claim from receive queues |
//! | [`spray`] | The paper's sequencer, which sends the history along on each frame |
//! | [`check`] | Finds programs whose replicas would diverge |
//! | [`FlowTable`], [`Table`] | Bounded tables: a fast one, and one that evicts in exact order of use |
//! | [`packet`] | The flow of a frame, in a form that fits an event |
//! | [`programs`] | The paper's five programs |
//!
//! # Port knocking, from nothing to two cores
//!
//! The state is how far each source has come. The event is the part of a frame that the state
//! depends on. Only `apply` changes the state, and it takes the time from its [`Stamp`].
//!
//! ```
//! use ixy_scr::log::{self, Claim};
//! use ixy_scr::packet::{Address, Headers};
//! use ixy_scr::{Config, Program, Stamp, Table};
//! use std::time::Duration;
//!
//! #[derive(Clone)]
//! struct Knock(Table<Address, usize>);
//!
//! impl Program for Knock {
//!     type Event = (Address, u16);
//!     type Verdict = bool;
//!     type Control = ();
//!
//!     fn event(frame: &[u8], _port: usize) -> Option<Self::Event> {
//!         let flow = Headers::parse(frame)?.flow;
//!         Some((flow.source, flow.destination_port))
//!     }
//!
//!     fn apply(&mut self, &(source, port): &Self::Event, stamp: Stamp) -> bool {
//!         let knocks = self.0.entry(source, stamp.time(), || 0);
//!         if let Some(&expected) = [100, 101, 102].get(*knocks) {
//!             *knocks = if port == expected { *knocks + 1 } else { 0 };
//!         }
//!         *knocks == 3
//!     }
//! }
//!
//! # fn frame_to(port: u16) -> Vec<u8> {
//! #     let mut frame = Vec::new();
//! #     etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
//! #         .tcp(4000, port, 0, 1000).write(&mut frame, &[]).unwrap();
//! #     frame
//! # }
//! let program = Knock(Table::new(10_000, Duration::from_secs(60)));
//! let (replicas, _controller) = log::replicate(program, 2, &Config::default())?;
//!
//! // One worker claimed ids 0 and 1 from the receive queue, and the other 2 and 3.
//! let work = [(0..2, [100, 101], [false, false]), (2..4, [102, 22], [true, true])];
//! std::thread::scope(|scope| {
//!     for (mut replica, (ids, ports, passes)) in replicas.into_iter().zip(work) {
//!         scope.spawn(move || {
//!             let frames = ports.map(frame_to);
//!             let verdicts = replica.process(Claim::new(0, ids), Duration::ZERO, &frames);
//!             assert_eq!(verdicts.unwrap(), passes.map(Some));
//!         });
//!     }
//! });
//! # Ok::<(), ixy_scr::Error>(())
//! ```

mod checker;
mod config;
mod digest;
mod error;
mod flow_table;
mod huge_vec;
mod key_hasher;
pub mod log;
pub mod packet;
mod prefetch;
mod program;
pub mod programs;
mod record;
mod roster;
mod sequential;
pub mod spray;
mod sync;
mod table;

pub use checker::{Step, check};
pub use config::Config;
pub use error::{Divergence, Dropped, Error};
pub use flow_table::{Expiring, FlowTable};
// For the prefix tables of `ixy-nf`, and no part of the interface.
#[doc(hidden)]
pub use huge_vec::HugeVec;
#[doc(hidden)]
pub use prefetch::for_read as prefetch;
pub use program::{Program, Stamp};
pub use record::Record;
pub use sequential::Sequential;
pub use table::Table;

/// What one replica has been through.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Times that it fell too far behind and started again from a checkpoint.
    pub rejoins: u64,
    /// Copies of its state that it made for peers and snapshots.
    pub checkpoints: u64,
    /// Times that it stopped waiting for a silent peer.
    pub timeouts: u64,
    /// Lost records that it found in a peer's log ([`spray`] only).
    pub recovered: u64,
    /// Lost records that no replica had, and so all skipped ([`spray`] only).
    pub skipped: u64,
    /// Frames that were not valid history frames ([`spray`] only).
    pub malformed: u64,
}
