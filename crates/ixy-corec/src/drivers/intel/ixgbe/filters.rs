//! Which frames come in, and how RSS spreads them.

use super::eeprom;
use super::regs::*;
use crate::drivers::intel::limits::{self, MAX_ADDRESSES};
use crate::drivers::intel::registers::Registers;
use crate::{MacAddress, Result, Rss, RssFields};

const MULTICAST_TABLE_WORDS: usize = 128;
const RSS_TABLE_ENTRIES: usize = 128;

/// The address that a reset loads from the EEPROM (`ixgbe_get_mac_addr_generic`).
pub fn own_address(registers: &Registers) -> Result<MacAddress> {
    let [a, b, c, d] = registers.read(ral(0))?.to_le_bytes();
    let [e, f, ..] = registers.read(rah(0))?.to_le_bytes();
    match [a, b, c, d, e, f] {
        bytes if bytes == [0; 6] || a & 1 != 0 => {
            Err(eeprom::corrupt(registers, "holds no valid MAC address"))
        }
        bytes => Ok(MacAddress(bytes)),
    }
}

/// Turns off the inexact filters, whose tables no reset clears (`ixgbe_init_rx_addrs_generic`).
pub fn prepare(registers: &Registers) -> Result<()> {
    registers.write(MCSTCTRL, 0);
    (0..MULTICAST_TABLE_WORDS).for_each(|word| registers.write(mta(word), 0));
    // The port's own address belongs to pool 0 (`ixgbe_set_vmdq_generic`).
    registers.write(mpsar_lo(0), 1);
    // ixgbe_vlan_hw_filter_disable
    registers.clear(VLNCTRL, VLNCTRL_FILTERS)
}

/// Multicast addresses get exact entries too: the hash table would let others through.
pub fn set_addresses(
    registers: &Registers,
    promiscuous: bool,
    addresses: &[MacAddress],
) -> Result<()> {
    limits::check_addresses(registers.name(), addresses)?;
    for index in 0..MAX_ADDRESSES {
        let entry = index + 1;
        let (low, high) = addresses.get(index).map_or((0, 0), |&MacAddress([a, b, c, d, e, f])| {
            (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, 0, 0]) | RAH_AV)
        });
        if (registers.read(ral(entry))?, registers.read(rah(entry))?) == (low, high) {
            continue;
        }
        // ixgbe_set_rar_generic; a half-written entry must not be valid.
        registers.write(rah(entry), 0);
        registers.write(mpsar_lo(entry), (high != 0).into());
        registers.write(mpsar_hi(entry), 0);
        registers.write(ral(entry), low);
        registers.write(rah(entry), high);
    }
    // ixgbe_set_rx_mode
    let everything = if promiscuous { FCTRL_PROMISCUOUS } else { 0 };
    registers.update(FCTRL, FCTRL_PROMISCUOUS, FCTRL_BAM | everything)?;
    registers.flush()
}

/// From `ixgbe_rss_configure` and `ixgbe_hw_rss_hash_set`.
pub fn set_rss(registers: &Registers, rss: &Rss, queues: usize) -> Result<()> {
    let table = limits::rss_table(registers.name(), rss, queues, RSS_TABLE_ENTRIES)?;
    registers.write_bytes(rssrk, &rss.key);
    registers.write_bytes(reta, &table);
    let ports = match rss.fields {
        RssFields::Addresses => 0,
        RssFields::AddressesAndTcpPorts => MRQC_TCP_PORTS,
        RssFields::AddressesAndPorts => MRQC_TCP_PORTS | MRQC_UDP_PORTS,
    };
    registers.write(MRQC, MRQC_RSSEN | MRQC_ADDRESSES | ports);
    registers.flush()
}
