//! Bringing the link up on each kind of board, and reading its state.

use std::fmt;
use std::time::Duration;

use super::module::{self, Module};
use super::regs::*;
use super::{eeprom, phy, semaphore};
use crate::drivers::intel::registers::{Registers, millis};
use crate::{ErrorKind, Link, Result};

/// How often a cage in which nothing has answered is asked again. Linux waits twice as long.
const SEARCH_INTERVAL: Duration = millis(1000);

/// How the board is wired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Media {
    /// An SFP+ cage, for fibre or a direct-attach cable.
    Cage,
    /// An external 10GBASE-T PHY.
    Copper,
    /// A backplane or CX4, whose link mode comes from the EEPROM.
    Fixed,
}

pub struct Medium {
    media: Media,
    loopback: bool,
    module: Option<Module>,
    crosstalk: bool,
    next_search: Duration,
    pub failed_searches: u64,
}

impl Medium {
    pub fn new(media: Media, loopback: bool) -> Self {
        Self {
            media,
            loopback,
            module: None,
            crosstalk: false,
            next_search: Duration::ZERO,
            failed_searches: 0,
        }
    }

    /// Whether frames pass through an SFP+ cage.
    pub fn has_cage(&self) -> bool {
        self.media == Media::Cage && !self.loopback
    }

    /// Starts the link; it may come up much later.
    pub fn bring_up(&mut self, registers: &Registers) -> Result<()> {
        // Flow control is off, so it is not advertised (`ixgbe_setup_fc_generic`).
        registers.clear(PCS1GANA, PCS1GANA_PAUSE)?;
        let mode = plain_mode(registers)?;
        self.crosstalk = self.media == Media::Cage && eeprom::has_crosstalk(registers)?;
        match self.media {
            // ixgbe_setup_loopback_link_82599
            _ if self.loopback => {
                restart(registers, mode & !AUTOC_LMS | AUTOC_LMS_10G_NO_AN | AUTOC_FLU)
            }
            Media::Cage => {
                let module = module::identify(registers)?;
                self.bring_up_module(registers, module)
            }
            // ixgbe_setup_copper_link_82599
            Media::Copper if !is_vetoed(registers)? => {
                phy::negotiate(registers)?;
                restart(registers, mode)
            }
            Media::Copper | Media::Fixed => restart(registers, mode),
        }
    }

    /// The module has been pulled out, or another put in.
    pub fn forget_module(&mut self) {
        (self.module, self.next_search) = (None, Duration::ZERO);
    }

