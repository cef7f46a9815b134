//! MSI-X, and the faults that vector 0 reports.
//!
//! The chip writes receive descriptors back four at a time, or when their queue's vector fires. So
//! every queue has a vector even when it is polled. A vector masks itself on firing; DPDK turns
//! that off in GLINT_CTL, for all ports of the card, while here an idle poll enables it again: see
//! [`vector`](crate::drivers::intel::vector).

use super::function::Function;
use super::regs::*;
use crate::Result;
use crate::drivers::intel::chip::{INTERRUPT_INTERVAL_MICROS, VectorControl};
use crate::drivers::intel::registers::Registers;

const ENABLE: u32 = DYN_CTL_INTENA | DYN_CTL_KEEP_INTERVALS;
const ENABLE_AND_FIRE: u32 = ENABLE | DYN_CTL_SWINT_TRIG | DYN_CTL_SWINT_AT_ONCE;

/// The causes for which Linux resets the function.
const FAULTS: [(u32, &str); 3] = [
    (ICR0_GRST, "the card was reset from outside"),
    (ICR0_ECC_ERR, "the chip reports an uncorrectable error in its memory"),
    (ICR0_PCI_EXCEPTION, "the chip reports a failed PCI transaction"),
];

/// From `i40e_vsi_configure_msix` and `i40e_enable_misc_int_causes`.
pub fn configure(registers: &Registers, function: &Function, rx_queues: usize) -> Result<()> {
    for queue in 0..rx_queues {
        let vector = queue as u32 + 1;
        registers.write(pfint_itr0n(queue), INTERRUPT_INTERVAL_MICROS / 2);
        registers.write(pfint_raten(queue), 0);
        registers.write(qint_rqctl(queue), vector | END_OF_LIST << 16 | QINT_CAUSE_ENA);
        registers.write(pfint_lnklstn(queue), queue as u32);
        registers.write(pfint_dyn_ctln(queue), ENABLE | DYN_CTL_CLEARPBA);
    }
    // What an earlier driver caused is no fault of this one.
    registers.read(PFINT_ICR0)?;
    take_malicious_event(registers, function)?;
    registers.write(PFINT_LNKLST0, END_OF_LIST);
    registers.write(PFINT_STAT_CTL0, STAT_CTL0_NO_INTERVAL);
    enable_events(registers);
    Ok(())
}

pub fn disable(registers: &Registers, rx_queues: usize) {
    registers.write(PFINT_ICR0_ENA, 0);
    registers.write(PFINT_DYN_CTL0, DYN_CTL_KEEP_INTERVALS);
    // i40e_vsi_disable_irq
    for queue in 0..rx_queues {
        registers.write(qint_rqctl(queue), END_OF_LIST << 16);
        registers.write(pfint_dyn_ctln(queue), DYN_CTL_KEEP_INTERVALS);
    }
}

/// From `i40e_force_wb`.
pub fn force_write_back(registers: &Registers, queue: usize) {
    registers.write(pfint_dyn_ctln(queue), ENABLE_AND_FIRE);
}

pub fn vector_control(queue: usize) -> VectorControl {
    VectorControl {
        register: pfint_dyn_ctln(queue),
        enabled_bit: DYN_CTL_INTENA,
        enable: ENABLE,
        enable_and_fire: ENABLE_AND_FIRE,
    }
}

/// Clears the causes of vector 0, and fails if one is a fault (`i40e_intr`). Returns those that are
/// only logged; if one has stopped a transmit queue, the watchdog will notice.
pub fn take_causes(registers: &Registers, function: &Function) -> Result<Vec<String>> {
    let causes = registers.read(PFINT_ICR0)?;
    if let Some((_, fault)) = FAULTS.iter().find(|(cause, _)| causes & cause != 0) {
        return Err(registers.fault(fault));
    }
    let mut troubles = Vec::from_iter(take_malicious_event(registers, function)?);
    if causes & ICR0_HMC_ERR != 0 {
        let (info, data) = (registers.read(PFHMC_ERRORINFO)?, registers.read(PFHMC_ERRORDATA)?);
        troubles.push(format!("the chip could not read a queue context ({info:#x}, {data:#x})"));
    }
    Ok(troubles)
}

pub fn enable_events(registers: &Registers) {
    let faults = FAULTS.iter().fold(0, |all, (cause, _)| all | cause);
    registers.write(PFINT_ICR0_ENA, faults | ICR0_HMC_ERR | ICR0_MAL_DETECT | ICR0_ADMINQ);
    registers.write(PFINT_DYN_CTL0, ENABLE);
}

/// Describes and clears this function's malicious-driver event (`i40e_handle_mdd_event`).
fn take_malicious_event(registers: &Registers, function: &Function) -> Result<Option<String>> {
    /// The function, the event's number and the card's number for the queue.
    type Decode = fn(u32) -> [u32; 3];
    let directions: [(_, _, _, Decode); 2] = [
        ("transmit", PF_MDET_TX, GL_MDET_TX, |bits| {
            [bits >> 21 & 0xf, bits >> 25 & 0x1f, bits & 0xfff]
        }),
        ("receive", PF_MDET_RX, GL_MDET_RX, |bits| {
            [bits & 0xff, bits >> 8 & 0x1ff, bits >> 17 & 0x3fff]
        }),
    ];
    let mut report = None;
    for (direction, own, shared, decode) in directions {
        if !registers.any(own, PF_MDET_VALID)? {
            continue;
        }
        registers.write(own, 0xffff);
        // The card keeps the details of one event only, which may be a sibling's.
        let details = registers.read(shared)?;
        let [culprit, event, queue] = decode(details);
        let mut what = format!("on a {direction} queue");
        if details & GL_MDET_VALID != 0 && culprit as usize == function.number {
            registers.write(shared, u32::MAX);
            let queue = queue.wrapping_sub(function.first_queue);
            what = format!("{event:#04x} on {direction} queue {queue}");
        }
        report = Some(format!("the chip reports malicious-driver event {what}"));
    }
    Ok(report)
}
