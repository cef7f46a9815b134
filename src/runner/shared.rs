//! What the workers, the supervisor and the handles of one run have in common.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::books::Books;
use super::capture::Captures;
use super::commands::Commands;
use super::input::Input;
use super::measures::Measures;
use super::metronome::Metronome;
use super::report::{Failure, PortReport, Report};
use super::steer::{self, Board, Buckets, Drains};
use crate::port::{Simulation, Supply};
use crate::{Error, ErrorKind, Link, Pool, PortControl, Result, Rss, lock};

pub(super) struct Shared {
    pub pool: Pool,
    pub ports: Vec<PortControl>,
    /// For each port, the software NIC behind it.
    pub simulations: Vec<Option<Box<dyn Simulation>>>,
    /// Those of the first port, then those of the second, and so on.
    pub inputs: Vec<Input>,
    pub seats: Vec<Seat>,
    /// The workers with a lower index serve the queues, and the others rest.
    pub active_workers: AtomicUsize,
    /// Some queue has only one worker, which therefore cannot rest.
    pub has_own_queues: bool,
    /// The moves of buckets, under balanced steering.
    pub board: Option<Arc<Board>>,
    /// How far the queues have been handled, if a port needs to know.
    pub drains: Option<Drains>,
    /// The id at which every receive queue began.
    pub first_id: u64,
    /// A port's failure does not end the run.
    pub outlives_ports: bool,
    pub commands: Arc<Commands>,
    pub captures: Arc<Captures>,
    pub measures: Measures,
    pub clock: Clock,
    pub burst: usize,
    pub metronome: OnceLock<Arc<Metronome>>,
    pub state: State,
}

/// A worker, as the other threads see it.
pub(super) struct Seat {
    pub core: Option<usize>,
    pub books: Arc<Books>,
    /// Ends the worker's current or next park.
    pub alarm: EventFd,
    /// How often it has looked at the clock, which shows that it is alive.
    pub looks: AtomicU64,
    /// The supervisor has seen no sign of life for a long time.
    pub hangs: AtomicBool,
    /// The state of the captures that it has caught up with.
    pub capture_edition: AtomicU64,
}

impl Seat {
    pub fn new(core: Option<usize>) -> Result<Self> {
        let alarm = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC);
        let alarm = alarm.map_err(|error| Error::os("runner", "make an eventfd", error))?;
        Ok(Self {
            core,
            books: Arc::default(),
            alarm,
            looks: 0.into(),
            hangs: false.into(),
            capture_edition: 0.into(),
        })
    }

    pub fn wake(&self) {
        // Fails only if the count is at its maximum, which wakes the worker just as well.
        let _ = self.alarm.write(1);
    }
}

/// The time since the start of a run.
pub(super) enum Clock {
    Real(Instant),
    #[cfg(feature = "emu")]
    Virtual(Mutex<Duration>),
}

impl Clock {
    pub fn real() -> Self {
        Self::Real(Instant::now())
    }

