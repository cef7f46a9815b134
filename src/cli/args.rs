//! The common arguments.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::ArgPredicate;

use crate::console::set_log_filter;
use crate::runner::parse_cores;
use crate::{Balancing, Poll, Runner, RunnerBuilder, Steer, metronome};

/// The arguments that every network function takes.
#[derive(Debug, Clone, clap::Parser)]
#[command(about = None, long_about = None)]
#[group(skip)]
pub struct Args {
    /// A PCI address, af_packet:INTERFACE, af_xdp:INTERFACE, tap:NAME, memif:SOCKET,
    /// virtio_user:SOCKET, emu:82599 or emu:x710
    ///
    /// The software NICs take options after commas: rx_pcap=FILE, tx_pcap=FILE, loop=N,
    /// gen=FRAME_BYTES, flows=N, count=N, rate=PPS and tap=NAME. With no port, the program runs for
    /// three seconds on two of them with generated traffic.
    #[arg(value_name = "PORT")]
    pub ports: Vec<OsString>,

    /// Worker threads [default: one for each of --cores, or 1]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,

    /// Start this many workers, of which those beyond --workers rest until `ixyctl workers` calls them
    #[arg(long, value_name = "N")]
    max_workers: Option<usize>,

    /// Pin the workers to these cores, such as 2,4-7
    #[arg(long, value_name = "LIST", value_parser = cores)]
    cores: Option<Cores>,

    /// Receive queues on each port, over which flows are spread
    #[arg(long, value_name = "N", default_value_t = 1)]
    queues: usize,

    /// Which worker gets which frame
    #[arg(long, value_name = "KIND", default_value = "shared")]
    steer: SteerName,

    /// The most frames that a worker takes at a time, up to 256 [default: 32]
    #[arg(long, value_name = "N")]
    burst: Option<usize>,

    /// How workers wait for frames
    #[arg(long, value_name = "POLICY", default_value = "busy")]
    #[arg(default_value_if("vacation", ArgPredicate::IsPresent, "metronome"))]
    #[arg(default_value_if("long_timeout", ArgPredicate::IsPresent, "metronome"))]
    poll: PollName,

    /// The mean time for which --poll metronome leaves a queue unattended [default: 100]
    #[arg(long, value_name = "MICROSECONDS", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    vacation: Option<u64>,

    /// How long --poll metronome lets a spare worker sleep [default: 5 to 15 vacations, at least 500]
    #[arg(long, value_name = "MICROSECONDS", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3_600_000_000))]
    long_timeout: Option<u64>,

    /// Send the frames of each receive queue in the order of their arrival
    #[arg(long)]
    ordered: bool,

    /// The longest payload of a frame, up to 9216
    #[arg(long, value_name = "BYTES", default_value_t = 1500)]
    mtu: usize,

    /// Slots in each ring: a power of two from 64 to 8192 [default: 512]
    #[arg(long, value_name = "SLOTS")]
    ring_size: Option<usize>,

    /// Stop after this time
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub duration: Option<Duration>,

    /// Print the final report as one JSON object on standard output
    #[arg(long)]
    pub json: bool,

    /// Print only warnings, errors and the final report
    #[arg(long)]
    pub(super) quiet: bool,

    /// Answer ixyctl on this Unix socket
    #[arg(long, value_name = "SOCKET")]
    pub(super) control: Option<PathBuf>,

    /// Serve Prometheus metrics and /healthz on this address, such as 127.0.0.1:9100
    #[cfg(feature = "metrics")]
    #[arg(long, value_name = "ADDRESS")]
    pub(super) metrics: Option<String>,
}

#[derive(Debug, Clone)]
struct Cores(Vec<usize>);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum SteerName {
    /// All workers serve all queues
    Shared,
    /// Each worker has a queue of its own, and RSS picks it
    Fixed,
    /// The same, and flows move from busy workers to idle ones, in order
    Balanced,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum PollName {
    /// Spin
    Busy,
    /// Sleep until the port signals a frame
    Interrupt,
    /// Sleep for as long as the load allows
    Metronome,
}

impl Args {
    /// The runner's settings as the arguments give them, for the program to add to.
    pub fn builder(&self) -> RunnerBuilder {
        if self.quiet && std::env::var_os("RUST_LOG").is_none() {
            // Fails if the program has set up logs of its own, which then stay.
            let _ = set_log_filter("warn");
        }
        let poll = match self.poll {
            PollName::Busy => Poll::Busy,
            PollName::Interrupt => Poll::Interrupt,
            PollName::Metronome => {
                let mut config = metronome::Config::default();
                config.vacation = self.vacation.map_or(config.vacation, Duration::from_micros);
                config.long_timeout = self.long_timeout.map(Duration::from_micros);
                Poll::Metronome(config)
            }
        };
        for (name, value) in [("vacation", self.vacation), ("long-timeout", self.long_timeout)] {
            if value.is_some() && !matches!(poll, Poll::Metronome(_)) {
                tracing::warn!("--{name} has no effect without --poll metronome");
            }
        }
        let steer = match self.steer {
            SteerName::Shared => Steer::Shared,
            SteerName::Fixed => Steer::Fixed,
            SteerName::Balanced => Steer::Balanced(Balancing::default()),
        };
        if self.queues != 1 && steer != Steer::Shared {
            tracing::warn!("--queues has no effect with this --steer: each worker gets one queue");
        }
        let builder = match self.ports.as_slice() {
            [] => RunnerBuilder::demonstration(),
            ports => Runner::builder().ports(ports),
        };
        let mut builder =
            builder.queues(self.queues).steer(steer).poll(poll).ordered(self.ordered).mtu(self.mtu);
        if let Some(workers) = self.workers {
            builder = builder.workers(workers);
        }
        if let Some(workers) = self.max_workers {
            builder = builder.max_workers(workers);
        }
        if let Some(Cores(cores)) = &self.cores {
            builder = builder.cores(cores.iter().copied());
        }
        if let Some(burst) = self.burst {
            builder = builder.burst(burst);
        }
        if let Some(slots) = self.ring_size {
            builder = builder.ring_size(slots);
        }
        if let Some(duration) = self.duration {
            builder = builder.duration(duration);
        }
        builder
    }
}

fn cores(list: &str) -> Result<Cores, &'static str> {
    parse_cores(list).map(Cores).ok_or("not a list of cores such as 2,4-7")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("not a number of seconds")
}
