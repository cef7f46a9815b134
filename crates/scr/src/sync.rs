//! The primitives that loom replaces, and waiting with a deadline.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

#[cfg(all(test, loom))]
pub(crate) use loom::sync::{Mutex, MutexGuard, atomic};
#[cfg(not(all(test, loom)))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic};

/// A panic cannot leave the data of this crate's locks half changed: only one has user code run
/// under it, and that one notes a panic itself.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A wait for a peer: spins at first, then gives up the core, which that peer may need.
pub(crate) struct Wait {
    patience: Duration,
    spins: u32,
    since: Option<Instant>,
}

impl Wait {
    const SPINS: u32 = if cfg!(all(test, loom)) { 0 } else { 200 };
    const NAP_AFTER: Duration = Duration::from_millis(2);
    const NAP: Duration = Duration::from_micros(100);

    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, spins: 0, since: None }
    }

    /// Pauses briefly, or returns false because patience has run out.
    pub(crate) fn pause(&mut self) -> bool {
        if self.spins != Self::SPINS && !self.patience.is_zero() {
            self.spins += 1;
            std::hint::spin_loop();
            return true;
        }
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited >= self.patience {
            return false;
        }
        #[cfg(all(test, loom))]
        loom::thread::yield_now();
        if waited < Self::NAP_AFTER {
            std::thread::yield_now();
        } else {
            std::thread::sleep(Self::NAP);
        }
        true
    }
}
