//! Keeping a receive queue's vector enabled, on a chip that shows its last frames only when that
//! vector fires.
//!
//! The X710's vector masks itself each time, so whoever finds the queue empty enables it again. By
//! erratum 28, enabling a vector that is enabled can lose its pending event (`i40e_buildreg_itr`).
//! So the register is read first. None of this takes a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crossbeam_utils::CachePadded;

use super::chip::VectorControl;
use super::descriptors::Doorbell;
use crate::buffer::Entry;
use crate::{Device, Result};

/// Keeps spinning pollers from flooding the bus with reads.
const LOOK_INTERVAL_NS: u64 = 8_000;
/// A vector that stays enabled for this long, many times its interval, has no event pending.
const REST_NS: u64 = 1_000_000;
const NOT_YET: u64 = u64::MAX;

pub(super) struct Vector {
    /// The ring's position at which the vector has come to rest: it is enabled, and only a new
    /// frame can make it fire. Positions only grow, so any lower number stands for none.
    at_rest: AtomicU64,
    doorbell: Doorbell,
    control: VectorControl,
    /// A model that is stepped by hand, whose clock counts, and which is looked at on every poll.
    model: Option<Arc<dyn Device>>,
    unrest: CachePadded<Unrest>,
}

/// What pollers write to, until the vector comes to rest.
struct Unrest {
    next_look: AtomicU64,
    /// The position at the last look, and since when the vector has been found enabled there.
    position: AtomicU64,
    enabled_since: AtomicU64,
    stores_begun: AtomicU64,
    stores_ended: AtomicU64,
}

impl Vector {
    pub fn new(device: &Arc<dyn Device>, control: VectorControl, first_id: u64) -> Result<Self> {
        let none = first_id.wrapping_sub(1);
        Ok(Self {
            at_rest: none.into(),
            doorbell: Doorbell::new(device, control.register)?,
            control,
            model: device.manual_clock().map(|_| device.clone()),
            unrest: CachePadded::new(Unrest {
                next_look: 0.into(),
                position: none.into(),
                enabled_since: NOT_YET.into(),
                stores_begun: 0.into(),
                stores_ended: 0.into(),
            }),
        })
    }

    /// Whether a poll that found nothing at `position` can leave the vector alone.
    #[inline(always)]
    pub fn is_at_rest(&self, position: u64) -> bool {
        self.at_rest.load(Relaxed) == position
    }

    /// Whether such a poll must otherwise [`look`](Self::look) at it now.
    pub fn is_look_due(&self) -> bool {
        self.model.is_some() || {
            let now = Entry::now();
            let next = |due| (now >= due).then_some(now + LOOK_INTERVAL_NS);
            self.unrest.next_look.fetch_update(Relaxed, Relaxed, next).is_ok()
        }
    }

    pub fn look(&self, position: u64) {
        let enabled_since = &self.unrest.enabled_since;
        let has_moved = self.unrest.position.swap(position, Relaxed) != position;
        if self.enable() || has_moved {
            return enabled_since.store(NOT_YET, Relaxed);
        }
        let by_hand = self.model.as_ref().and_then(|model| model.manual_clock());
        let now = by_hand.map_or_else(Entry::now, |now| now.as_nanos() as u64);
        if now.saturating_sub(enabled_since.fetch_min(now, Relaxed)) >= REST_NS {
            self.at_rest.store(position, Relaxed);
        }
    }

    /// Enables the vector if it is masked, and returns whether it was.
    pub fn enable(&self) -> bool {
        let Unrest { stores_begun, stores_ended, .. } = &*self.unrest;
        let earlier_stores = stores_ended.load(SeqCst);
        if self.doorbell.read() & self.control.enabled_bit != 0 {
            return false;
        }
        stores_begun.fetch_add(1, SeqCst);
        self.doorbell.ring(self.control.enable);
        // If another thread has enabled it since our reading, our store may have lost an event.
        if stores_begun.fetch_add(0, SeqCst) != earlier_stores + 1 {
            self.doorbell.ring(self.control.enable_and_fire);
        }
        stores_ended.fetch_add(1, SeqCst);
        true
    }

    /// Has the pollers look at the vector again, which may have fired without a new frame.
    pub fn rouse(&self) {
        self.unrest.position.fetch_sub(1, Relaxed);
        self.at_rest.fetch_sub(1, Relaxed);
    }
}
