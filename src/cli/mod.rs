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
mod input;
mod progress;
mod signals;
mod systemd;
mod watch;

use std::process::ExitCode;

pub use clap;
use clap::error::ErrorKind;

pub use self::args::Args;
pub use self::input::read_commands;
use crate::HandlerResult;
use crate::console::{self, say, start_logs};

/// Parses the arguments, sends logs to standard error as `RUST_LOG` directs, and runs `program`.
///
/// A failure is one line on standard error. The exit code is then 2 for arguments that do not
/// parse, and 1 for anything else.
pub fn main<A: clap::Parser>(program: impl FnOnce(A) -> HandlerResult) -> ExitCode {
    let _last_lines = FlushOnDrop;
    let args = match A::try_parse() {
        Ok(args) => args,
        Err(error) => return explain(&error),
    };
    start_logs();
    match program(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {}", on_one_line(&error.to_string())));
            ExitCode::FAILURE
        }
    }
}

/// Lines that still wait for standard error would be lost with the process, also after a panic.
struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        console::flush();
    }
}

/// An error can quote a file's name, which may hold a newline or a terminal's escape codes.
fn on_one_line(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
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
