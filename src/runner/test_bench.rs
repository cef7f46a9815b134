//! Testing a handler with no root, no threads and no clock.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::builder::RunnerBuilder;
use super::handler::Handler;
use super::launch::Runner;
use super::port_choice::PortChoice;
use super::report::{Failure, Report};
use super::shared::{Clock, Shared};
use super::steer::Balancer;
use super::worker::Worker;
use crate::emu::SoftNic;
use crate::{PortControl, Result, lock};
use crate::{PortName, invalid};

/// Long enough for a chip to write back every descriptor that it has held back.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// Runs a handler in the caller's thread and in virtual time, on the real driver and the software
/// NIC. A panic in the handler reaches the test.
///
/// ```
/// use ixy_nf::{TestBench, handler_fn};
///
/// let wire = handler_fn(|batch, cx| {
///     cx.send(cx.paired_port(), batch);
///     Ok(())
/// });
/// let mut bench = TestBench::new(2, wire)?;
/// bench.receive(0, &[0xff; 60]);
/// bench.run()?;
/// assert_eq!(bench.sent(1), [[0xff; 60]]);
/// assert!(bench.finish()?.is_balanced());
/// # Ok::<(), ixy_nf::Error>(())
/// ```
pub struct TestBench<H> {
    shared: Arc<Shared>,
    workers: Vec<Worker<H>>,
    nics: Vec<SoftNic>,
    balancer: Option<Balancer>,
    turn: usize,
}

impl<H: Handler> TestBench<H> {
    /// One worker on so many software 82599s.
    ///
    /// # Errors
    ///
    /// There are no ports, or more than 64.
    pub fn new(ports: usize, handler: H) -> Result<Self> {
        let mut handler = Some(handler);
        let settings = Runner::builder().ports(std::iter::repeat_n("emu:82599", ports));
        Self::with(settings, |_| handler.take().expect("there is one worker"))
    }

    /// Any settings whose ports are `emu:82599` or `emu:x710`, without options, or software NICs.
    /// Several workers take turns, a round over the queues each.
    ///
    /// # Errors
    ///
    /// As for [`RunnerBuilder::open`], and if a port is of another kind.
    pub fn with(mut settings: RunnerBuilder, make: impl FnMut(usize) -> H) -> Result<Self> {
        let nics = settings.ports.iter().enumerate().map(|(index, choice)| match choice {
            PortChoice::Named(name) => SoftNic::collecting(&PortName::parse(name)?, index),
            PortChoice::Own(_) => Err(invalid("test bench", "it runs only on software NICs")
                .with_remedy("name emu:82599 in place of the port from `port_with`")),
            PortChoice::Soft(nic) | PortChoice::ByHand(nic) => Ok(nic.clone()),
        });
        let nics: Vec<_> = nics.collect::<Result<_>>()?;
        settings.ports = nics.iter().cloned().map(PortChoice::ByHand).collect();
        let runner = settings.open()?;
        let handlers = (0..runner.workers()).map(make).collect();
        let (shared, workers) = runner.into_workers(handlers, Clock::Virtual(Mutex::default()))?;
        let balancer = shared.board.clone().map(Balancer::new);
        Ok(Self { shared, workers, nics, balancer, turn: 0 })
    }

    /// Puts a frame on a port's wire, where it waits for [`run`](Self::run). One under 60 bytes is
    /// padded.
    ///
    /// # Panics
    ///
    /// There is no such port.
    pub fn receive(&mut self, port: usize, frame: &[u8]) {
        self.nics[port].model().inject(frame);
    }

