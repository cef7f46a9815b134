//! TCP connections whose applications move between workers, under each kind of steering.
//!
//! One host sends trains of packets to another. Each packet is handled by the worker of the queue
//! that it reaches; the application acknowledges every second one from its own worker's transmit
//! queue. Now and then a packet wakes the application on another worker, which it answers from.

use std::time::Duration;

use anyhow::Result;
use etherparse::{PacketBuilder, TcpSlice};
use ixy_nf::emu::{Chip, Nic, SoftNic, steering};
use ixy_nf::{FlowDirector, PortConfig};

use super::{Bench, Polling, Replies, Workload, exponential};

const SERVICE_TIME: Duration = Duration::from_nanos(500);
const LOAD: f64 = 0.7;
const BURST: usize = 32;
const TRAINS_PER_WORKER: usize = 4;
const LONGEST_TRAIN: u32 = 31;
/// One packet in so many tries to move its application.
const PACKETS_PER_MOVE: u32 = 250;
const MOVES_PER_STALL: u64 = 20;
const HANDSHAKE_GAP: Duration = Duration::from_micros(5);
const FIRST_PORT: u16 = 10_000;
const TCP_AT: usize = 34;

/// What picks a packet's queue.
#[derive(Debug, Clone)]
pub enum Mode {
    /// The hash alone.
    Rss,
    /// The driver's samples of what is sent.
    FlowDirector,
    /// The A-TFN engine in the NIC.
    Atfn(steering::Config),
}

impl Mode {
    /// A-TFN with its default table.
    pub fn atfn(release: steering::Release) -> Self {
        let mut config = steering::Config::default();
        config.release = release;
        Self::Atfn(config)
    }

    /// A-TFN with the paper's timer, or another.
    pub fn timer(microseconds: u64) -> Self {
        Self::atfn(steering::Release::Timer(Duration::from_micros(microseconds)))
    }

    /// A-TFN that waits for the old worker's report.
    pub fn on_drain() -> Self {
        Self::atfn(steering::Release::OnDrain { deadline: Duration::from_secs(1) })
    }
}

/// One run.
#[derive(Debug, Clone)]
pub struct Setup {
    /// The steering.
    pub mode: Mode,
    /// Workers, each with a queue in both directions: 2 to 16.
    pub workers: usize,
    /// Connections, at most 50,000.
    pub flows: u16,
    /// At every 20th move, the worker that the application leaves stops for this long.
    pub stall: Duration,
    /// Packets after the handshakes.
    pub packets: u64,
    /// Seeds the traffic and the moves.
    pub seed: u64,
}

/// What a run has shown.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outcome {
    /// Packets handled after a later one of their flow.
    pub reordered: u64,
    /// Packets handled by the worker of their application.
    pub local: u64,
    /// Times that an application moved.
    pub moves: u64,
    /// The engine's own figures, under A-TFN.
    pub engine: steering::Stats,
}

impl Outcome {
    /// The mean wait of the packets that were held.
    pub fn mean_hold_time(&self) -> Duration {
        self.engine.hold_time.div_f64(self.engine.released.max(1) as f64)
    }
}

impl Setup {
    /// Four workers that never stall.
    pub fn new(mode: Mode, flows: u16, packets: u64) -> Self {
        Self { mode, workers: 4, flows, stall: Duration::ZERO, packets, seed: 0 }
    }

    /// Connects the flows, and sends the packets.
    ///
    /// # Errors
    ///
    /// As for [`Bench`].
    pub fn run(&self) -> Result<Outcome> {
        let (mut model, mut config) = (Nic::builder(Chip::I82599), PortConfig::default());
        (config.rx_queues, config.tx_queues) = (self.workers, self.workers);
        match &self.mode {
            Mode::Rss => {}
            Mode::FlowDirector => config.flow_director = FlowDirector::FollowTransmit,
            Mode::Atfn(steering) => model = model.steering(steering.clone()),
        }
        let nic = SoftNic::new("emu:82599", model.build()?);
        let mut hosts = Hosts::new(self);
        let mut bench = Bench::new(nic.clone(), &config, self.workers, BURST, &Polling::Busy)?;
        bench.run(&mut hosts)?;
        Ok(Outcome { engine: nic.model().steering_stats().unwrap_or_default(), ..hosts.outcome })
    }
}

/// Sequence numbers count packets: 0 is the SYN, and 1 the end of the handshake.
#[derive(Clone, Default)]
struct Connection {
    next_to_send: u32,
    highest_handled: u32,
    worker: usize,
}

struct Hosts<'a> {
    setup: &'a Setup,
    /// The traffic has its own, so that every mode gets the same.
    traffic: fastrand::Rng,
    scheduler: fastrand::Rng,
    clock: Duration,
    sent: u64,
    connections: Vec<Connection>,
    /// The flows that are sending, with the packets left in their trains.
    trains: Vec<(u16, u32)>,
    applications_on: Vec<usize>,
    /// What each worker loses before it goes on.
    stalls: Vec<Duration>,
    outcome: Outcome,
}

