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

#[derive(Debug)]
pub(super) struct Agent {
    /// `None` while it is stopped.
    next_frame: Option<Duration>,
}

impl Agent {
    pub fn new(core: &Core) -> Self {
        Self { next_frame: Some(core.now + INTERVAL) }
    }

    /// Whether the agent takes the frame, so that the host never sees it.
    #[inline]
    pub fn consumes(&self, frame: &Frame<'_>) -> bool {
        self.next_frame.is_some()
            && frame.bytes[TYPE_AT..TYPE_AT + 2] == ETHER_TYPE
            && frame.destination() == NEAREST_BRIDGE
    }

    /// Announces the port when that is due. Being in no hurry, the agent sets no deadline.
    #[inline]
    pub fn advance(&mut self, core: &mut Core, link_up: bool) -> Option<Sent> {
        self.next_frame.filter(|&due| due <= core.now)?;
        *self = Self::new(core);
        if !link_up || core.loopback {
            return None;
        }
        let address = &core.mac_address[..];
        // The chassis and the port by their address, and two minutes to live. Zeros end the list.
        let (chassis, port, lifetime) = ([2, 7, 4], [4, 7, 3], [6, 2, 0, 120]);
        let header = [&NEAREST_BRIDGE, address, &ETHER_TYPE].concat();
        let mut frame = [&header, &chassis[..], address, &port, address, &lifetime].concat();
        frame.resize(MIN_FRAME, 0);
        core.egress.send(&frame, core.wire_now).ok()?;
        Some(Sent { frames: 1, bytes: MIN_FRAME as u64, cast: Cast::Multicast })
    }

    /// The agent has heard from no neighbour.
    pub fn get_mib(&self) -> Answer {
        Err(if self.next_frame.is_some() { Code::ENOENT } else { Code::EPERM })
    }

    pub fn start(&mut self, core: &Core) -> Answer {
        if self.next_frame.is_some() {
            return Err(Code::EEXIST);
        }
        *self = Self::new(core);
        Ok(())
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
        self.next_frame.take().map(drop).ok_or(Code::EPERM)
    }
}
