//! The main virtual station interface (VSI): the function's queues, address filters and RSS.

use std::collections::BTreeSet;

use super::admin::Admin;
use super::link;
use super::messages::{Capabilities, Command, Opcode, Reply, Status, VSI_PROPERTIES_LEN, put};
use super::regs::*;
use crate::drivers::intel::limits;
use crate::{Error, ErrorKind, MacAddress, Result, Rss, RssFields};

const RSS_KEY_LEN: usize = 52;
/// UDP, TCP, SCTP, other and fragments, over IPv4 and IPv6 (`I40E_DEFAULT_RSS_HENA`).
const HASHED_PACKET_TYPES: u64 = 0b11_1101 << 31 | 0b11_1101 << 41;

#[derive(Default)]
pub struct Vsi {
    id: u16,
    pub own_address: MacAddress,
    pub queue_set: u16,
    pub counter_set: usize,
    rss_entries: usize,
    /// The filters that the firmware holds.
    addresses: BTreeSet<MacAddress>,
}

impl Vsi {
    /// From `i40e_pf_setup`. `queues` is a power of two.
    pub fn configure(
        admin: &mut Admin,
        capabilities: &Capabilities,
        queues: usize,
    ) -> Result<Self> {
        let own_address =
            admin.ask(&Command::new(Opcode::READ_ADDRESS).receiving(24), Reply::mac_address)?;
        let id = admin.ask(&Command::new(Opcode::SWITCH_CONFIG).receiving(512), Reply::main_vsi)?;
        let get = Command::new(Opcode::GET_VSI).with_u16(0, id).receiving(VSI_PROPERTIES_LEN);
        let mut bytes = admin.ask(&get, Reply::vsi_properties)?.bytes;
        adjust(&mut bytes, queues, link::set_port_parameters(admin, id)?);
        admin.run(&Command::new(Opcode::UPDATE_VSI).with_u16(0, id).sending(&bytes))?;
        let properties = admin.ask(&get, Reply::vsi_properties)?;

        // i40e_set_filter_control
        let large_table = capabilities.rss_entries >= 512;
        let control = admin.read_rx_control(PFQF_CTL_0)?
            & !(PFQF_CTL_0_LUT_512 | PFQF_CTL_0_FD_ENA)
            | PFQF_CTL_0_ETYPE_ENA
            | PFQF_CTL_0_MACVLAN_ENA
            | if large_table { PFQF_CTL_0_LUT_512 } else { 0 };
        admin.write_rx_control(PFQF_CTL_0, control)?;
        // It would make the hash another than the key gives (`i40e_hw_init`).
        let hashing = admin.read_rx_control(PRTQF_CTL_0)?;
        if hashing & PRTQF_CTL_0_HSYM_ENA != 0 {
            admin.write_rx_control(PRTQF_CTL_0, hashing & !PRTQF_CTL_0_HSYM_ENA)?;
        }

        let vsi = Self {
            id,
            own_address,
            queue_set: properties.queue_set,
            counter_set: properties.counter_set,
            rss_entries: if large_table { 512 } else { 128 },
            addresses: BTreeSet::new(),
        };
        // The firmware's own filter for the address is of one kind or the other, and may let in no
        // tagged frames (`i40e_rm_default_mac_filter`).
        for flags in [REMOVE_EXACT, REMOVE_EXACT | REMOVE_ANY_VLAN] {
            admin.attempt(&vsi.filter_command(Opcode::REMOVE_ADDRESS, own_address, flags))?;
        }
        Ok(vsi)
    }

    pub fn set_filters(
        &mut self,
        admin: &mut Admin,
        promiscuous: bool,
        addresses: &[MacAddress],
    ) -> Result<()> {
        limits::check_addresses(admin.registers.name(), addresses)?;
        let wanted: BTreeSet<_> = addresses.iter().copied().chain([self.own_address]).collect();
        // i40e_sync_vsi_filters
        for address in &self.addresses - &wanted {
            let flags = REMOVE_EXACT | REMOVE_ANY_VLAN;
            let command = self.filter_command(Opcode::REMOVE_ADDRESS, address, flags);
            admin.run_allowing(&command, Status::ENOENT)?;
            self.addresses.remove(&address);
        }
        for address in &wanted - &self.addresses {
            self.add_address(admin, address)?;
        }
        self.set_promiscuous(admin, promiscuous)
    }

    fn add_address(&mut self, admin: &mut Admin, address: MacAddress) -> Result<()> {
        // i40e_prepare_add_macvlan
        let shared = if address.0[0] & 1 != 0 { ADD_SHARED } else { 0 };
        let flags = ADD_EXACT | ADD_ANY_VLAN | shared;
        let command = self.filter_command(Opcode::ADD_ADDRESS, address, flags);
        if admin.run_allowing(&command, Status::ENOSPC)?.is_table_full() {
            let cause = format_args!("the card has no filter left for {address}");
            let error = admin.registers.error(ErrorKind::Exhausted, cause);
            return Err(error.with_remedy("give fewer addresses, or use promiscuous mode"));
        }
        self.addresses.insert(address);
        Ok(())
    }

