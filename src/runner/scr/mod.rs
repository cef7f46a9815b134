//! One stateful program on all workers, by state-compute replication.
//!
//! This is [`ixy_scr`], whose front page shows how to write a [`Program`], with the means to run
//! one. The program decides, alike on every replica; an *action* then does what the verdict says,
//! on the one worker that has the frame.
//!
//! ```
//! use ixy_nf::scr::programs::HeavyHitter;
//! use ixy_nf::{Runner, Verdict, scr};
//!
//! let port = "emu:82599,gen=1000,flows=1,count=1500";
//! let runner = Runner::builder().port(port).workers(2).open()?;
//! let config = scr::Config::default();
//! let (running, controller) = scr::start(runner, HeavyHitter::default(), &config, |_frame, heavy, cx| {
//!     if heavy == Some(&true) { Verdict::Drop("heavy") } else { Verdict::Send(cx.port()) }
//! })?;
//! assert_eq!(running.join()?.tx_packets, 999);
//! assert_eq!(controller.snapshot()?.heavy().count(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod counters;
mod replicated;
mod sequenced;
mod sequencer;

pub use ixy_scr::*;

pub use self::replicated::{Replicated, start, start_prepared, start_with};
pub use self::sequenced::start_sequenced;
pub use self::sequencer::start_sequencer;