impl<'a> Hosts<'a> {
    fn new(setup: &'a Setup) -> Self {
        let mut traffic = fastrand::Rng::with_seed(setup.seed);
        let mut applications_on = vec![0; setup.workers];
        let connections = (0..usize::from(setup.flows)).map(|flow| {
            let worker = flow % setup.workers;
            applications_on[worker] += 1;
            Connection { worker, ..Connection::default() }
        });
        Self {
            setup,
            scheduler: traffic.fork(),
            traffic,
            clock: Duration::ZERO,
            sent: 0,
            connections: connections.collect(),
            trains: vec![(0, 0); TRAINS_PER_WORKER * setup.workers],
            applications_on,
            stalls: vec![Duration::ZERO; setup.workers],
            outcome: Outcome::default(),
        }
    }

    fn next_flow(&mut self) -> u16 {
        let train = self.traffic.usize(..self.trains.len());
        let (flow, left) = &mut self.trains[train];
        if *left == 0 {
            *flow = self.traffic.u16(..self.setup.flows);
            *left = self.traffic.u32(1..=LONGEST_TRAIN);
        }
        *left -= 1;
        *flow
    }

    /// Like a load balancer, it moves nothing to a busier worker. Returns whether it moved.
    fn try_to_move(&mut self, flow: u16) -> bool {
        let worker = &mut self.connections[usize::from(flow)].worker;
        let (from, workers) = (*worker, self.setup.workers);
        let to = (from + self.scheduler.usize(1..workers)) % workers;
        if self.applications_on[to] > self.applications_on[from] {
            return false;
        }
        *worker = to;
        self.applications_on[from] -= 1;
        self.applications_on[to] += 1;
        self.outcome.moves += 1;
        if self.outcome.moves.is_multiple_of(MOVES_PER_STALL) {
            self.stalls[from] = self.setup.stall;
        }
        true
    }
}

impl Workload for Hosts<'_> {
    fn next_frame(&mut self, frame: &mut Vec<u8>) -> Option<Duration> {
        let flows = u64::from(self.setup.flows);
        let flow = if self.sent < 2 * flows {
            self.clock += HANDSHAKE_GAP;
            (self.sent % flows) as u16
        } else if self.sent < 2 * flows + self.setup.packets {
            let gap = SERVICE_TIME.div_f64(LOAD * self.setup.workers as f64);
            self.clock += exponential(&mut self.traffic, gap);
            self.next_flow()
        } else {
            return None;
        };
        let sequence = &mut self.connections[usize::from(flow)].next_to_send;
        *frame = segment(flow, *sequence, true);
        *sequence += 1;
        self.sent += 1;
        Some(self.clock)
    }

    fn handle(&mut self, worker: usize, frame: &[u8], replies: &mut Replies) -> Duration {
        let tcp = TcpSlice::from_slice(&frame[TCP_AT..]).expect("every frame is a segment");
        let (flow, sequence) = (tcp.source_port() - FIRST_PORT, tcp.sequence_number());
        let connection = &mut self.connections[usize::from(flow)];
        let is_data = sequence > 1;
        if is_data {
            self.outcome.reordered += u64::from(sequence < connection.highest_handled);
            self.outcome.local += u64::from(worker == connection.worker);
            connection.highest_handled = connection.highest_handled.max(sequence);
        }
        let moved =
            is_data && self.scheduler.u32(..PACKETS_PER_MOVE) == 0 && self.try_to_move(flow);
        if !is_data || moved || sequence.is_multiple_of(2) {
            let sender = self.connections[usize::from(flow)].worker;
            replies.push((sender, segment(flow, sequence.min(1), false)));
        }
        SERVICE_TIME + std::mem::take(&mut self.stalls[worker])
    }
}

/// Both sides start from sequence number 0.
fn segment(flow: u16, sequence: u32, inward: bool) -> Vec<u8> {
    let (client, server) = (([10, 0, 0, 1], FIRST_PORT + flow), ([10, 0, 0, 2], 5001));
    let (from, to) = if inward { (client, server) } else { (server, client) };
    let ip = PacketBuilder::ethernet2([2; 6], [2; 6]).ipv4(from.0, to.0, 64);
    let tcp = ip.tcp(from.1, to.1, sequence, u16::MAX);
    let tcp = match (sequence, inward) {
        (0, true) => tcp.syn(),
        (0, false) => tcp.syn().ack(1),
        _ => tcp.ack(1),
    };
    let mut frame = Vec::with_capacity(tcp.size(0));
    tcp.write(&mut frame, &[]).expect("a vector takes any frame");
    frame
}
