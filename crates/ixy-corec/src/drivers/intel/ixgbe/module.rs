//! Finding out what is in the SFP+ cage, over an I2C bus whose two lines the driver moves itself.

use std::fmt;

use super::regs::*;
use super::semaphore;
use crate::Result;
use crate::drivers::intel::registers::{Registers, micros};

const EEPROM_ADDRESS: u8 = 0xa0;
// Bytes of the module's EEPROM (SFF-8472), and their values.
const IDENTIFIER: u8 = 0;
const CODES_10G: u8 = 3;
const CODES_1G: u8 = 6;
const CABLE: u8 = 8;
const IDENTIFIER_SFP: u8 = 3;
const CABLE_PASSIVE: u8 = 1 << 2;
const CABLE_ACTIVE: u8 = 1 << 3;
const CODES_10G_SR_OR_LR: u8 = 1 << 4 | 1 << 5;
const CODES_1G_BASE_T: u8 = 1 << 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Module {
    PassiveCable,
    ActiveCable,
    /// Optics or 10GBASE-T; also whatever claims no known standard, since no module is refused.
    TenGigabit,
    GigabitCopper,
    GigabitOptics,
}

impl Module {
    /// From `ixgbe_identify_sfp_module_generic`.
    fn classify(codes_10g: u8, codes_1g: u8, cable: u8) -> Self {
        match (codes_10g & CODES_10G_SR_OR_LR, codes_1g) {
            _ if cable & CABLE_PASSIVE != 0 => Self::PassiveCable,
            _ if cable & CABLE_ACTIVE != 0 => Self::ActiveCable,
            (0, _) if codes_1g & CODES_1G_BASE_T != 0 => Self::GigabitCopper,
            (0, 1..) => Self::GigabitOptics,
            _ => Self::TenGigabit,
        }
    }

    pub fn is_gigabit(self) -> bool {
        matches!(self, Self::GigabitCopper | Self::GigabitOptics)
    }

    /// Its `ixgbe_sfp_type` in the EEPROM's list, where all but passive cables count as optics.
    pub fn sequence_type(self, lan_id: u16) -> u16 {
        lan_id + if self == Self::PassiveCable { 3 } else { 5 }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PassiveCable => "passive direct-attach cable",
            Self::ActiveCable => "active direct-attach cable",
            Self::TenGigabit => "10 Gbit/s module",
            Self::GigabitCopper => "1000BASE-T module",
            Self::GigabitOptics => "1 Gbit/s optical module",
        })
    }
}

/// `None` also for a module that is still starting, which refuses or answers nonsense.
pub fn identify(registers: &Registers) -> Result<Option<Module>> {
    // The first attempt may only clear the bus of what an earlier driver had begun.
    let attempt = || semaphore::with_phy(registers, || Bus(registers).identify());
    attempt()?.map_or_else(attempt, |module| Ok(Some(module)))
}

struct Bus<'a>(&'a Registers);

impl Bus<'_> {
    fn identify(&self) -> Result<Option<Module>> {
        let mut bytes = [IDENTIFIER, CODES_10G, CODES_1G, CABLE];
        for byte in &mut bytes {
            let Some(value) = self.read(*byte)? else { return self.recover().map(|()| None) };
            *byte = value;
        }
        let [identifier, codes_10g, codes_1g, cable] = bytes;
        Ok((identifier == IDENTIFIER_SFP).then(|| Module::classify(codes_10g, codes_1g, cable)))
    }

    /// From `ixgbe_read_i2c_byte_generic_int`; `None` if the module does not acknowledge.
    fn read(&self, offset: u8) -> Result<Option<u8>> {
        self.start()?;
        if !(self.send(EEPROM_ADDRESS)? && self.send(offset)?) {
            return Ok(None);
        }
        self.start()?;
        if !self.send(EEPROM_ADDRESS | 1)? {
            return Ok(None);
        }
        let mut value = 0;
        for _ in 0..8 {
            value = value << 1 | u8::from(self.clock(true)?);
        }
        self.clock(true)?;
        self.stop()?;
        Ok(Some(value))
    }

    /// Clocks out whatever the module was in the middle of (`ixgbe_i2c_bus_clear`).
    fn recover(&self) -> Result<()> {
        self.start()?;
        for _ in 0..9 {
            self.clock(true)?;
        }
        self.start()?;
        self.stop()
    }

    /// Sends a byte, and tells whether it was acknowledged.
    fn send(&self, byte: u8) -> Result<bool> {
        for bit in (0..8).rev() {
            self.clock(byte >> bit & 1 != 0)?;
        }
        Ok(!self.clock(true)?)
    }

    /// One clock pulse. Returns the data line, which the module can pull low if `data` is high.
    fn clock(&self, data: bool) -> Result<bool> {
        let data = if data { I2C_DATA_OUT } else { 0 };
        self.drive(&[data, data | I2C_CLK_OUT])?;
        let seen = self.0.any(I2CCTL, I2C_DATA_IN)?;
        self.drive(&[data])?;
        Ok(seen)
    }

    fn start(&self) -> Result<()> {
        self.0.set(I2CCTL, I2C_DATA_OUT)?;
        self.0.settle(micros(5))?;
        self.drive(&[I2C_DATA_OUT | I2C_CLK_OUT, I2C_CLK_OUT, 0])
    }

    fn stop(&self) -> Result<()> {
        self.drive(&[0, I2C_CLK_OUT, I2C_CLK_OUT | I2C_DATA_OUT])
    }

    /// Puts the lines through `states`, each for the longest of the bus's set-up and hold times.
    fn drive(&self, states: &[u32]) -> Result<()> {
        for &lines in states {
            self.0.update(I2CCTL, I2C_CLK_OUT | I2C_DATA_OUT, lines)?;
            if lines & I2C_CLK_OUT != 0 {
                // A slow module holds the clock low (`ixgbe_raise_i2c_clk`).
                self.0.poll(micros(500), || self.0.any(I2CCTL, I2C_CLK_IN))?;
            }
            self.0.settle(micros(5))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_classified_and_none_is_refused() {
        let cases = [
            ((0x00, 0x00, 0x04), Module::PassiveCable),
            ((0x00, 0x04, 0x08), Module::ActiveCable),
            ((0x10, 0x01, 0x00), Module::TenGigabit),
            ((0x00, 0x08, 0x00), Module::GigabitCopper),
            ((0x00, 0x02, 0x00), Module::GigabitOptics),
            ((0x08, 0x01, 0x00), Module::GigabitOptics),
            ((0x00, 0x00, 0x00), Module::TenGigabit),
        ];
        for ((codes_10g, codes_1g, cable), module) in cases {
            assert_eq!(Module::classify(codes_10g, codes_1g, cable), module);
        }
    }
}
