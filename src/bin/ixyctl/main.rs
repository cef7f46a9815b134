//! `ixyctl`: sets up and checks network cards, and looks inside running network functions.

mod bind;
mod devices;
mod doctor;
#[cfg(test)]
mod fake;
mod machine;
mod remote;
mod selftest;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use ixy_corec::{Error, ErrorKind, Result};
use serde::Serialize;

use machine::ThisMachine;

/// Sets up and checks network cards, and looks inside running network functions.
#[derive(Parser)]
#[command(name = "ixyctl", version)]
enum Command {
    /// List the network cards, with driver, IOMMU group and NUMA node.
    Devices {
        #[command(flatten)]
        format: Format,
    },
    /// Take ports from their kernel driver and give them to vfio-pci. Needs root.
    Bind {
        /// PCI addresses, such as 03:00.0.
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<String>,
        /// Let this user, a name or a number, open the ports without root.
        #[arg(long)]
        user: Option<String>,
        /// Also take an interface that is in use, or a card that has no driver here.
        #[arg(long)]
        force: bool,
    },
    /// Give ports back to the driver that they had before. Needs root.
    Unbind {
        /// PCI addresses, such as 03:00.0.
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<String>,
    },
    /// Check what this user needs to drive a card, and say how to get what is missing.
    Doctor {
        /// The ports that must be ready. Default: report on every supported card.
        #[arg(value_name = "ADDRESS")]
        addresses: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Try a card through its chip's loopback, and measure it. Needs no cable.
    Selftest {
        /// A PCI address, or a software NIC such as emu:x710,quirks=all.
        port: String,
        /// How many numbered frames to send.
        #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
        frames: u64,
        /// Send those in every size up to this MTU. Jumbo frames are tried in any case.
        #[arg(long, default_value_t = 1500, value_name = "BYTES")]
        mtu: usize,
        #[command(flatten)]
        format: Format,
    },
    #[command(flatten)]
    Remote(remote::Command),
}

#[derive(clap::Args)]
struct Format {
    /// Print JSON instead of text.
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print(&self, report: &(impl Serialize + Display)) -> Result<()> {
        if self.json {
            print(serde_json::to_string_pretty(report).expect("reports are plain data"))
        } else {
            print(report.to_string().trim_end())
        }
    }
}

fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::os("standard output", "write", error))
        }
        _ => Ok(()),
    }
}

fn main() -> ExitCode {
    ixy_nf::cli::main(|command: Command| Ok(run(command)?))
}

fn run(command: Command) -> Result<()> {
    let machine = &ThisMachine;
    match command {
        Command::Remote(command) => remote::run(command),
        Command::Devices { format } => format.print(&devices::list(machine)?),
        Command::Bind { addresses, user, force } => {
            bind::bind(machine, &addresses, user.as_deref(), force, &mut print)
        }
        Command::Unbind { addresses } => bind::unbind(machine, &addresses, &mut print),
        Command::Doctor { addresses, format } => {
            let report = doctor::examine(machine, &addresses)?;
            format.print(&report)?;
            let cause = "not ready to drive a card";
            let error = Error::new(ErrorKind::NotSetUp, "this machine", cause);
            if report.ready { Ok(()) } else { Err(error.with_remedy("see the checks that failed")) }
        }
        Command::Selftest { port, frames, mtu, format } => {
            let report = selftest::run(&port, frames, mtu)?;
            format.print(&report)?;
            let error = Error::new(ErrorKind::DeviceFault, port, "the self-test failed");
            let remedy = "please send us the output of `--json`, which includes the registers";
            if report.passed { Ok(()) } else { Err(error.with_remedy(remedy)) }
        }
    }
}
