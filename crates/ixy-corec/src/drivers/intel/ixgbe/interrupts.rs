//! MSI-X. A vector masks itself when it fires, and remembers causes while it is masked.

use super::regs::*;
use crate::Result;
use crate::drivers::intel::chip::{Arm, INTERRUPT_INTERVAL_MICROS};
use crate::drivers::intel::registers::Registers;

/// From `ixgbe_setup_gpie` and `ixgbe_configure_msix`. `events` are the causes of vector 0.
pub fn configure(registers: &Registers, rx_queues: usize, events: u32) {
    let cage = if events & EICR_MODULE_CHANGED != 0 { GPIE_SDP2 } else { 0 };
    registers.write(GPIE, GPIE_MSIX_MODE | GPIE_PBA_SUPPORT | GPIE_OCD | GPIE_EIAME | cage);
    registers.write(eiam_ex(0), u32::MAX);
    registers.write(eiam_ex(1), u32::MAX);
    registers.write(EIAC, EICR_QUEUES);

    // ixgbe_set_ivar: each register serves two queues.
    let entry = |queue| if queue < rx_queues { IVAR_VALID | (queue as u32 + 1) } else { 0 };
    for pair in 0..rx_queues.div_ceil(2) {
        registers.write(ivar(pair), entry(2 * pair) | entry(2 * pair + 1) << 16);
    }
    registers.write(IVAR_MISC, IVAR_VALID << 8);
    // ixgbe_write_eitr
    for vector in 0..=rx_queues {
        registers.write(eitr(vector), (INTERRUPT_INTERVAL_MICROS / 2) << 3 | EITR_CNT_WDIS);
    }
    enable_events(registers, events);
}

/// From `ixgbe_irq_enable_queues`.
pub fn arm(queue: usize) -> Arm {
    Arm::Store { register: eims_ex(0), value: 1 << (queue + 1) }
}

/// Clears the causes of vector 0, enables it again and returns them (`ixgbe_msix_other`).
pub fn take_events(registers: &Registers, events: u32) -> Result<u32> {
    // Reading EICS shows the causes without clearing those of the queues.
    let causes = registers.read(EICS)? & !EICR_QUEUES;
    registers.write(EICR, causes);
    enable_events(registers, events);
    Ok(causes & events)
}

/// From `ixgbe_irq_enable`.
fn enable_events(registers: &Registers, events: u32) {
    registers.write(EIMS, EICR_OTHER | events);
    registers.write(eims_ex(0), 1);
}
