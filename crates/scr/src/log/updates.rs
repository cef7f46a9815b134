//! Control events that are closures. They lie beside the log, whose entries name them by number.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Stamp;
use crate::sync::{Mutex, lock};

pub(super) type Update<P> = Arc<dyn Fn(&mut P, Stamp) + Send + Sync>;

/// The position of an update that is not in the log yet.
const UNPUBLISHED: u64 = u64::MAX;

struct Kept<P> {
    next_serial: u64,
    /// Each with its position in the log.
    by_serial: BTreeMap<u64, (u64, Update<P>)>,
}

pub(super) struct Updates<P>(Mutex<Kept<P>>);

impl<P> Updates<P> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Kept { next_serial: 0, by_serial: BTreeMap::new() }))
    }

    /// Returns the update's serial number.
    pub(super) fn add(&self, update: Update<P>) -> u64 {
        let mut kept = lock(&self.0);
        let serial = kept.next_serial;
        kept.next_serial += 1;
        kept.by_serial.insert(serial, (UNPUBLISHED, update));
        serial
    }

    pub(super) fn set_position(&self, serial: u64, position: u64) {
        if let Some((at, _)) = lock(&self.0).by_serial.get_mut(&serial) {
            *at = position;
        }
    }

    pub(super) fn remove(&self, serial: u64) -> Option<Update<P>> {
        lock(&self.0).by_serial.remove(&serial).map(|(_, update)| update)
    }

    /// `None` if the update is below the floor.
    pub(super) fn get(&self, serial: u64) -> Option<Update<P>> {
        lock(&self.0).by_serial.get(&serial).map(|(_, update)| Arc::clone(update))
    }

    /// Forgets the updates below `floor`, and returns how many are left.
    pub(super) fn forget_below(&self, floor: u64) -> usize {
        // The closures are dropped once the lock is released.
        let _forgotten: Vec<_> =
            lock(&self.0).by_serial.extract_if(.., |_, (position, _)| *position < floor).collect();
        lock(&self.0).by_serial.len()
    }
}
