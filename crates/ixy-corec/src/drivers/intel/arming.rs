//! Enabling a queue's interrupt from a worker, without waiting for the control plane.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::lifecycle::wait_for;
use crate::Device;

pub(super) struct Arming {
    device: Arc<dyn Device>,
    /// For each queue, a register and the value that enables its vector.
    stores: Vec<(u32, u32)>,
    /// Set while the chip is stopped or being reset, when its registers must be left alone.
    suspended: AtomicBool,
    workers_inside: AtomicUsize,
}

impl Arming {
    /// It starts suspended.
    pub fn new(device: Arc<dyn Device>, stores: Vec<(u32, u32)>) -> Self {
        Self { device, stores, suspended: true.into(), workers_inside: 0.into() }
    }

    /// Does nothing during a reset, whose end wakes every sleeper.
    pub fn arm(&self, queue: usize) {
        self.workers_inside.fetch_add(1, SeqCst);
        if !self.suspended.load(SeqCst) {
            let (register, value) = self.stores[queue];
            self.device.write32(register, value);
        }
        self.workers_inside.fetch_sub(1, SeqCst);
    }

    /// A worker that is frozen in `arm` is not waited for beyond the deadline, since its late
    /// store can do no more than enable an interrupt.
    pub fn suspend(&self) {
        self.suspended.store(true, SeqCst);
        wait_for(|| (self.workers_inside.load(SeqCst) == 0).then_some(()));
    }

    pub fn resume(&self) {
        self.suspended.store(false, SeqCst);
    }
}
