//! Stopping the chip's DMA, and resetting it.

use super::regs::*;
use crate::Result;
use crate::drivers::intel::registers::{Registers, all_clear, all_set, micros, millis};

const QUEUES: usize = 128;
/// The PCI Express device status, in configuration space.
const DEVICE_STATUS: u16 = 0xaa;
const TRANSACTIONS_PENDING: u8 = 1 << 5;

/// Stops all queues and bus mastering, and tells whether the last request has ended.
///
/// From `ixgbe_stop_adapter_generic` and `ixgbe_disable_pcie_primary`.
pub fn halt(registers: &Registers) -> Result<bool> {
    registers.clear(RXCTRL, RXCTRL_RXEN)?;
    mask_interrupts(registers)?;
    for queue in 0..QUEUES {
        registers.write(txdctl(queue), QUEUE_SWFLSH);
        let control = if queue < 64 { rxdctl(queue) } else { rxdctl_from_64(queue - 64) };
        registers.write(control, QUEUE_SWFLSH);
    }
    registers.settle(millis(2))?;
    registers.set(CTRL, CTRL_GIO_DIS)?;
    registers.poll(millis(80), || Ok(!registers.any(STATUS, STATUS_GIO)?))
}

/// From `ixgbe_reset_hw_82599`.
pub fn reset(registers: &Registers) -> Result<()> {
    if !halt(registers)? {
        // The first reset stops new requests, and the second undoes what late answers did.
        discard_pending_requests(registers)?;
        reset_once(registers)?;
    }
    reset_once(registers)?;
    mask_interrupts(registers)?;
    // TinyNF `ixgbe_device_init`
    registers.wait(EEC, all_set(EEC_ARD), millis(1000), "the chip to load its EEPROM")?;
    registers.wait(RDRXCTL, all_set(RDRXCTL_DMAIDONE), millis(1000), "the DMA engine to start")
}

fn reset_once(registers: &Registers) -> Result<()> {
    // A link reset would take a working link away from the management firmware. One that a killed
    // process left forced up for loopback does not work, and needs the EEPROM's link mode back.
    let works = registers.any(LINKS, LINKS_UP)? && !registers.any(AUTOC, AUTOC_FLU)?;
    let kind = if works { CTRL_RST } else { CTRL_LNK_RST };
    registers.set(CTRL, kind)?;
    // The chip may not answer for a millisecond, which would look as if it had vanished.
    registers.device().delay(millis(1));
    registers.wait(CTRL, all_clear(CTRL_RST | CTRL_LNK_RST), millis(100), "the reset to end")?;
    registers.settle(millis(50))
}

/// From `ixgbe_irq_disable`.
fn mask_interrupts(registers: &Registers) -> Result<()> {
    registers.write(EIMC, !EICR_QUEUES);
    registers.write(eimc_ex(0), u32::MAX);
    registers.write(eimc_ex(1), u32::MAX);
    registers.read(EICR).map(drop)
}

/// From `ixgbe_clear_tx_pending`.
fn discard_pending_requests(registers: &Registers) -> Result<()> {
    // Loopback keeps half-fetched frames off the wire.
    registers.set(HLREG0, HLREG0_LPBK)?;
    registers.settle(millis(3))?;
    registers.poll(millis(100), || {
        let mut status = [0; 2];
        registers.device().read_config(DEVICE_STATUS, &mut status)?;
        Ok(status[0] & TRANSACTIONS_PENDING == 0)
    })?;
    registers.set(GCR_EXT, GCR_EXT_BUFFERS_CLEAR)?;
    registers.settle(micros(20))?;
    registers.clear(GCR_EXT, GCR_EXT_BUFFERS_CLEAR)?;
    registers.clear(HLREG0, HLREG0_LPBK)
}
