//! What sleeping saves and costs: `cargo xtask experiment metronome [PART...]`.
//!
//! The software NIC has one core, and all workers share another.

mod comparisons;
mod idle;
mod precision;
mod sweeps;
mod trial;
mod wire;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use ixy_experiments::{PlotFolder, cores, pin_to_core};

use trial::Bench;

#[derive(Parser)]
#[command(bin_name = "cargo xtask experiment metronome")]
struct Arguments {
    /// What to measure [default: all, in about a minute]
    parts: Vec<Part>,
    /// Interleaved runs of each setting, of which the median is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[command(flatten)]
    plots: PlotFolder,
    /// How the idle part starts itself again, inside its network namespace
    #[arg(long, hide = true)]
    in_namespace: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// How long each sleeper's sleeps really take
    Precision,
    /// CPU use of an idle forwarder on AF_PACKET ports
    Idle,
    /// Metronome against busy polling at 1 Mpps, with the project's goals
    Goal,
    /// CPU use, latency and loss against load, for each polling policy
    Load,
    /// A sweep over the target vacation, with and without feedback
    Target,
    /// A sweep over the long timeout
    LongTimeout,
    /// A sweep over the number of threads
    Threads,
    /// A load that rises and falls
    Ramp,
    /// A CPU-bound neighbour on the workers' core
    Neighbour,
}

fn main() -> Result<()> {
    let Arguments { parts, rounds, plots, in_namespace } = Arguments::parse();
    if in_namespace {
        return idle::measure();
    }
    let cores = cores(if parts == [Part::Precision] { 1 } else { 2 })?;
    // The NIC's thread inherits this core.
    pin_to_core(cores[0])?;
    let bench = Bench { worker_core: cores[cores.len() - 1], rounds: rounds.into(), plots };
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        let value = part.to_possible_value();
        if let Some(title) = value.as_ref().and_then(|value| value.get_help()) {
            println!("## {title}\n");
        }
        match part {
            Part::Precision => precision::run(&bench),
            Part::Idle => idle::run(),
            Part::Goal => comparisons::goal(&bench),
            Part::Load => comparisons::load(&bench),
            Part::Target => sweeps::target(&bench),
            Part::LongTimeout => sweeps::long_timeout(&bench),
            Part::Threads => sweeps::threads(&bench),
            Part::Ramp => sweeps::ramp(&bench),
            Part::Neighbour => comparisons::neighbour(&bench),
        }?;
    }
    Ok(())
}
