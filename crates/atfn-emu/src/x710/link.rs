//! The port's PHY and MAC, which the firmware runs.

use std::time::Duration;

use super::admin::{self, Answer, Command, Fields};
use super::identity::{Api, MAX_FRAME};
use super::opcodes::GET_LINK_STATUS;
use super::registers::{PRTDCB_FCCFG, PRTDCB_MFLCN, PRTGL_SAH, PRTMAC_LINKSTA, PRTMAC_MACC};
use crate::Quirk;
use crate::core::Core;

const NEGOTIATION_TIME: Duration = Duration::from_millis(1);
// The PHY's flags.
const NEGOTIATION_AND_MODULE: u8 = 0x30;
const ENABLE_LINK: u8 = 0x08;
const PAUSE: u8 = 0b11;
const EVENT_UP_DOWN: u16 = 1 << 1;
/// `i40e_aq_get_phy_abilities_resp`, with its list of modules.
const ABILITIES_LEN: usize = 24 + 16 * 32;

/// An `i40e_aq_phy_type` and `i40e_aq_link_speed`, and the MAC's two registers for that speed.
struct Medium {
    phy_type: u8,
    speed: u8,
    status: u32,
    control: u32,
}

impl Medium {
    /// The direct-attach cable that fits the card.
    fn of(core: &Core) -> Self {
        match core.device_id {
            0x1583 | 0x1584 => Self { phy_type: 0x0A, speed: 1 << 4, status: 3 << 27, control: 0 },
            0x158A | 0x158B => {
                Self { phy_type: 0x20, speed: 1 << 6, status: 3 << 27, control: 1 << 17 }
            }
            _ => Self { phy_type: 0x0B, speed: 1 << 3, status: 2 << 27, control: 0 },
        }
    }

    /// The type as a bit of five bytes. Those from 25 Gbit/s on stand one higher than their number.
    fn types(&self) -> [u8; 5] {
        let bit = 1_u64 << (self.phy_type + u8::from(self.phy_type >= 0x1F));
        std::array::from_fn(|index| bit.to_le_bytes()[index])
    }
}

#[derive(Debug)]
pub(super) struct Link {
    /// What the registers and the last event said.
    is_up: bool,
    /// The longest frame that the MAC takes, with its CRC.
    pub max_frame: usize,
    is_enabled: bool,
    /// The PHY may use a type and a speed that the medium has.
    has_medium: bool,
    /// On a card with "Total Port Shutdown", whether a driver has cleared [`ENABLE_LINK`].
    is_shut_down: Option<bool>,
    had_cable: bool,
    negotiates_until: Option<Duration>,
    pause: u8,
    /// The next change is reported, and the driver then has to ask again.
    reports_change: bool,
    masked_events: u16,
}

impl Link {
    /// The firmware brings the link up without a driver.
    pub fn new(core: &mut Core) -> Self {
        let link = Self {
            is_up: core.cable,
            max_frame: MAX_FRAME,
            is_enabled: true,
            has_medium: true,
            is_shut_down: None,
            had_cable: core.cable,
            negotiates_until: None,
            pause: 0,
            reports_change: false,
            masked_events: 0,
        };
        link.publish(core);
        link
    }

    /// Whether frames pass at this moment.
    #[inline]
    pub fn carries(&self, core: &Core) -> bool {
        let may_link = self.is_enabled && self.has_medium && self.is_shut_down != Some(true);
        core.loopback || core.cable && may_link && self.negotiates_until.is_none()
    }

    /// As DPDK leaves the port, or Linux on a card with "Total Port Shutdown".
    pub fn leave_used(&mut self, core: &mut Core) {
        // DPDK, whose registers are mapped, does not undo the second (`i40e_phy_conf_link`).
        if core.quirks.dice.bool() || core.mapped {
            self.has_medium = false;
        } else {
            self.is_shut_down = Some(true);
        }
        // An MTU of 1500, with two tags.
        (self.max_frame, self.pause, self.is_up) = (1526, PAUSE, false);
        self.publish(core);
    }

    fn negotiate(&mut self, core: &mut Core) {
        let time = core.quirks.time(Quirk::SlowLink, 200..=1000).unwrap_or(NEGOTIATION_TIME);
        self.negotiates_until = Some(core.now + time);
    }

