//! The firmware's commands and replies as plain bytes, laid out as in `i40e_adminq_cmd.h`.
//!
//! Nothing here touches the device, and no reply can make it panic.

use std::fmt;

use crate::{Link, MacAddress};

pub const DESCRIPTOR_LEN: usize = 32;
pub const BUFFER_LEN: usize = 4096;
pub const VSI_PROPERTIES_LEN: usize = 128;
const LARGE_BUFFER: usize = 512;

const FLAG_ERROR: u16 = 1 << 2;
const FLAG_LARGE_BUFFER: u16 = 1 << 9;
const FLAG_FIRMWARE_READS: u16 = 1 << 10;
const FLAG_BUFFER: u16 = 1 << 12;
const FLAG_NO_INTERRUPT: u16 = 1 << 13;

/// A command's number, and what it does in words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opcode(pub u16, &'static str);

impl Opcode {
    pub const GET_VERSION: Self = Self(0x0001, "get version");
    pub const DRIVER_VERSION: Self = Self(0x0002, "driver version");
    pub const SHUT_DOWN: Self = Self(0x0003, "shut down");
    pub const CAPABILITIES: Self = Self(0x000a, "list capabilities");
    pub const READ_ADDRESS: Self = Self(0x0107, "read MAC address");
    pub const CLEAR_PXE: Self = Self(0x0110, "clear PXE mode");
    pub const SWITCH_CONFIG: Self = Self(0x0200, "get switch configuration");
    pub const PORT_PARAMETERS: Self = Self(0x0203, "set port parameters");
    pub const READ_RX_CONTROL: Self = Self(0x0206, "read receive control");
    pub const WRITE_RX_CONTROL: Self = Self(0x0207, "write receive control");
    pub const UPDATE_VSI: Self = Self(0x0211, "update VSI");
    pub const GET_VSI: Self = Self(0x0212, "get VSI");
    pub const ADD_ADDRESS: Self = Self(0x0250, "add address filter");
    pub const REMOVE_ADDRESS: Self = Self(0x0251, "remove address filter");
    pub const PROMISCUOUS: Self = Self(0x0254, "set promiscuous modes");
    pub const DCB_PARAMETERS: Self = Self(0x0303, "set DCB parameters");
    pub const PHY_ABILITIES: Self = Self(0x0600, "get PHY abilities");
    pub const PHY_CONFIG: Self = Self(0x0601, "set PHY configuration");
    pub const MAC_CONFIG: Self = Self(0x0603, "set MAC configuration");
    pub const RESTART_LINK: Self = Self(0x0605, "restart link");
    pub const LINK_STATUS: Self = Self(0x0607, "get link status");
    pub const EVENT_MASK: Self = Self(0x0613, "set link event mask");
    pub const LOOPBACK: Self = Self(0x0618, "set loopback mode");
    pub const STOP_LLDP: Self = Self(0x0a05, "stop LLDP agent");
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "command {:#06x} ({})", self.0, self.1)
    }
}

/// The firmware's verdict on a command (`i40e_admin_queue_err`).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status(u8);

impl Status {
    pub const OK: Self = Self(0);
    pub const EPERM: Self = Self(1);
    pub const ENOENT: Self = Self(2);
    pub const EIO: Self = Self(5);
    pub const EAGAIN: Self = Self(8);
    pub const EBUSY: Self = Self(12);
    pub const EEXIST: Self = Self(13);
    pub const ENOSPC: Self = Self(16);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = "OK EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG EAGAIN ENOMEM EACCES EFAULT EBUSY \
                     EEXIST EINVAL ENOTTY ENOSPC ENOSYS ERANGE EFLUSHED BAD_ADDR EMODE EFBIG";
        write!(f, "error {} ({})", self.0, names.split(' ').nth(self.0.into()).unwrap_or("unknown"))
    }
}

#[derive(Debug, Clone)]
pub struct Command {
    pub opcode: Opcode,
    flags: u16,
    parameters: [u8; 16],
    pub buffer: Vec<u8>,
}

impl Command {
    pub fn new(opcode: Opcode) -> Self {
        Self { opcode, flags: FLAG_NO_INTERRUPT, parameters: [0; 16], buffer: Vec::new() }
    }

    /// An empty slot of the event ring (`i40e_alloc_arq_bufs`).
    pub fn event_slot() -> Self {
        Self { flags: 0, ..Self::new(Opcode(0, "")) }.receiving(BUFFER_LEN)
    }

