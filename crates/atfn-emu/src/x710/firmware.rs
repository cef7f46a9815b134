//! The firmware's commands, after `i40e_adminq_cmd.h`.

use super::admin::{Answer, Code, Command, Fields};
use super::identity::{Api, Share};
use super::link::{self, GET_LINK_STATUS, Link};
use super::lldp::Agent;
use super::registers::{GLLAN_RCTL_0, PFQF_HKEY, PRT_L2TAGSEN, QUEUES, VECTORS};
use super::steering::Steering;
use super::switch::Switch;
use super::{PXE_MODE, nvm};
use crate::core::Core;
use crate::frame::{Frame, TYPE_AT, be16};

const GET_VERSION: u16 = 0x0001;
const DRIVER_VERSION: u16 = 0x0002;
const QUEUE_SHUTDOWN: u16 = 0x0003;
const REQUEST_RESOURCE: u16 = 0x0008;
const RELEASE_RESOURCE: u16 = 0x0009;
const LIST_FUNCTION_CAPABILITIES: u16 = 0x000A;
const LIST_DEVICE_CAPABILITIES: u16 = 0x000B;
const MAC_ADDRESS_READ: u16 = 0x0107;
const MAC_ADDRESS_WRITE: u16 = 0x0108;
const CLEAR_PXE_MODE: u16 = 0x0110;
const GET_SWITCH_CONFIG: u16 = 0x0200;
const SET_SWITCH_CONFIG: u16 = 0x0205;
const RX_CONTROL_READ: u16 = 0x0206;
const RX_CONTROL_WRITE: u16 = 0x0207;
const ADD_VSI: u16 = 0x0210;
const UPDATE_VSI: u16 = 0x0211;
const GET_VSI: u16 = 0x0212;
const ADD_VEB: u16 = 0x0230;
const GET_VEB: u16 = 0x0232;
const DELETE_ELEMENT: u16 = 0x0243;
const ADD_MACVLAN: u16 = 0x0250;
const REMOVE_MACVLAN: u16 = 0x0251;
const SET_PROMISCUOUS: u16 = 0x0254;
const ADD_CONTROL_FILTER: u16 = 0x025A;
const REMOVE_CONTROL_FILTER: u16 = 0x025B;
const SET_DCB_PARAMETERS: u16 = 0x0303;
const LIMIT_VSI_BANDWIDTH: u16 = 0x0400;
const SET_VSI_TC_BANDWIDTH: u16 = 0x0407;
const QUERY_VSI_BANDWIDTH: u16 = 0x0408;
const QUERY_VSI_ETS: u16 = 0x040A;
const QUERY_VEB_ETS: u16 = 0x0418;
const QUERY_VEB_BANDWIDTH: u16 = 0x041A;
const GET_PHY_ABILITIES: u16 = 0x0600;
const SET_PHY_CONFIG: u16 = 0x0601;
const SET_MAC_CONFIG: u16 = 0x0603;
const RESTART_LINK: u16 = 0x0605;
const SET_PHY_EVENT_MASK: u16 = 0x0613;
const SET_LOOPBACK: u16 = 0x0618;
const NVM_READ: u16 = 0x0701;
const LLDP_GET_MIB: u16 = 0x0A00;
const LLDP_MIB_EVENTS: u16 = 0x0A01;
const LLDP_STOP: u16 = 0x0A05;
const LLDP_START: u16 = 0x0A06;
const LLDP_SET_LOCAL_MIB: u16 = 0x0A08;
const DEBUG_READ_REGISTER: u16 = 0xFF03;
const DEBUG_WRITE_REGISTER: u16 = 0xFF04;

/// In `PRT_L2TAGSEN`: the port recognises the tag that the switch uses internally.
pub(super) const S_TAG: u32 = 1 << 1;
const IEEE_802_1AD: u16 = 0x88A8;

/// Everything that is set up through the admin queue.
pub(super) struct Firmware {
    pub link: Link,
    pub switch: Switch,
    pub steering: Steering,
    pub lldp: Agent,
    /// The address that the driver has given the function, until its next reset.
    address: [u8; 6],
    /// The EtherType of the switch's own tag. Frames from the wire that have it are dropped.
    switch_tag: u16,
}