    #[inline]
    pub fn advance(&mut self, core: &mut Core) {
        let is_plugged_in = !std::mem::replace(&mut self.had_cable, core.cable) && core.cable;
        if is_plugged_in && core.quirks.has(Quirk::SlowLink) {
            self.negotiate(core);
        }
        self.negotiates_until.take_if(|until| *until <= core.now);
        let is_up = self.carries(core);
        if std::mem::replace(&mut self.is_up, is_up) == is_up {
            return;
        }
        self.publish(core);
        let can_report = self.masked_events & EVENT_UP_DOWN == 0 && core.dma.is_bus_master();
        if can_report && std::mem::take(&mut self.reports_change) {
            admin::post_event(core, GET_LINK_STATUS, self.status(core));
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.negotiates_until
    }

    pub fn publish(&self, core: &mut Core) {
        const UP: u32 = 0x4000_0080;
        let medium = Medium::of(core);
        core.regs.set(PRTMAC_LINKSTA, if self.is_up { UP | medium.status } else { 0 });
        core.regs.set(PRTMAC_MACC, medium.control);
        core.regs.set(PRTGL_SAH, (self.max_frame as u32) << 16);
        // Whether pause frames are obeyed, and whether they are sent.
        core.regs.switch(PRTDCB_MFLCN, 1 << 3, self.pause & 2 != 0);
        core.regs.switch(PRTDCB_FCCFG, 1 << 3, self.pause & 1 != 0);
    }

    /// An `i40e_aqc_get_link_status`.
    fn status(&self, core: &Core) -> [u8; 16] {
        const UP: u8 = 0xA1;
        const MEDIA_AVAILABLE: u8 = 0x40;
        const QUALIFIED_MODULE: u8 = 0x80;
        const CRC_ENABLED: u8 = 0x04;
        let medium = Medium::of(core);
        let mut status = [0; 16];
        status[0] = self.reports_change.into();
        status[2] = medium.phy_type;
        status[4] = MEDIA_AVAILABLE;
        status[5] = QUALIFIED_MODULE;
        if self.is_up {
            status[3] = medium.speed;
            status[4] |= UP;
            status[5] |= 1 | self.pause << 5;
        }
        status[7] = if core.loopback { mac_loopback(core) } else { 0 };
        status.put_u16(8, self.max_frame as u16);
        status[10] = CRC_ENABLED;
        status.put(11, medium.types());
        status
    }

    pub fn get_status(&mut self, core: &Core, command: &mut Command) -> Answer {
        if command.parameters[0] & 0b10 != 0 {
            self.reports_change = command.parameters[0] & 1 != 0;
        }
        command.parameters = self.status(core);
        Ok(())
    }

    pub fn get_abilities(&self, core: &mut Core, command: &mut Command) -> Answer {
        const INITIAL_VALUES: u8 = 1 << 1;
        let medium = Medium::of(core);
        let mut abilities = [0; ABILITIES_LEN];
        if self.has_medium || command.parameters[0] & INITIAL_VALUES != 0 {
            let [first @ .., fifth] = medium.types();
            abilities.put(0, first);
            abilities[13] = fifth;
        }
        abilities[4] = medium.speed;
        let enabled = if self.is_shut_down == Some(true) { 0 } else { ENABLE_LINK };
        abilities[5] = NEGOTIATION_AND_MODULE | enabled | self.pause;
        command.write_buffer(core, &abilities)
    }

    pub fn set_phy(&mut self, core: &mut Core, command: &Command) -> Answer {
        const RESTART_AT_ONCE: u8 = 1 << 5;
        let config = &command.parameters;
        let has_type = config.u32_at(0) != 0 || config[13] != 0;
        self.has_medium = has_type && config[4] & Medium::of(core).speed != 0;
        self.is_enabled |= self.has_medium;
        self.is_shut_down = self.is_shut_down.map(|_| config[5] & ENABLE_LINK == 0);
        self.pause = config[5] & PAUSE;
        if config[5] & RESTART_AT_ONCE != 0 {
            self.negotiate(core);
        }
        self.publish(core);
        Ok(())
    }

    pub fn restart(&mut self, core: &mut Core, command: &Command) -> Answer {
        const RESTART: u8 = 1 << 1;
        const ENABLE: u8 = 1 << 2;
        self.is_enabled = command.parameters[0] & ENABLE != 0;
        if command.parameters[0] & RESTART != 0 {
            self.negotiate(core);
        }
        Ok(())
    }

    pub fn set_mac(&mut self, core: &mut Core, command: &Command) -> Answer {
        const APPEND_CRC: u8 = 1 << 2;
        let max_frame = command.parameters.u16_at(0).into();
        if !(64..=MAX_FRAME).contains(&max_frame) {
            return Err(command.malformed(core, "the frame size is outside 64 to 9728"));
        }
        if command.parameters[2] & APPEND_CRC == 0 {
            return Err(command.malformed(core, "frames would leave without a CRC"));
        }
        if self.is_up || !core.quirks.has(Quirk::LateMacConfig) {
            self.max_frame = max_frame;
            self.publish(core);
        }
        Ok(())
    }

    pub fn mask_events(&mut self, command: &Command) -> Answer {
        self.masked_events = command.parameters.u16_at(8);
        Ok(())
    }

    /// A reset of the function ends its interest in events, and leaves the port as it is.
    pub fn forget_driver(&mut self) {
        (self.reports_change, self.masked_events) = (false, 0);
    }
}

pub(super) fn set_loopback(core: &mut Core, command: &Command) -> Answer {
    let mode = command.parameters.u16_at(0);
    if mode != 0 && mode != mac_loopback(core).into() {
        return Err(command.malformed(core, "that is not this firmware's mode for MAC loopback"));
    }
    core.loopback = mode != 0;
    Ok(())
}

fn mac_loopback(core: &Core) -> u8 {
    if Api::of(core) >= Api::NVM_6 { 1 } else { 4 }
}