    /// Runs NICs and workers until no frame moves. The handler's clock stands still.
    ///
    /// # Errors
    ///
    /// The handler or a port has failed.
    pub fn run(&mut self) -> Result<()> {
        let mut quiet_rounds = 0;
        while quiet_rounds < 2 {
            let mut moved = false;
            for nic in &self.nics {
                moved |= nic.advance(SETTLING_TIME);
            }
            self.balance();
            moved |= self.shared.board.iter().any(|board| board.is_moving());
            self.workers.iter_mut().for_each(Worker::tend_buckets);
            // A whole circle of idle workers, which leaves the turn where it was.
            let mut idle = 0;
            while idle < self.workers.len() {
                idle = if self.workers[self.turn].poll_all() > 0 { 0 } else { idle + 1 };
                moved |= idle == 0;
                self.turn = (self.turn + 1) % self.workers.len();
            }
            quiet_rounds = if moved { 0 } else { quiet_rounds + 1 };
        }
        self.nics.iter().for_each(|nic| self.shared.fail_on(nic.check()));
        self.shared.error().cloned().map_or(Ok(()), Err)
    }

    /// Runs, and lets `time` pass with every tick that falls in it. A handler whose interval is
    /// zero gets one tick for each stop of the clock.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn advance(&mut self, time: Duration) -> Result<()> {
        self.run()?;
        let mut now = self.shared.clock.now();
        let end = now.saturating_add(time);
        loop {
            let ticks = self.workers.iter().map(Worker::next_tick).filter(|&tick| tick > now);
            now = ticks.fold(end, Duration::min);
            if let Clock::Virtual(clock) = &self.shared.clock {
                *lock(clock) = now;
            }
            self.workers.iter_mut().for_each(|worker| worker.tick_if_due(now));
            self.run()?;
            if now == end {
                return Ok(());
            }
        }
    }

    /// Lets `time` pass for the NICs and on the handlers' clock, while every worker stands still.
    /// With [`step_worker`](Self::step_worker), a test decides itself which worker is slow.
    pub fn step_nics(&mut self, time: Duration) {
        if let Clock::Virtual(clock) = &self.shared.clock {
            let mut now = lock(clock);
            *now = now.saturating_add(time);
        }
        self.nics.iter().for_each(|nic| _ = nic.advance(time));
        self.balance();
    }

    /// Gives one worker its tick, if that is due, and one round over its queues. A failure is kept
    /// for the next [`run`](Self::run) or [`finish`](Self::finish).
    ///
    /// # Panics
    ///
    /// There is no such worker.
    pub fn step_worker(&mut self, worker: usize) {
        let worker = &mut self.workers[worker];
        worker.tend_buckets();
        worker.tick_if_due(self.shared.clock.now());
        worker.poll_all();
    }

    fn balance(&mut self) {
        if let Some(balancer) = &mut self.balancer {
            balancer.step(&*self.shared);
        }
    }

    /// Takes the frames that have left a port, padded to 60 bytes as on a wire.
    ///
    /// # Panics
    ///
    /// There is no such port.
    pub fn sent(&mut self, port: usize) -> Vec<Vec<u8>> {
        self.nics[port].model().take_transmitted()
    }

    /// A worker's handler.
    ///
    /// # Panics
    ///
    /// There is no such worker.
    pub fn handler(&mut self, worker: usize) -> &mut H {
        &mut self.workers[worker].handler
    }

    /// The ports, as the handler sees them.
    pub fn ports(&self) -> &[PortControl] {
        &self.shared.ports
    }

    /// The books as they stand.
    pub fn report(&self) -> Report {
        self.shared.report()
    }

    /// Runs once more, lets the handlers finish, and closes the books.
    ///
    /// # Errors
    ///
    /// The handler or a port has failed.
    pub fn finish(mut self) -> Result<Report, Failure> {
        // The error is kept for the outcome.
        let _ = self.run();
        self.shared.start_draining();
        self.workers.iter_mut().for_each(Worker::drain);
        self.workers.into_iter().for_each(Worker::exit);
        self.shared.close();
        self.shared.outcome()
    }
}

impl<H> fmt::Debug for TestBench<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestBench").field("nics", &self.nics).finish_non_exhaustive()
    }
}
