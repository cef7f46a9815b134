//! One shared queue against a queue for each worker, in simulation:
//! `cargo xtask experiment queueing [PART...]`.

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use ixy_experiments::simulation::Polling;
use ixy_experiments::simulation::queueing::{Latency, SERVICE_TIME, Setup};
use ixy_experiments::{Plot, PlotFolder, Table};
use ixy_nf::metronome;

const LAYOUTS: [(bool, &str); 2] = [(true, "shared"), (false, "a queue each")];

#[derive(Parser)]
#[command(bin_name = "cargo xtask experiment queueing")]
struct Arguments {
    /// What to simulate [default: all]
    parts: Vec<Part>,
    /// Numbers of workers; a queue each goes up to 64
    #[arg(long, value_delimiter = ',', default_value = "4,8", value_parser = value_parser!(u16).range(1..))]
    workers: Vec<u16>,
    /// Packets in a run against Erlang's formula; the other parts take a tenth
    #[arg(long, default_value_t = 4_000_000, value_parser = value_parser!(u32).range(1000..))]
    packets: u32,
    /// Seeds the arrivals, the flows and the service times
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    plots: PlotFolder,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Exponential service, beside Erlang's formula
    Erlang,
    /// Latency against load, for exponential and fixed service (COREC's Figures 3 and 4)
    Load,
    /// Batches whose packets leave together, at a load of 0.8
    Batches,
    /// Sleeping workers on one queue, in batches of 32
    Scheduler,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts };
    println!("Latencies are mean, p99, in mean service times of {SERVICE_TIME:?}.\n");
    for part in parts {
        if let Some(title) = part.to_possible_value().as_ref().and_then(|value| value.get_help()) {
            println!("## Simulation: {title}\n");
        }
        let table = match part {
            Part::Erlang => arguments.erlang(),
            Part::Load => arguments.load(),
            Part::Batches => arguments.batches(),
            Part::Scheduler => arguments.scheduler(),
        };
        println!("{}", table?);
    }
    Ok(())
}

fn cell(Latency { mean, p99 }: Latency) -> String {
    format!("{mean:.2}, {p99:.1}")
}

fn service(fixed: bool) -> &'static str {
    if fixed { "fixed" } else { "exponential" }
}

impl Arguments {
    fn setup(&self, workers: u16, shared: bool, load: f64) -> Setup {
        let packets = self.packets as usize / 10;
        Setup { seed: self.seed, ..Setup::new(workers.into(), shared, load, packets) }
    }

    fn erlang(&self) -> Result<Table> {
        let mut table =
            Table::new(["Workers", "Load", "Shared", "Erlang", "A queue each", "Erlang"]);
        for &workers in &self.workers {
            for load in [0.5, 0.8, 0.9] {
                let mut row = vec![workers.to_string(), load.to_string()];
                for (shared, _) in LAYOUTS {
                    let packets = self.packets as usize;
                    let setup = Setup { packets, ..self.setup(workers, shared, load) };
                    row.extend([setup.run()?.0, setup.theory()].map(cell));
                }
                table.row(row);
            }
        }
        Ok(table)
    }

    fn load(&self) -> Result<Table> {
        const LOADS: [f64; 6] = [0.1, 0.3, 0.5, 0.7, 0.8, 0.9];
        let header = ["Service", "Workers", "Queues"].map(String::from);
        let mut table =
            Table::new(header.into_iter().chain(LOADS.map(|load| format!("Load {load}"))));
        for fixed_service in [false, true] {
            let service = service(fixed_service);
            let plot = |what| {
                let title = format!("Simulation: {what} latency, {service} service");
                Plot::new(&title, "load", "mean service times")
            };
            let (mut means, mut tails) = (plot("mean"), plot("p99"));
            for &workers in &self.workers {
                for (shared, layout) in LAYOUTS {
                    let run =
                        |load| Setup { fixed_service, ..self.setup(workers, shared, load) }.run();
                    let results = LOADS.into_iter().map(|load| Ok((load, run(load)?.0)));
                    let results = results.collect::<Result<Vec<_>>>()?;
                    let name = format!("{workers} workers, {layout}");
                    means = means.line(&name, results.iter().map(|(load, at)| (*load, at.mean)));
                    tails = tails.line(&name, results.iter().map(|(load, at)| (*load, at.p99)));
                    let labels = [service.into(), workers.to_string(), layout.into()];
                    table.row(labels.into_iter().chain(results.iter().map(|(_, at)| cell(*at))));
                }
            }
            means.save(&self.plots, &format!("queueing-{service}-mean"))?;
            tails.save(&self.plots, &format!("queueing-{service}-p99"))?;
        }
        Ok(table)
    }

    fn batches(&self) -> Result<Table> {
        const BURSTS: [usize; 3] = [1, 8, 32];
        let header = ["Service", "Workers", "Queues"].map(String::from);
        let mut table = Table::new(header.into_iter().chain(BURSTS.map(|n| format!("Burst {n}"))));
        for fixed_service in [false, true] {
            for &workers in &self.workers {
                for (shared, layout) in LAYOUTS {
                    let mut row =
                        vec![service(fixed_service).into(), workers.to_string(), layout.into()];
                    for burst in BURSTS {
                        let setup =
                            Setup { fixed_service, burst, ..self.setup(workers, shared, 0.8) };
                        row.push(cell(setup.run()?.0));
                    }
                    table.row(row);
                }
            }
        }
        Ok(table)
    }

    fn scheduler(&self) -> Result<Table> {
        let header = ["Workers", "Load", "Busy polling", "Metronome", "Awake"];
        let mut table = Table::new(header.into_iter().chain(["Long timeout 500 µs", "Awake"]));
        for &workers in &self.workers {
            for load in [0.1, 0.5, 0.8] {
                let busy = Setup { burst: 32, ..self.setup(workers, true, load) };
                let mut row = vec![workers.to_string(), load.to_string(), cell(busy.run()?.0)];
                for long_timeout in [None, Some(Duration::from_micros(500))] {
                    let mut config = metronome::Config::default();
                    config.long_timeout = long_timeout;
                    let polling = Polling::Metronome(config);
                    let (latency, awake) = Setup { polling, ..busy.clone() }.run()?;
                    row.extend([cell(latency), format!("{awake:.1}")]);
                }
                table.row(row);
            }
        }
        Ok(table)
    }
}
