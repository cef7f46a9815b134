//! The medium, and what it takes for the link to come up.

use std::collections::HashMap;
use std::time::Duration;

use super::eeprom::{DIRECT_ATTACH_SEQUENCE, FIBRE_SEQUENCE};
use super::regs::*;
use super::sfp::{BUS_IDLE, Sfp};
use crate::core::Core;
use crate::{Module, Quirk, Rule};

/// Far less than on silicon, so that the link is up by the time that a driver has started its
/// queues, and a test needs no clock.
const TRAINING_TIME: Duration = Duration::from_micros(20);
const LINKS_UP_AT_10G: u32 = 0xF000_0000;
const LINKS_UP_AT_1G: u32 = 0xE000_0000;
/// Turning this bit of the link mode over and back resets the pipeline.
const PIPELINE_BIT: u32 = 4 << 13;
/// The least time between two phantom links.
const PHANTOM_PAUSE: Duration = Duration::from_millis(20);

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
    /// The link mode in force, which follows AUTOC only at a reset of the pipeline.
    mode: u32,
    module_ready_at: Duration,
    /// The link went down by itself, and has not come back.
    pub is_lost: bool,
    has_signal: bool,
    /// When crosstalk stops looking like a link, and when it can next do so.
    phantom_until: Option<Duration>,
    next_phantom: Duration,
}

impl Link {
    pub fn new(core: &mut Core) -> Self {
        let medium = match core.device_id {
            0x10FB | 0x1507 | 0x1529 | 0x154A | 0x154D | 0x1557 => {
                Medium::Cage(fitted_module(core))
            }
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
        let start_up = core.quirks.time(Quirk::SlowModule, 2500..=6000).unwrap_or_default();
        let mut link = Self {
            up: false,
            medium,
            sfp,
            analog: [0; 3],
            phy,
            trained_at: None,
            mode: 0,
            module_ready_at: start_up,
            is_lost: false,
            has_signal: true,
            phantom_until: None,
            next_phantom: Duration::ZERO,
        };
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
        self.mode = autoc & AUTOC_MODE;
        self.train(core);
    }

    /// As a driver that was killed in loopback leaves the link, with pause frames advertised.
    pub fn leave_used(&mut self, core: &mut Core) {
        const TEN_GIGABIT_UNNEGOTIATED: u32 = 1 << 13;
        const PAUSE: u32 = 3 << 28;
        self.mode = TEN_GIGABIT_UNNEGOTIATED;
        core.regs.set(AUTOC, self.mode | AUTOC_FORCE_LINK_UP | PAUSE);
    }

    fn train(&mut self, core: &mut Core) {
        let time = core.quirks.time(Quirk::SlowLink, 100..=500).unwrap_or(TRAINING_TIME);
        self.trained_at = Some(core.now + time);
    }

    /// Lets the neighbouring cage's signal show in LINKS now and then, for less than 5 ms.
    pub fn pick_up_crosstalk(&mut self, core: &mut Core) {
        let is_exposed = matches!(self.medium, Medium::Cage(_)) && !self.up;
        if is_exposed && core.now >= self.next_phantom && core.quirks.strikes(Quirk::Crosstalk, 3) {
            self.phantom_until = core.quirks.time(Quirk::Crosstalk, 1..=4).map(|it| core.now + it);
            self.next_phantom = core.now + PHANTOM_PAUSE;
            core.regs.set(LINKS, LINKS_UP_AT_10G);
        }
    }

    pub fn write(&mut self, core: &mut Core, offset: u32, old: u32, value: u32) {
        match offset {
            AUTOC if value & AUTOC_RESTART != 0 => {
                core.regs.set(AUTOC, value & !AUTOC_RESTART);
                core.regs.set(ANLP1, 1 << 16); // negotiation has left its first state
                // A scan may miss the first of the two writes.
                if (old ^ value) & AUTOC_MODE == PIPELINE_BIT || core.mapped {
                    self.mode = value & AUTOC_MODE;
                }
                self.train(core);
            }
            ESDP => core.regs.switch(ESDP, ESDP_MODULE_PRESENT, old & ESDP_MODULE_PRESENT != 0),
            I2CCTL => {
                self.sfp.is_ready = core.now >= self.module_ready_at;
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
            Module::GigabitCopper => (FIBRE_SEQUENCE, true),
            Module::Fibre | Module::GigabitFibre => {
                (FIBRE_SEQUENCE, core.regs.get(ESDP) & ESDP_LASER_OFF == 0)
            }
            Module::DirectAttach => (DIRECT_ATTACH_SEQUENCE, true),
            Module::Absent => return false,
        };
        // A scan sees only the last of the sequence's writes.
        (core.cable && lit)
            && (core.mapped || self.analog == sequence)
            && match module {
                Module::GigabitFibre | Module::GigabitCopper => self.is_gigabit(),
                _ => self.mode == AUTOC_MODE_10G_SERIAL,
            }
    }

    fn is_gigabit(&self) -> bool {
        matches!(self.mode, AUTOC_MODE_1G | AUTOC_MODE_1G_NEGOTIATED)
    }

    /// Returns whether the link has changed.
    #[inline]
    pub fn advance(&mut self, core: &mut Core) -> bool {
        let has_signal = self.has_signal(core);
        let is_new_signal = !std::mem::replace(&mut self.has_signal, has_signal) && has_signal;
        if is_new_signal && !self.up && core.quirks.has(Quirk::SlowLink) {
            self.train(core);
        }
        self.trained_at.take_if(|at| *at <= core.now);
        // Both of Intel's drivers force the link up only in a mode for 10 Gbit/s that is in force.
        let autoc = core.regs.get(AUTOC);
        let forced = autoc & (AUTOC_FORCE_LINK_UP | AUTOC_MODE) == AUTOC_FORCE_LINK_UP | self.mode
            && !self.is_gigabit();
        let up = self.trained_at.is_none() && (forced || has_signal);
        let changed = std::mem::replace(&mut self.up, up) != up;
        if changed {
            self.is_lost = !up && self.trained_at.is_none();
        }
        let changed = changed | self.phantom_until.take_if(|at| *at <= core.now).is_some();
        if changed {
            let links = if self.is_gigabit() { LINKS_UP_AT_1G } else { LINKS_UP_AT_10G };
            core.regs.set(LINKS, if up { links } else { 0 });
        }
        changed
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.trained_at.into_iter().chain(self.phantom_until).min()
    }
}

/// The module that was asked for, unless a quirk exchanges it.
fn fitted_module(core: &Core) -> Module {
    match (core.module, core.quirks.has(Quirk::GigabitModule), core.quirks.seed % 4) {
        (Module::Fibre, true, 1) => Module::GigabitFibre,
        (Module::Fibre, true, 3) => Module::GigabitCopper,
        (module, ..) => module,
    }
}

/// Firmware, and the other port's driver, may use the same resource at any time.
fn require_semaphore(core: &mut Core, bits: u32, resource: &str) {
    if !core.mapped && core.regs.get(SW_FW_SYNC) & bits == 0 {
        let detail = format_args!("{resource} was used without its bit in SW_FW_SYNC ({bits:#x})");
        core.violate(Rule::Sequence, detail);
    }
}