    pub fn now(&self) -> Duration {
        match self {
            Self::Real(start) => start.elapsed(),
            #[cfg(feature = "emu")]
            Self::Virtual(now) => *lock(now),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Running,
    /// Somebody has asked for the end.
    Stopping,
    Ended,
}

#[derive(Default)]
pub(super) struct State {
    phase: Mutex<Phase>,
    phase_changed: Condvar,
    /// Nothing more arrives, so workers empty the rings and exit.
    draining: AtomicBool,
    error: OnceLock<Error>,
    final_report: OnceLock<Report>,
}

impl steer::Run for Shared {
    fn now(&self) -> Duration {
        self.clock.now()
    }

    fn card_times(&self) -> Vec<Duration> {
        let simulations = self.simulations.iter().map(Option::as_deref);
        simulations.map(|nic| nic.map_or_else(|| self.clock.now(), Simulation::time)).collect()
    }

    fn set_rss(&self, rss: &Rss) -> bool {
        let failures = self.ports.iter().filter_map(|port| port.set_rss(rss).err());
        failures.map(|error| self.note_port_error(error)).count() == 0
    }

    fn is_behind(&self, worker: usize) -> bool {
        let mut own = self.inputs.iter().filter(|input| input.owner(self.seats.len()) == worker);
        own.any(|input| input.rx.backlog() > input.rx.ring_size() / 2)
    }

    fn wake(&self, worker: usize) {
        self.seats[worker].wake();
    }
}

impl Shared {
    /// Whether steering has something to do for each batch.
    pub fn steers_batches(&self) -> bool {
        self.board.is_some() || self.drains.is_some()
    }

    /// The buckets whose flows reach this worker alone at the start.
    pub fn first_buckets(&self, worker: usize) -> Buckets {
        let has_all = self.has_own_queues || self.seats.len() == 1;
        let board = self.board.as_ref();
        Buckets::new(|bucket| board.map_or(has_all, |board| board.first_owner(bucket) == worker))
    }

    fn enter(&self, phase: Phase) {
        let mut current = lock(&self.state.phase);
        if *current < phase {
            *current = phase;
            self.state.phase_changed.notify_all();
        }
    }

    /// Returns whether `phase` has been reached.
    pub fn wait_for(&self, phase: Phase, timeout: Duration) -> bool {
        let State { phase: current, phase_changed, .. } = &self.state;
        let waited = phase_changed.wait_timeout_while(lock(current), timeout, |now| *now < phase);
        *waited.unwrap_or_else(PoisonError::into_inner).0 >= phase
    }

    pub fn stop(&self) {
        self.enter(Phase::Stopping);
    }

    /// Ends the run. The first error is the one that is reported.
    #[cold]
    pub fn fail(&self, error: Error) {
        let _ = self.state.error.set(error);
        self.stop();
    }

    pub fn fail_on(&self, result: Result<()>) {
        result.unwrap_or_else(|error| self.fail(error));
    }

    /// A port's failure ends the run, unless that outlives its ports. One that its owner has
    /// stopped is merely out of use.
    #[cold]
    pub fn note_port_error(&self, error: Error) {
        match error.kind() {
            ErrorKind::Stopped => {}
            // This is the handler's mistake, which no reset mends.
            ErrorKind::ForeignPool => self.fail(error),
            _ if self.outlives_ports => {}
            _ => self.fail(error),
        }
    }

    pub fn wake_workers(&self) {
        self.seats.iter().for_each(Seat::wake);
    }

    pub fn error(&self) -> Option<&Error> {
        self.state.error.get()
    }

    pub fn simulations(&self) -> impl Iterator<Item = &dyn Simulation> {
        self.simulations.iter().flatten().map(|simulation| &**simulation)
    }

    /// For a worker that waits for a port: a software NIC may have no thread of its own.
    pub fn give_turn(&self, port: usize) {
        let Some(simulation) = &self.simulations[port] else { return };
        // A replay waits for a slow reader of its output, and loses nothing. Live traffic cannot.
        while simulation.is_held_up() && self.is_replay() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        simulation.take_turn();
    }

    /// Whether every port is simulated, and every source will end.
    fn is_replay(&self) -> bool {
        let mut simulations = self.simulations.iter().map(Option::as_ref);
        simulations.all(|it| it.is_some_and(|it| it.supply() != Supply::Endless))
    }

    #[inline]
    pub fn is_draining(&self) -> bool {
        self.state.draining.load(Ordering::Acquire)
    }

    /// Shuts the way in, and tells the workers to finish what is inside.
    pub fn start_draining(&self) {
        self.simulations().for_each(Simulation::end_supply);
        self.ports.iter().for_each(|port| self.fail_on(port.stop_receiving()));
        self.state.draining.store(true, Ordering::Release);
        self.wake_workers();
    }

    /// Stops the ports and closes the books, once the workers are gone.
    pub fn close(&self) {
        let seconds = self.clock.now().as_secs_f64();
        let links = self.links();
        self.commands.close();
        self.ports.iter().for_each(|port| self.fail_on(port.stop()));
        self.simulations().for_each(|simulation| self.fail_on(simulation.finish()));
        self.state.final_report.get_or_init(|| Report { seconds, ..self.read_books(&links, true) });
        self.enter(Phase::Ended);
    }

    pub fn report(&self) -> Report {
        let report = self.state.final_report.get().cloned();
        report.unwrap_or_else(|| self.read_books(&self.links(), false))
    }

    pub fn outcome(&self) -> Result<Report, Failure> {
        match self.error() {
            None => Ok(self.report()),
            Some(error) => Err(Failure { error: error.clone(), report: Box::new(self.report()) }),
        }
    }

    fn links(&self) -> Vec<Result<Link>> {
        self.ports.iter().map(PortControl::link).collect()
    }

    fn read_books(&self, links: &[Result<Link>], closed: bool) -> Report {
        let mut report = Report { seconds: self.clock.now().as_secs_f64(), ..Report::default() };
        report.add_workers(self.seats.iter().map(|seat| (&*seat.books, seat.core)), closed);
        for ((port, simulation), link) in self.ports.iter().zip(&self.simulations).zip(links) {
            let progress = match simulation.as_ref().map(|simulation| simulation.supply()) {
                Some(Supply::Playing { progress }) => progress,
                Some(Supply::Drained) => Some(1.0),
                _ => None,
            };
            let mut port = PortReport::new(port, link, progress);
            if let Some(simulation) = simulation {
                port.add_wire_losses(simulation.wire_losses());
            }
            report.add_port(port);
        }
        let active_workers = self.active_workers.load(Ordering::Relaxed);
        for (index, (worker, seat)) in report.workers.iter_mut().zip(&self.seats).enumerate() {
            worker.active = index < active_workers;
            worker.hung = !closed && seat.hangs.load(Ordering::Relaxed);
        }
        for Input { rx, origin } in &self.inputs {
            let backlog = if closed { 0 } else { rx.backlog() as u64 };
            report.ports[usize::from(origin.port)].rx_queue_backlog.push(backlog);
        }
        (report.buffers, report.free_buffers) =
            (self.pool.capacity() as u64, self.pool.available() as u64);
        (report.gauges, report.labelled_counters) = self.measures.totals();
        for plain in report.labelled_counters.extract_if(.., |counter| counter.labels.is_empty()) {
            *report.counters.entry(plain.name).or_default() += plain.count;
        }
        report.metronome = self.metronome.get().map(|metronome| metronome.report(&self.inputs));
        report
    }
}
