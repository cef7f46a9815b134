//! The firmware's commands, after `i40e_adminq_cmd.h`.

use super::admin::{Answer, Code, Command, Fields, Progress};
use super::flaky::Flakiness;
use super::identity::{Api, Share};
use super::link::{self, Link};
use super::lldp::Agent;
use super::opcodes::*;
use super::registers::{GLLAN_RCTL_0, PFQF_HKEY, PRT_L2TAGSEN, QUEUES, VECTORS};
use super::steering::Steering;
use super::switch::Switch;
use super::{PXE_MODE, nvm};
use crate::Fault;
use crate::core::Core;
use crate::frame::{Frame, TYPE_AT, be16};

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
    /// The port takes a frame's first tag for an outer one.
    pub double_vlan: bool,
    /// Priorities from 4 up have a traffic class of their own.
    pub has_second_class: bool,
    /// It has refused the last write of a receive-control register, which the driver may now make.
    pub has_refused_register: bool,
    flakiness: Flakiness,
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
            double_vlan: false,
            has_second_class: false,
            has_refused_register: false,
            flakiness: Flakiness::default(),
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

    /// Takes a command, with the faults and quirks in force. `in_use`: some queue is running.
    pub fn take(&mut self, core: &mut Core, command: &mut Command, in_use: bool) -> Progress {
        if let Some(time) = self.flakiness.hesitation(core, command.opcode, in_use) {
            return Progress::Delayed(time);
        }
        let refusal = core.faults.lasting().iter().find_map(|fault| match *fault {
            Fault::FirmwareError { opcode, code } if opcode == command.opcode => Some(Code(code)),
            _ => None,
        });
        let refusal = refusal.or_else(|| self.flakiness.refusal(core, command));
        if command.opcode == RX_CONTROL_WRITE {
            self.has_refused_register = refusal.is_some();
        }
        Progress::Answered(refusal.map_or_else(|| self.execute(core, command), Err))
    }

    fn execute(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        self.lldp.wake(core);
        let Self { link, switch, .. } = self;
        let api = Api::of(core);
        match command.opcode {
            GET_VERSION => get_version(api, command),
            DRIVER_VERSION | QUEUE_SHUTDOWN | RELEASE_RESOURCE | LLDP_MIB_EVENTS => Ok(()),
            // Either brings back the one traffic class that drivers start with.
            SET_DCB_PARAMETERS | LLDP_SET_LOCAL_MIB => {
                self.has_second_class = false;
                Ok(())
            }
            SET_PORT_PARAMETERS => self.set_port_parameters(core, command),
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
            // Linux sends these around a change of traffic classes, with its queues stopped.
            SUSPEND_PORT_TX | RESUME_PORT_TX => Ok(()),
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

    fn set_port_parameters(&mut self, core: &mut Core, command: &Command) -> Answer {
        const PAD: u8 = 1 << 1;
        const DOUBLE_VLAN: u8 = 1 << 2;
        if command.parameters[0] & PAD == 0 {
            return Err(command.malformed(core, "short frames would leave without padding"));
        }
        self.double_vlan = command.parameters[0] & DOUBLE_VLAN != 0;
        Ok(())
    }

    /// The traffic class of a received frame.
    #[inline]
    pub fn class_of(&self, frame: &Frame<'_>) -> usize {
        (self.has_second_class && frame.vlan.is_some_and(|tag| tag >> 13 >= 4)).into()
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
