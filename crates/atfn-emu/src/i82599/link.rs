//! The medium, and what it takes for the link to come up.

use std::collections::HashMap;
use std::time::Duration;

use super::eeprom::{DIRECT_ATTACH_SEQUENCE, FIBRE_SEQUENCE};
use super::regs::*;
use super::sfp::{BUS_IDLE, Sfp};
use crate::core::Core;
use crate::{Module, Rule};

/// Far less than on silicon, so that the link is up by the time that a driver has started its
/// queues, and a test needs no clock.
const TRAINING_TIME: Duration = Duration::from_micros(20);
const LINKS_UP_AT_10G: u32 = 0xF000_0000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Medium {
    Cage(Module),
    /// A TN1010 10GBASE-T PHY.
    Copper,
    Backplane,
}

pub struct Link {
    pub up: bool,
    medium: Medium,
    sfp: Sfp,
    /// The last words written to CORECTL.
    analog: [u16; 3],
    /// The copper PHY's registers, by device and address.
    phy: HashMap<(u32, u32), u32>,
    trained_at: Option<Duration>,
}

impl Link {
    pub fn new(core: &mut Core) -> Self {
        let medium = match core.device_id {
            0x10FB | 0x1507 | 0x1529 | 0x154A | 0x154D | 0x1557 => Medium::Cage(core.module),
            0x151C => Medium::Copper,
            _ => Medium::Backplane,
        };
        let module = if let Medium::Cage(module) = medium { module } else { Module::Absent };
        // The laser is off, as Linux's driver leaves it.
        core.regs.set(ESDP, ESDP_LASER_IS_OUTPUT | ESDP_LASER_OFF);
        core.regs.switch(ESDP, ESDP_MODULE_PRESENT, module != Module::Absent);
        core.regs.set(I2CCTL, BUS_IDLE);
        // Its identifier, and that it can do 10G.
        let phy = HashMap::from([((1, 2), 0x00A1), ((1, 3), 0x9410), ((1, 4), 1), ((1, 0xB), 4)]);
        let sfp = Sfp::new(module);
        let mut link = Self { up: false, medium, sfp, analog: [0; 3], phy, trained_at: None };
        link.reset(core);
        link
    }

    /// Loads the link's settings from the EEPROM.
    pub fn reset(&mut self, core: &mut Core) {
        const NEGOTIATE_KX4: u32 = 1 << 31 | 4 << 13;
        const SERIAL_IS_SFI: u32 = 2 << 16;
        let (autoc, autoc2) = match self.medium {
            Medium::Cage(_) => (AUTOC_MODE_10G_SERIAL, SERIAL_IS_SFI),
            Medium::Copper | Medium::Backplane => (NEGOTIATE_KX4, 0),
        };
        core.regs.set(AUTOC, autoc);
        core.regs.set(AUTOC2, autoc2);
        self.trained_at = Some(core.now + TRAINING_TIME);
    }

    pub fn write(&mut self, core: &mut Core, offset: u32, old: u32, value: u32) {
        match offset {
            AUTOC if value & AUTOC_RESTART != 0 => {
                core.regs.set(AUTOC, value & !AUTOC_RESTART);
                core.regs.set(ANLP1, 1 << 16); // negotiation has left its first state
                self.trained_at = Some(core.now + TRAINING_TIME);
            }
            ESDP => core.regs.switch(ESDP, ESDP_MODULE_PRESENT, old & ESDP_MODULE_PRESENT != 0),
            I2CCTL => {
                let was_selected = self.sfp.is_selected();
                core.regs.set(I2CCTL, self.sfp.drive(old, value));
                if self.sfp.is_selected() && !was_selected {
                    // Linux takes the first port's bit on both ports.
                    require_semaphore(core, SYNC_EITHER_PHY, "the SFP+ module");
                }
            }
            CORECTL => {
                require_semaphore(core, SYNC_MAC, "CORECTL");
                self.analog = [self.analog[1], self.analog[2], value as u16];
            }
            MSCA => self.mdio(core, value),
            _ => {}
        }
    }

    fn mdio(&mut self, core: &mut Core, command: u32) {
        const START: u32 = 1 << 30;
        const PHY_CONTROL: u32 = 0;
        const PHY_RESET: u32 = 0x8000;
        const VENDOR_STATUS: (u32, u32) = (0x1E, 1);
        if command & START == 0 {
            return;
        }
        core.regs.set(MSCA, command & !START);
        // The PHY has address 0, and speaks clause 45 only.
        let answers = self.medium == Medium::Copper && command & (0x1F << 21 | 3 << 28) == 0;
        let register = (command >> 16 & 0x1F, command & 0xFFFF);
        let written = core.regs.get(MSRWD) & 0xFFFF;
        let read = match command >> 26 & 3 {
            0 => return,
            1 => {
                let self_clearing = if register.1 == PHY_CONTROL { PHY_RESET } else { 0 };
                self.phy.extend(answers.then_some((register, written & !self_clearing)));
                return;
            }
            _ if !answers => 0xFFFF,
            _ if register == VENDOR_STATUS => u32::from(core.cable) << 3,
            _ => self.phy.get(&register).copied().unwrap_or(0),
        };
        core.regs.set(MSRWD, read << 16 | written);
    }

    fn has_signal(&self, core: &Core) -> bool {
        let Medium::Cage(module) = self.medium else { return core.cable };
        let (sequence, lit) = match module {
            Module::Fibre => (FIBRE_SEQUENCE, core.regs.get(ESDP) & ESDP_LASER_OFF == 0),
            Module::DirectAttach => (DIRECT_ATTACH_SEQUENCE, true),
            Module::Absent => return false,
        };
        // A scan sees only the last of the sequence's writes.
        (core.cable && lit)
            && (core.mapped || self.analog == sequence)
            && core.regs.get(AUTOC) & AUTOC_MODE == AUTOC_MODE_10G_SERIAL
    }

    /// Returns whether the link has changed.
    #[inline]
    pub fn advance(&mut self, core: &mut Core) -> bool {
        self.trained_at.take_if(|at| *at <= core.now);
        let forced = core.regs.get(AUTOC) & AUTOC_FORCE_LINK_UP != 0;
        let up = self.trained_at.is_none() && (forced || self.has_signal(core));
        let changed = std::mem::replace(&mut self.up, up) != up;
        if changed {
            core.regs.set(LINKS, if up { LINKS_UP_AT_10G } else { 0 });
        }
        changed
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.trained_at
    }
}

/// Firmware, and the other port's driver, may use the same resource at any time.
fn require_semaphore(core: &mut Core, bits: u32, resource: &str) {
    if !core.mapped && core.regs.get(SW_FW_SYNC) & bits == 0 {
        let detail = format_args!("{resource} was used without its bit in SW_FW_SYNC ({bits:#x})");
        core.violate(Rule::Sequence, detail);
    }
}
