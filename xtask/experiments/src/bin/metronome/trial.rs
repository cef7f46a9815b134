//! One run of a forwarder on the software 82599, and its figures.

use std::time::Duration;

use anyhow::Result;
use ixy_experiments::{BusyWork, PlotFolder, interleaved, median, percentile};
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::metronome::Config;
use ixy_nf::{Handler, Poll, PortConfig, Report, Runner, Running, handler_fn};

use crate::wire::{self, Latencies};

const RING_SIZE: usize = 4096;
/// With a rate the NIC drops as a wire does. The traffic paces itself below it.
const LINE_RATE: u64 = 14_880_952;

pub struct Bench {
    pub worker_core: usize,
    pub rounds: usize,
    pub plots: PlotFolder,
}

#[derive(Clone)]
pub struct Trial {
    pub poll: Poll,
    /// The least time between two interrupts, in place of the driver's 20 µs.
    pub interrupt_interval: Option<Duration>,
    pub workers: usize,
    /// Packets a second, each for `step`.
    pub rates: Vec<f64>,
    pub step: Duration,
    pub work_nanoseconds: u64,
}

impl Trial {
    /// One worker at 1 Mpps.
    pub fn new(poll: Poll) -> Self {
        let step = Duration::from_millis(300);
        Self {
            poll,
            interrupt_interval: None,
            workers: 1,
            rates: vec![1e6],
            step,
            work_nanoseconds: 0,
        }
    }

    /// Three workers at 1 Mpps.
    pub fn metronome(vacation_micros: u64, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.vacation = Duration::from_micros(vacation_micros);
        change(&mut config);
        Self { workers: 3, ..Self::new(Poll::Metronome(config)) }
    }
}

/// Times are microseconds, and shares are per cent.
#[derive(Clone, Copy)]
pub struct Figures {
    pub cpu: f64,
    pub loss: f64,
    pub median_latency: f64,
    pub p99_latency: f64,
    pub vacation: f64,
    pub lost_races: f64,
}

impl Figures {
    fn new(report: &Report, latencies: &[f64]) -> Self {
        let queue = report.metronome.as_ref().map(|metronome| &metronome.queues[0]);
        let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
        Self {
            cpu: 100.0 * report.cpu_seconds / report.seconds,
            loss: percent(report.total_dropped(), report.rx_packets),
            median_latency: median(latencies.iter().copied()),
            p99_latency: percentile(latencies.iter().copied(), 99.0),
            vacation: queue.map_or(f64::NAN, |queue| queue.mean_vacation_seconds * 1e6),
            lost_races: queue.map_or(f64::NAN, |queue| {
                percent(queue.lost_races, queue.won_races + queue.lost_races)
            }),
        }
    }

    /// The median of each figure.
    pub fn median_of(runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| median(runs.iter().map(figure));
        Self {
            cpu: of(|run| run.cpu),
            loss: of(|run| run.loss),
            median_latency: of(|run| run.median_latency),
            p99_latency: of(|run| run.p99_latency),
            vacation: of(|run| run.vacation),
            lost_races: of(|run| run.lost_races),
        }
    }

    pub const HEADINGS: [&str; 6] =
        ["CPU, %", "Loss, %", "Median latency, µs", "p99, µs", "Vacation, µs", "Lost races, %"];

    pub fn cells(&self) -> [String; 6] {
        let cell = |value: f64, decimals: usize| {
            if value.is_nan() { String::new() } else { format!("{value:.decimals$}") }
        };
        [
            cell(self.cpu, 1),
            cell(self.loss, 3),
            cell(self.median_latency, 0),
            cell(self.p99_latency, 0),
            cell(self.vacation, 1),
            cell(self.lost_races, 1),
        ]
    }
}

pub fn forwarder(work_nanoseconds: u64) -> impl Handler {
    let work = BusyWork::nanoseconds(work_nanoseconds);
    handler_fn(move |batch, cx| {
        work.run(batch.len());
        cx.send(cx.paired_port(), batch);
        Ok(())
    })
}

impl Bench {
    pub fn start(&self, trial: &Trial) -> Result<(Running, Latencies)> {
        let (traffic, latencies) = wire::new(&trial.rates, trial.step);
        let nic = Nic::builder(Chip::I82599).source(Box::new(traffic)).rate(LINE_RATE);
        let nic = nic.least_interrupt_interval(trial.interrupt_interval.unwrap_or_default());
        let nic = SoftNic::new("emu:82599", nic.sink(Box::new(latencies.clone())).build()?);
        let mut config = PortConfig::default();
        (config.rx_ring_size, config.tx_ring_size) = (RING_SIZE, RING_SIZE);
        let builder = Runner::builder().soft_nic(nic).port_config(config).poll(trial.poll.clone());
        let runner = builder.workers(trial.workers).cores([self.worker_core]).open()?;
        Ok((runner.start(|_| forwarder(trial.work_nanoseconds))?, latencies))
    }

    pub fn measure(&self, trial: &Trial) -> Result<Figures> {
        let (running, latencies) = self.start(trial)?;
        Ok(Figures::new(&running.join()?, &latencies.take()))
    }

    /// The medians of each trial over interleaved rounds.
    pub fn compare(&self, trials: &[Trial]) -> Result<Vec<Figures>> {
        let results = interleaved(self.rounds, trials, |trial| self.measure(trial))?;
        Ok(results.iter().map(|runs| Figures::median_of(runs)).collect())
    }
}