impl Firmware {
    pub fn new(core: &mut Core) -> Self {
        Self {
            link: Link::new(core),
            switch: Switch::new(Share(core.function), core.mac_address),
            steering: Steering::default(),
            address: core.mac_address,
            switch_tag: IEEE_802_1AD,
            lldp: Agent::default(),
        }
    }

    /// What belongs to the port outlives a reset of the function.
    pub fn reset_function(&mut self, core: &Core) {
        self.switch = Switch::new(Share(core.function), core.mac_address);
        self.address = core.mac_address;
        self.link.forget_driver();
    }

    /// Whether the card keeps the frame to itself, whatever the VSI's filters say.
    #[inline]
    pub fn withholds(&self, core: &Core, frame: &Frame<'_>) -> bool {
        be16(frame.bytes, TYPE_AT) == self.switch_tag && core.regs.get(PRT_L2TAGSEN) & S_TAG != 0
            || self.lldp.consumes(frame)
    }

    pub fn execute(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        self.lldp.wake(core);
        let Self { link, switch, .. } = self;
        let api = Api::of(core);
        match command.opcode {
            GET_VERSION => get_version(api, command),
            DRIVER_VERSION | QUEUE_SHUTDOWN | RELEASE_RESOURCE | SET_DCB_PARAMETERS
            | LLDP_MIB_EVENTS | LLDP_SET_LOCAL_MIB => Ok(()),
            REQUEST_RESOURCE => {
                const HOLD_MILLISECONDS: u32 = 3000;
                command.parameters.put_u32(4, HOLD_MILLISECONDS);
                Ok(())
            }
            LIST_FUNCTION_CAPABILITIES | LIST_DEVICE_CAPABILITIES => capabilities(core, command),
            MAC_ADDRESS_READ => self.read_address(core, command),
            MAC_ADDRESS_WRITE => {
                self.address = [3, 2, 7, 6, 5, 4].map(|at| command.parameters[at]);
                Ok(())
            }
            CLEAR_PXE_MODE => clear_pxe_mode(core),
            NVM_READ => read_nvm(core, api, command),

            RX_CONTROL_READ | RX_CONTROL_WRITE if api < Api::RECEIVE_CONTROL => Err(Code::ESRCH),
            RX_CONTROL_READ | DEBUG_READ_REGISTER => {
                let offset = register(core, command)?;
                command.parameters.put_u32(8, 0);
                command.parameters.put_u32(12, core.regs.get(offset));
                Ok(())
            }
            RX_CONTROL_WRITE | DEBUG_WRITE_REGISTER => self.write_register(core, command),

            SET_SWITCH_CONFIG => {
                // Zero leaves the tag as it is.
                if let tag @ 1.. = command.parameters.u16_at(4) {
                    self.switch_tag = tag;
                }
                Ok(())
            }
            GET_SWITCH_CONFIG => switch.get_config(core, command),
            ADD_VSI => switch.add_vsi(core, command),
            UPDATE_VSI => switch.update_vsi(core, command),
            GET_VSI => switch.get_vsi(core, command),
            ADD_VEB => switch.add_bridge(command),
            GET_VEB => switch.get_bridge(command),
            DELETE_ELEMENT => switch.delete(command),
            ADD_MACVLAN => switch.filters(core, command)?.add(core, command),
            REMOVE_MACVLAN => switch.filters(core, command)?.remove(core, command),
            SET_PROMISCUOUS => switch.vsi(command, 4)?.filters.set_promiscuous(command),
            // These have no effect beyond their check of the VSI.
            ADD_CONTROL_FILTER | REMOVE_CONTROL_FILTER => switch.vsi(command, 10).map(drop),
            LIMIT_VSI_BANDWIDTH => switch.vsi(command, 0).map(drop),
            SET_VSI_TC_BANDWIDTH => switch.set_bandwidth(core, command),
            QUERY_VSI_BANDWIDTH | QUERY_VSI_ETS | QUERY_VEB_ETS | QUERY_VEB_BANDWIDTH => {
                switch.describe_bandwidth(core, command)
            }

            GET_PHY_ABILITIES => link.get_abilities(core, command),
            SET_PHY_CONFIG => link.set_phy(core, command),
            SET_MAC_CONFIG => link.set_mac(core, command),
            RESTART_LINK => link.restart(core, command),
            GET_LINK_STATUS => link.get_status(core, command),
            SET_PHY_EVENT_MASK => link.mask_events(command),
            SET_LOOPBACK => link::set_loopback(core, command),

            LLDP_GET_MIB => self.lldp.get_mib(),
            LLDP_STOP => self.lldp.stop(core, command),
            LLDP_START => self.lldp.start(),
            _ => Err(Code::ESRCH),
        }
    }

