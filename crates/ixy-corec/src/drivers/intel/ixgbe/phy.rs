//! The external PHY of 10GBASE-T boards, over MDIO (IEEE 802.3 clause 45).

use super::regs::*;
use super::semaphore;
use crate::drivers::intel::registers::{Registers, all_clear, millis};
use crate::{ErrorKind, Result};

/// A register of the PHY: its device and its number.
type Address = (u32, u32);

const ID_HIGH: Address = (1, 0x02);
const XS_CONTROL: Address = (4, 0x00);
const XS_CONTROL_RESET: u16 = 1 << 15;
const AN_CONTROL: Address = (7, 0x00);
const AN_CONTROL_RESTART: u16 = 1 << 9;
/// Where 10 Gbit/s, 1 Gbit/s and 100 Mbit/s are advertised (`ixgbe_setup_phy_link_tnx`).
const ADVERTISEMENTS: [(Address, u16); 3] =
    [((7, 0x20), 1 << 12), ((7, 0x17), 1 << 14), ((7, 0x10), 1 << 8)];

/// Resets the PHY (`ixgbe_reset_phy_generic`) and lets it negotiate any speed.
pub fn negotiate(registers: &Registers) -> Result<()> {
    let phy = Phy::find(registers)?;
    phy.write(XS_CONTROL, XS_CONTROL_RESET)?;
    let limit = millis(3000);
    if !registers.poll(limit, || Ok(phy.read(XS_CONTROL)? & XS_CONTROL_RESET == 0))? {
        return Err(registers.timed_out(limit, "the PHY's reset to end"));
    }
    for (address, bit) in ADVERTISEMENTS.into_iter().chain([(AN_CONTROL, AN_CONTROL_RESTART)]) {
        phy.write(address, phy.read(address)? | bit)?;
    }
    Ok(())
}

struct Phy<'a> {
    registers: &'a Registers,
    bus_address: u32,
}

impl<'a> Phy<'a> {
    /// From `ixgbe_identify_phy_generic`.
    fn find(registers: &'a Registers) -> Result<Self> {
        for bus_address in 0..32 {
            let phy = Self { registers, bus_address };
            if !matches!(phy.read(ID_HIGH)?, 0 | 0xffff) {
                return Ok(phy);
            }
        }
        Err(registers
            .error(ErrorKind::DeviceFault, "the board's 10GBASE-T PHY does not answer")
            .with_remedy("check the card's cooling, and power the machine off and on"))
    }

    /// From `ixgbe_read_phy_reg_mdi`.
    fn read(&self, address: Address) -> Result<u16> {
        semaphore::with_phy(self.registers, || {
            self.transfer(address, MSCA_READ)?;
            Ok((self.registers.read(MSRWD)? >> 16) as u16)
        })
    }

    /// From `ixgbe_write_phy_reg_mdi`.
    fn write(&self, address: Address, value: u16) -> Result<()> {
        semaphore::with_phy(self.registers, || {
            self.registers.write(MSRWD, value.into());
            self.transfer(address, MSCA_WRITE)
        })
    }

    /// An address cycle, then `operation`.
    fn transfer(&self, (device, number): Address, operation: u32) -> Result<()> {
        for cycle in [0, operation] {
            let command = number | device << 16 | self.bus_address << 21 | cycle;
            self.registers.write(MSCA, command | MSCA_BUSY);
            self.registers.wait(MSCA, all_clear(MSCA_BUSY), millis(10), "the MDIO bus")?;
        }
        Ok(())
    }
}
