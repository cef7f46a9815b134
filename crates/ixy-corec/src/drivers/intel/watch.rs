//! The thread that looks after a NIC, so that the data path never reads a register.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, poll};

use super::control::{Nic, raise};
use crate::{Error, Result};

const INTERVAL_MS: u8 = 100;

/// What the port's handles share. When the last one goes, the thread ends and the NIC stops.
pub(super) struct Watched {
    nic: Arc<Nic>,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Watched {
    pub fn new(name: &str, nic: Nic, with_thread: bool) -> Result<Self> {
        let (nic, closing) = (Arc::new(nic), Arc::new(AtomicBool::new(false)));
        let thread = with_thread.then(|| {
            let (nic, closing) = (nic.clone(), closing.clone());
            thread::Builder::new().name("ixy-watch".into()).spawn(move || watch(&nic, &closing))
        });
        let thread =
            thread.transpose().map_err(|error| Error::os(name, "start a thread", error))?;
        Ok(Self { nic, closing, thread })
    }
}

fn watch(nic: &Nic, closing: &AtomicBool) {
    while !closing.load(Ordering::Acquire) {
        // A failure stays with the port, whose queues report it.
        let _ = nic.inspect();
        if !closing.load(Ordering::Acquire) {
            let _ =
                poll(&mut [PollFd::new(nic.vectors[0].as_fd(), PollFlags::POLLIN)], INTERVAL_MS);
        }
    }
}

impl Deref for Watched {
    type Target = Nic;

    #[inline]
    fn deref(&self) -> &Nic {
        &self.nic
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::Release);
        raise(&self.nic.vectors[0]);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
