//! Moves connections between workers, and shows how well each kind of steering follows them.
//!
//! ```text
//! cargo run --release --example flow_affinity
//! cargo run --release --example flow_affinity -- --flows 2000 emu:82599,steering=atfn,release=20
//! ```
//!
//! As in a kernel, two parties lock a connection's socket: the worker that receives its packets,
//! and its application, which reads them and answers. They meet only if they are on different
//! workers. The workers also take turns at being the wire and the NIC, so that needs no core.
#![forbid(unsafe_code)]

use std::io::{Write, stdout};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use ixy_nf::cli::{self, clap, clap::value_parser};
use ixy_nf::emu::{SoftNic, SourceStatus};
use ixy_nf::packet::{Packet, tcp_flags};
use ixy_nf::{Batch, HandlerResult, Pool, PortConfig, Result, RxQueue, TxQueue};

const BURST: usize = 32;
const PAYLOAD: [u8; 1024] = [7; 1024];
const FIRST_PORT: u16 = 10_000;
/// So many connections send at once, each so many packets in a row.
const TRAINS: u32 = 4;
const TRAIN_LEN: u32 = 32;

/// Moves connections between workers, and shows how well each kind of steering follows them.
#[derive(clap::Parser)]
struct Options {
    /// Software NICs to compare, one after the other
    #[arg(default_values = [
        "emu:82599,steering=rss",
        "emu:82599,steering=flow-director",
        "emu:82599,steering=atfn",
        "emu:82599,steering=atfn,release=drain",
    ])]
    ports: Vec<String>,
    /// Threads, each with its own queues; they need a core each
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(2..=16))]
    workers: u8,
    /// TCP connections
    #[arg(long, default_value_t = 40, value_parser = value_parser!(u16).range(1..=50_000))]
    flows: u16,
    /// Packets for each NIC
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..1 << 31))]
    packets: u32,
    /// An application moves to the next worker after this many of its packets
    #[arg(long, default_value_t = 1000, value_name = "PACKETS")]
    move_every: u32,
}

struct Socket {
    /// The worker of the application, and the last one to hold the lock.
    application: usize,
    last_holder: usize,
    since_move: u32,
    highest_sequence: u32,
    unread: Vec<u8>,
}

#[derive(Default)]
struct Tally {
    local: u32,
    reordered: u32,
    handovers: u32,
    lock_waits: u32,
    handling: Duration,
}

/// The far host.
struct Wire {
    sent: u32,
    sequences: Vec<u32>,
    last_turn: Instant,
}

struct Host<'a> {
    options: &'a Options,
    nic: SoftNic,
    wire: Mutex<Wire>,
    sockets: Vec<Mutex<Socket>>,
    /// Wakes an application on each worker.
    wake: Vec<mpsc::Sender<u16>>,
    handled: AtomicU32,
    failed: AtomicBool,
}

impl Host<'_> {
    /// A SYN for each flow, and then the data.
    fn total(&self) -> u32 {
        u32::from(self.options.flows) + self.options.packets
    }

    fn take_turn_at_the_wire(&self) {
        let Ok(mut wire) = self.wire.try_lock() else { return };
        let (flows, handled) =
            (u32::from(self.options.flows), self.handled.load(Ordering::Acquire));
        let window = (2 * BURST * self.wake.len()) as u32;
        let limit = if handled < flows { flows } else { self.total() };
        while wire.sent < limit.min(handled + window) {
            let flow = wire.sent.checked_sub(flows).map_or(wire.sent, |packet| {
                (packet / (TRAINS * TRAIN_LEN) * TRAINS + packet % TRAINS) % flows
            });
            let sequence = &mut wire.sequences[flow as usize];
            self.nic.model().inject(&segment(flow as u16, *sequence, true));
            *sequence += 1;
            wire.sent += 1;
        }
        let last_turn = std::mem::replace(&mut wire.last_turn, Instant::now());
        self.nic.advance(wire.last_turn - last_turn);
    }
}