    pub fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        put(&mut self.parameters, offset, bytes);
        self
    }

    pub fn with_u16(self, offset: usize, value: u16) -> Self {
        self.with(offset, &value.to_le_bytes())
    }

    pub fn with_u32(self, offset: usize, value: u32) -> Self {
        self.with(offset, &value.to_le_bytes())
    }

    /// Adds a buffer for the firmware to fill.
    pub fn receiving(self, len: usize) -> Self {
        let large = if len > LARGE_BUFFER { FLAG_LARGE_BUFFER } else { 0 };
        Self { flags: self.flags | FLAG_BUFFER | large, buffer: vec![0; len], ..self }
    }

    /// Adds a buffer for the firmware to read, and perhaps to change.
    pub fn sending(self, bytes: &[u8]) -> Self {
        let command = self.receiving(bytes.len());
        Self { flags: command.flags | FLAG_FIRMWARE_READS, buffer: bytes.to_vec(), ..command }
    }

    pub fn descriptor(&self, buffer_address: u64) -> [u8; DESCRIPTOR_LEN] {
        let mut bytes = [0; DESCRIPTOR_LEN];
        put(&mut bytes, 0, &self.flags.to_le_bytes());
        put(&mut bytes, 2, &self.opcode.0.to_le_bytes());
        put(&mut bytes, 4, &(self.buffer.len() as u16).to_le_bytes());
        put(&mut bytes, 16, &self.parameters);
        if !self.buffer.is_empty() {
            // The high half comes first.
            put(&mut bytes, 24, &buffer_address.rotate_left(32).to_le_bytes());
        }
        bytes
    }
}

/// A descriptor that the firmware has written, and its buffer.
#[derive(Debug, Clone)]
pub struct Reply {
    pub opcode: u16,
    pub status: Status,
    parameters: [u8; 16],
    buffer: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version {
    pub firmware: (u16, u16),
    pub api: (u16, u16),
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { firmware, api } = self;
        write!(f, "firmware {}.{} (API {}.{})", firmware.0, firmware.1, api.0, api.1)
    }
}

/// What the card grants this function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities {
    pub rx_queues: usize,
    pub tx_queues: usize,
    pub vectors: usize,
    pub rss_entries: usize,
    /// The width of an RSS table entry.
    pub rss_entry_bits: u32,
}

/// The main virtual station interface, which the firmware has made for this function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct VsiProperties {
    pub bytes: [u8; VSI_PROPERTIES_LEN],
    /// The transmit scheduler's queue set for traffic class 0.
    pub queue_set: u16,
    pub counter_set: usize,
}

/// Why the link is as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LinkStatus {
    pub link: Link,
    pub medium: &'static str,
    pub max_frame: u16,
}

impl Reply {
    pub fn parse(descriptor: &[u8; DESCRIPTOR_LEN], buffer: Vec<u8>) -> Self {
        let flagged = descriptor[0] & FLAG_ERROR as u8 != 0;
        // The high byte of the return value is the firmware's own business.
        let status =
            if flagged && descriptor[6] == 0 { Status::EIO } else { Status(descriptor[6]) };
        let opcode = u16::from_le_bytes([descriptor[2], descriptor[3]]);
        Self { opcode, status, parameters: std::array::from_fn(|at| descriptor[16 + at]), buffer }
    }

    pub fn version(&self) -> Option<Version> {
        let pair = |at| Some((u16_at(&self.parameters, at)?, u16_at(&self.parameters, at + 2)?));
        Some(Version { firmware: pair(8)?, api: pair(12)? })
    }

    /// From `i40e_parse_discover_capabilities`.
    pub fn capabilities(&self) -> Option<Capabilities> {
        let count = u32_at(&self.parameters, 4)? as usize;
        let mut found = Capabilities::default();
        for entry in self.buffer.as_chunks::<32>().0.get(..count)? {
            let number = u32_at(entry, 4)? as usize;
            match u16_at(entry, 0)? {
                0x40 => (found.rss_entries, found.rss_entry_bits) = (number, u32_at(entry, 8)?),
                0x41 => found.rx_queues = number,
                0x42 => found.tx_queues = number,
                0x43 => found.vectors = number,
                _ => {}
            }
        }
        Some(found)
    }

    /// From `i40e_get_mac_addr`.
    pub fn mac_address(&self) -> Option<MacAddress> {
        const LAN_ADDRESS_VALID: u8 = 0x10;
        let bytes: [u8; 6] = *self.buffer.first_chunk()?;
        let valid = self.parameters[0] & LAN_ADDRESS_VALID != 0;
        (valid && bytes != [0; 6] && bytes[0] & 1 == 0).then_some(MacAddress(bytes))
    }

