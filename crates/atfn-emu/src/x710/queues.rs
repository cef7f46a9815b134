//! What receive and transmit queues share: the slow handshake that switches them on and off.

use std::time::Duration;

use super::registers::{Array, QUEUES};
use crate::Rule;
use crate::core::Core;
use crate::ring::Ring;

const QENA_REQ: u32 = 1;
const QENA_STAT: u32 = 1 << 2;
const SWITCH_TIME: Duration = Duration::from_micros(10);

/// The queues of one direction. `Q` is a queue that runs.
pub(super) struct Queues<Q> {
    label: &'static str,
    enable: Array,
    slots: Vec<Option<Q>>,
    /// The numbers of the running queues.
    running: Vec<u16>,
    /// Queues that are being switched, in order, with the time when that is done and their next state.
    switching: Vec<(Duration, u16, Option<Q>)>,
}

impl<Q> Queues<Q> {
    pub fn new(label: &'static str, enable: Array) -> Self {
        let slots = (0..QUEUES).map(|_| None).collect();
        Self { label, enable, slots, running: Vec::new(), switching: Vec::new() }
    }

    #[inline]
    pub fn get(&self, queue: u16) -> Option<&Q> {
        self.slots.get(usize::from(queue))?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, queue: u16) -> Option<&mut Q> {
        self.slots.get_mut(usize::from(queue))?.as_mut()
    }

    pub fn any_running(&self) -> bool {
        !self.running.is_empty()
    }

    #[inline]
    pub fn for_each(&mut self, mut visit: impl FnMut(&mut Q)) {
        for &queue in &self.running {
            if let Some(queue) = &mut self.slots[usize::from(queue)] {
                visit(queue);
            }
        }
    }

    /// Takes a write to a queue's enable register. If it asks for a change, returns whether that is
    /// to run, and the caller answers with [`Queues::switch`].
    pub fn request(&mut self, core: &mut Core, queue: u16, old: u32, value: u32) -> Option<bool> {
        core.regs.set(self.enable.at(queue), value & !QENA_STAT | old & QENA_STAT);
        if (old ^ value) & QENA_REQ == 0 {
            return None;
        }
        if self.switching.iter().any(|&(_, switching, _)| switching == queue) {
            let detail = format_args!(
                "{} queue {queue} was switched again before QENA_STAT had followed",
                self.label
            );
            core.violate(Rule::Sequence, detail);
        }
        Some(value & QENA_REQ != 0)
    }

    /// Starts or stops a queue in a moment. One that could not be started never reads as enabled.
    pub fn switch(&mut self, core: &Core, queue: u16, next: Option<Q>) {
        self.switching.push((core.now + SWITCH_TIME, queue, next));
    }

    /// Finishes the switches that are due. `finish` sees each queue's old and new state.
    #[inline]
    pub fn advance(
        &mut self,
        core: &mut Core,
        mut finish: impl FnMut(&mut Core, Option<Q>, Option<&Q>),
    ) {
        while self.next_deadline().is_some_and(|due| due <= core.now) {
            let (_, queue, next) = self.switching.remove(0);
            let slot = &mut self.slots[usize::from(queue)];
            finish(core, std::mem::replace(slot, next), slot.as_ref());
            self.running.retain(|&running| running != queue);
            self.running.extend(slot.as_ref().map(|_| queue));
            core.regs.switch(self.enable.at(queue), QENA_STAT, slot.is_some());
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Duration> {
        self.switching.first().map(|&(due, ..)| due)
    }
}

/// A ring of a length that the chip takes outside PXE mode.
pub(super) fn ring(
    core: &mut Core,
    label: &'static str,
    queue: u16,
    base: u64,
    len: u64,
    descriptor_bytes: u32,
) -> Option<Ring> {
    if !len.is_multiple_of(32) {
        let detail =
            format_args!("{label} queue {queue} has {len} descriptors, not a multiple of 32");
        core.violate(Rule::RingLayout, detail);
        return None;
    }
    Ring::new(core, label, queue, base, len as u32, descriptor_bytes)
}
