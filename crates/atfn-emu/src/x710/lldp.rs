//! The firmware's LLDP agent, which talks on the wire behind the host's back until it is stopped.

use std::time::Duration;

use super::admin::{Answer, Code, Command};
use super::identity::Api;
use crate::Rule;
use crate::core::{Core, Sent};
use crate::frame::{Cast, Frame, MIN_FRAME, TYPE_AT};

const NEAREST_BRIDGE: [u8; 6] = [0x01, 0x80, 0xC2, 0, 0, 0x0E];
const ETHER_TYPE: [u8; 2] = [0x88, 0xCC];
const INTERVAL: Duration = Duration::from_secs(30);

/// Its clock starts with the first admin command, so that a NIC without a driver is silent.
#[derive(Debug, Default)]
pub(super) struct Agent {
    is_stopped: bool,
    next_frame: Option<Duration>,
}

impl Agent {
    pub fn wake(&mut self, core: &Core) {
        self.next_frame.get_or_insert(core.now + INTERVAL);
    }

    /// Whether the agent takes the frame, so that the host never sees it.
    #[inline]
    pub fn consumes(&self, frame: &Frame<'_>) -> bool {
        !self.is_stopped
            && frame.bytes[TYPE_AT..TYPE_AT + 2] == ETHER_TYPE
            && frame.destination() == NEAREST_BRIDGE
    }

    /// Announces the port when that is due. Being in no hurry, the agent sets no deadline.
    #[inline]
    pub fn advance(&mut self, core: &mut Core, link_up: bool) -> Option<Sent> {
        self.next_frame.filter(|&due| due <= core.now)?;
        self.next_frame = Some(core.now + INTERVAL);
        if self.is_stopped || !link_up || core.loopback {
            return None;
        }
        let address = &core.mac_address[..];
        // The chassis and the port by their address, and two minutes to live. Zeros end the list.
        let (chassis, port, lifetime) = ([2, 7, 4], [4, 7, 3], [6, 2, 0, 120]);
        let header = [&NEAREST_BRIDGE, address, &ETHER_TYPE].concat();
        let mut frame = [&header, &chassis[..], address, &port, address, &lifetime].concat();
        frame.resize(MIN_FRAME, 0);
        let sent = Sent { frames: 1, bytes: MIN_FRAME as u64, cast: Cast::Multicast };
        core.egress.send(&frame, None, core.wire_now).then_some(sent)
    }

    /// The agent has heard from no neighbour.
    pub fn get_mib(&self) -> Answer {
        Err(if self.is_stopped { Code::EPERM } else { Code::ENOENT })
    }

    pub fn start(&mut self) -> Answer {
        std::mem::take(&mut self.is_stopped).then_some(()).ok_or(Code::EEXIST)
    }

    pub fn stop(&mut self, core: &mut Core, command: &Command) -> Answer {
        const PERSIST: u8 = 1 << 1;
        if Api::of(core) < Api::NVM_6 {
            return Err(command.malformed(core, "stopping LLDP can hang firmware before NVM 6.01"));
        }
        // DPDK, whose registers are mapped, does so by design.
        if command.parameters[0] & PERSIST != 0 && !core.mapped {
            let detail = format_args!("the LLDP agent was stopped for good, in the card's NVM");
            core.violate(Rule::Firmware, detail);
        }
        if std::mem::replace(&mut self.is_stopped, true) { Err(Code::EPERM) } else { Ok(()) }
    }
}