    /// The switch element id of the main VSI (`i40e_pf_get_switch_config`).
    pub fn main_vsi(&self) -> Option<u16> {
        const TYPE_VSI: u8 = 19;
        let count = u16_at(&self.buffer, 0)?.into();
        let elements = self.buffer.as_chunks::<16>().0.get(1..)?.get(..count)?;
        u16_at(elements.iter().find(|element| element[0] == TYPE_VSI)?, 2)
    }

    pub fn vsi_properties(&self) -> Option<VsiProperties> {
        const QUEUE_SETS: u16 = 1024;
        const COUNTER_SETS: u16 = 384;
        let bytes = *self.buffer.first_chunk()?;
        let queue_set = u16_at(&self.buffer, 96).filter(|&set| set < QUEUE_SETS)?;
        let counter_set = u16_at(&self.buffer, 112).filter(|&set| set < COUNTER_SETS)?.into();
        Some(VsiProperties { bytes, queue_set, counter_set })
    }

    pub fn register_value(&self) -> Option<u32> {
        u32_at(&self.parameters, 12)
    }

    /// Whether the filter that was to be added found no place.
    pub fn is_table_full(&self) -> bool {
        self.status == Status::ENOSPC
            || self.status == Status::OK && self.buffer.get(12) == Some(&0xff)
    }

    /// The start of the PHY's abilities, which is also the layout of its configuration.
    pub fn phy_settings(&self) -> Option<[u8; 15]> {
        self.buffer.first_chunk().copied()
    }

    /// From `i40e_aq_get_link_info` and `i40e_link_event`.
    pub fn link_status(&self) -> Option<LinkStatus> {
        const SPEEDS: [u32; 8] = [2500, 100, 1000, 10_000, 40_000, 20_000, 25_000, 5000];
        let [_, _, _, speed, info, negotiation, ..] = self.parameters;
        let up = info & 0x01 != 0;
        let speed = SPEEDS.get(speed.trailing_zeros() as usize).copied().filter(|_| up);
        let medium = match (up, info & 0x40 != 0, negotiation & 0x80 != 0) {
            (true, ..) | (_, true, true) => "medium present",
            (_, true, false) => "a module that the firmware may refuse as unqualified",
            (_, false, _) => "no module or cable found",
        };
        let max_frame = u16_at(&self.parameters, 8)?;
        Some(LinkStatus { link: Link { up, speed }, medium, max_frame })
    }
}

pub fn put(target: &mut [u8], offset: usize, bytes: &[u8]) {
    target[offset..][..bytes.len()].copy_from_slice(bytes);
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(parameters: &[u8], buffer: &[u8]) -> Reply {
        let mut descriptor = [0; DESCRIPTOR_LEN];
        put(&mut descriptor, 16, parameters);
        Reply::parse(&descriptor, buffer.to_vec())
    }

    #[test]
    fn a_descriptor_has_the_high_half_of_its_address_first() {
        let command = Command::new(Opcode::UPDATE_VSI).with_u16(0, 0x186).sending(&[0; 600]);
        let bytes = command.descriptor(0x1_0000_2000);
        assert_eq!(bytes[..6], [0x00, 0x36, 0x11, 0x02, 0x58, 0x02]);
        assert_eq!(bytes[16..], [0x86, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0x20, 0, 0]);
    }

    #[test]
    fn an_error_flag_without_a_code_is_an_error() {
        let mut descriptor = [0; DESCRIPTOR_LEN];
        descriptor[0] = 0x07;
        assert_eq!(Reply::parse(&descriptor, Vec::new()).status, Status::EIO);
        put(&mut descriptor, 6, &[13, 0x42]);
        assert_eq!(Reply::parse(&descriptor, Vec::new()).status.to_string(), "error 13 (EEXIST)");
    }

    #[test]
    fn counts_and_indices_beyond_their_tables_are_refused() {
        assert_eq!(reply(&[0, 0, 0, 0, 3], &[0; 64]).capabilities(), None);
        assert_eq!(reply(&[], &[19; 64]).main_vsi(), None);
        assert_eq!(reply(&[], &[0xff; VSI_PROPERTIES_LEN]).vsi_properties(), None);
        assert_eq!(reply(&[0x10], &[1, 2, 3, 4, 5, 6]).mac_address(), None);
    }

    #[test]
    fn a_link_that_is_down_has_no_speed() {
        let link = |speed, info| reply(&[0, 0, 0, speed, info], &[]).link_status().unwrap().link;
        assert_eq!(link(0x40, 0xe1), Link { up: true, speed: Some(25_000) });
        assert_eq!(link(0x00, 0xe1), Link { up: true, speed: None });
        assert_eq!(link(0x08, 0x40), Link { up: false, speed: None });
    }
}
