//! Taking turns with the firmware and with the card's other port.

use super::regs::*;
use crate::Result;
use crate::drivers::intel::registers::{Registers, millis};

/// Which of the chip's two MACs this function has (`ixgbe_set_lan_id_multi_port_pcie`).
pub fn lan_id(registers: &Registers) -> Result<u16> {
    Ok(registers.any(STATUS, STATUS_LAN_ID)?.into())
}

/// Runs `work` while holding this port's I2C and MDIO buses.
pub fn with_phy<T>(registers: &Registers, work: impl FnOnce() -> Result<T>) -> Result<T> {
    with(registers, GSSR_PHY0 << lan_id(registers)?, work)
}

/// Runs `work` while holding the link registers.
pub fn with_mac<T>(registers: &Registers, work: impl FnOnce() -> Result<T>) -> Result<T> {
    with(registers, GSSR_MAC_CSR, work)
}

/// From `ixgbe_acquire_swfw_sync` and `ixgbe_release_swfw_sync`.
fn with<T>(registers: &Registers, resource: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let holders = resource | resource << 5;
    let try_take = || {
        with_flags(registers, || {
            let free = !registers.any(GSSR, holders)?;
            if free {
                registers.set(GSSR, resource)?;
            }
            Ok(free)
        })
    };
    if !registers.poll(millis(1000), try_take)? {
        // Nobody holds it this long but a process that was killed (`ixgbe_swfw_lock_reset`).
        tracing::warn!(port = registers.name(), "taking over an abandoned hardware semaphore");
        with_flags(registers, || registers.update(GSSR, holders, resource))?;
    }
    let result = work();
    with_flags(registers, || registers.clear(GSSR, resource))?;
    result
}

/// Runs `work` with the sole right to change GSSR (`ixgbe_get_eeprom_semaphore`).
fn with_flags<T>(registers: &Registers, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let limit = millis(100);
    let release = || registers.clear(SWSM, SWSM_SMBI | SWSM_SWESMBI);
    // Reading SMBI as clear takes it.
    let take_from_drivers = || Ok(!registers.any(SWSM, SWSM_SMBI)?);
    let take_from_firmware = || {
        registers.set(SWSM, SWSM_SWESMBI)?;
        registers.any(SWSM, SWSM_SWESMBI)
    };
    let mut taken = registers.poll(limit, take_from_drivers)?;
    if !taken {
        release()?;
        taken = registers.poll(limit, take_from_drivers)?;
    }
    let result = match taken && registers.poll(limit, take_from_firmware)? {
        true => work(),
        false => Err(registers.timed_out(limit, "the semaphore shared with the firmware")),
    };
    release()?;
    result
}
