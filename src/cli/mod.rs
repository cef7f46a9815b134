//! The command line that the examples share: arguments, signals, progress, logs and the summary.
//!
//! ```no_run
//! use ixy_nf::{cli, handler_fn};
//!
//! fn main() -> std::process::ExitCode {
//!     cli::main(|args: cli::Args| {
//!         let running = args.builder().open()?.start(|_worker| {
//!             handler_fn(|batch, cx| {
//!                 cx.send(cx.paired_port(), batch);
//!                 Ok(())
//!             })
//!         })?;
//!         args.watch(running)
//!     })
//! }
//! ```
//!
//! A program with arguments of its own derives [`clap::Parser`] and has [`Args`] as a
//! `#[command(flatten)]` field.

mod args;
mod files;
mod progress;
mod signals;
mod watch;

use std::fmt::Display;
use std::io::{Write, stderr};
use std::process::ExitCode;

pub use clap;
use clap::error::ErrorKind;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub use self::args::Args;
use crate::HandlerResult;

/// Parses the arguments, sends logs to standard error as `RUST_LOG` directs, and runs `program`.
///
/// A failure is one line on standard error. The exit code is then 2 for arguments that do not
/// parse, and 1 for anything else.
pub fn main<A: clap::Parser>(program: impl FnOnce(A) -> HandlerResult) -> ExitCode {
    let args = match A::try_parse() {
        Ok(args) => args,
        Err(error) => return explain(&error),
    };
    start_logs();
    match program(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn explain(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
    } else {
        let text = error.to_string();
        let first_paragraph = text.lines().take_while(|line| !line.is_empty()).map(str::trim);
        say(format_args!("{}; see --help", first_paragraph.collect::<Vec<_>>().join(" ")));
    }
    ExitCode::from(error.exit_code() as u8)
}

fn start_logs() {
    let wishes = std::env::var("RUST_LOG").ok().filter(|wishes| !wishes.is_empty());
    let wishes = wishes.and_then(|wishes| {
        wishes.parse().map_err(|error| say(format_args!("ignoring RUST_LOG: {error}"))).ok()
    });
    let filter = wishes.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).without_time();
    // Fails if the program has set up logs of its own, which then stay.
    let _ = tracing_subscriber::registry().with(lines.with_target(false)).with(filter).try_init();
}

/// One line on standard error. Unlike `eprintln!`, it does not panic if nobody listens.
fn say(line: impl Display) {
    let _ = stderr().write_all(format!("{line}\n").as_bytes());
}
