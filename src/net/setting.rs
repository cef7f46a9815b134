//! A value that a control thread replaces for all workers at once.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};

/// A value, such as a table of routes or rules, that any thread can replace while workers read it.
///
/// Each worker has a clone, which reads as the value of its last [`refresh`](Self::refresh). One that
/// refreshes before each batch never mixes old and new within a batch, and judges no batch by the old
/// value that it began after [`replace`](Self::replace) returned. Nobody takes a lock.
///
/// ```
/// let control = ixy_nf::net::Setting::new("old");
/// let mut worker = control.clone();
/// control.replace("new");
/// assert_eq!(*worker, "old");
/// assert!(worker.refresh());
/// assert_eq!(*worker, "new");
/// ```
pub struct Setting<T> {
    latest: Cache<Arc<ArcSwap<T>>, Arc<T>>,
    current: Arc<T>,
}

impl<T> Setting<T> {
    /// The first value.
    pub fn new(value: T) -> Self {
        let current = Arc::new(value);
        Self { latest: Cache::new(Arc::new(ArcSwap::new(current.clone()))), current }
    }

    /// Gives all clones a new value. The old one is freed when the last of them has refreshed.
    pub fn replace(&self, value: T) {
        self.latest.arc_swap().store(Arc::new(value));
    }

    /// Takes up the latest value, and returns whether it is another. That costs one load if not.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        let latest = self.latest.load();
        let is_new = !Arc::ptr_eq(latest, &self.current);
        if is_new {
            self.current = latest.clone();
        }
        is_new
    }
}

impl<T> Deref for Setting<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.current
    }
}

impl<T> Clone for Setting<T> {
    fn clone(&self) -> Self {
        Self { latest: self.latest.clone(), current: self.current.clone() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Setting<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Setting").field(&self.current).finish()
    }
}
