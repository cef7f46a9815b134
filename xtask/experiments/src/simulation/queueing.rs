//! One shared queue against a queue for each worker.

use std::time::Duration;

use anyhow::Result;
use etherparse::PacketBuilder;
use ixy_nf::PortConfig;
use ixy_nf::emu::SoftNic;

use super::{Bench, Polling, Replies, Workload, exponential};

/// The mean time to handle a packet. At this, 64 workers come close to 10 Gbit/s of small frames.
pub const SERVICE_TIME: Duration = Duration::from_micros(5);
/// The 82599's RSS reaches no further, so more queues take an X710.
const MOST_82599_QUEUES: usize = 16;
const SOURCE_PORT_AT: usize = 34;
const PAYLOAD_AT: usize = 42;

/// Poisson arrivals, each of a random flow.
#[derive(Debug, Clone)]
pub struct Setup {
    /// The number of workers.
    pub workers: usize,
    /// Whether they share one queue, or RSS spreads the flows over one each.
    pub shared: bool,
    /// The offered load, as a share of what the workers can handle.
    pub load: f64,
    /// Whether every packet takes [`SERVICE_TIME`], or an exponential time with that mean.
    pub fixed_service: bool,
    /// The most packets in a batch. They leave together, when the last is done.
    pub burst: usize,
    /// How the workers look for packets.
    pub polling: Polling,
    /// The length of the run.
    pub packets: usize,
    /// Seeds the arrivals, the flows and the service times.
    pub seed: u64,
}

/// The time from a packet's arrival until it leaves, in mean service times.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Latency {
    /// The mean.
    pub mean: f64,
    /// The 99th percentile.
    pub p99: f64,
}

impl Setup {
    /// The case that [`theory`](Self::theory) describes.
    pub fn new(workers: usize, shared: bool, load: f64, packets: usize) -> Self {
        let polling = Polling::Busy;
        Self { workers, shared, load, fixed_service: false, burst: 1, polling, packets, seed: 0 }
    }

    /// Returns the latency, and the mean number of workers at work.
    ///
    /// # Errors
    ///
    /// As for [`Bench`].
    pub fn run(&self) -> Result<(Latency, f64)> {
        let mut config = PortConfig::default();
        (config.rx_queues, config.rx_ring_size) =
            if self.shared { (1, 4096) } else { (self.workers, 512) };
        let name = if config.rx_queues > MOST_82599_QUEUES { "emu:x710" } else { "emu:82599" };
        let nic = SoftNic::from_name(name)?;
        let mut traffic = Traffic {
            setup: self,
            random: fastrand::Rng::with_seed(self.seed),
            template: Vec::new(),
            clock: Duration::ZERO,
            left: self.packets,
            in_hand: vec![Vec::new(); self.workers],
            latencies: Vec::with_capacity(self.packets),
        };
        let headers = PacketBuilder::ethernet2([2; 6], [2; 6]).ipv4([10, 0, 0, 1], [10; 4], 64);
        headers.udp(0, 9).write(&mut traffic.template, &[0; 18])?;
        let awake =
            Bench::new(nic, &config, self.workers, self.burst, &self.polling)?.run(&mut traffic)?;
        let latencies = traffic.latencies;
        let mean = latencies.iter().sum::<f64>() / latencies.len() as f64;
        Ok((Latency { mean, p99: crate::percentile(latencies, 99.0) }, awake))
    }

    /// What Erlang's formula gives for exponential service, one packet at a time and busy polling.
    pub fn theory(&self) -> Latency {
        let servers = if self.shared { self.workers } else { 1 };
        let offered = self.load * servers as f64;
        let blocked = (1..=servers).fold(1.0, |b, n| offered * b / (n as f64 + offered * b));
        let waits = blocked / (1.0 - self.load * (1.0 - blocked));
        // The rate at which a wait ends. The tail below has a removable pole at 1.
        let rate = servers as f64 - offered + 1e-9;
        let share_beyond = |time: f64| {
            (-time).exp() + waits * ((-time).exp() - (-rate * time).exp()) / (rate - 1.0)
        };
        let (p99, _) = (0..60).fold((0.0, 1e6), |(low, high), _| {
            let middle = f64::midpoint(low, high);
            if share_beyond(middle) > 0.01 { (middle, high) } else { (low, middle) }
        });
        Latency { mean: 1.0 + waits / rate, p99 }
    }
}

/// Each frame carries its arrival and its service time, so both layouts get the same work.
struct Traffic<'a> {
    setup: &'a Setup,
    random: fastrand::Rng,
    template: Vec<u8>,
    clock: Duration,
    left: usize,
    /// When the packets of each worker's batch arrived.
    in_hand: Vec<Vec<Duration>>,
    latencies: Vec<f64>,
}

impl Workload for Traffic<'_> {
    fn next_frame(&mut self, frame: &mut Vec<u8>) -> Option<Duration> {
        self.left = self.left.checked_sub(1)?;
        let Setup { workers, load, fixed_service, .. } = *self.setup;
        self.clock += exponential(&mut self.random, SERVICE_TIME.div_f64(load * workers as f64));
        let service =
            if fixed_service { SERVICE_TIME } else { exponential(&mut self.random, SERVICE_TIME) };
        let times = [self.clock, service].map(|time| (time.as_nanos() as u64).to_be_bytes());
        frame.extend_from_slice(&self.template);
        frame[SOURCE_PORT_AT..][..2].copy_from_slice(&self.random.u16(..).to_be_bytes());
        frame[PAYLOAD_AT..][..16].copy_from_slice(times.as_flattened());
        Some(self.clock)
    }

    fn handle(&mut self, worker: usize, frame: &[u8], _: &mut Replies) -> Duration {
        let words = frame[PAYLOAD_AT..].as_chunks().0;
        let time = |index: usize| Duration::from_nanos(u64::from_be_bytes(words[index]));
        self.in_hand[worker].push(time(0));
        time(1)
    }

    fn finish_batch(&mut self, now: Duration, worker: usize) {
        let latency = |arrival| Duration::div_duration_f64(now - arrival, SERVICE_TIME);
        self.latencies.extend(self.in_hand[worker].drain(..).map(latency));
    }
}
