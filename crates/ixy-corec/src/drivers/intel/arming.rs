//! Enabling a queue's interrupt from a worker, without waiting for the control plane.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::chip::Arm;
use super::lifecycle::wait_for;
use super::vector::Vector;
use crate::{Device, Result};

enum Way {
    Store { register: u32, value: u32 },
    Vector(Arc<Vector>),
}

pub(super) struct Arming {
    device: Arc<dyn Device>,
    queues: Vec<Way>,
    /// Set while the chip is stopped or being reset, when its registers must be left alone.
    suspended: AtomicBool,
    workers_inside: AtomicUsize,
}

impl Arming {
    /// It starts suspended.
    pub fn new(
        device: &Arc<dyn Device>,
        queues: impl Iterator<Item = Arm>,
        first_id: u64,
    ) -> Result<Self> {
        let way = |arm| match arm {
            Arm::Store { register, value } => Ok(Way::Store { register, value }),
            Arm::Vector(control) => Ok(Way::Vector(Vector::new(device, control, first_id)?.into())),
        };
        let queues = queues.map(way).collect::<Result<_>>()?;
        Ok(Self {
            device: device.clone(),
            queues,
            suspended: true.into(),
            workers_inside: 0.into(),
        })
    }

    /// The vector that pollers of the queue have to keep enabled, if the chip needs that.
    pub fn vector(&self, queue: usize) -> Option<&Arc<Vector>> {
        match &self.queues[queue] {
            Way::Store { .. } => None,
            Way::Vector(vector) => Some(vector),
        }
    }

    pub fn rouse_vectors(&self) {
        (0..self.queues.len()).filter_map(|queue| self.vector(queue)).for_each(|it| it.rouse());
    }

    /// Does nothing during a reset, whose end wakes every sleeper.
    pub fn arm(&self, queue: usize) {
        self.unless_suspended(|| match &self.queues[queue] {
            &Way::Store { register, value } => self.device.write32(register, value),
            Way::Vector(vector) => _ = vector.enable(),
        });
    }

    /// Lets a worker touch interrupt registers, if they may be touched.
    pub fn unless_suspended(&self, touch: impl FnOnce()) {
        self.workers_inside.fetch_add(1, SeqCst);
        if !self.suspended.load(SeqCst) {
            touch();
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
