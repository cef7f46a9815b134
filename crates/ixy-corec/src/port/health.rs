//! A port's failure, which its queues report.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;

use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Health {
    failed: AtomicBool,
    error: ArcSwapOption<Error>,
}

impl Health {
    /// One load while all is well, and no lock when it is not.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.has_failed() { self.failure() } else { Ok(()) }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    #[cold]
    fn failure(&self) -> Result<()> {
        self.error.load().as_deref().cloned().map_or(Ok(()), Err)
    }

    /// Fails the port, unless it has failed already. Returns whether this is its first failure.
    pub(super) fn fail(&self, error: Error) -> bool {
        let before = self.error.compare_and_swap(&None::<Arc<Error>>, Some(Arc::new(error)));
        self.failed.store(true, Ordering::SeqCst);
        before.is_none()
    }

    pub(super) fn clear(&self) {
        // In this order, a failure at the same moment cannot be stored without its flag.
        self.failed.store(false, Ordering::SeqCst);
        self.error.store(None);
    }
}
