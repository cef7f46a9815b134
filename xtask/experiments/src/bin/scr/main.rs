//! State-compute replication on two cores, against locks, atomics and sharding.
//!
//! Workers drain a ring that the software 82599 has filled beforehand, through the real driver.

mod rig;
mod techniques;
mod traffic;

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use ixy_experiments::{BusyWork, Plot, PlotFolder, Table, cores, pin_to_core};
use ixy_nf::Rss;
use ixy_nf::scr::programs::*;
use ixy_nf::scr::{Config, Program, Stamp, spray};

use rig::{Bench, Comparison, Rig, Source, Task};
use techniques::Technique::{self, *};
use traffic::{Mix, SERVER_PORT};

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
    #[command(flatten)]
    plots: PlotFolder,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// One flow, against the goals
    Scaling,
    /// Every program under every technique, and the paper's model
    Programs,
    /// Where scaling ends as replay grows dear
    Replay,
    /// The paper's sequencer under loss
    Loss,
}

fn compare<P: Program<Verdict: Send>>(
    bench: &Bench,
    program: &P,
    techniques: &[Technique],
    work: u64,
    frames: &[Vec<u8>],
) -> Result<Comparison> {
    bench.compare(techniques.iter().map(|it| it.rig(program, work, frames)).collect::<Result<_>>()?)
}

fn figure(value: f64) -> String {
    format!("{value:.2}")
}

fn scaling(bench: &Bench) -> Result<()> {
    let frames = traffic::frames(Mix::Elephant, false);
    let mut table = Table::new([
        "Other work, ns",
        "One worker, Mpps",
        "SCR",
        "Lock per packet",
        "Lock per batch",
        "No state",
        "Goal for SCR",
        "Round trip, ns",
    ]);
    for (work, goal) in [(0, None), (50, None), (100, Some(1.55)), (200, Some(1.75))] {
        let techniques = [Alone, Replicated, LockPerFlow, LockPerBatch, Stateless];
        let result = compare(bench, &TokenBucket::default(), &techniques, work, &frames)?;
        let verdict =
            |goal| format!("{goal}: {}", if result.speedups[1] >= goal { "met" } else { "MISSED" });
        let cells = [work.to_string(), figure(result.rates[0])].into_iter();
        let cells = cells.chain(result.speedups[1..].iter().copied().map(figure));
        table.row(cells.chain([goal.map(verdict).unwrap_or_default(), result.round_trip.clone()]));
    }
    println!("One token-bucket flow: two workers over one worker without SCR\n\n{table}");
    Ok(())
}

/// The tables that each program adds its rows to.
struct Programs<'a> {
    bench: &'a Bench,
    work: u64,
    speedups: Table,
    model: Table,
}

impl Programs<'_> {
    const PREDICTED_CORES: [f64; 3] = [4.0, 8.0, 16.0];

    fn measure<P: Program<Verdict: Send>>(&mut self, name: &str, program: P) -> Result<()> {
        let is_counter = matches!(name, "ddos" | "heavy-hitter");
        let techniques = [Alone, Replicated, LockPerFlow, LockPerBatch, Sharded, Atomics];
        let techniques = &techniques[..techniques.len() - usize::from(!is_counter)];
        for (mix, mix_name) in [(Mix::Elephant, "one flow"), (Mix::HeavyTailed, "heavy-tailed")] {
            let frames = traffic::frames(mix, name == "conntrack");
            let result = compare(self.bench, &program, techniques, self.work, &frames)?;
            let names = || [name, mix_name].map(String::from).into_iter();
            let speedups = result.speedups[1..].iter().copied().map(figure);
            let cells = names().chain([figure(result.rates[0])]).chain(speedups);
            self.speedups
                .row(cells.chain((!is_counter).then(String::new)).chain([result.round_trip]));

            // k cores reach k / (t + (k - 1) c2), and here k is 1 or 2.
            let whole = 1000.0 / result.rates[0];
            let replay = whole * (2.0 / result.speedups[1] - 1.0);
            let predicted = Self::PREDICTED_CORES
                .map(|k| format!("{:.1}", k * whole / (whole + (k - 1.0) * replay)));
            self.model
                .row(names().chain([whole, replay].map(|it| format!("{it:.0}"))).chain(predicted));
        }
        Ok(())
    }
}

