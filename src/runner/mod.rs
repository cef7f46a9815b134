//! The runner: ports, worker threads, polling and the counters.
//!
//! Each file uses only files of the rows below its own:
//!
//! | Files | Job |
//! |---|---|
//! | `test_bench`, `scr` | Other ways to start a run |
//! | `launch` | Opens the ports and makes the workers |
//! | `running`, `builder` | The threads of a run, and its settings |
//! | `run_handle`, `supervisor` | Reading, changing and watching over a run from other threads |
//! | `policy` | When a worker polls and when it sleeps |
//! | `worker`, `handler`, `bucket_state`, `context`, `output`, `ledger` | One worker, from its loop down to its transmit queues |
//! | `shared` | What the threads have in common |
//! | `steer` | Which worker has which flows, and moving them |
//! | The rest | Counters, reports and plain values |

mod books;
mod bucket_state;
mod builder;
mod capture;
mod commands;
mod context;
mod handler;
mod input;
mod launch;
mod ledger;
mod losses;
mod measures;
mod metronome;
mod output;
mod placement;
mod policy;
mod poll;
mod port_choice;
mod report;
mod run_handle;
mod running;
pub mod scr;
mod shared;
mod steer;
mod supervisor;
#[cfg(feature = "emu")]
mod test_bench;
mod verdict;
mod worker;

pub use self::builder::RunnerBuilder;
#[cfg(feature = "cli")]
pub(crate) use self::capture::{Capture, CapturedFrame, Direction, Selection};
pub use self::commands::CommandResult;
pub use self::context::Context;
pub use self::handler::{Handler, HandlerResult, handler_fn};
pub use self::launch::Runner;
pub use self::measures::{Counter, CounterReport};
pub use self::metronome::{MetronomeQueueReport, MetronomeReport};
#[cfg(feature = "cli")]
pub(crate) use self::placement::parse_cores;
pub use self::poll::Poll;
#[cfg(feature = "cli")]
pub(crate) use self::report::Rate;
pub use self::report::{Failure, PortReport, Report, WorkerReport};
pub use self::run_handle::RunHandle;
pub use self::running::Running;
pub use self::steer::{Balancing, Steer};
#[cfg(feature = "emu")]
pub use self::test_bench::TestBench;
pub use self::verdict::Verdict;
