//! Vectors, their timers and their lists of queues.
//!
//! A queue's event waits for its vector's timer, and for the vector to be enabled. The vector then
//! masks itself, and has every queue on its list write back what it holds.

use std::time::Duration;

use super::registers::*;
use crate::core::Core;
use crate::{Quirk, Rule};

// PFINT_DYN_CTL0 and PFINT_DYN_CTLN.
const INTENA: u32 = 1;
const SWINT_TRIG: u32 = 1 << 2;
const INTENA_MSK: u32 = 1 << 31;
// GLINT_CTL.
const DIS_AUTOMASK_PF0: u32 = 1;
const DIS_AUTOMASK_N: u32 = 1 << 2;
// QINT_RQCTL and QINT_TQCTL.
const CAUSE_ENA: u32 = 1 << 30;
const END_OF_LIST: u32 = 0x7FF;
// PFINT_ICR0.
const INTEVENT: u32 = 1;
const QUEUE_0: u32 = 1 << 1;
pub(super) const MAL_DETECT: u32 = 1 << 19;
pub(super) const GRST: u32 = 1 << 20;
pub(super) const ADMINQ: u32 = 1 << 30;
const SWINT: u32 = 1 << 31;

const NO_ITR: u32 = 3;
const ITR_UNIT: Duration = Duration::from_micros(2);

/// A queue, as a cause of interrupts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Rx(u16),
    Tx(u16),
}

impl Cause {
    #[inline]
    fn control(self) -> u32 {
        match self {
            Self::Rx(queue) => QINT_RQCTL.at(queue),
            Self::Tx(queue) => QINT_TQCTL.at(queue),
        }
    }

    /// From a list's link: a queue in 11 bits, and its type in the next two.
    fn linked(link: u32) -> Option<Self> {
        let queue = Some((link & END_OF_LIST) as u16).filter(|&queue| queue < QUEUES)?;
        [Self::Rx(queue), Self::Tx(queue)].get((link >> 11 & 3) as usize).copied()
    }

    #[inline]
    fn bit(self) -> (usize, u128) {
        match self {
            Self::Rx(queue) => (0, 1 << queue),
            Self::Tx(queue) => (1, 1 << queue),
        }
    }
}

/// A reason for a vector to fire; without a cause, the driver asked for it.
#[derive(Debug, Clone, Copy)]
struct Event {
    cause: Option<Cause>,
    vector: u16,
    due: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Interrupts {
    events: Vec<Event>,
    /// The Rx and the Tx queues that are among `events`.
    waiting: [u128; 2],
    /// The earliest event whose vector was enabled at the last look.
    deadline: Option<Duration>,
    /// The vectors that the driver has written to, and whether each was enabled at the last look.
    known: Vec<(u16, bool)>,
}

/// Notes one of the causes that belong to vector 0.
pub(super) fn signal(core: &mut Core, cause: u32) {
    core.regs.update(PFINT_ICR0, |causes| causes & !INTEVENT | cause);
}

/// The vector that a `PFINT_DYN_CTL` register belongs to.
pub(super) fn vector_of(offset: u32) -> Option<u16> {
    PFINT_DYN_CTLN
        .index_of(offset)
        .map(|index| index + 1)
        .or((offset == PFINT_DYN_CTL0).then_some(0))
}

fn register(vector: u16, of_first: u32, of_others: Array) -> u32 {
    vector.checked_sub(1).map_or(of_first, |index| of_others.at(index))
}

fn timer(vector: u16, index: u32) -> u32 {
    register(vector, PFINT_ITR0.at(index), PFINT_ITRN[index as usize])
}

/// The image holds the truth, so that a driver can enable a vector as it rings a doorbell.
fn is_enabled(core: &Core, vector: u16) -> bool {
    core.regs.get(register(vector, PFINT_DYN_CTL0, PFINT_DYN_CTLN)) & INTENA != 0
}

/// What a write leaves in a `PFINT_DYN_CTL`.
fn enable_bit(old: u32, value: u32) -> u32 {
    INTENA & if value & INTENA_MSK != 0 { old } else { value }
}

impl Interrupts {
    /// Notes that a queue has finished a frame, and starts its timer.
    #[inline]
    pub fn note(&mut self, core: &mut Core, cause: Cause) {
        let (direction, bit) = cause.bit();
        if self.waiting[direction] & bit == 0 && core.regs.get(cause.control()) & CAUSE_ENA != 0 {
            self.start_timer(core, cause);
        }
    }

    fn start_timer(&mut self, core: &mut Core, cause: Cause) {
        // Those stores came before this event, and cannot lose it.
        self.find_stores(core);
        let control = core.regs.get(cause.control());
        let vector = (control & 0xFF) as u16;
        if vector >= VECTORS {
            let detail = format_args!("queue {cause:?} uses vector {vector} of {VECTORS}");
            return core.violate(Rule::Register, detail);
        }
        let interval = match control >> 11 & 3 {
            NO_ITR => Duration::ZERO,
            index => ITR_UNIT * core.regs.get(timer(vector, index)),
        };
        let (direction, bit) = cause.bit();
        self.waiting[direction] |= bit;
        self.events.push(Event { cause: Some(cause), vector, due: core.now + interval });
    }