    fn read_address(&self, core: &mut Core, command: &mut Command) -> Answer {
        const LAN_AND_PORT_VALID: u16 = 0x50;
        command.parameters.put_u16(0, LAN_AND_PORT_VALID);
        let addresses = [self.address, [0; 6], core.mac_address, [0; 6]];
        command.write_buffer(core, addresses.as_flattened())
    }

    fn write_register(&mut self, core: &mut Core, command: &Command) -> Answer {
        let (offset, value) = (register(core, command)?, command.parameters.u32_at(12));
        if !super::permits_write(core, offset, value) {
            return Err(Code::EPERM);
        }
        core.regs.set(offset, value);
        if PFQF_HKEY.index_of(offset).is_some() {
            self.steering.key_changed();
        }
        Ok(())
    }
}

fn get_version(api: Api, command: &mut Command) -> Answer {
    const BUILD: u32 = 710;
    command.parameters.put_u32(4, BUILD);
    for (at, part) in [(8, api.release()), (10, 0), (12, api.0), (14, api.1)] {
        command.parameters.put_u16(at, part);
    }
    Ok(())
}

fn capabilities(core: &mut Core, command: &mut Command) -> Answer {
    let first_queue = Share(core.function).first_queue().into();
    // Id, number, logical id and physical id.
    let capabilities: [[u32; 4]; 8] = [
        [0x05, 0xF | 1 << core.function, 0, 0], // the card's functions
        [0x17, 16, 0, 0],                       // VSIs
        [0x18, 1, 1, 8],                        // DCB, with one traffic class of eight enabled
        [0x40, 512, 6, 0],                      // the RSS table's entries, and their bits
        [0x41, QUEUES.into(), 0, first_queue],  // Rx queues
        [0x42, QUEUES.into(), 0, first_queue],  // Tx queues
        [0x43, VECTORS.into(), 0, 0],           // MSI-X
        [0x45, 512, 7680, 0],                   // Flow Director, without which DPDK fails
    ];
    let elements = capabilities.map(|[id, number, logical, physical]| {
        const REVISION_1: u32 = 1 << 16;
        [id | REVISION_1, number, logical, physical, 0, 0, 0, 0].map(u32::to_le_bytes)
    });
    command.parameters.put_u32(4, elements.len() as u32);
    command.write_buffer(core, elements.as_flattened().as_flattened())
}

fn clear_pxe_mode(core: &mut Core) -> Answer {
    if core.regs.get(GLLAN_RCTL_0) & PXE_MODE == 0 {
        return Err(Code::EEXIST);
    }
    core.regs.set(GLLAN_RCTL_0, 0);
    Ok(())
}

fn read_nvm(core: &mut Core, api: Api, command: &mut Command) -> Answer {
    let start = command.parameters.u32_at(4) as usize;
    let end = start + usize::from(command.parameters.u16_at(2));
    if command.parameters[1] != 0 || end > 2 * nvm::WORDS {
        return Err(Code::EINVAL);
    }
    let bytes: Vec<u8> =
        (start..end).map(|at| nvm::word(api, at / 2).to_le_bytes()[at % 2]).collect();
    command.write_buffer(core, &bytes)
}

/// The register that a command names.
fn register(core: &mut Core, command: &Command) -> Result<u32, Code> {
    let offset = command.parameters.u32_at(4);
    if core.regs.contains(offset) {
        Ok(offset)
    } else {
        Err(command.malformed(core, "it names no register"))
    }
}
