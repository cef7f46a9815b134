//! From settings to open ports, and from those to workers.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::builder::RunnerBuilder;
use super::context::Context;
use super::handler::Handler;
use super::input::{Input, Origin};
use super::output::{Order, Output};
use super::running::Running;
use super::shared::{Clock, Seat, Shared};
use super::steer::{Balancing, Board, Drains};
use super::worker::Worker;
use super::{placement, port_choice};
use crate::port::{Simulation, Supply};
use crate::transmit::{PatientTx, Resequencer};
use crate::{Error, ErrorKind, Pool, Port, PortControl, Result};

const LOSSLESS_TX_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for the thread of the software NICs to get a turn on a busy machine.
const SOFTWARE_TX_TIMEOUT: Duration = Duration::from_millis(50);

/// Open ports, ready for a [`Handler`] to be run on them.
///
/// ```
/// use ixy_nf::{Runner, handler_fn};
///
/// let runner = Runner::builder().port("emu:82599,gen=64,count=1000").workers(2).open()?;
/// let running = runner.start(|_worker| {
///     handler_fn(|batch, cx| {
///         cx.send(cx.port(), batch);
///         Ok(())
///     })
/// })?;
/// assert_eq!(running.join()?.tx_packets, 1000);
/// # Ok::<(), ixy_nf::Error>(())
/// ```
pub struct Runner {
    pub(super) settings: RunnerBuilder,
    pool: Pool,
    ports: Vec<Port>,
    controls: Vec<PortControl>,
    simulations: Vec<Option<Box<dyn Simulation>>>,
}

impl RunnerBuilder {
    /// Allocates the pool and opens the ports.
    ///
    /// # Errors
    ///
    /// A setting is out of range, or a port cannot be opened.
    pub fn open(self) -> Result<Runner> {
        self.check()?;
        let targets = port_choice::targets(&self.ports)?;
        let pool = self.pool(&targets)?;
        check_room(ROOM_FOR_PORTS)?;
        let opened = port_choice::open_all(&self.ports, targets, &pool, &self.config())?;
        let (ports, simulations): (Vec<_>, _) = opened.into_iter().unzip();
        let controls: Vec<_> = ports.iter().map(Port::control).collect();
        check_room(ROOM_FOR_WORKERS)?;
        Ok(Runner { settings: self, pool, ports, controls, simulations })
    }
}

const ROOM_FOR_PORTS: usize = 32 << 20;
const ROOM_FOR_WORKERS: usize = 4 << 20;

/// The small allocations that come next would end the process if they failed.
fn check_room(bytes: usize) -> Result<()> {
    ixy_scr::HugeVec::<u8>::try_with_capacity(bytes).map(drop).map_err(|_| {
        Error::new(ErrorKind::Exhausted, "runner", "there is too little memory left to start")
            .with_remedy("raise `ulimit -v`, or use smaller rings")
    })
}

impl Runner {
    /// Default settings, and no ports yet.
    pub fn builder() -> RunnerBuilder {
        RunnerBuilder::default()
    }

    /// The ports, in the order in which they were added.
    pub fn ports(&self) -> &[PortControl] {
        &self.controls
    }

    /// The pool that the ports share.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The number of workers, with those that start at rest.
    pub fn workers(&self) -> usize {
        self.settings.worker_count()
    }

    /// The number of receive queues on the port that has most. AF_XDP has as many as its interface.
    pub fn queues(&self) -> usize {
        self.ports.iter().map(Port::rx_queues).max().unwrap_or(0)
    }

    /// Starts the workers. `make` is called with each one's index, on this thread, before any of
    /// them runs.
    ///
    /// # Errors
    ///
    /// A thread cannot be started, or the polling policy cannot be used.
    pub fn start<H: Handler>(self, make: impl FnMut(usize) -> H) -> Result<Running> {
        let (poll, duration) = (self.settings.poll.clone(), self.settings.run_time());
        let handlers = (0..self.workers()).map(make).collect();
        let (shared, workers) = self.into_workers(handlers, Clock::real())?;
        Running::start(shared, workers, &poll, duration)
    }

