//! The request-response study of Varadhan and Dave ("Evaluating and improving kernel stack
//! performance for datagram sockets"), over a veth pair between two namespaces of our own.

mod clients;
#[path = "../../../../../tests/support/netns.rs"]
mod netns;
mod servers;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use ixy_experiments::{
    Table, cores, interleaved, median, percentile, pin_to_core, thread_cpu_time,
};

use self::netns::Namespace;
use self::servers::Kind;

const REQUEST: usize = 512;
const V2: Kind = Kind::Port("V2", "af_packet:eth0");
const ADAPTIVE: Kind = Kind::Port("V3, adaptive", "af_packet:eth0,batching=adaptive");
const XDP: Kind = Kind::Port("AF_XDP", "af_xdp:eth0");
const FIXED_BLOCKS: [Kind; 5] = [
    Kind::Port("V3, 4 KiB", "af_packet:eth0,block=4096"),
    Kind::Port("V3, 8 KiB", "af_packet:eth0,block=8192"),
    Kind::Port("V3, 16 KiB", "af_packet:eth0,block=16384"),
    Kind::Port("V3, 32 KiB", "af_packet:eth0,block=32768"),
    Kind::Port("V3, 64 KiB", "af_packet:eth0,block=65536"),
];

/// Compares ways to serve UDP requests. Needs root and two cores.
#[derive(Parser)]
struct Options {
    /// Run only this part
    #[arg(long)]
    part: Option<Part>,
    /// The numbers of clients for 1024-byte responses
    #[arg(long, value_delimiter = ',', default_values_t = [1, 16, 64], value_parser = clap::value_parser!(u16).range(1..=128))]
    clients: Vec<u16>,
    /// How often each server is measured, in turn with the others
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of each measurement
    #[arg(long, value_name = "MS", default_value_t = 250, value_parser = clap::value_parser!(u64).range(10..))]
    time: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// 1024-byte responses
    Small,
    /// 8 KiB responses, as jumbo frames and as fragments
    Large,
}

#[derive(Clone, Copy)]
struct Case {
    server: Kind,
    clients: usize,
    response: usize,
    mtu: usize,
}

struct Sample {
    rate: f64,
    latencies: [f64; 2],
    /// The server thread's, in microseconds for each request.
    cpu: f64,
}

struct Bench {
    options: Options,
    cores: Vec<usize>,
    /// The server's side.
    near: Namespace,
    far: Namespace,
}

impl Bench {
    fn new(options: Options) -> Result<Self> {
        ensure!(nix::unistd::geteuid().is_root(), "namespaces and AF_XDP need root");
        let (near, far) = (Namespace::new(), Namespace::new());
        near.veth("eth0", &far, "eth0");
        near.add_addresses("eth0", 1);
        far.add_addresses("eth0", 2);
        near.ping(netns::ipv4(2))?;
        Ok(Self { options, cores: cores(2)?, near, far })
    }

    fn measure(&self, case: &Case) -> Result<Sample> {
        let Self { near, far, .. } = self;
        for side in [near, far] {
            side.run(&format!("ip link set eth0 mtu {}", case.mtu));
        }
        let address = SocketAddr::new(netns::ipv4(1), 7777);
        let mut server = near.enter(|| case.server.open(address, case.mtu))?;
        let stop = AtomicBool::new(false);
        let (load, served) = thread::scope(|scope| {
            let serving = scope.spawn(|| {
                pin_to_core(self.cores[1])?;
                let requests = server.run(case.response, &stop)?;
                anyhow::Ok(thread_cpu_time().as_secs_f64() * 1e6 / requests as f64)
            });
            let time = Duration::from_millis(self.options.time);
            let load = far.enter(|| {
                pin_to_core(self.cores[0])?;
                clients::run(address, case.clients, case.response, time)
            });
            stop.store(true, Relaxed);
            (load, serving.join().expect("the server does not panic"))
        });
        let (cpu, (rate, latencies)) = (served?, load?);
        let latencies = [50.0, 99.0].map(|percent| percentile(latencies.iter().copied(), percent));
        Ok(Sample { rate, latencies, cpu })
    }

    /// Prints the medians of each case, and returns their rates.
    fn compare(&self, title: &str, cases: &[Case]) -> Result<Vec<f64>> {
        let header =
            ["Server", "MTU", "Requests/s", "Median, µs", "99%, µs", "CPU, µs", "Of a core"];
        let (mut table, mut rates) = (Table::new(header), Vec::new());
        let results = interleaved(self.options.rounds.into(), cases, |case| self.measure(case))?;
        for (case, samples) in cases.iter().zip(results) {
            let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure));
            rates.push(of(|sample| sample.rate));
            table.row([
                case.server.label().to_owned(),
                case.mtu.to_string(),
                format!("{:.0}", of(|sample| sample.rate)),
                format!("{:.0}", of(|sample| sample.latencies[0])),
                format!("{:.0}", of(|sample| sample.latencies[1])),
                format!("{:.2}", of(|sample| sample.cpu)),
                format!("{:.0}%", of(|sample| sample.cpu * sample.rate / 1e4)),
            ]);
        }
        println!("{title}\n\n{table}");
        Ok(rates)
    }

    fn small_responses(&self, clients: usize) -> Result<()> {
        let servers =
            FIXED_BLOCKS.into_iter().chain([ADAPTIVE, V2, XDP, Kind::RecvFrom, Kind::RecvMmsg]);
        let cases: Vec<_> =
            servers.map(|server| Case { server, clients, response: 1024, mtu: 1500 }).collect();
        let rates = self.compare(&format!("1024-byte responses, clients: {clients}"), &cases)?;
        let (fixed, adaptive) = rates.split_at(FIXED_BLOCKS.len());
        let ratio = adaptive[0] / fixed.iter().copied().fold(0.0, f64::max);
        println!(
            "Adaptive V3 has {ratio:.2} times the rate of the best fixed block size (goal: 0.85).\n"
        );
        Ok(())
    }

    fn large_responses(&self) -> Result<()> {
        let case = |server, mtu| Case { server, clients: 64, response: 8192, mtu };
        let both =
            [Kind::RecvFrom, V2, ADAPTIVE].map(|server| [case(server, 1500), case(server, 9000)]);
        let cases = [both.as_flattened(), &[case(XDP, 1500)]].concat();
        self.compare("8 KiB responses, clients: 64", &cases).map(drop)
    }
}

fn main() -> Result<()> {
    let bench = Bench::new(Options::parse())?;
    let Options { part, clients, .. } = &bench.options;
    if *part != Some(Part::Large) {
        clients.iter().try_for_each(|&clients| bench.small_responses(clients.into()))?;
    }
    if *part != Some(Part::Small) {
        bench.large_responses()?;
    }
    Ok(())
}