    /// Looks now and then for a module that has not answered yet, which can take it many seconds.
    ///
    /// From `ixgbe_sfp_detection_subtask`.
    pub fn search(&mut self, registers: &Registers, now: Duration) -> Result<()> {
        if !self.has_cage() || self.module.is_some() || now < self.next_search {
            return Ok(());
        }
        self.next_search = now + SEARCH_INTERVAL;
        let outcome = module::identify(registers).and_then(|found| {
            found.map_or(Ok(()), |module| self.bring_up_module(registers, Some(module)))
        });
        match outcome {
            Err(error) if error.kind() != ErrorKind::DeviceGone => {
                self.failed_searches += 1;
                tracing::warn!("{}", error.with_remedy("the module will be asked again"));
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn bring_up_module(&mut self, registers: &Registers, module: Option<Module>) -> Result<()> {
        let mut mode = plain_mode(registers)?;
        self.module = None;
        if let Some(module) = module {
            tune(registers, module)?;
            // ixgbe_set_hard_rate_select_speed, ixgbe_setup_mac_link_82599
            let (rate, link_mode) = match module.is_gigabit() {
                true => (0, AUTOC_LMS_1G_AN),
                false => (ESDP_RATE_10G, AUTOC_LMS_10G_SERIAL),
            };
            registers.update(ESDP, ESDP_RATE_10G, ESDP_RATE_IS_OUTPUT | rate)?;
            registers.settle(millis(40))?;
            mode = mode & !AUTOC_LMS | link_mode;
        } else {
            tracing::info!(port = registers.name(), "no module answers in the SFP+ cage");
        }
        restart(registers, mode)?;
        // ixgbe_enable_tx_laser_multispeed_fiber
        registers.clear(ESDP, ESDP_LASER_OFF)?;
        self.module = module;
        Ok(())
    }

    /// Lets the partner see the link go down, unless the firmware still uses it.
    ///
    /// From `ixgbe_disable_tx_laser_multispeed_fiber` and `ixgbe_mng_enabled`.
    pub fn shut_down(&self, registers: &Registers) -> Result<()> {
        if self.loopback {
            // No reset is sure to undo a forced link.
            return restart(registers, registers.read(AUTOC)? & !AUTOC_FLU);
        }
        let managed = registers.read(FWSM)? & FWSM_MODE == FWSM_MODE_PASS_THROUGH
            && registers.any(MANC, MANC_RCV_TCO_EN)?
            && !registers.any(FACTPS, FACTPS_MNGCG)?;
        if self.has_cage() && !managed && !is_vetoed(registers)? {
            registers.set(ESDP, ESDP_LASER_OFF)?;
        }
        Ok(())
    }

    /// From `ixgbe_check_mac_link_generic`.
    pub fn link(&self, registers: &Registers) -> Result<Link> {
        // The first reading shows any loss of link since the last.
        registers.read(LINKS)?;
        let mut status = registers.read(LINKS)?;
        if self.crosstalk && status & LINKS_UP != 0 {
            // The neighbouring cage's signal can look like a link for a moment.
            registers.settle(millis(5))?;
            status = registers.read(LINKS)?;
        }
        let phantom =
            self.crosstalk && self.has_cage() && !registers.any(ESDP, ESDP_MODULE_PRESENT)?;
        if status & LINKS_UP == 0 || phantom {
            return Ok(Link::default());
        }
        let speeds = [None, Some(100), Some(1000), Some(10_000)];
        Ok(Link { up: true, speed: speeds[status as usize >> 28 & 3] })
    }
}

impl fmt::Display for Medium {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.media, self.module) {
            _ if self.loopback => f.write_str("in loopback"),
            (Media::Cage, Some(module)) => module.fmt(f),
            (Media::Cage, None) => f.write_str("no module found"),
            (Media::Copper, _) => f.write_str("external PHY"),
            (Media::Fixed, _) => f.write_str("link mode from the EEPROM"),
        }
    }
}

/// The link's settings, neither forced nor with pause frames.
fn plain_mode(registers: &Registers) -> Result<u32> {
    Ok(registers.read(AUTOC)? & !(AUTOC_PAUSE | AUTOC_FLU))
}

/// Whether the management firmware forbids touching the link (`ixgbe_check_reset_blocked`).
fn is_vetoed(registers: &Registers) -> Result<bool> {
    registers.any(MMNGC, MMNGC_VETO)
}

/// Plays the board's analogue settings for a module (`ixgbe_setup_sfp_modules_82599`).
fn tune(registers: &Registers, module: Module) -> Result<()> {
    let module_type = module.sequence_type(semaphore::lan_id(registers)?);
    let sequence = eeprom::module_sequence(registers, module_type)?;
    semaphore::with_mac(registers, || {
        sequence.iter().try_for_each(|&word| {
            registers.write(CORECTL, word.into());
            registers.flush()
        })
    })?;
    // The firmware gets a turn at the semaphore.
    registers.settle(millis(10))
}

/// Sets the link mode, from `prot_autoc_write_82599` and `ixgbe_reset_pipeline_82599`.
fn restart(registers: &Registers, mode: u32) -> Result<()> {
    if is_vetoed(registers)? {
        tracing::warn!(port = registers.name(), "the management firmware keeps its link settings");
        return Ok(());
    }
    // Only firmware that manages the link needs the semaphore, but taking it does no harm.
    semaphore::with_mac(registers, || {
        registers.clear(AUTOC2, AUTOC2_LINK_DISABLE)?;
        // Passing through another mode resets the pipeline.
        registers.write(AUTOC, (mode ^ AUTOC_LMS_BIT_2) | AUTOC_AN_RESTART);
        registers.settle(millis(4))?;
        if !registers.poll(millis(40), || registers.any(ANLP1, ANLP1_AN_STATE))? {
            tracing::debug!(port = registers.name(), "link negotiation did not restart");
        }
        registers.write(AUTOC, mode | AUTOC_AN_RESTART);
        Ok(())
    })?;
    // The link state is noise at first.
    registers.settle(millis(50))
}