    fn filter_command(&self, opcode: Opcode, address: MacAddress, flags: u8) -> Command {
        const ID_VALID: u16 = 1 << 15;
        let mut element = [0; 16];
        put(&mut element, 0, &address.0);
        element[8] = flags;
        Command::new(opcode).with_u16(0, 1).with_u16(2, self.id | ID_VALID).sending(&element)
    }

    /// From `i40e_aq_set_vsi_unicast_promiscuous` and its siblings.
    pub fn set_promiscuous(&self, admin: &mut Admin, on: bool) -> Result<()> {
        const UNICAST: u16 = 0x01;
        const MULTICAST: u16 = 0x02;
        const BROADCAST: u16 = 0x04;
        // Without this the port would also receive what it sends.
        let received_only = if admin.has_api(5) { 0x8000 } else { 0 };
        for (mode, on) in [(BROADCAST, true), (UNICAST | received_only, on), (MULTICAST, on)] {
            let command = Command::new(Opcode::PROMISCUOUS).with_u16(0, if on { mode } else { 0 });
            admin.run(&command.with_u16(2, mode).with_u16(4, self.id))?;
        }
        Ok(())
    }

    /// From `i40e_config_rss_reg` and `i40e_pf_config_rss`.
    pub fn set_rss(&self, admin: &mut Admin, rss: Option<&Rss>, queues: usize) -> Result<()> {
        if let Some(rss) = rss {
            let registers = &admin.registers;
            check_fields(registers.name(), rss)?;
            let table = limits::rss_table(registers.name(), rss, queues, self.rss_entries)?;
            // Repeating the key keeps a symmetric one symmetric.
            let key: Vec<u8> = rss.key.into_iter().cycle().take(RSS_KEY_LEN).collect();
            registers.write_bytes(pfqf_hkey, &key);
            registers.write_bytes(pfqf_hlut, &table);
        }
        let types = if rss.is_some() { HASHED_PACKET_TYPES } else { 0 };
        admin.write_rx_control(pfqf_hena(0), types as u32)?;
        admin.write_rx_control(pfqf_hena(1), (types >> 32) as u32)
    }
}

const ADD_EXACT: u8 = 0x01;
const ADD_ANY_VLAN: u8 = 0x04;
const ADD_SHARED: u8 = 0x10;
const REMOVE_EXACT: u8 = 0x01;
const REMOVE_ANY_VLAN: u8 = 0x08;

/// The hashed fields are in GLQF_HASH_INSET, which would change the card's other ports too.
fn check_fields(port: &str, rss: &Rss) -> Result<()> {
    if rss.fields == RssFields::AddressesAndPorts {
        return Ok(());
    }
    let cause = "all ports of an X710 hash the same fields, so one port cannot choose them";
    Err(Error::new(ErrorKind::Unsupported, port, cause).with_remedy("hash addresses and ports"))
}

/// Edits an `i40e_aqc_vsi_properties_data`.
fn adjust(properties: &mut [u8; VSI_PROPERTIES_LEN], queues: usize, is_single_vlan: bool) {
    const SECTIONS_SWITCH_VLAN_QUEUES: u16 = 0x01 | 0x04 | 0x40;
    const KEEP_OWN_SOURCE_ADDRESS: u16 = 0x4000;
    const ANY_FRAME_TAGS_UNTOUCHED: u8 = 0x03 | 0x18;
    const OUTER_TAG_CONTROL: u8 = 0x20;
    // i40e_vlan_stripping_disable
    properties[12] = ANY_FRAME_TAGS_UNTOUCHED;
    if !is_single_vlan {
        // In double-VLAN mode the outer tag has flags of its own, which older firmware lacks.
        properties[13] = ANY_FRAME_TAGS_UNTOUCHED | OUTER_TAG_CONTROL;
    }
    let switch = u16::from_le_bytes([properties[2], properties[3]]);
    let mut set = |offset, value: u16| put(properties, offset, &value.to_le_bytes());
    set(0, SECTIONS_SWITCH_VLAN_QUEUES);
    // Frames that come back with the port's own address (`i40e_configure_source_pruning`).
    set(2, switch | KEEP_OWN_SOURCE_ADDRESS);
    // No port VLAN.
    set(8, 0);
    // Contiguous queues from 0 (`i40e_vsi_config_tc_queue_mapping`). Every class gets them all, so
    // that classes which the firmware has agreed on with a switch cannot leave queues silent.
    set(28, 0);
    set(30, 0);
    (0..8).for_each(|class| set(62 + 2 * class, (queues.ilog2() as u16) << 9));
}
