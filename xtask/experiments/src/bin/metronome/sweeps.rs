//! Metronome's own settings, and a load that changes.

use std::time::Duration;

use anyhow::{Context, Result};
use ixy_experiments::{Plot, Table};
use ixy_nf::Report;

use crate::trial::{Bench, Figures, Trial};

/// Half a core's worth at 1 Mpps, so that a waking thread often finds another at work.
const HALF_LOAD_NANOSECONDS: u64 = 500;

pub fn target(bench: &Bench) -> Result<()> {
    const TARGETS: [u64; 5] = [10, 25, 50, 100, 400];
    const NAMES: [&str; 2] = ["With feedback", "As published"];
    let mut table = Table::new(["Target, µs", "Timeout"].into_iter().chain(Figures::HEADINGS));
    let mut lines = [Vec::new(), Vec::new()];
    for target in TARGETS {
        let trials =
            [true, false].map(|on| Trial::metronome(target, |config| config.feedback = on));
        for ((name, line), figures) in NAMES.iter().zip(&mut lines).zip(bench.compare(&trials)?) {
            table.row([target.to_string(), name.to_string()].into_iter().chain(figures.cells()));
            line.push((target as f64, figures.vacation / target as f64));
        }
    }
    println!("{table}");
    let plot = Plot::new("Mean vacation against its target", "Target, µs", "Vacation / target");
    let plot = NAMES.iter().zip(lines).fold(plot, |plot, (name, line)| plot.line(name, line));
    plot.save(&bench.plots, "metronome-target")
}

pub fn long_timeout(bench: &Bench) -> Result<()> {
    let trial = |micros| {
        Trial::metronome(100, |config| config.long_timeout = Some(Duration::from_micros(micros)))
    };
    sweep(bench, "Long timeout, µs", "metronome-long-timeout", &[100, 250, 500, 1500, 5000], trial)
}

pub fn threads(bench: &Bench) -> Result<()> {
    let trial = |workers| Trial { workers: workers as usize, ..Trial::metronome(100, |_| {}) };
    sweep(bench, "Threads", "metronome-threads", &[1, 2, 3, 4, 6], trial)
}

fn sweep(
    bench: &Bench,
    setting: &str,
    file: &str,
    values: &[u64],
    trial: impl Fn(u64) -> Trial,
) -> Result<()> {
    let loaded = |&value| Trial { work_nanoseconds: HALF_LOAD_NANOSECONDS, ..trial(value) };
    let results = bench.compare(&values.iter().map(loaded).collect::<Vec<_>>())?;
    let mut table = Table::new([setting].into_iter().chain(Figures::HEADINGS));
    for (value, figures) in values.iter().zip(&results) {
        table.row([value.to_string()].into_iter().chain(figures.cells()));
    }
    println!("{table}");
    let line = |figure: fn(&Figures) -> f64| {
        values.iter().zip(&results).map(move |(&value, run)| (value as f64, figure(run)))
    };
    Plot::new("Half load, with a target of 100 µs", setting, "%")
        .line("CPU use", line(|run| run.cpu))
        .line("Lost races", line(|run| run.lost_races))
        .save(&bench.plots, file)
}

pub fn ramp(bench: &Bench) -> Result<()> {
    const WORK_NANOSECONDS: u64 = 250;
    const STEP: Duration = Duration::from_millis(400);
    const MPPS: [f64; 9] = [0.1, 0.5, 1.0, 2.0, 3.0, 2.0, 1.0, 0.5, 0.1];
    let (running, _) = bench.start(&Trial {
        rates: MPPS.map(|mpps| mpps * 1e6).into(),
        step: STEP,
        work_nanoseconds: WORK_NANOSECONDS,
        ..Trial::metronome(200, |_| {})
    })?;
    let handle = running.handle();
    let mut reports = vec![handle.report()];
    for step in 1..=MPPS.len() as u32 {
        let so_far = Duration::from_secs_f64(reports[reports.len() - 1].seconds);
        handle.wait((STEP * step).saturating_sub(so_far));
        reports.push(handle.report());
    }
    running.join()?;

    let mut table = Table::new(["Seconds", "Mpps", "CPU, %", "Busy, %", "Vacation, µs", "Dropped"]);
    let mut lines = [Vec::new(), Vec::new(), Vec::new()];
    for [before, after] in reports.array_windows() {
        let seconds = after.seconds - before.seconds;
        let mpps = (after.rx_packets - before.rx_packets) as f64 / seconds / 1e6;
        let cpu = 100.0 * (after.cpu_seconds - before.cpu_seconds) / seconds;
        let (then, now) = (cycle_totals(before)?, cycle_totals(after)?);
        let [cycles, vacation, busy] = [0, 1, 2].map(|index| now[index] - then[index]);
        let busy = 100.0 * busy / (busy + vacation);
        table.row([
            format!("{:.1}", after.seconds),
            format!("{mpps:.1}"),
            format!("{cpu:.1}"),
            format!("{busy:.1}"),
            format!("{:.0}", vacation / cycles * 1e6),
            (after.total_dropped() - before.total_dropped()).to_string(),
        ]);
        let offered = mpps * WORK_NANOSECONDS as f64 / 10.0;
        for (line, value) in lines.iter_mut().zip([offered, busy, cpu]) {
            line.push((after.seconds - seconds / 2.0, value));
        }
    }
    println!("{table}");
    let [offered, busy, cpu] = lines;
    Plot::new("A load that rises and falls", "Seconds", "% of a core")
        .line("The handler's work", offered)
        .line("Busy periods", busy)
        .line("CPU use", cpu)
        .save(&bench.plots, "metronome-ramp")
}

/// The number of cycles, and their seconds of vacation and of work.
fn cycle_totals(report: &Report) -> Result<[f64; 3]> {
    let queue =
        &report.metronome.as_ref().context("the report lacks Metronome's figures")?.queues[0];
    Ok([1.0, queue.mean_vacation_seconds, queue.mean_busy_seconds].map(|x| x * queue.cycles as f64))
}
