//! The books of a run.

use std::collections::BTreeMap;
use std::fmt;

use super::books::{Books, cause};
use super::measures::CounterReport;
use super::metronome::MetronomeReport;
use crate::{Error, ErrorKind, Link, PortControl, Result};

/// What a run has done so far, or in all.
///
/// At the end `rx_packets + created = tx_packets + consumed + dropped`. During the run, frames in
/// rings and batches make up the difference.
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// Frames that have reached the ports, with those that the ports dropped.
    pub rx_packets: u64,
    /// Frames that have left the ports.
    pub tx_packets: u64,
    /// Frames that handlers have made or copied.
    pub created: u64,
    /// Frames that ended in a handler.
    pub consumed: u64,
    /// Frames dropped by ports, the runner and handlers, by cause.
    pub dropped: BTreeMap<&'static str, u64>,
    /// The totals of [`Context::count`](crate::Context::count).
    pub counters: BTreeMap<&'static str, u64>,
    /// The totals of [`Context::counter`](crate::Context::counter).
    pub labelled_counters: Vec<CounterReport>,
    /// The workers' latest values of [`Context::gauge`](crate::Context::gauge), added up.
    pub gauges: BTreeMap<&'static str, f64>,
    /// The size of the pool.
    pub buffers: u64,
    /// The buffers that no ring, batch or cache holds.
    pub free_buffers: u64,
    /// The time since the workers started.
    pub seconds: f64,
    /// The processor time of the workers together, which leaves out the software NIC's thread.
    pub cpu_seconds: f64,
    /// Each port's share.
    pub ports: Vec<PortReport>,
    /// Each worker's share.
    pub workers: Vec<WorkerReport>,
    /// The scheduler's figures, under [`Poll::Metronome`](crate::Poll::Metronome).
    #[cfg_attr(feature = "cli", serde(skip_serializing_if = "Option::is_none"))]
    pub metronome: Option<MetronomeReport>,
}

/// One port in a [`Report`].
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PortReport {
    /// Its name, without options.
    pub name: String,
    /// The device and the way it is driven, in a line for people.
    pub mode: String,
    /// Why it is out of use, if it has failed.
    #[cfg_attr(feature = "cli", serde(skip_serializing_if = "Option::is_none"))]
    pub error: Option<String>,
    /// Whether its link is up. At the end, whether it was before the port stopped.
    pub link_up: bool,
    /// Frames that have reached it, with those that it dropped.
    pub rx_packets: u64,
    /// Bytes that it has received.
    pub rx_bytes: u64,
    /// Frames that have left it.
    pub tx_packets: u64,
    /// Bytes that have left it.
    pub tx_bytes: u64,
    /// The frames that it has added by cutting up coalesced ones. They count as `created`.
    pub tx_extra_segments: u64,
    /// Frames that the port itself has dropped, by cause.
    pub dropped: BTreeMap<&'static str, u64>,
    /// Frames delivered by each receive queue.
    pub rx_queue_packets: Vec<u64>,
    /// About how many slots of each receive queue wait for a worker.
    pub rx_queue_backlog: Vec<u64>,
    /// Frames sent by each transmit queue.
    pub tx_queue_packets: Vec<u64>,
    /// Polls that left frames waiting because the pool had no buffer.
    pub pool_empty: u64,
    /// Frames that asked for checksums, and left with one that could not be computed.
    pub tx_checksums_skipped: u64,
    /// How often it has reset its device by itself, to get over a fault.
    pub recoveries: u64,
    /// Troubles that it has got by without a reset, such as a refusal by the firmware.
    pub device_warnings: u64,
    /// How much of its capture file has been replayed, from 0 to 1.
    #[cfg_attr(feature = "cli", serde(skip_serializing_if = "Option::is_none"))]
    pub progress: Option<f64>,
}

/// One worker in a [`Report`].
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
#[non_exhaustive]
pub struct WorkerReport {
    /// The core that it is pinned to.
    pub core: Option<usize>,
    /// Whether it serves the queues. If not, it [rests](crate::RunHandle::set_active_workers).
    pub active: bool,
    /// Whether it has shown no sign of life for five seconds.
    pub hung: bool,
    /// Frames that it has received.
    pub packets: u64,
    /// The claims in which they came.
    pub batches: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    /// Its processor time.
    pub cpu_seconds: f64,
}

impl Report {
    /// The frames dropped for any cause.
    pub fn total_dropped(&self) -> u64 {
        self.dropped.values().sum()
    }

    /// Whether every frame is accounted for, as it is at the end of a run.
    pub fn is_balanced(&self) -> bool {
        self.rx_packets + self.created == self.tx_packets + self.consumed + self.total_dropped()
    }

    /// Adds the workers' books, before any port's. Once they are `closed`, frames that went past
    /// the context are settled: those that vanished as `unhandled`, those that appeared as created.
    pub(super) fn add_workers<'a>(
        &mut self,
        workers: impl Iterator<Item = (&'a Books, Option<usize>)>,
        closed: bool,
    ) {
        let (mut received, mut sent) = (0, 0);
        for (books, core) in workers {
            let worker = WorkerReport {
                core,
                packets: books.received.get(),
                batches: books.batches.get(),
                sleeps: books.sleeps.get(),
                cpu_seconds: books.cpu_nanoseconds.get() as f64 / 1e9,
                ..WorkerReport::default()
            };
            received += worker.packets;
            sent += books.sent.get();
            self.created += books.created.get();
            self.consumed += books.consumed.get();
            self.cpu_seconds += worker.cpu_seconds;
            books.dropped.add_to(&mut self.dropped);
            books.counters.add_to(&mut self.counters);
            self.workers.push(worker);
        }
        if closed {
            let (came, went) =
                (received + self.created, sent + self.consumed + self.total_dropped());
            self.created += went.saturating_sub(came);
            *self.dropped.entry(cause::UNHANDLED).or_default() += came.saturating_sub(went);
        }
        self.dropped.retain(|_, frames| *frames > 0);
    }