    pub(super) fn into_workers<H: Handler>(
        mut self,
        handlers: Vec<H>,
        clock: Clock,
    ) -> Result<(Arc<Shared>, Vec<Worker<H>>)> {
        let (seats, inputs) = (self.seats()?, self.inputs()?);
        let (board, first_id) = (self.board()?, self.settings.config().first_id);
        let drains =
            self.follows_senders().then(|| Drains::new(&inputs, self.ports.len(), first_id));
        let mut order = None;
        let mut tx_queues = Vec::new();
        if self.settings.ordered {
            let timeout = self.settings.order_timeout;
            order = Some(Arc::new(Order {
                sequences: inputs.iter().map(|_| Resequencer::new(first_id, timeout)).collect(),
                queues: self.tx_queues(0)?.into_iter().map(Mutex::new).collect(),
            }));
        } else {
            tx_queues =
                (0..seats.len()).map(|index| self.tx_queues(index)).collect::<Result<_>>()?;
        }
        let shared = Arc::new(Shared {
            pool: self.pool,
            ports: self.controls,
            simulations: self.simulations,
            inputs,
            seats,
            active_workers: self.settings.active_workers().into(),
            has_own_queues: self.settings.has_own_queues(),
            board,
            drains,
            first_id,
            outlives_ports: self.settings.outlives_ports,
            commands: Default::default(),
            captures: Default::default(),
            measures: Default::default(),
            clock,
            burst: self.settings.burst,
            metronome: Default::default(),
            state: Default::default(),
        });
        let mut tx_queues = tx_queues.into_iter();
        let workers = handlers.into_iter().enumerate().map(|(index, handler)| {
            let queues = tx_queues.next().unwrap_or_default();
            let output = Output::new(&shared, index, queues, order.clone());
            let mut inputs = shared.inputs.clone();
            if shared.has_own_queues {
                inputs.retain(|input| input.owner(shared.seats.len()) == index);
            }
            Worker::new(handler, Context::new(index, output), inputs)
        });
        let workers = workers.collect();
        Ok((shared, workers))
    }

    fn follows_senders(&self) -> bool {
        self.simulations.iter().flatten().any(|simulation| simulation.follows_senders())
    }

    fn board(&self) -> Result<Option<Arc<Board>>> {
        let (Some(balancing), Some(rss)) = (&self.settings.balancing, self.settings.config().rss)
        else {
            return Ok(None);
        };
        if self.follows_senders() {
            return Err(Balancing::rival_steering());
        }
        // A port whose table cannot be set is refused now, and not at the first move.
        self.controls.iter().try_for_each(|port| port.set_rss(&rss))?;
        let is_lossless = self.simulations.iter().all(Option::is_some)
            && self.settings.tx_timeout != Some(Duration::ZERO);
        Ok(Some(Arc::new(Board::new(balancing.clone(), rss, self.workers(), is_lossless))))
    }

    fn seats(&self) -> Result<Vec<Seat>> {
        let cores = match self.controls.iter().find_map(PortControl::numa_node) {
            Some(node) if self.settings.cores.is_empty() => {
                placement::cores_near(node, self.workers())
            }
            _ => self.settings.cores.clone(),
        };
        let mut cores = cores.into_iter().cycle();
        (0..self.workers()).map(|_| Seat::new(cores.next())).collect()
    }

    fn inputs(&self) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for (index, port) in self.ports.iter().enumerate() {
            for queue in 0..port.rx_queues() {
                let origin = Origin::new(index, queue, self.ports.len());
                inputs.push(Input { rx: port.rx_queue(queue)?, origin });
            }
        }
        Ok(inputs)
    }

    /// Takes this transmit queue of every port.
    fn tx_queues(&mut self, index: usize) -> Result<Vec<PatientTx>> {
        let queues = (0..self.ports.len()).map(|port| {
            Ok(PatientTx::new(self.ports[port].tx_queue(index)?, self.tx_timeout(port)))
        });
        queues.collect()
    }

    fn tx_timeout(&self, port: usize) -> Duration {
        let mut supplies = self.simulations.iter().flatten().map(|simulation| simulation.supply());
        let replays = supplies.any(|supply| matches!(supply, Supply::Playing { .. }));
        let default = match self.simulations[port] {
            _ if replays || self.simulations.iter().all(Option::is_some) => LOSSLESS_TX_TIMEOUT,
            Some(_) => SOFTWARE_TX_TIMEOUT,
            None => Duration::ZERO,
        };
        let chosen = self.settings.port_tx_timeouts.get(&port).copied();
        chosen.or(self.settings.tx_timeout).unwrap_or(default)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("settings", &self.settings).finish_non_exhaustive()
    }
}
