//! Malicious-driver detection: one record for the card, and a flag for each function.

use super::identity::Share;
use super::interrupts;
use super::registers::{GL_MDET_TX, PF_MDET_TX};
use crate::core::Core;
use crate::{Fault, Rule};

const VALID: u32 = 1 << 31;
const PF_NUM_SHIFT: u32 = 21;
/// The drivers only print the event's number, so the model has one for all.
const EVENT: u32 = 1 << 25;

/// Records that a transmit queue has been stopped. The card keeps the first record.
pub(super) fn report(core: &mut Core, queue: u16) {
    record(core, core.function, queue);
    core.regs.set(PF_MDET_TX, 1);
    interrupts::signal(core, interrupts::MAL_DETECT);
}

/// Stages [`Fault::SiblingMaliciousEvent`].
pub(super) fn follow_faults(core: &mut Core) {
    if core.faults.has(Fault::SiblingMaliciousEvent) {
        record(core, core.function ^ 1, 0);
    }
}

fn record(core: &mut Core, function: u8, queue: u16) {
    if core.regs.get(GL_MDET_TX) & VALID == 0 {
        let queue = u32::from(Share(function).first_queue() + queue);
        core.regs.set(GL_MDET_TX, VALID | EVENT | u32::from(function) << PF_NUM_SHIFT | queue);
    }
}

/// Answers a write to one of the four event registers, whose bits are cleared by ones.
pub(super) fn clear(core: &mut Core, offset: u32, old: u32, value: u32) {
    core.regs.set(offset, old & !value);
    let function = old >> PF_NUM_SHIFT & 0xF;
    if offset == GL_MDET_TX && old & value & VALID != 0 && function != core.function.into() {
        let detail = format_args!("the malicious-driver event of function {function} was cleared");
        core.violate(Rule::Sibling, detail);
    }
}
