//! Every way to share traffic among workers, on the same traffic: a simulation.
//!
//! The real runner works on a test bench in virtual time. Only the workers' time is simulated: one
//! that has taken a batch is left alone for as long as that batch would take.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use etherparse::PacketBuilder;
use ixy_experiments::{Table, percentile};
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::scr::{self, Program, Replicated, Stamp};
use ixy_nf::{Balancing, Handler, Runner, Steer, TestBench, Verdict, handler_fn};

const FLOWS: usize = 4096;
const HEAVY_FLOWS: usize = 24;
/// How often other flows become the heavy ones, in nanoseconds.
const SHIFT_INTERVAL: u64 = 200_000_000;
const STEP: Duration = Duration::from_micros(1);
const NUMBER_AT: usize = 42;

/// Simulates shared, ordered, replicated, fixed and balanced workers on the same traffic.
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=16))]
    workers: u8,
    /// The offered load, as a share of what the workers could do together
    #[arg(long, default_value_t = 0.7)]
    load: f64,
    /// Nanoseconds of work on a packet, apart from its state
    #[arg(long, default_value_t = 4000)]
    work: u64,
    /// Nanoseconds to update the state for one packet, which every replica spends
    #[arg(long, default_value_t = 50)]
    update: u64,
    #[arg(long, default_value_t = 800_000)]
    packets: usize,
}

#[derive(Debug, Clone, Copy)]
enum Traffic {
    /// Thousands of flows, all alike.
    Even,
    /// Two dozen flows have four packets in five, and which they are keeps changing.
    Skewed,
    /// One flow has a third of the packets.
    Elephant,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Shared,
    Ordered,
    Replicated,
    Fixed,
    Balanced,
}

#[derive(Clone, Copy)]
struct Packet {
    flow: usize,
    /// In nanoseconds. A packet that was lost never leaves.
    arrives: u64,
    leaves: Option<u64>,
}

/// The numbers of the packets that a worker has just handled.
type Handled = Arc<Mutex<Vec<usize>>>;

fn note(handled: &Handled, frame: &[u8]) -> Verdict {
    let number = frame[NUMBER_AT..].first_chunk().expect("every frame has its number");
    handled.lock().expect("nothing panics").push(usize::from_be_bytes(*number));
    Verdict::Consume
}

/// A program that only counts the events that its replica has applied.
#[derive(Clone)]
struct Applied(u64);

impl Program for Applied {
    type Event = ();
    type Verdict = ();
    type Control = ();

    fn event(_frame: &[u8], _port: usize) -> Option<()> {
        Some(())
    }

    fn apply(&mut self, (): &(), _stamp: Stamp) {
        self.0 += 1;
    }
}

impl Args {
    /// Poisson arrivals.
    fn packets(&self, traffic: Traffic) -> Vec<Packet> {
        let gap = (self.work + self.update) as f64 / (self.load * f64::from(self.workers));
        let (mut random, mut now) = (fastrand::Rng::with_seed(1), 0.0);
        let packet = |_| {
            now -= gap * (1.0 - random.f64()).ln();
            let first_heavy = (now as u64 / SHIFT_INTERVAL) as usize * HEAVY_FLOWS;
            let flow = match traffic {
                Traffic::Skewed if random.u8(..5) > 0 => first_heavy + random.usize(..HEAVY_FLOWS),
                Traffic::Elephant if random.u8(..3) == 0 => 0,
                _ => random.usize(..FLOWS),
            };
            Packet { flow: flow % FLOWS, arrives: now as u64, leaves: None }
        };
        (0..self.packets).map(packet).collect()
    }

