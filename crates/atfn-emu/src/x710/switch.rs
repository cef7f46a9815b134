//! The function's part of the card's switch: its VSIs, and the bridge that Linux adds for them.
//!
//! Only the main VSI, which the firmware supplies, receives from the wire.

use std::ops::Range;

use super::admin::{Answer, Code, Command, Fields};
use super::filters::Filters;
use super::identity::Share;
use super::registers::QUEUES;
use crate::core::Core;

const MAX_VSIS: u16 = 16;
const SEID: u16 = 0x3FF;

// Places in `i40e_aqc_vsi_properties_data`.
const PROPERTIES_LEN: usize = 128;
const PORT_VLAN_FLAGS: usize = 12;
const OUTER_VLAN_FLAGS: usize = 13;
const MAPPING_FLAGS: usize = 28;
const QUEUE_MAPPING: usize = 30;
const TC_MAPPING: usize = 62;
const UP_ENABLE_BITS: usize = 82;
const QS_HANDLE: usize = 96;
const STAT_COUNTER_IDX: usize = 112;
/// The bytes that each bit of `valid_sections` covers.
const SECTIONS: [Range<usize>; 10] =
    [2..6, 6..8, 8..16, 24..28, 16..20, 20..24, 28..78, 78..82, 84..88, 82..84];

const VLAN_MODE_ALL: u8 = 0b11;
/// Both bits set leave tags in received frames.
const VLAN_EMOD: u8 = 0b11 << 3;

#[derive(Debug)]
pub(super) struct Vsi {
    number: u16,
    properties: [u8; PROPERTIES_LEN],
    pub filters: Filters,
}

impl Vsi {
    /// One queue, one traffic class, and tags stripped.
    fn new(number: u16, filters: Filters) -> Self {
        let mut vsi = Self { number, properties: [0; PROPERTIES_LEN], filters };
        let (queue_set, counters) = (vsi.queue_set(), vsi.statistics_index());
        vsi.properties[PORT_VLAN_FLAGS] = VLAN_MODE_ALL;
        vsi.properties[UP_ENABLE_BITS] = 1;
        vsi.properties[QS_HANDLE..STAT_COUNTER_IDX].fill(0xFF);
        vsi.properties.put_u16(QS_HANDLE, queue_set);
        vsi.properties.put_u16(STAT_COUNTER_IDX, counters);
        vsi
    }

    fn seid(&self) -> u16 {
        384 + self.number
    }

    fn queue_set(&self) -> u16 {
        600 + self.number
    }

    pub fn statistics_index(&self) -> u16 {
        200 + self.number
    }

    #[inline]
    pub fn strips_tags(&self, double_vlan: bool) -> bool {
        self.properties[if double_vlan { OUTER_VLAN_FLAGS } else { PORT_VLAN_FLAGS }] & VLAN_EMOD
            != VLAN_EMOD
    }

    /// The function's queue for an entry of the RSS table, cut to the size of a traffic class.
    #[inline]
    pub fn queue(&self, entry: u16, class: usize) -> u16 {
        let (first, count) = queue_range(&self.properties, class);
        first + (entry & (count - 1))
    }

    fn update(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        let sent = command.read_buffer(core, PROPERTIES_LEN)?;
        let mut properties = self.properties;
        for (bit, section) in SECTIONS.into_iter().enumerate() {
            if sent.u16_at(0) >> bit & 1 != 0 {
                properties[section.clone()].copy_from_slice(&sent[section]);
            }
        }
        let (first, count) = queue_range(&properties, 0);
        if properties.u16_at(MAPPING_FLAGS) != 0 {
            return Err(command.malformed(core, "scattered queue maps are not modelled"));
        }
        if count > 64 || first + count > QUEUES {
            return Err(command.malformed(core, "the VSI would have queues that the PF has not"));
        }
        if properties[PORT_VLAN_FLAGS] & VLAN_MODE_ALL != VLAN_MODE_ALL {
            return Err(command.malformed(core, "port VLANs are not modelled"));
        }
        self.properties = properties;
        self.describe(core, command)
    }

    fn describe(&self, core: &mut Core, command: &mut Command) -> Answer {
        command.parameters[..8].fill(0);
        command.parameters.put_u16(0, self.seid());
        command.parameters.put_u16(2, self.number);
        command.write_buffer(core, &self.properties)
    }
}

/// The first queue of a traffic class, and how many it has.
#[inline]
fn queue_range(properties: &[u8; PROPERTIES_LEN], class: usize) -> (u16, u16) {
    let class = properties.u16_at(TC_MAPPING + 2 * class);
    ((properties.u16_at(QUEUE_MAPPING) & 0x7FF) + (class & 0x1FF), 1 << (class >> 9 & 7))
}

#[derive(Debug)]
pub(super) struct Switch {
    share: Share,
    pub main: Vsi,
    added: Vec<Vsi>,
    has_bridge: bool,
}

impl Switch {
    pub fn new(share: Share, address: [u8; 6]) -> Self {
        let main = Vsi::new(share.first_vsi(), Filters::only(address));
        Self { share, main, added: Vec::new(), has_bridge: false }
    }