struct Worker<'a> {
    host: &'a Host<'a>,
    index: usize,
    woken: mpsc::Receiver<u16>,
    answers: Batch,
    tally: Tally,
}

impl<'a> Worker<'a> {
    fn run(mut self, rx: RxQueue, mut tx: TxQueue) -> Result<Tally> {
        let (host, mut batch) = (self.host, self.answers.pool().batch(BURST));
        while host.handled.load(Ordering::Relaxed) < host.total()
            && !host.failed.load(Ordering::Relaxed)
        {
            let received = rx.recv(&mut batch)?;
            let start = Instant::now();
            batch.iter().try_for_each(|frame| self.receive(&frame))?;
            while self.answers.len() < BURST
                && let Ok(flow) = self.woken.try_recv()
            {
                self.read(flow)?;
            }
            if received == 0 && self.answers.is_empty() {
                host.take_turn_at_the_wire();
                thread::yield_now();
                continue;
            }
            self.tally.handling += start.elapsed();
            tx.send(&mut self.answers)?;
            if let Some(claim) = batch.claim() {
                // Taking a packet from the ring is not handling it, so the NIC has to be told.
                host.nic.model().finished(self.index, claim.end());
            }
            host.handled.fetch_add(received as u32, Ordering::Release);
            batch.clear();
        }
        Ok(self.tally)
    }

    /// The protocol's part, on whichever worker the NIC chose.
    fn receive(&mut self, frame: &[u8]) -> Result<()> {
        let packet = Packet::parse(frame).expect("the wire sends only IP");
        let (tcp, (port, _)) = packet.tcp().zip(packet.ports()).expect("the wire sends only TCP");
        let flow = port - FIRST_PORT;
        if tcp.flags() & tcp_flags::SYN != 0 {
            return self.answers.push_bytes(&segment(flow, 0, false)).map(drop);
        }
        let mut socket = self.lock(flow);
        self.tally.local += u32::from(socket.application == self.index);
        self.tally.reordered += u32::from(tcp.sequence() < socket.highest_sequence);
        socket.highest_sequence = socket.highest_sequence.max(tcp.sequence());
        socket.since_move += 1;
        if socket.unread.is_empty() {
            if socket.since_move >= self.host.options.move_every {
                socket.since_move = 0;
                socket.application = (socket.application + 1) % self.host.wake.len();
            }
            // That worker may have ended.
            let _ = self.host.wake[socket.application].send(flow);
        }
        socket.unread.extend_from_slice(tcp.payload());
        Ok(())
    }

    /// The application's part. Its answer tells the NIC where it runs.
    fn read(&mut self, flow: u16) -> Result<()> {
        let mut socket = self.lock(flow);
        std::hint::black_box(socket.unread.iter().fold(0, |sum, byte| sum ^ byte));
        socket.unread.clear();
        self.answers.push_bytes(&segment(flow, 1, false)).map(drop)
    }

    fn lock(&mut self, flow: u16) -> MutexGuard<'a, Socket> {
        let socket = &self.host.sockets[usize::from(flow)];
        let mut socket = socket.try_lock().unwrap_or_else(|_| {
            self.tally.lock_waits += 1;
            socket.lock().expect("no worker panics")
        });
        self.tally.handovers += u32::from(socket.last_holder != self.index);
        socket.last_holder = self.index;
        socket
    }
}

/// Sequence numbers count packets, and 0 is each side's SYN.
fn segment(flow: u16, sequence: u32, inward: bool) -> Vec<u8> {
    let (client, server) = (([10, 0, 0, 1], FIRST_PORT + flow), ([10, 0, 0, 2], 5001));
    let (from, to) = if inward { (client, server) } else { (server, client) };
    let ip = PacketBuilder::ethernet2([2; 6], [2; 6]).ipv4(from.0, to.0, 64);
    let tcp = ip.tcp(from.1, to.1, sequence, u16::MAX);
    let (tcp, payload) = match (sequence, inward) {
        (0, true) => (tcp.syn(), &[][..]),
        (0, false) => (tcp.syn().ack(1), &[][..]),
        (_, true) => (tcp.ack(1), &PAYLOAD[..]),
        (_, false) => (tcp.ack(1), &[][..]),
    };
    let mut frame = Vec::with_capacity(tcp.size(payload.len()));
    tcp.write(&mut frame, payload).expect("a vector takes any frame");
    frame
}