fn programs(bench: &Bench, work: u64) -> Result<()> {
    let speedups = Table::new([
        "Program",
        "Traffic",
        "One worker, Mpps",
        "SCR",
        "Lock per flow",
        "Lock per batch",
        "RSS",
        "Atomics",
        "Round trip, ns",
    ]);
    let model =
        Table::new(["Program", "Traffic", "t, ns", "c2, ns", "4 cores", "8 cores", "16 cores"]);
    let mut all = Programs { bench, work, speedups, model };
    let mut one_knock = PortKnockConfig::default();
    one_knock.ports = vec![SERVER_PORT];
    all.measure("ddos", Ddos::default())?;
    all.measure("heavy-hitter", HeavyHitter::default())?;
    all.measure("conntrack", Conntrack::default())?;
    all.measure("token-bucket", TokenBucket::default())?;
    all.measure("port-knock", PortKnock::new(&one_knock))?;
    println!("Two workers over one, with {work} ns of other work per packet\n\n{}", all.speedups);
    println!("The paper's model, fitted to those. The speed-ups are PREDICTIONS.\n\n{}", all.model);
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
    let frames = traffic::frames(Mix::Elephant, false);
    let mut table = Table::new([
        "Added to each step, ns",
        "One worker, Mpps",
        "SCR",
        "Model",
        "Round trip, ns",
    ]);
    let (mut measured, mut modelled, mut plain) = (Vec::new(), Vec::new(), None);
    for added in [0, 25, 50, 100, 200, 400, 800] {
        let program = Dear(TokenBucket::default(), BusyWork::nanoseconds(added));
        let result = compare(bench, &program, &[Alone, Replicated], args.work, &frames)?;
        // Fitted to the first row only: what is added to t is added to c2.
        let whole = 1000.0 / result.rates[0];
        let parallel = *plain.get_or_insert(whole * (2.0 - 2.0 / result.speedups[1]));
        let model = 2.0 * whole / (2.0 * whole - parallel);
        let figures = [result.rates[0], result.speedups[1], model].map(figure);
        table.row([added.to_string()].into_iter().chain(figures).chain([result.round_trip]));
        measured.push((added as f64, result.speedups[1]));
        modelled.push((added as f64, model));
    }
    println!("One flow as replay grows dear, with {} ns of other work\n\n{table}", args.work);
    Plot::new("SCR as replay grows dear", "ns added to each step", "two workers over one")
        .line("measured", measured)
        .line("model", modelled)
        .save(&args.plots, "scr-replay")
}

/// Two replicas behind the paper's sequencer, which is not timed, and a link that loses frames.
fn sprayed(loss: f64, records: usize, work: u64, frames: &[Vec<u8>]) -> Result<Rig<'_>> {
    let mut config = Config::default();
    // The logs grow as they fill. These have reached their size after a few rounds.
    config.log_events = 2 * rig::FRAMES;
    let task = |mut replica: spray::Replica<TokenBucket>| -> Task {
        Box::new(move |batch, _| {
            let failure =
                black_box(replica.process(batch.iter())).iter().find_map(|it| it.as_ref().err());
            failure.map_or(Ok(()), |&dropped| Err(dropped.into()))
        })
    };
    let tasks =
        spray::replicate(TokenBucket::default(), 2, &config)?.into_iter().map(task).collect();
    let mut sequencer = spray::Sequencer::<TokenBucket>::new(2, records, &config)?;
    let (mut random, epoch) = (fastrand::Rng::with_seed(1), Instant::now());
    let source: Source = Box::new(move |nic| {
        let (now, mut sent) = (epoch.elapsed(), 0);
        for (index, frame) in frames.iter().enumerate() {
            let prefix = sequencer.frame(frame, 0, now);
            // Each core gets the round's last frames, or its peer would wait out its patience.
            if random.f64() >= loss || index + 2 >= frames.len() {
                nic.model().inject(&[prefix.bytes, frame].concat());
                sent += 1;
            }
        }
        sent
    });
    let mut rss = Rss::default();
    rss.key = spray::RSS_KEY;
    Rig::new(tasks, 2, rss, work, source)
}

fn loss(bench: &Bench, work: u64) -> Result<()> {
    let frames = traffic::frames(Mix::Elephant, false);
    let mut table =
        Table::new(["Records per frame", "No loss", "0.01%", "0.1%", "1%", "Round trip, ns"]);
    for records in [2, 4] {
        let lossy = [0.0, 0.0001, 0.001, 0.01].map(|loss| sprayed(loss, records, work, &frames));
        let rigs = [Alone.rig(&TokenBucket::default(), work, &frames)].into_iter().chain(lossy);
        let result = bench.compare(rigs.collect::<Result<_>>()?)?;
        let speedups = result.speedups[1..].iter().copied().map(figure);
        table.row([records.to_string()].into_iter().chain(speedups).chain([result.round_trip]));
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
    let bench = Bench { cores: [cores[0], cores[1]], rounds: args.rounds.into() };
    let wanted = |part| args.parts.is_empty() || args.parts.contains(&part);
    if wanted(Part::Scaling) {
        scaling(&bench)?;
    }
    if wanted(Part::Programs) {
        programs(&bench, args.work)?;
    }
    if wanted(Part::Replay) {
        replay(&bench, &args)?;
    }
    if wanted(Part::Loss) {
        loss(&bench, args.work)?;
    }
    Ok(())
}
