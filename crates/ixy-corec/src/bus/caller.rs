//! How a device tells the calls of its port's driver from anybody else's.
//!
//! A program may keep a handle to the very device that it opens, or open it inside a wrapper, so
//! the handle says nothing. The thread is marked instead, for the length of each call.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, PoisonError};

thread_local! {
    /// It is empty between calls. Without a destructor it also serves a port that is dropped while
    /// its thread ends.
    static CURRENT: ManuallyDrop<Cell<Option<Arc<Caller>>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

/// The port whose driver is calling a [`Device`](crate::Device).
///
/// A device model that safe code can reach uses it to obey that port alone while it is open.
pub struct Caller {
    held: Mutex<Vec<(usize, Arc<dyn Any + Send + Sync>)>>,
}

impl Caller {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { held: Mutex::default() })
    }

    /// Marks this thread as the port's during `call`.
    pub(super) fn enter<R>(self: &Arc<Self>, call: impl FnOnce() -> R) -> R {
        let _restore = Restore::replace(Some(self.clone()));
        call()
    }

    /// Gives `serve` the port that made the present call, if a port did. What `serve` itself calls
    /// is not taken for the port's, so it may run code that it does not trust.
    pub fn with<R>(serve: impl FnOnce(Option<&Self>) -> R) -> R {
        let restore = Restore::replace(None);
        serve(restore.0.as_deref())
    }

    /// What the port holds of `device`, such as the right to program it. The first time, `acquire`
    /// makes that or refuses. The port drops it when it has closed and unmapped all its memory.
    pub fn hold<D, T: Any + Send + Sync>(
        &self,
        device: &D,
        acquire: impl FnOnce() -> Option<T>,
    ) -> Option<Arc<T>> {
        let key = std::ptr::from_ref(device).addr();
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let of_device = held.iter().filter(|(other, _)| *other == key);
        let found = of_device.map(|(_, value)| value.clone().downcast()).find_map(Result::ok);
        found.or_else(|| {
            let value = Arc::new(acquire()?);
            held.push((key, value.clone()));
            Some(value)
        })
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").finish_non_exhaustive()
    }
}

/// Puts the thread's earlier mark back, also after a panic.
struct Restore(Option<Arc<Caller>>);

impl Restore {
    fn replace(caller: Option<Arc<Caller>>) -> Self {
        Self(CURRENT.with(|current| current.replace(caller)))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(self.0.take()));
    }
}