    fn vsis(&self) -> impl Iterator<Item = &Vsi> {
        std::iter::once(&self.main).chain(&self.added)
    }

    pub fn has_queue_set(&self, handle: u16) -> bool {
        self.vsis().any(|vsi| vsi.queue_set() == handle)
    }

    /// The VSI whose id is at `at` in the command's parameters.
    pub fn vsi(&mut self, command: &Command, at: usize) -> Result<&mut Vsi, Code> {
        let seid = command.parameters.u16_at(at) & SEID;
        let mut vsis = std::iter::once(&mut self.main).chain(&mut self.added);
        vsis.find(|vsi| vsi.seid() == seid).ok_or(Code::ENOENT)
    }

    /// The VSI of a command for address filters, which marks the id as valid.
    pub fn filters(&mut self, core: &mut Core, command: &Command) -> Result<&mut Filters, Code> {
        const SEID_VALID: u16 = 1 << 15;
        if command.parameters.u16_at(2) & SEID_VALID == 0 {
            return Err(command.malformed(core, "the VSI's id is not marked as valid"));
        }
        Ok(&mut self.vsi(command, 2)?.filters)
    }

    pub fn get_config(&self, core: &mut Core, command: &mut Command) -> Answer {
        const BRIDGE: u8 = 17;
        const VSI: u8 = 19;
        let (mac, bridge) = (self.share.mac_seid(), self.share.bridge_seid());
        let uplink = if self.has_bridge { bridge } else { mac };
        let function = 16 + u16::from(self.share.0);
        let bridges = self.has_bridge.then_some((BRIDGE, [bridge, mac, self.main.seid()], 0));
        let vsis = self.vsis().map(|vsi| (VSI, [vsi.seid(), uplink, function], vsi.number));

        let mut config = vec![0; 16];
        for (kind, links, number) in bridges.into_iter().chain(vsis) {
            config.extend([kind, 1]);
            config.extend(links.into_iter().flat_map(u16::to_le_bytes));
            config.extend([0, 0, 0, 1, 0, 0]);
            config.extend(number.to_le_bytes());
        }
        let elements = (config.len() / 16 - 1) as u16;
        config.put_u16(0, elements);
        config.put_u16(2, elements);
        // No further page follows.
        command.parameters.put_u16(0, 0);
        command.write_buffer(core, &config)
    }

    pub fn get_vsi(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        self.vsi(command, 0)?.describe(core, command)
    }

    pub fn update_vsi(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        self.vsi(command, 0)?.update(core, command)
    }

    pub fn add_vsi(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        self.bridge(command)?;
        let mut numbers = self.main.number..self.main.number + MAX_VSIS;
        let free = numbers.find(|&number| self.vsis().all(|vsi| vsi.number != number));
        let mut vsi = Vsi::new(free.ok_or(Code::ENOSPC)?, Filters::default());
        vsi.update(core, command)?;
        self.added.push(vsi);
        Ok(())
    }

    /// Checks that the command is for the bridge.
    fn bridge(&self, command: &Command) -> Answer {
        let is_bridge = self.has_bridge && command.parameters.u16_at(0) == self.share.bridge_seid();
        is_bridge.then_some(()).ok_or(Code::ENOENT)
    }

    pub fn add_bridge(&mut self, command: &mut Command) -> Answer {
        if std::mem::replace(&mut self.has_bridge, true) {
            return Err(Code::ENOSPC);
        }
        command.parameters = [0; 16];
        command.parameters.put_u16(8, self.share.bridge_seid());
        Ok(())
    }

    pub fn get_bridge(&self, command: &mut Command) -> Answer {
        self.bridge(command)?;
        command.parameters.put_u16(6, self.share.0.into());
        Ok(())
    }

    pub fn delete(&mut self, command: &Command) -> Answer {
        if self.bridge(command).is_ok() {
            self.has_bridge = false;
            return Ok(());
        }
        let seid = command.parameters.u16_at(0);
        let index = self.added.iter().position(|vsi| vsi.seid() == seid);
        self.added.remove(index.ok_or(Code::ENOENT)?);
        Ok(())
    }

    /// Answers a question to the transmit scheduler: traffic class 0 has all the bandwidth.
    pub fn describe_bandwidth(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        let mut answer = vec![0; command.buffer_len().max(32)];
        answer[0] = 1;
        if self.bridge(command).is_err() {
            let vsi = self.vsi(command, 0)?;
            if answer.len() > 32 {
                answer[16..32].copy_from_slice(&vsi.properties[QS_HANDLE..STAT_COUNTER_IDX]);
            }
        }
        command.write_buffer(core, &answer)
    }

    /// Takes a VSI's shares of bandwidth, and answers with its queue sets.
    pub fn set_bandwidth(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        let mut buffer = command.read_buffer(core, 32)?;
        if buffer[0] != 1 {
            return Err(command.malformed(core, "only traffic class 0 is modelled"));
        }
        let vsi = self.vsi(command, 0)?;
        buffer[16..32].copy_from_slice(&vsi.properties[QS_HANDLE..STAT_COUNTER_IDX]);
        command.write_buffer(core, &buffer)
    }
}
