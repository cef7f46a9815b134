//! A run in progress: its threads, and the handles to it.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::handler::Handler;
use super::policy::Policy;
use super::poll::Poll;
use super::report::{Failure, Report};
use super::run_handle::RunHandle;
use super::shared::Shared;
use super::supervisor::supervise;
use super::worker::Worker;
use crate::port::Simulation;
use crate::{Error, Result};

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

fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name).spawn(work);
    thread.map_err(|error| Error::os("runner", "start a thread", error))
}
