//! Metronome against busy polling and interrupts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use ixy_experiments::{BusyWork, Plot, Table, interleaved, median, pin_to_core};
use ixy_nf::Poll;

use crate::trial::{Bench, Figures, Trial};

const TARGET_MICROS: u64 = 200;
const POLICIES: [&str; 4] = ["Busy", "Interrupts, 20 µs", "Interrupts, 200 µs", "Metronome"];

/// The second kind of interrupts may leave a queue unattended for as long as Metronome does.
fn policies() -> [Trial; 4] {
    let interrupt_interval = Some(Duration::from_micros(TARGET_MICROS));
    [
        Trial::new(Poll::Busy),
        Trial::new(Poll::Interrupt),
        Trial { interrupt_interval, ..Trial::new(Poll::Interrupt) },
        Trial::metronome(TARGET_MICROS, |_| {}),
    ]
}

pub fn goal(bench: &Bench) -> Result<()> {
    let [busy, .., metronome] = policies();
    let trials = [busy, metronome].map(|trial| Trial { step: Duration::from_secs(1), ..trial });
    let results = bench.compare(&trials)?;
    let (busy, metronome) = (results[0], results[1]);
    let mut table = Table::new(["Policy"].into_iter().chain(Figures::HEADINGS));
    for (name, figures) in [("Busy", busy), ("Metronome", metronome)] {
        table.row([name.to_string()].into_iter().chain(figures.cells()));
    }
    println!("{table}");

    let miss = 100.0 * (metronome.vacation / TARGET_MICROS as f64 - 1.0).abs();
    let mut table = Table::new(["Figure", "Measured", "Goal: at most", "Met"]);
    for (name, measured, goal) in [
        ("CPU of three workers, % of a core", metronome.cpu, 20.0),
        ("Mean vacation's distance from 200 µs, %", miss, 15.0),
        ("Loss above busy polling's, % of packets", metronome.loss - busy.loss, 0.1),
    ] {
        let met = if measured <= goal { "yes" } else { "NO" };
        table.row([name, &format!("{measured:.2}"), &goal.to_string(), met]);
    }
    println!("{table}");
    Ok(())
}

pub fn load(bench: &Bench) -> Result<()> {
    const MPPS: [f64; 5] = [0.01, 0.1, 1.0, 2.0, 4.0];
    let mut table = Table::new(["Mpps", "Policy"].into_iter().chain(Figures::HEADINGS));
    let mut results = Vec::new();
    for mpps in MPPS {
        let row =
            bench.compare(&policies().map(|trial| Trial { rates: vec![mpps * 1e6], ..trial }))?;
        for (name, figures) in POLICIES.iter().zip(&row) {
            table.row([mpps.to_string(), name.to_string()].into_iter().chain(figures.cells()));
        }
        results.push(row);
    }
    println!("{table}");

    let save = |name, title, unit, figure: fn(&Figures) -> f64| {
        let mut plot = Plot::new(title, "Offered load, Mpps", unit).log_x();
        for (index, policy) in POLICIES.iter().enumerate() {
            let figures = results.iter().map(|row| figure(&row[index]));
            plot = plot.line(policy, MPPS.into_iter().zip(figures));
        }
        plot.save(&bench.plots, name)
    };
    save("metronome-cpu", "CPU use against load", "% of a core", |run| run.cpu)?;
    save("metronome-latency", "Median latency against load", "µs", |run| run.median_latency)?;
    save("metronome-loss", "Loss against load", "% of packets", |run| run.loss)
}

pub fn neighbour(bench: &Bench) -> Result<()> {
    let trials = policies().map(|trial| Trial { step: Duration::from_millis(500), ..trial });
    let results = interleaved(bench.rounds, &trials, |trial| {
        let ((), alone) = beside_neighbour(bench, || thread::sleep(Duration::from_millis(50)))?;
        let (figures, speed) = beside_neighbour(bench, || bench.measure(trial))?;
        Ok((figures?, 100.0 * speed / alone))
    })?;
    let mut table =
        Table::new(["Policy", "Neighbour's speed, %"].into_iter().chain(Figures::HEADINGS));
    for (name, runs) in POLICIES.iter().zip(results) {
        let (figures, speeds): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        let labels = [name.to_string(), format!("{:.0}", median(speeds))];
        table.row(labels.into_iter().chain(Figures::median_of(&figures).cells()));
    }
    println!("{table}");
    Ok(())
}

/// Also returns how many pieces of work a second the neighbour did meanwhile.
fn beside_neighbour<T>(bench: &Bench, run: impl FnOnce() -> T) -> Result<(T, f64)> {
    let (done, work) = (AtomicBool::new(false), BusyWork::nanoseconds(1000));
    thread::scope(|scope| {
        let neighbour = scope.spawn(|| -> Result<f64> {
            pin_to_core(bench.worker_core)?;
            let (start, mut pieces) = (Instant::now(), 0.0);
            while !done.load(Ordering::Relaxed) {
                work.run(1);
                pieces += 1.0;
            }
            Ok(pieces / start.elapsed().as_secs_f64())
        });
        let result = run();
        done.store(true, Ordering::Relaxed);
        Ok((result, neighbour.join().expect("the neighbour does not panic")?))
    })
}
