//! MSI-X vectors and their moderation.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};

/// The eventfd that each vector is connected to.
pub(crate) struct Vectors(Vec<Option<OwnedFd>>);

impl Vectors {
    pub fn new(count: u16) -> Self {
        Self((0..count).map(|_| None).collect())
    }

    /// Connects or disconnects a vector that exists.
    pub fn connect(&mut self, vector: usize, eventfd: Option<OwnedFd>) {
        self.0[vector] = eventfd;
    }

    pub fn disconnect_all(&mut self) {
        self.0.fill_with(|| None);
    }

    /// Connects the first `count` vectors, and no others, to new eventfds.
    pub fn open(&mut self, count: u16) -> io::Result<Vec<OwnedFd>> {
        if usize::from(count) > self.0.len() {
            let text = format!("the chip has {} MSI-X vectors, not {count}", self.0.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
        }
        self.disconnect_all();
        (0..usize::from(count))
            .map(|vector| {
                let flags = EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC;
                let eventfd = OwnedFd::from(EventFd::from_flags(flags)?);
                self.connect(vector, Some(eventfd.try_clone()?));
                Ok(eventfd)
            })
            .collect()
    }

    /// Returns whether the message went anywhere.
    pub fn signal(&self, vector: u16) -> bool {
        let eventfd = self.0.get(usize::from(vector)).and_then(Option::as_ref);
        eventfd.is_some_and(|eventfd| nix::unistd::write(eventfd, &1u64.to_ne_bytes()).is_ok())
    }
}

/// Keeps a vector's messages a set time apart.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Throttle {
    not_before: Duration,
}

impl Throttle {
    pub fn ready(&self, now: Duration) -> bool {
        now >= self.not_before
    }

    pub fn fired(&mut self, now: Duration, interval: Duration) {
        self.not_before = now + interval;
    }

    pub fn deadline(&self) -> Duration {
        self.not_before
    }
}
