//! A port's failure, which its queues report.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Health {
    failed: AtomicBool,
    error: Mutex<Option<Error>>,
}

impl Health {
    /// One load while all is well.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.failed.load(Ordering::Acquire) { self.failure() } else { Ok(()) }
    }

    #[cold]
    fn failure(&self) -> Result<()> {
        self.error.lock().unwrap_or_else(PoisonError::into_inner).clone().map_or(Ok(()), Err)
    }

    /// Fails the port, unless it has failed already.
    pub fn fail(&self, error: Error) {
        let mut first = self.error.lock().unwrap_or_else(PoisonError::into_inner);
        first.get_or_insert(error);
        self.failed.store(true, Ordering::Release);
    }

    /// Fails the port because it was stopped.
    pub fn stop(&self, name: &str) {
        let error = Error::new(ErrorKind::Stopped, name, "the port has been stopped");
        self.fail(error.with_remedy("reset it to use it again"));
    }

    pub fn clear(&self) {
        let mut error = self.error.lock().unwrap_or_else(PoisonError::into_inner);
        *error = None;
        self.failed.store(false, Ordering::Release);
    }
}