    /// Answers a write to a vector's `PFINT_DYN_CTL`.
    pub fn control(&mut self, core: &mut Core, vector: u16, old: u32, value: u32) {
        core.regs.set(register(vector, PFINT_DYN_CTL0, PFINT_DYN_CTLN), enable_bit(old, value));
        self.apply(core, vector, old, value);
    }

    /// Answers the stores that a driver has made straight to the image, as it rings a doorbell.
    /// They show as bits besides `INTENA`, which the chip does not keep.
    fn find_stores(&mut self, core: &mut Core) {
        // The scan finds those of a driver that has all registers mapped.
        for index in 0..if core.mapped { 0 } else { self.known.len() } {
            let (vector, old) = (self.known[index].0, self.known[index].1.into());
            let offset = register(vector, PFINT_DYN_CTL0, PFINT_DYN_CTLN);
            let value = core.regs.get(offset);
            if value & !INTENA != 0 && core.regs.replace(offset, value, enable_bit(old, value)) {
                self.apply(core, vector, old, value);
            }
        }
    }

    fn remember(&mut self, vector: u16, is_enabled: bool) {
        match self.known.iter_mut().find(|(known, _)| *known == vector) {
            Some(known) => known.1 = is_enabled,
            None => self.known.push((vector, is_enabled)),
        }
    }

    fn apply(&mut self, core: &mut Core, vector: u16, old: u32, value: u32) {
        self.remember(vector, enable_bit(old, value) != 0);
        // Only a vector that is masked holds on to its events.
        if old & INTENA != 0 && value & INTENA_MSK == 0 && core.quirks.has(Quirk::LostEvents) {
            let lost = self.events.extract_if(.., |event| event.vector == vector);
            for (direction, bit) in lost.filter_map(|event| event.cause.map(Cause::bit)) {
                self.waiting[direction] &= !bit;
            }
        }
        let index = value >> 3 & 3;
        if index != NO_ITR {
            core.regs.set(timer(vector, index), value >> 5 & 0xFFF);
        }
        let is_asked = |event: &Event| event.cause.is_none() && event.vector == vector;
        if value & SWINT_TRIG != 0 && !self.events.iter().any(is_asked) {
            self.events.push(Event { cause: None, vector, due: core.now });
        }
    }

    /// Fires the vectors that are due, calling `write_back` for their queues first.
    #[inline]
    pub fn advance(&mut self, core: &mut Core, mut write_back: impl FnMut(&mut Core, Cause)) {
        self.find_stores(core);
        let causes = core.regs.get(PFINT_ICR0);
        let is_new = causes & INTEVENT == 0 && causes & core.regs.get(PFINT_ICR0_ENA) != 0;
        if is_new && is_enabled(core, 0) {
            self.fire(core, 0, &mut write_back);
        }
        loop {
            let enabled = self.events.iter().filter(|event| is_enabled(core, event.vector));
            let next = enabled.min_by_key(|event| event.due).copied();
            self.deadline = next.map(|event| event.due);
            match next {
                Some(event) if event.due <= core.now => {
                    self.fire(core, event.vector, &mut write_back);
                }
                _ => return,
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadline
    }

    fn fire(&mut self, core: &mut Core, vector: u16, mut write_back: impl FnMut(&mut Core, Cause)) {
        // Masking comes first: a driver that sees the write-back may enable the vector at once.
        let keeps_enabled = if vector == 0 { DIS_AUTOMASK_PF0 } else { DIS_AUTOMASK_N };
        if core.regs.get(GLINT_CTL) & keeps_enabled == 0 {
            core.regs.set(register(vector, PFINT_DYN_CTL0, PFINT_DYN_CTLN), 0);
            self.remember(vector, false);
        }

        let mut listed = [0_u128; 2];
        let mut link = core.regs.get(register(vector, PFINT_LNKLST0, PFINT_LNKLSTN));
        while let Some(cause) = Cause::linked(link) {
            let (direction, bit) = cause.bit();
            if listed[direction] & bit != 0 {
                break;
            }
            listed[direction] |= bit;
            write_back(core, cause);
            link = core.regs.get(cause.control()) >> 16;
        }

        let mut causes = INTEVENT;
        for event in self.events.extract_if(.., |event| event.vector == vector) {
            let Some(cause) = event.cause else {
                causes |= SWINT;
                continue;
            };
            let (direction, bit) = cause.bit();
            self.waiting[direction] &= !bit;
            let control = core.regs.get(cause.control());
            causes |= QUEUE_0 << (control >> 13 & 7);
            let is_still_bound = control & (CAUSE_ENA | 0xFF) == CAUSE_ENA | u32::from(vector);
            if is_still_bound && (listed[direction] & bit == 0 || link & END_OF_LIST != END_OF_LIST)
            {
                let detail = format_args!(
                    "the list of vector {vector} does not have its queue {cause:?}, or has no end"
                );
                core.violate(Rule::Register, detail);
            }
        }
        if vector == 0 {
            core.regs.update(PFINT_ICR0, |earlier| earlier | causes);
        }
        core.raise(vector);
    }
}
