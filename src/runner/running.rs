//! A run in progress: its threads, and the handles to it.

use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::handler::Handler;
use super::policy::Policy;
use super::poll::Poll;
use super::report::{Failure, Report};
use super::shared::{Phase, Shared};
use super::worker::Worker;
use crate::port::{Simulation, Supply};
use crate::{Error, ErrorKind, Link, PortControl, Result};

/// How often the supervisor looks at the software NICs, if there are any.
const SUPPLY_INTERVAL: Duration = Duration::from_millis(10);
/// How often it looks at the links.
const LINK_INTERVAL: Duration = Duration::from_millis(500);

/// A run whose workers have started. Dropping it stops the run and waits for the end.
#[derive(Debug)]
#[must_use = "dropping this stops the run"]
pub struct Running {
    handle: RunHandle,
    supervisor: Option<JoinHandle<()>>,
}

impl Running {
    pub(super) fn start<H: Handler>(
        shared: Arc<Shared>,
        workers: Vec<Worker<H>>,
        poll: &Poll,
        duration: Option<Duration>,
    ) -> Result<Self> {
        let policy = Arc::new(Policy::new(poll, &shared)?);
        let handle = RunHandle(shared.clone());
        let supervisor = spawn("ixy-runner".into(), move || {
            let threads = workers.into_iter().filter_map(|worker| {
                let policy = policy.clone();
                let name = format!("ixy-worker-{}", worker.index());
                let life = move || worker.run(|worker, shared| policy.drive(worker, shared));
                spawn(name, life).map_err(|error| shared.fail(error)).ok()
            });
            let threads: Vec<_> = threads.collect();
            shared.simulations().for_each(Simulation::start_supply);
            supervise(&shared, duration);
            shared.start_draining();
            // Workers catch their own panics.
            threads.into_iter().for_each(|thread| drop(thread.join()));
            shared.close();
        })?;
        Ok(Self { handle, supervisor: Some(supervisor) })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> RunHandle {
        self.handle.clone()
    }

    /// Waits for the run to end: by its duration, its sources, a handler or [`RunHandle::stop`].
    /// The ports have then stopped, and capture files are complete.
    ///
    /// # Errors
    ///
    /// A port or a wire has failed, or a handler has failed or panicked.
    pub fn join(mut self) -> Result<Report, Failure> {
        if let Some(Err(panic)) = self.supervisor.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        self.handle.0.outcome()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.handle.stop();
        drop(self.supervisor.take().map(JoinHandle::join));
    }
}

/// Stops and reads a run from any thread.
#[derive(Clone)]
pub struct RunHandle(Arc<Shared>);

impl RunHandle {
    /// Asks for the end, and returns at once. Frames that have arrived are still handled and sent.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Waits for the end, for at most `timeout`, and returns whether it has come.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.0.wait_for(Phase::Ended, timeout)
    }

    /// The books as they stand, or the final ones after the end.
    pub fn report(&self) -> Report {
        self.0.report()
    }

    /// The ports, in the order in which they were added.
    pub fn ports(&self) -> &[PortControl] {
        &self.0.ports
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle").field("ports", &self.ports()).finish_non_exhaustive()
    }
}

fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name).spawn(work);
    thread.map_err(|error| Error::os("runner", "start a thread", error))
}

/// Returns when the run should end.
fn supervise(shared: &Shared, duration: Option<Duration>) {
    let end = duration.unwrap_or(Duration::MAX);
    let interval = shared.simulations().next().map_or(LINK_INTERVAL, |_| SUPPLY_INTERVAL);
    let mut links = vec![None; shared.ports.len()];
    let mut links_due = Duration::ZERO;
    loop {
        let now = shared.clock.now();
        if now >= end || is_drained(shared) || shared.simulations().any(Simulation::has_failed) {
            return;
        }
        if now >= links_due {
            links_due = now + LINK_INTERVAL;
            shared
                .ports
                .iter()
                .zip(&mut links)
                .for_each(|(port, link)| log_link(shared, port, link));
        }
        if shared.wait_for(Phase::Stopping, interval.min(end - now)) {
            return;
        }
    }
}

/// Whether some source has ended and no port can expect more. A live port always can.
fn is_drained(shared: &Shared) -> bool {
    let supplies = shared.simulations.iter().map(|simulation| {
        simulation.as_ref().map_or(Supply::Endless, |simulation| simulation.supply())
    });
    let mut supplies = supplies.filter(|supply| *supply != Supply::Silent).peekable();
    supplies.peek().is_some() && supplies.all(|supply| supply == Supply::Drained)
}

fn log_link(shared: &Shared, port: &PortControl, last: &mut Option<Link>) {
    let link = match port.link() {
        Ok(link) => link,
        Err(error) if error.kind() == ErrorKind::Stopped => return,
        Err(error) => return shared.fail(error),
    };
    match last.replace(link) {
        Some(last) if last == link => {}
        None if link.up => tracing::debug!("{}: link {link}", port.name()),
        _ if link.up => tracing::info!("{}: link {link}", port.name()),
        _ => tracing::warn!("{}: link {link}", port.name()),
    }
}
