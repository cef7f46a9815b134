//! RSS, Flow Director and A-TFN under moving flows, in simulation:
//! `cargo xtask experiment steering [PART...]`.
//!
//! "The paper" is Wu, DeMar and Crawford's on A-TFN.

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use ixy_experiments::simulation::migration::{Mode, Outcome, Setup};
use ixy_experiments::{Plot, PlotFolder, Table};
use ixy_nf::emu::steering::Config;

const FLOWS: [u16; 4] = [40, 200, 1000, 2000];
/// For those flows, in percent: Flow Director in Table 1, and a zero timer in Table 7's first half.
const PUBLISHED_REORDERING: [(&str, [f64; 4]); 2] = [
    ("Paper: Flow Director", [0.498, 0.897, 0.409, 0.129]),
    ("Paper: A-TFN, 0 µs", [3.524e-5, 7.573e-5, 1.252e-2, 2.076e-2]),
];
/// Table 6: the percentage of flows with an entry, by the longest chain.
const PUBLISHED_PLACEMENT: [(usize, [f64; 4]); 2] =
    [(1, [88.0, 71.0, 24.5, 12.7]), (6, [100.0, 100.0, 95.7, 71.7])];

#[derive(Parser)]
#[command(bin_name = "cargo xtask experiment steering")]
struct Arguments {
    /// What to simulate [default: all]
    parts: Vec<Part>,
    /// Workers, each with its own queues
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(2..=16))]
    workers: u8,
    /// Packets in a run
    #[arg(long, default_value_t = 500_000, value_parser = value_parser!(u64).range(1..1 << 32))]
    packets: u64,
    /// Seeds the traffic and the moves
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    plots: PlotFolder,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Packets out of order, and packets that reach their application's worker
    Reordering,
    /// The timer against release-on-drain, with 200 flows, when the old worker stalls
    Stalls,
    /// Flows that get an entry
    Table,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts };
    for part in parts {
        if let Some(title) = part.to_possible_value().as_ref().and_then(|value| value.get_help()) {
            println!("## Simulation: {title}\n");
        }
        match part {
            Part::Reordering => arguments.reordering(),
            Part::Stalls => arguments.stalls(),
            Part::Table => arguments.placement(),
        }?;
    }
    Ok(())
}

/// A table and a plot of percentages against the number of flows.
struct ByFlows(Table, Plot);

impl ByFlows {
    fn new(what: &str) -> Self {
        let header = FLOWS.map(|flows| format!("{flows} flows"));
        let table = Table::new([format!("{what}, %")].into_iter().chain(header));
        Self(
            table,
            Plot::new(&format!("Simulation: {}", what.to_lowercase()), "flows", "%").log_x(),
        )
    }

    fn row(mut self, name: &str, percentages: &[f64]) -> Self {
        let digits = |value: f64| if value == 0.0 { 0.0 } else { 2.0 - value.log10().floor() };
        let cells = percentages.iter().map(|&value| format!("{value:.*}", digits(value) as usize));
        self.0.row([name.to_owned()].into_iter().chain(cells));
        let points = FLOWS.into_iter().map(f64::from).zip(percentages.iter().copied());
        Self(self.0, self.1.line(name, points))
    }

    fn show(self, plots: &PlotFolder, name: &str) -> Result<()> {
        println!("{}", self.0);
        self.1.save(plots, name)
    }
}

impl Arguments {
    fn setup(&self, mode: Mode, flows: u16) -> Setup {
        let workers = self.workers.into();
        Setup { workers, seed: self.seed, ..Setup::new(mode, flows, self.packets) }
    }

    fn reordering(&self) -> Result<()> {
        let modes = [
            ("RSS", Mode::Rss),
            ("Flow Director", Mode::FlowDirector),
            ("A-TFN, 0 µs", Mode::timer(0)),
            ("A-TFN, 100 µs", Mode::timer(100)),
            ("A-TFN, on drain", Mode::on_drain()),
        ];
        let (mut reordering, mut affinity) = (ByFlows::new("Reordered"), ByFlows::new("Affinity"));
        for (name, mode) in modes {
            let outcomes = FLOWS.into_iter().map(|flows| self.setup(mode.clone(), flows).run());
            let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
            let percentages = |count: fn(&Outcome) -> u64| {
                Vec::from_iter(
                    outcomes.iter().map(|run| 100.0 * count(run) as f64 / self.packets as f64),
                )
            };
            reordering = reordering.row(name, &percentages(|run| run.reordered));
            affinity = affinity.row(name, &percentages(|run| run.local));
        }
        for (name, percentages) in PUBLISHED_REORDERING {
            reordering = reordering.row(name, &percentages);
        }
        reordering.show(&self.plots, "steering-reordering")?;
        affinity.show(&self.plots, "steering-affinity")
    }

    fn stalls(&self) -> Result<()> {
        let mut table = Table::new(["Release", "Stall", "Reordered", "Held", "Mean hold"]);
        let mut plot =
            Plot::new("Simulation: when the old worker stalls", "stall, µs", "reordered packets");
        for (name, mode) in [("100 µs timer", Mode::timer(100)), ("On drain", Mode::on_drain())] {
            let mut points = Vec::new();
            for microseconds in [0, 50, 150, 250] {
                let stall = Duration::from_micros(microseconds);
                let outcome = Setup { stall, ..self.setup(mode.clone(), 200) }.run()?;
                points.push((microseconds as f64, outcome.reordered as f64));
                table.row([
                    name.into(),
                    format!("{microseconds} µs"),
                    outcome.reordered.to_string(),
                    outcome.engine.released.to_string(),
                    format!("{:.1?}", outcome.mean_hold_time()),
                ]);
            }
            plot = plot.line(name, points);
        }
        println!("{table}");
        plot.save(&self.plots, "steering-stalls")
    }

    fn placement(&self) -> Result<()> {
        let placed = |config: &Config, flows| -> Result<f64> {
            let setup = Setup { packets: 0, ..self.setup(Mode::Atfn(config.clone()), flows) };
            Ok(100.0 * setup.run()?.engine.flows as f64 / f64::from(flows))
        };
        let mut config = Config::default();
        config.seed = self.seed;
        let by_default = placed(&config, 10_000)?;
        let mut placement = ByFlows::new("Flows with an entry");
        for (max_chain, published) in PUBLISHED_PLACEMENT {
            (config.buckets, config.max_chain) = (256, max_chain);
            let percentages = FLOWS.into_iter().map(|flows| placed(&config, flows));
            placement = placement
                .row(
                    &format!("256 chains of {max_chain}"),
                    &percentages.collect::<Result<Vec<_>>>()?,
                )
                .row(&format!("Paper: chains of {max_chain}"), &published);
        }
        placement.show(&self.plots, "steering-table")?;
        println!("The default table places {by_default:.2}% of 10,000 flows.");
        Ok(())
    }
}
