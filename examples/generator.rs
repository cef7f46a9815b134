//! Sends traffic out of its first port, and measures what comes back on any: loss, latency,
//! reordering, and the highest rate without loss.
//!
//! ```text
//! generator
//! generator 03:00.0 03:00.1 --rate 1.5M --size 60,1514 --flows 64 --poisson --duration 10
//! generator 03:00.0 03:00.1 --search --duration 60
//! generator af_packet:eth1 --replay in.pcap
//! ```
#![forbid(unsafe_code)]

#[path = "generator/mod.rs"]
mod generator;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use generator::schedule::Pace;
use generator::tester::{Findings, Load, Plan, Tester};
use generator::traffic::{Path, Probes};
use ixy_nf::cli::{self, clap};
use ixy_nf::emu::wire::CaptureReader;
use ixy_nf::{Batch, HandlerResult, PortConfig};

const DEFAULT_RATE: f64 = 10_000.0;
const DEFAULT_DURATION: Duration = Duration::from_secs(3);
// RFC 2544, section 23.
const LEARNING_TIME: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(5);
/// The shortest frames on 10 Gbit/s Ethernet.
const LINE_RATE: f64 = 14_880_952.0;

/// Sends traffic out of the first port, and measures what comes back on any. With no port, it
/// tests a software NIC in loopback. --duration is the time of each trial, 3 s by default.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,

    /// Frames a second, such as 2000, 50k or 1.5M; with --search, the highest to try
    /// [default: 10k; 14.88M with --search; the capture's own timing with --replay]
    #[arg(long, value_name = "PPS", value_parser = rate, allow_negative_numbers = true)]
    rate: Option<f64>,

    /// Space the frames at random, as a Poisson process, instead of evenly
    #[arg(long)]
    poisson: bool,

    /// Frame lengths without the CRC, which take turns
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', default_value = "60")]
    size: Vec<usize>,

    /// UDP flows, which take turns and differ in their ports
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    flows: u32,

    /// Stop after this many frames
    #[arg(long, value_name = "N", conflicts_with = "search")]
    count: Option<u64>,

    /// Search for the highest rate without loss, as RFC 2544 does
    #[arg(long)]
    search: bool,

    /// Send the frames of this capture as they are, and only count what comes back
    #[arg(long, value_name = "FILE", conflicts_with_all = ["search", "size", "flows"])]
    replay: Option<PathBuf>,

    /// How long to wait for missing frames after a trial
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 2000)]
    linger: u32,

    /// Send learning frames this long before each trial [default: 2000 with --search, else none]
    #[arg(long, value_name = "MILLISECONDS", conflicts_with = "replay")]
    learn: Option<u32>,

    /// How long the device under test rests between the trials of --search [default: 5000]
    #[arg(long, value_name = "MILLISECONDS", requires = "search")]
    pause: Option<u32>,

    /// The frames' source address
    #[arg(long, value_name = "ADDRESS", default_value = "198.18.0.2")]
    source: Ipv4Addr,

    /// Their destination address, for which the last port answers ARP
    #[arg(long, value_name = "ADDRESS", default_value = "198.19.0.2")]
    destination: Ipv4Addr,

    /// Their destination MAC address, such as a router's [default: that of the last port]
    #[arg(long, value_name = "ADDRESS", value_parser = mac_address)]
    mac: Option<[u8; 6]>,

    /// Turn the frames round inside the NIC
    #[arg(long)]
    loopback: bool,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let (number, unit) = match text.strip_suffix(['k', 'K']) {
        Some(number) => (number, 1e3),
        None => text.strip_suffix('M').map_or((text, 1.0), |number| (number, 1e6)),
    };
    let rate = number.parse().ok().map(|number: f64| number * unit);
    rate.filter(|rate| (0.001..=1e9).contains(rate)).ok_or("not a rate such as 2000, 50k or 1.5M")
}

fn mac_address(text: &str) -> Result<[u8; 6], &'static str> {
    let address = text.parse().map(|ixy_nf::MacAddress(bytes)| bytes);
    address.map_err(|_| "not an address such as 02:00:00:00:00:01")
}

fn run(mut options: Options) -> HandlerResult {
    let mut config = PortConfig::default();
    config.loopback = options.loopback || options.common.ports.is_empty();
    // In a loopback there is no device that would learn or rest.
    let follows_rfc = options.search && !config.loopback;
    if options.common.ports.is_empty() {
        options.common.ports.push("emu:82599".into());
    }
    let has_an_end = options.count.is_some() || options.replay.is_some();
    let duration = options.common.duration.take();
    let duration = duration.unwrap_or(if has_an_end { Duration::MAX } else { DEFAULT_DURATION });
    if let Some(file) = &options.replay {
        options.common.ensure_unused(file)?;
    }
    let capture = options.replay.as_ref().map(CaptureReader::open).transpose()?;

    let settings = options.common.builder().port_config(config).burst(2 * Tester::BURST);
    // A frame that the tester itself dropped would pass for a loss of the device under test.
    let settings = settings.tx_timeout(Duration::from_secs(10));
    let runner = settings.spare_buffers(Batch::buffers(Tester::BURST)).open()?;
    if runner.workers() > 1 {
        return Err("several workers would reorder what they measure; use --workers 1".into());
    }

    let macs: Vec<_> = runner.ports().iter().map(|port| port.mac_address().0).collect();
    let path = Path {
        source_mac: macs[0],
        destination_mac: options.mac.unwrap_or(macs[macs.len() - 1]),
        source: options.source,
        destination: options.destination,
    };
    let rate = options.rate.unwrap_or(if options.search { LINE_RATE } else { DEFAULT_RATE });
    let milliseconds = |count: u32| Duration::from_millis(count.into());
    let plan = Plan {
        pace: Pace { rate, poisson: options.poisson },
        duration,
        count: options.count.unwrap_or(u64::MAX),
        linger: milliseconds(options.linger),
        search: options.search,
        learning: options.learn.map(milliseconds).or(follows_rfc.then_some(LEARNING_TIME)),
        pause: options.pause.map(milliseconds).or(follows_rfc.then_some(PAUSE)).unwrap_or_default(),
    };
    let load = match capture {
        Some(capture) if options.rate.is_some() || options.poisson => Load::PacedCapture(capture),
        Some(capture) => Load::TimedCapture(capture),
        None => Load::Probes(Probes::new(path, &options.size, options.flows, runner.pool().mtu())?),
    };

    let (results, trials) = mpsc::channel();
    let mut tester = Some(Tester::new(plan, load, results));
    let running = runner.start(|_worker| tester.take().expect("there is one worker"))?;
    options.common.watch_with(running, |_| Findings::new(trials.try_iter(), options.search))
}

fn main() -> ExitCode {
    cli::main(run)
}
