//! What any thread can do to a run.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::commands::CommandResult;
use super::report::Report;
use super::shared::{Phase, Shared};
#[cfg(feature = "cli")]
use super::{
    capture::{Capture, Selection},
    commands::Commands,
};
use crate::{Error, ErrorKind, PortControl, Result};

/// Stops, reads and changes a run from any thread.
#[derive(Clone)]
pub struct RunHandle(pub(super) Arc<Shared>);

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

    /// Lets the first `count` workers serve the receive queues, and the others rest. No frame is
    /// lost. A resting worker finishes its batch, and from then on wakes only for its ticks.
    ///
    /// # Errors
    ///
    /// `count` is 0 or more than were [started](crate::RunnerBuilder::max_workers), or the workers
    /// have queues of their own.
    pub fn set_active_workers(&self, count: usize) -> Result<()> {
        let (shared, started) = (&self.0, self.0.seats.len());
        if shared.has_own_queues && count != started {
            let cause = format!(
                "under fixed or balanced steering each of the {started} workers has a queue of its \
                 own, so their number cannot change"
            );
            return Err(Error::new(ErrorKind::Unsupported, "runner", cause).with_remedy(
                "start again with another --workers, or with shared queues (--steer shared)",
            ));
        }
        if !(1..=started).contains(&count) {
            let error = Error::new(
                ErrorKind::InvalidInput,
                "runner",
                format!("cannot run with {count} workers"),
            );
            return Err(error.with_remedy(format_args!(
                "ask for 1 to {started}, or start with more --max-workers"
            )));
        }
        shared.active_workers.store(count, Relaxed);
        shared.metronome.get().into_iter().for_each(|metronome| metronome.set_workers(count));
        shared.wake_workers();
        Ok(())
    }

    /// Offers the operator a command, in place of any of that name, until the run ends.
    ///
    /// `action` gets the words after the name. It runs on the thread that gives the command, such
    /// as one of the control socket's, and never on a worker. `usage` is shown to an operator who
    /// gives an unknown command. The command named `reload` is also run by SIGHUP.
    ///
    /// ```
    /// # use ixy_nf::{Runner, handler_fn};
    /// # let runner = Runner::builder().port("emu:82599").open()?;
    /// # let running = runner.start(|_| handler_fn(|_, _| Ok(())))?;
    /// let run = running.handle();
    /// run.add_command("greet", "greet NAME", |words| match words {
    ///     [name] => Ok(format!("hello, {name}")),
    ///     _ => Err("give one name".into()),
    /// });
    /// assert_eq!(run.command(&["greet", "world"])?, "hello, world");
    /// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
    /// ```
    pub fn add_command(
        &self,
        name: &'static str,
        usage: &'static str,
        action: impl FnMut(&[&str]) -> CommandResult + Send + 'static,
    ) {
        self.0.commands.add(name, usage, Arc::new(Mutex::new(action)));
    }

    /// Runs the [command](Self::add_command) that the first word names, and returns its answer.
    ///
    /// # Errors
    ///
    /// There is no such command, or it has failed or panicked. The run goes on in any case.
    pub fn command(&self, words: &[&str]) -> CommandResult {
        self.0.commands.run(words)
    }
}

#[cfg(any(feature = "cli", feature = "metrics"))]
impl RunHandle {
    /// Waits until the end has been asked for, and returns whether it has.
    pub(crate) fn wait_for_stop(&self, timeout: Duration) -> bool {
        self.0.wait_for(Phase::Stopping, timeout)
    }

    /// Unlike a report, this waits for no port.
    pub(crate) fn hung_workers(&self) -> Vec<usize> {
        (0..self.0.seats.len()).filter(|&index| self.0.seats[index].hangs.load(Relaxed)).collect()
    }
}

#[cfg(feature = "cli")]
impl RunHandle {
    pub(crate) fn is_same_run(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn commands(&self) -> Arc<Commands> {
        self.0.commands.clone()
    }

    pub(crate) fn has_command(&self, name: &str) -> bool {
        self.0.commands.has(name)
    }

    /// Returns when the workers are making copies, or one has had two seconds to start.
    pub(crate) fn capture(&self, selection: Selection) -> Result<Capture> {
        let (shared, ports) = (&self.0, self.ports().len());
        if let Some(port) = selection.port.filter(|&port| port >= ports) {
            let error =
                Error::new(ErrorKind::InvalidInput, "capture", format!("there is no port {port}"));
            return Err(error.with_remedy(format_args!("give 0 to {}", ports - 1)));
        }
        let capture = shared.captures.start(selection, ports)?;
        let edition = shared.captures.edition();
        for _ in 0..2000 {
            let mut late = shared
                .seats
                .iter()
                .filter(|seat| seat.capture_edition.load(Relaxed) < edition)
                .peekable();
            if late.peek().is_none() {
                break;
            }
            late.for_each(|seat| seat.wake());
            if self.wait(Duration::from_millis(1)) {
                break;
            }
        }
        Ok(capture)
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunHandle").field("ports", &self.ports()).finish_non_exhaustive()
    }
}
