//! State-compute replication on two cores, against locks, atomics and sharding.
//!
//! Workers drain a ring that the software 82599 has filled beforehand, through the real driver.

mod partner;
mod programs;
mod rig;
mod techniques;
mod traffic;

use anyhow::{Result, ensure};
use clap::Parser;
use ixy_experiments::{BusyWork, Plot, PlotFolder, Table, cores, pin_to_core};
use ixy_nf::scr::programs::{Action, TokenBucket};
use ixy_nf::scr::{Program, Stamp};

use partner::Partner;
use rig::{Bench, figure};
use techniques::Technique::*;
use techniques::compare;
use traffic::{Mix, Traffic};

/// Measures state-compute replication on two cores.
#[derive(Parser)]
struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Rounds of 8000 frames behind each figure
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Nanoseconds of other work per packet, where a part does not vary it
    #[arg(long, default_value_t = 100)]
    work: u64,
    /// Print the rows of `programs` and `churn` as one JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    plots: PlotFolder,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// One flow, with more and more other work
    Scaling,
    /// Every program under every technique, and the paper's model
    Programs,
    /// The same with a million flows that come and go
    Churn,
    /// Where scaling ends as replay grows dear
    Replay,
    /// The paper's sequencer under loss
    Loss,
}

fn scaling(bench: &Bench) -> Result<()> {
    let traffic = Traffic::new(Mix::Elephant, false);
    let mut table = Table::new([
        "Other work, ns",
        "One worker, Mpps",
        "SCR",
        "In turns",
        "Lock per packet",
        "Lock per batch",
        "No state",
        "Round trip, ns",
    ]);
    for work in [0, 50, 100, 200] {
        let techniques = [Replicated, InTurns, LockPerFlow, LockPerBatch, Stateless];
        let result = compare(bench, &TokenBucket::default(), &techniques, work, &traffic)?;
        let cells = [work.to_string(), figure(result.one_worker)].into_iter();
        let cells = cells.chain(result.speedups.into_iter().map(figure));
        table.row(cells.chain([result.round_trip_ns.to_string()]));
    }
    println!("One token-bucket flow: two workers over one\n\n{table}");
    Ok(())
}

/// A token bucket whose every step also does some computation, which every replica repeats.
#[derive(Clone)]
struct Dear(TokenBucket, BusyWork);

impl Program for Dear {
    type Event = <TokenBucket as Program>::Event;
    type Verdict = Action;
    type Control = ();

    fn event(frame: &[u8], port: usize) -> Option<Self::Event> {
        TokenBucket::event(frame, port)
    }

    fn apply(&mut self, event: &Self::Event, stamp: Stamp) -> Action {
        self.1.run(1);
        self.0.apply(event, stamp)
    }
}

fn replay(bench: &Bench, args: &Args) -> Result<()> {
    let traffic = Traffic::new(Mix::Elephant, false);
    let mut table = Table::new([
        "Added to each step, ns",
        "One worker, Mpps",
        "SCR",
        "Model",
        "In turns",
        "Round trip, ns",
    ]);
    let (mut measured, mut modelled, mut in_turns, mut plain) = (vec![], vec![], vec![], None);
    for added in [0, 25, 50, 100, 200, 400, 800] {
        let program = Dear(TokenBucket::default(), BusyWork::nanoseconds(added));
        let result = compare(bench, &program, &[Replicated, InTurns], args.work, &traffic)?;
        // Fitted to the first row only: what is added to t is added to c2.
        let whole = 1000.0 / result.one_worker;
        let parallel = *plain.get_or_insert(whole * (2.0 - 2.0 / result.speedups[0]));
        let model = 2.0 * whole / (2.0 * whole - parallel);
        let figures = [result.one_worker, result.speedups[0], model, result.speedups[1]];
        let cells = [added.to_string()].into_iter().chain(figures.map(figure));
        table.row(cells.chain([result.round_trip_ns.to_string()]));
        measured.push((added as f64, result.speedups[0]));
        modelled.push((added as f64, model));
        in_turns.push((added as f64, result.speedups[1]));
    }
    println!("One flow as replay grows dear, with {} ns of other work\n\n{table}", args.work);
    Plot::new("SCR as replay grows dear", "ns added to each step", "two workers over one")
        .line("SCR", measured)
        .line("its model", modelled)
        .line("in turns", in_turns)
        .save(&args.plots, "scr-replay")
}

fn loss(bench: &Bench, work: u64) -> Result<()> {
    let traffic = Traffic::new(Mix::Elephant, false);
    let mut table =
        Table::new(["Records per frame", "No loss", "0.01%", "0.1%", "1%", "Round trip, ns"]);
    for records in [2, 4] {
        let links = [0.0, 0.0001, 0.001, 0.01].map(|loss| Sequenced { records, loss });
        let result = compare(bench, &TokenBucket::default(), &links, work, &traffic)?;
        let cells =
            [records.to_string()].into_iter().chain(result.speedups.into_iter().map(figure));
        table.row(cells.chain([result.round_trip_ns.to_string()]));
    }
    println!(
        "The paper's sequencer, one flow, {work} ns of other work: two workers over one\n\n{table}"
    );
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    let cores = cores(2)?;
    pin_to_core(cores[0])?;
    let bench = Bench { partner: Partner::on_core(cores[1])?, rounds: args.rounds.into() };
    let wanted = |part| args.parts.is_empty() || args.parts.contains(&part);
    let mut mixes = Vec::new();
    if wanted(Part::Programs) {
        mixes.extend([Mix::Elephant, Mix::HeavyTailed]);
    }
    mixes.extend(wanted(Part::Churn).then_some(Mix::Churning));
    if args.json {
        let has_rows = |part: &Part| matches!(part, Part::Programs | Part::Churn);
        ensure!(args.parts.iter().all(has_rows), "--json goes with `programs` and `churn` only");
        println!("{}", serde_json::to_string(&programs::rows(&bench, args.work, &mixes)?)?);
        return Ok(());
    }
    if wanted(Part::Scaling) {
        scaling(&bench)?;
    }
    if !mixes.is_empty() {
        programs::print(&programs::rows(&bench, args.work, &mixes)?, args.work);
    }
    if wanted(Part::Replay) {
        replay(&bench, &args)?;
    }
    if wanted(Part::Loss) {
        loss(&bench, args.work)?;
    }
    Ok(())
}
