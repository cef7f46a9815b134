//! The commands that talk to a running program, through its `--control` socket.

mod capture;
mod connection;
mod top;

use std::path::PathBuf;

use ixy_corec::Result;
use serde_json::{Value, json};

use self::connection::Connection;
use crate::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a running program's report, with each queue's backlog and the free buffers.
    Show {
        #[command(flatten)]
        program: Program,
        /// Print JSON instead of text.
        #[arg(long)]
        json: bool,
    },
    /// Watch a running program's rates, drops and workers.
    Top {
        #[command(flatten)]
        program: Program,
        /// End after so many seconds, with one view for each. Default: at Ctrl-C.
        #[arg(long, value_name = "N")]
        count: Option<u64>,
    },
    /// Choose what a running program logs.
    Log {
        #[command(flatten)]
        program: Program,
        /// A level such as debug, or a list such as warn,ixy_corec=debug.
        filter: String,
    },
    /// Change how many of a running program's workers serve its queues.
    Workers {
        #[command(flatten)]
        program: Program,
        /// From 1 to the program's --max-workers, or else its --workers.
        #[arg(value_name = "N")]
        count: usize,
    },
    /// Copy the frames that a running program receives, sends and drops, as pcapng.
    Capture {
        #[command(flatten)]
        program: Program,
        #[command(flatten)]
        options: capture::Options,
    },
    /// Have a running program read its settings again.
    Reload {
        #[command(flatten)]
        program: Program,
    },
    /// Give a running program one of its own commands. An unknown one lists them.
    Run {
        #[command(flatten)]
        program: Program,
        /// The command and its arguments.
        #[arg(
            required = true,
            value_name = "WORD",
            trailing_var_arg = true,
            allow_hyphen_values = true
        )]
        words: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Program {
    /// The path that the program was given as --control.
    socket: PathBuf,
}

impl Program {
    fn ask(&self, request: Value) -> Result<Value> {
        Connection::open(&self.socket, request)?.reply()
    }

    fn print_answer(&self, request: Value) -> Result<()> {
        print(self.ask(request)?["text"].as_str().unwrap_or_default().trim_end())
    }
}

pub fn run(command: Command) -> Result<()> {
    let show = || json!({"command": "show"});
    match command {
        Command::Show { program, json: true } => {
            print(format_args!("{:#}", program.ask(show())?["report"]))
        }
        Command::Show { program, json: false } => program.print_answer(show()),
        Command::Top { program, count } => {
            top::watch(|| Ok(program.ask(show())?["report"].take()), count)
        }
        Command::Log { program, filter } => {
            program.print_answer(json!({"command": "log", "filter": filter}))
        }
        Command::Workers { program, count } => {
            program.print_answer(json!({"command": "workers", "count": count}))
        }
        Command::Capture { program, options } => capture::save(&program.socket, &options),
        Command::Reload { program } => {
            program.print_answer(json!({"command": "run", "words": ["reload"]}))
        }
        Command::Run { program, words } => {
            program.print_answer(json!({"command": "run", "words": words}))
        }
    }
}