    fn row(&self, way: Way, mut packets: Vec<Packet>) -> Result<Vec<String>> {
        // With a delay, the card drops what finds its ring full.
        let nic =
            SoftNic::new("emu:82599", Nic::builder(Chip::I82599).write_back_delay(STEP).build()?);
        let steer = match way {
            Way::Fixed => Steer::Fixed,
            Way::Balanced => Steer::Balanced(Balancing::default()),
            _ => Steer::Shared,
        };
        let (workers, handled) = (usize::from(self.workers), Handled::default());
        let settings = Runner::builder().manual_nic(nic).workers(workers).steer(steer);
        let settings = settings.ordered(way == Way::Ordered).tx_timeout(Duration::ZERO);
        let report = if way == Way::Replicated {
            let (mut replicas, _) = scr::log::replicate(Applied(0), workers, &Default::default())?;
            let bench = TestBench::with(settings, |_| {
                let handled = handled.clone();
                Replicated::new(replicas.remove(0), move |frame, _, _| note(&handled, frame))
            })?;
            self.simulate(bench, &handled, &mut packets, |it| Some(it.replica().state().0))?
        } else {
            let bench = TestBench::with(settings, |_| {
                let handled = handled.clone();
                handler_fn(move |batch, cx| {
                    cx.dispatch(batch, |frame, _| note(&handled, frame));
                    Ok(())
                })
            })?;
            self.simulate(bench, &handled, &mut packets, |_| None)?
        };

        let (mut latencies, mut reordered) = (Vec::new(), 0);
        let (mut latest, mut latest_of_flow) = (0, vec![0; FLOWS]);
        for packet in &packets {
            let Some(done) = packet.leaves else { continue };
            // Ordered output keeps a finished packet until all before it are finished.
            latest = done.max(latest);
            let leaves = if way == Way::Ordered { latest } else { done };
            reordered += u32::from(leaves < latest_of_flow[packet.flow]);
            latest_of_flow[packet.flow] = latest_of_flow[packet.flow].max(leaves);
            latencies.push((leaves - packet.arrives) as f64 / 1000.0);
        }
        let (offered, carried) = (packets.len() as f64, latencies.len() as f64);
        let busiest = report.workers.iter().map(|worker| worker.packets).max().unwrap_or(0);
        Ok(vec![
            format!("{way:?}"),
            format!("{:.2}", 100.0 * (offered - carried) / offered),
            format!("{:.2}", 100.0 * f64::from(reordered) / carried),
            format!("{:.0}", percentile(latencies.iter().copied(), 50.0)),
            format!("{:.0}", percentile(latencies, 99.0)),
            format!("{:.2}", busiest as f64 * workers as f64 / carried),
            report.counters.get("bucket_moves").map(u64::to_string).unwrap_or_default(),
        ])
    }

    /// Fills in when each packet leaves. `applied` counts a replica's events, and is `None` for a
    /// worker that updates the state for its own packets only.
    fn simulate<H: Handler>(
        &self,
        mut bench: TestBench<H>,
        handled: &Handled,
        packets: &mut [Packet],
        applied: impl Fn(&H) -> Option<u64>,
    ) -> Result<ixy_nf::Report> {
        const TIME_TO_EMPTY: u64 = 20_000_000;
        bench.run()?;
        let (mut frames, workers) = (frames()?, usize::from(self.workers));
        let (mut free_at, mut updates) = (vec![0; workers], vec![0; workers]);
        let (mut next, end) = (0, packets.last().map_or(0, |last| last.arrives) + TIME_TO_EMPTY);
        for (step, now) in (0..end).step_by(STEP.as_nanos() as usize).enumerate() {
            while let Some(packet) = packets.get(next).filter(|packet| packet.arrives <= now) {
                frames[packet.flow][NUMBER_AT..][..8].copy_from_slice(&next.to_be_bytes());
                bench.receive(0, &frames[packet.flow]);
                next += 1;
            }
            bench.step_nics(STEP);
            for worker in (step..step + workers).map(|turn| turn % workers) {
                if free_at[worker] > now {
                    continue;
                }
                bench.step_worker(worker);
                let mut numbers = handled.lock().expect("nothing panics");
                let own = numbers.len() as u64;
                let total = applied(bench.handler(worker)).unwrap_or(updates[worker] + own);
                let new = total - std::mem::replace(&mut updates[worker], total);
                free_at[worker] = now + own * self.work + new * self.update;
                numbers.drain(..).for_each(|number| packets[number].leaves = Some(free_at[worker]));
            }
        }
        Ok(bench.finish()?)
    }
}

/// A frame of each flow, from a random address and port.
fn frames() -> Result<Vec<Vec<u8>>> {
    let mut random = fastrand::Rng::with_seed(2);
    let frame = |_| {
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]);
        let ip = ip.ipv4(random.u32(..).to_be_bytes(), [192, 0, 2, 1], 64);
        let mut frame = Vec::new();
        ip.udp(random.u16(..), 9).write(&mut frame, &[0; 18])?;
        Ok(frame)
    };
    (0..FLOWS).map(frame).collect()
}

fn main() -> Result<()> {
    let args = Args::parse();
    anyhow::ensure!(args.load > 0.0, "--load must be above 0");
    let mut table = Table::new([
        "Traffic",
        "Workers are",
        "Lost, %",
        "Reordered, %",
        "Median latency, µs",
        "p99, µs",
        "Busiest over mean",
        "Bucket moves",
    ]);
    for traffic in [Traffic::Even, Traffic::Skewed, Traffic::Elephant] {
        let packets = args.packets(traffic);
        for way in [Way::Shared, Way::Ordered, Way::Replicated, Way::Fixed, Way::Balanced] {
            table.row([format!("{traffic:?}")].into_iter().chain(args.row(way, packets.clone())?));
        }
    }
    println!("SIMULATION of {} workers at a load of {}\n\n{table}", args.workers, args.load);
    Ok(())
}
