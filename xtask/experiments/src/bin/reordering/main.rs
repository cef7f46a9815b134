//! What sharing a queue does to the order and the latency of routed packets, and to TCP.

#[allow(dead_code, reason = "the example uses the rest")]
#[path = "../../../../../examples/ipsec/mod.rs"]
mod ipsec;
#[allow(dead_code, reason = "the generator uses the rest")]
#[path = "../../../../../examples/generator/reordering.rs"]
mod meter;
#[path = "../../../../../tests/support/netns.rs"]
mod netns;
#[path = "../../../../../examples/router/mod.rs"]
mod router;
mod scaling;
#[path = "../../../../../examples/generator/schedule.rs"]
mod schedule;
mod tcp;
mod wire;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use ixy_experiments::{PlotFolder, cores};
use ixy_nf::net::{Setting, SettingsFile};
use ixy_nf::{PortControl, Runner, RunnerBuilder};
use router::{Network, RouteFile};

#[derive(Parser)]
struct Options {
    /// Run only this part.
    part: Option<Part>,
    /// How often each variant is measured.
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    #[command(flatten)]
    plots: PlotFolder,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Order,
    Latency,
    /// Needs root, for network namespaces.
    Tcp,
    Scaling,
}

fn main() -> Result<()> {
    let Options { part, rounds, plots } = Options::parse();
    let wanted = |this| part.is_none_or(|part| part == this);
    if wanted(Part::Order) {
        println!("Packets reordered within their flow, in %\n\n{}", wire::order(rounds)?);
    }
    if wanted(Part::Latency) {
        let table = wire::latency(rounds, &plots)?;
        println!("Latency at 1 us of work a packet, in us: median / 99th percentile\n\n{table}");
    }
    if wanted(Part::Scaling) {
        println!("Workers on one queue\n\n{}", scaling::scaling(rounds)?);
    }
    if wanted(Part::Tcp) {
        println!("TCP between Linux hosts\n\n{}", tcp::completion_times(rounds)?);
    }
    Ok(())
}

/// How two workers divide the packets.
#[derive(Clone, Copy)]
enum Sharing {
    Shared,
    Ordered,
    QueueEach,
}

impl Sharing {
    const ALL: [Self; 3] = [Self::Shared, Self::Ordered, Self::QueueEach];

    fn name(self) -> &'static str {
        match self {
            Self::Shared => "Shared queue",
            Self::Ordered => "Shared, ordered",
            Self::QueueEach => "A queue each",
        }
    }

    fn settings(self) -> Result<RunnerBuilder> {
        let settings = Runner::builder().cores(cores(2)?.into_iter().take(2));
        Ok(match self {
            Self::Shared => settings,
            Self::Ordered => settings.ordered(true),
            Self::QueueEach => settings.queue_per_worker(true),
        })
    }
}

fn network(routes: &str, ports: &[PortControl], promiscuous: bool) -> Result<Setting<Network>> {
    let names: Vec<_> = ports.iter().map(|port| port.name().to_owned()).collect();
    let file = RouteFile::parse(&SettingsFile::new("routes", routes), &names)?;
    Ok(Setting::new(Network::new(file, promiscuous)?))
}
