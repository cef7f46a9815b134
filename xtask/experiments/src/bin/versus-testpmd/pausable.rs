//! A child process that spins, and so must be paused except while it is measured.

use std::process::Child;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// Dropping it kills the process.
pub struct Pausable(pub Child);

impl Pausable {
    pub fn pause(&self) -> Result<()> {
        kill(self.pid(), Signal::SIGSTOP)?;
        let status = waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED))?;
        ensure!(matches!(status, WaitStatus::Stopped(..)), "a forwarder has ended: {status:?}");
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        Ok(kill(self.pid(), Signal::SIGCONT)?)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }
}

impl Drop for Pausable {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