    pub(super) fn add_port(&mut self, port: PortReport) {
        self.rx_packets += port.rx_packets;
        self.tx_packets += port.tx_packets;
        self.created += port.tx_extra_segments;
        for (cause, frames) in &port.dropped {
            *self.dropped.entry(cause).or_default() += frames;
        }
        self.ports.push(port);
    }
}

impl PortReport {
    pub(super) fn new(port: &PortControl, link: &Result<Link>, progress: Option<f64>) -> Self {
        let counters = port.counters();
        let failure = link.as_ref().err().filter(|error| error.kind() != ErrorKind::Stopped);
        Self {
            name: port.name().to_owned(),
            mode: port.describe(),
            error: failure.map(Error::to_string),
            link_up: link.as_ref().is_ok_and(|link| link.up),
            rx_packets: counters.rx_packets + counters.rx_dropped.total(),
            rx_bytes: counters.rx_bytes,
            tx_packets: counters.tx_packets,
            tx_bytes: counters.tx_bytes,
            tx_extra_segments: counters.tx_extra_segments,
            dropped: counters.rx_dropped.iter().chain(counters.tx_dropped.iter()).collect(),
            rx_queue_packets: counters.rx_queue_packets,
            rx_queue_backlog: Vec::new(),
            tx_queue_packets: counters.tx_queue_packets,
            pool_empty: counters.pool_empty,
            tx_checksums_skipped: counters.tx_checksums_skipped,
            recoveries: counters.recoveries,
            device_warnings: counters.device_warnings,
            progress,
        }
    }

    /// Adds what a software NIC's capture files have lost, of which its driver cannot know.
    pub(super) fn add_wire_losses(&mut self, (skipped, unwritten): (u64, u64)) {
        // During a run the driver's count may lag behind the sink's.
        let unwritten = unwritten.min(self.tx_packets);
        self.rx_packets += skipped;
        self.tx_packets -= unwritten;
        let causes = [("rx_link_type", skipped), ("tx_sink_failed", unwritten)];
        self.dropped.extend(causes.into_iter().filter(|&(_, frames)| frames > 0));
    }
}

/// The summary that the examples print: several lines, with no newline after the last. `{:#}` adds
/// what matters during a run: backlogs, workers and free buffers.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = if self.seconds > 0.0 { self.tx_packets as f64 / self.seconds } else { 0.0 };
        writeln!(f, "received {:>14}", self.rx_packets)?;
        writeln!(f, "sent     {:>14}  ({})", self.tx_packets, Rate(rate))?;
        for (name, frames) in [("created", self.created), ("consumed", self.consumed)] {
            if frames > 0 {
                writeln!(f, "{name:<9}{frames:>14}")?;
            }
        }
        writeln!(f, "dropped  {:>14}", self.total_dropped())?;
        for (cause, frames) in &self.dropped {
            writeln!(f, "{frames:>23}  {cause}")?;
        }
        for (name, count) in &self.counters {
            writeln!(f, "counted  {count:>14}  {name}")?;
        }
        for CounterReport { name, labels, count } in &self.labelled_counters {
            let labels = labels.iter().map(|(label, value)| format!(" {label}={value:?}"));
            writeln!(f, "counted  {count:>14}  {name}{}", labels.collect::<String>())?;
        }
        for (name, value) in &self.gauges {
            writeln!(f, "gauge    {value:>14}  {name}")?;
        }
        for (index, port) in self.ports.iter().enumerate() {
            let PortReport { name, rx_packets, tx_packets, rx_queue_backlog, .. } = port;
            writeln!(f, "port {index} ({name}): received {rx_packets}, sent {tx_packets}")?;
            writeln!(f, "  {}", port.error.as_ref().unwrap_or(&port.mode))?;
            if f.alternate() {
                let link = if port.link_up { "up" } else { "down" };
                writeln!(f, "  link {link}, backlog by queue {rx_queue_backlog:?}")?;
            }
        }
        if f.alternate() {
            for (index, worker) in self.workers.iter().enumerate() {
                let state = if worker.hung {
                    "hung"
                } else if worker.active {
                    "active"
                } else {
                    "resting"
                };
                writeln!(f, "worker {index}: {state}, received {}", worker.packets)?;
            }
            writeln!(f, "{} of {} buffers free", self.free_buffers, self.buffers)?;
        }
        if let Some(metronome) = &self.metronome {
            writeln!(f, "{metronome}")?;
        }
        write!(f, "{:.3} s, {:.3} s of the workers' processor time", self.seconds, self.cpu_seconds)
    }
}

/// Packets a second, shown in the unit that suits them.
pub(crate) struct Rate(pub f64);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            rate @ 1e6.. => write!(f, "{:.2} Mpps", rate / 1e6),
            rate @ 1e3.. => write!(f, "{:.1} kpps", rate / 1e3),
            rate => write!(f, "{rate:.0} pps"),
        }
    }
}

/// A run that an error has ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Failure {
    /// The first thing that went wrong.
    pub error: Error,
    /// The books, which balance all the same unless a port can no longer be read.
    pub report: Box<Report>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