/// Returns each worker's tally, and the time that the run took.
fn measure(nic: SoftNic, options: &Options) -> Result<(Vec<Tally>, Duration)> {
    let (workers, flows) = (usize::from(options.workers), usize::from(options.flows));
    let mut config = PortConfig::default();
    (config.rx_queues, config.tx_queues) = (workers, workers);
    let buffers = config.buffers() + 2 * workers * Batch::buffers(BURST);
    let pool = Pool::builder().buffers(buffers).build()?;
    let mut port = nic.open(&pool, &config)?;
    let queues = (0..workers).map(|index| Ok((port.rx_queue(index)?, port.tx_queue(index)?)));
    let queues = queues.collect::<Result<Vec<_>>>()?;
    // Time for the link to come up.
    nic.advance(Duration::from_secs(5));

    let socket = |flow| Socket {
        application: flow % workers,
        last_holder: flow % workers,
        since_move: (options.move_every as usize * flow / flows) as u32,
        highest_sequence: 0,
        unread: Vec::new(),
    };
    let (wake, woken): (_, Vec<_>) = (0..workers).map(|_| mpsc::channel()).unzip();
    let start = Instant::now();
    let host = &Host {
        options,
        nic,
        wire: Wire { sent: 0, sequences: vec![0; flows], last_turn: start }.into(),
        sockets: (0..flows).map(|flow| socket(flow).into()).collect(),
        wake,
        handled: 0.into(),
        failed: false.into(),
    };
    let tallies = thread::scope(|scope| {
        let threads =
            queues.into_iter().zip(woken).enumerate().map(|(index, ((rx, tx), woken))| {
                let (answers, tally) = (pool.batch(BURST), Tally::default());
                let worker = Worker { host, index, woken, answers, tally };
                let fail = |_: &_| host.failed.store(true, Ordering::Relaxed);
                scope.spawn(move || worker.run(rx, tx).inspect_err(fail))
            });
        let threads: Vec<_> = threads.collect();
        threads.into_iter().map(|thread| thread.join().expect("no worker panics")).collect()
    });
    host.nic.check().and(tallies).map(|tallies| (tallies, start.elapsed()))
}

fn compare(options: Options) -> HandlerResult {
    let nics = options.ports.iter().map(SoftNic::from_name).collect::<Result<Vec<_>>>()?;
    if nics.iter().any(|nic| nic.model().source_status() != SourceStatus::Absent) {
        return Err(
            "this example makes its own traffic; leave out `gen`, `rx_pcap` and `tap`".into()
        );
    }
    writeln!(stdout(), "affinity %  reordered  handovers  lock waits  handling ns   Mpps  port")?;
    for (name, nic) in options.ports.iter().zip(nics) {
        let (tallies, time) = measure(nic, &options)?;
        let sum = |count: fn(&Tally) -> u32| tallies.iter().map(count).sum::<u32>();
        let handling: Duration = tallies.iter().map(|tally| tally.handling).sum();
        let packets = f64::from(options.packets);
        writeln!(
            stdout(),
            "{:10.1} {:10} {:10} {:11} {:12} {:6.2}  {name}",
            100.0 * f64::from(sum(|tally| tally.local)) / packets,
            sum(|tally| tally.reordered),
            sum(|tally| tally.handovers),
            sum(|tally| tally.lock_waits),
            (handling / options.packets).as_nanos(),
            packets / time.as_secs_f64() / 1e6,
        )?;
    }
    Ok(())
}

fn main() -> ExitCode {
    cli::main(compare)
}
