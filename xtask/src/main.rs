//! Project tasks, run as `cargo xtask TASK`.

mod fuzz;
mod lab;
mod package;
mod test;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check formatting and lints, then run the tests, the doc tests and loom.
    Test,
    /// Check the drivers and the software NIC against Linux, in a virtual machine.
    Lab(lab::Options),
    /// Feed mutated input to the parsers.
    Fuzz(fuzz::Options),
    /// Time our drivers and DPDK's side by side.
    #[command(disable_help_flag = true)]
    VersusDpdk {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Compare the public interface with its listing.
    Api {
        /// Rewrite the listing instead.
        #[arg(long)]
        update: bool,
    },
    /// Package the crates, and use them from outside the checkout.
    Package,
    /// Run one of the programs in xtask/experiments/src/bin, optimised.
    Experiment {
        name: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(workspace_root());
    match Task::parse() {
        Task::Test => test::run(&shell),
        Task::Lab(options) => lab::run(&shell, &options),
        Task::Fuzz(options) => fuzz::run(&shell, &options),
        Task::VersusDpdk { arguments } => {
            Ok(cmd!(shell, "cargo run --release -p ixy-versus-dpdk -- {arguments...}").run()?)
        }
        Task::Api { update } => {
            let update = update.then_some("--update");
            Ok(cmd!(shell, "cargo run -p ixy-api -- {update...}").run()?)
        }
        Task::Package => package::run(&shell),
        Task::Experiment { name, arguments } => {
            Ok(cmd!(shell, "cargo run --release -p ixy-experiments --bin {name} -- {arguments...}")
                .run()?)
        }
    }
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}
