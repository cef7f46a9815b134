//! The runner: ports, worker threads, polling and the counters.
//!
//! Each file uses only files of the rows below its own:
//!
//! | Files | Job |
//! |---|---|
//! | `test_bench`, `scr` | Other ways to start a run |
//! | `launch` | Opens the ports and makes the workers |
//! | `running`, `builder` | The threads of a run, and its settings |
//! | `policy` | When a worker polls and when it sleeps |
//! | `worker`, `handler`, `context`, `output` | One worker, from its loop down to its transmit queues |
//! | `shared` | What the threads have in common |
//! | The rest | Counters, reports and plain values |

mod books;
mod builder;
mod context;
mod handler;
mod input;
mod launch;
mod metronome;
mod output;
mod placement;
mod policy;
mod poll;
mod port_choice;
mod report;
mod running;
pub mod scr;
mod shared;
#[cfg(feature = "emu")]
mod test_bench;
mod verdict;
mod worker;

pub use self::builder::RunnerBuilder;
pub use self::context::Context;
pub use self::handler::{Handler, HandlerResult, handler_fn};
pub use self::launch::Runner;
pub use self::metronome::{MetronomeQueueReport, MetronomeReport};
#[cfg(feature = "cli")]
pub(crate) use self::placement::parse_cores;
pub use self::poll::Poll;
#[cfg(feature = "cli")]
pub(crate) use self::report::Rate;
pub use self::report::{Failure, PortReport, Report, WorkerReport};
pub use self::running::{RunHandle, Running};
#[cfg(feature = "emu")]
pub use self::test_bench::TestBench;
pub use self::verdict::Verdict;
