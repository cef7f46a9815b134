//! A descriptor that wakes those who sleep on it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Error, Result};

/// A non-blocking eventfd, which a device may ring too.
pub(crate) struct Bell {
    event: OwnedFd,
    /// Whether this process has rung it, which spares the system call of silencing a quiet one.
    rung: AtomicBool,
}

impl Bell {
    pub fn new(port: &str) -> Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let event =
            event.map_err(|errno| Error::os(port, "make a descriptor to wait on", errno))?;
        Ok(OwnedFd::from(event).into())
    }

    /// Makes it readable. The write can only fail if it is readable already.
    pub fn ring(&self) {
        let _ = nix::unistd::write(&self.event, &1_u64.to_ne_bytes());
        self.rung.store(true, Release);
    }

    /// Makes it unreadable. The read can only fail if it is unreadable already.
    pub fn silence(&self) {
        let _ = nix::unistd::read(&self.event, &mut [0; 8]);
    }

    /// Silences a bell that no device rings.
    pub fn silence_if_rung(&self) {
        if self.rung.swap(false, AcqRel) {
            self.silence();
        }
    }
}

impl From<OwnedFd> for Bell {
    fn from(event: OwnedFd) -> Self {
        Self { event, rung: AtomicBool::new(false) }
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
