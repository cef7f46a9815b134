//! The sleepers by themselves.

use std::time::Duration;

use anyhow::Result;
use ixy_experiments::{Plot, Table, interleaved, median};
use ixy_nf::metronome::{Error, Precision, SystemSleeper};

use crate::trial::Bench;

const ASKED_MICROS: [u64; 6] = [1, 10, 20, 50, 100, 500];
const SLEEPS: u32 = 300;

type Make = fn() -> Result<SystemSleeper, Error>;

pub fn run(bench: &Bench) -> Result<()> {
    let mut sleepers: Vec<Make> =
        vec![|| Ok(SystemSleeper::nanosleep_with_slack()), SystemSleeper::nanosleep];
    match SystemSleeper::module() {
        Ok(_) => sleepers.push(SystemSleeper::module),
        Err(error) => println!("The module is left out. {error}\n"),
    }
    let mut table = Table::new(["Asked, µs", "Sleeper", "Median, µs", "p99, µs", "CPU, µs"]);
    let mut lines = vec![("", Vec::new()); sleepers.len()];
    for asked in ASKED_MICROS {
        let results = interleaved(bench.rounds, &sleepers, |make| {
            Ok(Precision::measure(&mut make()?, Duration::from_micros(asked), SLEEPS)?)
        })?;
        for (runs, (name, line)) in results.iter().zip(&mut lines) {
            let micros = |figure: fn(&Precision) -> Duration| {
                median(runs.iter().map(|run| figure(run).as_secs_f64() * 1e6))
            };
            let figures =
                [micros(|run| run.median), micros(|run| run.p99), micros(|run| run.cpu_per_sleep)];
            *name = runs[0].sleeper;
            line.push((asked as f64, figures[0] - asked as f64));
            let labels = [asked.to_string(), name.to_string()];
            table.row(labels.into_iter().chain(figures.map(|figure| format!("{figure:.1}"))));
        }
    }
    println!("{table}");
    let plot = Plot::new("How late a sleep ends", "Asked, µs", "Median lateness, µs").log_x();
    let plot = lines.into_iter().fold(plot, |plot, (name, line)| plot.line(name, line));
    plot.save(&bench.plots, "metronome-precision")
}
