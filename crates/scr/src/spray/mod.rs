//! The paper's sequencer: frames are sprayed over the cores in turn, each carrying recent history.
//!
//! A [`Sequencer`] stands where a switch would. It numbers each frame and puts a prefix before it,
//! with the records of the last few frames. Each core's [`Replica`] applies the records that it has
//! not seen, and then the frame's own. Without loss the replicas share nothing.
//!
//! A replica logs the records that it receives. If it finds a gap, it first marks the gap as lost in
//! its own log, so that no two wait for each other. Then it reads its peers' logs until one has the
//! record, or all have lost it and so all skip it. A peer that stays silent for
//! [`Config::patience`] has the gap marked in its log for it.
//!
//! Replicas may start at any point of the stream. If the sequencer starts again, they must too.
//!
//! The link from the sequencer must be trusted: whoever can send on it can number frames.
//!
//! ```
//! use ixy_scr::programs::{Action, PortKnock};
//! use ixy_scr::{Config, spray};
//! use std::time::Duration;
//!
//! # fn frame_to(port: u16) -> Vec<u8> {
//! #     let mut frame = Vec::new();
//! #     etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
//! #         .tcp(4000, port, 0, 1000).write(&mut frame, &[]).unwrap();
//! #     frame
//! # }
//! let config = Config::default();
//! let mut sequencer = spray::Sequencer::<PortKnock>::new(2, 2, &config)?;
//! let mut replicas = spray::replicate(PortKnock::default(), 2, &config)?;
//!
//! for (port, expected) in [(100, Action::Drop), (101, Action::Drop), (102, Action::Pass)] {
//!     let frame = frame_to(port);
//!     let prefix = sequencer.frame(&frame, 0, Duration::ZERO);
//!     let on_the_wire = [prefix.bytes, &frame].concat();
//!
//!     let results = replicas[prefix.core].process([&on_the_wire]);
//!     let delivery = results[0].as_ref().unwrap();
//!     assert_eq!(delivery.verdict, Some(expected));
//!     assert_eq!(on_the_wire[delivery.frame.clone()], frame);
//! }
//! # Ok::<(), ixy_scr::Error>(())
//! ```
//!
//! # Wire format, version 1
//!
//! Numbers are big-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 14 | Spare Ethernet header: to `02:53:43:52:00:core`, from `02:53:43:52:01:00`, IPv4 |
//! | 14 | 20 | Spare IPv4 header: protocol 253, from `10.83.67.r` to `10.83.68.1`, where `r` is the core with its bits reversed. Its length covers the original frame |
//! | 34 | 1 | Version |
//! | 35 | 1 | Number of records, `n` |
//! | 36 | 1 | Index of the oldest record. The one before it, cyclically, is this frame's own |
//! | 37 | 1 | Zero |
//! | 38 | 2 | Size of a record, `s` |
//! | 40 | 2 | Internet checksum from offset 34 to the end of the records |
//! | 42 | 4 | Sequence number of this frame's record; it wraps |
//! | 46 | `n * s` | A ring of records |
//! | | | The original frame, untouched; nothing for a tick or control event |
//!
//! A record is the sequencer's time in nanoseconds (8 bytes), a kind (1 byte: 0 nothing, 1 event,
//! 2 tick, 3 control event) and a [`Record`](crate::Record), padded with zeros to the larger of the
//! program's two.

mod history;
mod records;
mod replica;
mod sequencer;
mod wire;

use std::sync::{Arc, OnceLock};

pub use replica::{Delivery, Replica};
pub use sequencer::{Prefix, Sequencer};

use crate::digest::Digests;
use crate::roster::{Checkpoint, Roster};
use crate::{Config, Error, Program, Sequential};
use history::History;
use replica::Shared;

/// The RSS key that sends the frames for core `n` to queue `n`, if the NIC hashes IPv4 addresses and
/// its table lists the queues in turn.
///
/// With one bit set, a Toeplitz hash is 32 bits of its input in reverse. This bit makes the hash end
/// in the last byte of the source address.
pub const RSS_KEY: [u8; 40] = {
    let mut key = [0; 40];
    key[6] = 1;
    key
};

/// Makes one replica of `program` for each of `cores` (1 to 128).
pub fn replicate<P: Program>(
    program: P,
    cores: usize,
    config: &Config,
) -> Result<Vec<Replica<P>>, Error> {
    config.validate(cores)?;
    // Replicas extend sequence numbers to 64 bits. Starting a wrap up keeps late ones positive.
    let position = 1 << 32 | u64::from(config.first_sequence);
    let run = Sequential::configured(program, config);
    let shared = Arc::new(Shared {
        histories: (0..cores).map(|_| History::new(position, wire::record_size::<P>())).collect(),
        roster: Roster::new(cores, Checkpoint { position, state: run.clone() }),
        digests: Digests::new(),
        patience: config.patience,
        log_records: config.log_events,
        first_sequence: config.first_sequence,
        shift: OnceLock::new(),
    });
    Ok((0..cores)
        .map(|core| Replica::new(Arc::clone(&shared), core, run.clone(), position))
        .collect())
}
