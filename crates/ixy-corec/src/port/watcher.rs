//! The thread that looks after a port, so that its queues never have to ask the device anything.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::SigSet;

use super::backend::Watch;
use super::supervisor::Supervisor;
use crate::{Error, Result};

/// Dropping it ends the thread.
pub(super) struct Watcher {
    port: Arc<Supervisor>,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub fn start(port: &Arc<Supervisor>, watch: Watch) -> Result<Self> {
        // The link is known from the start. A failure stays with the port, whose queues report it.
        let _ = port.inspect();
        let closing = Arc::new(AtomicBool::new(false));
        let shared = (port.clone(), closing.clone());
        let thread = thread::Builder::new().name("ixy-watch".into());
        let thread = thread.spawn(move || run(&shared.0, &watch, &shared.1));
        let thread =
            thread.map_err(|error| Error::os(&port.state.name, "start a thread", error))?;
        Ok(Self { port: port.clone(), closing, thread: Some(thread) })
    }
}

fn run(port: &Supervisor, watch: &Watch, closing: &AtomicBool) {
    // Signals are for the program's own threads.
    let _ = SigSet::all().thread_block();
    loop {
        let descriptors = [watch.events.as_fd(), port.state.attention.as_fd()];
        let mut descriptors = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = ppoll(&mut descriptors, watch.interval.map(Into::into), None);
        port.state.attention.silence();
        let is_closing = closing.load(Ordering::Acquire);
        port.state.log_advice();
        if is_closing {
            return;
        }
        let _ = port.inspect();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::Release);
        self.port.state.attention.ring();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
