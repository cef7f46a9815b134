//! Firmware that is late, busy or unwilling now and then, as far as Intel's drivers survive that.

use std::time::Duration;

use super::admin::{Code, Command, Fields};
use super::opcodes::*;
use crate::Quirk;
use crate::core::Core;

const QUIRK: Quirk = Quirk::FlakyFirmware;
/// The commands that succeed after a refusal, so that a driver's fallback can work.
const GRACE: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct Flakiness {
    /// The command at the head has been delayed already.
    has_hesitated: bool,
    /// The PHY is being set up, and cannot be asked.
    busy_until: Duration,
    grace: u8,
    /// The last command has asked for the PHY's initial abilities.
    is_probing_phy: bool,
}

impl Flakiness {
    /// How much longer a command takes. Drivers give up after 250 ms, which only a link query
    /// beside running queues exceeds.
    pub fn hesitation(&mut self, core: &mut Core, opcode: u16, in_use: bool) -> Option<Duration> {
        let is_late = !self.has_hesitated && core.quirks.strikes(QUIRK, 16);
        self.has_hesitated = is_late;
        let millis = if opcode == GET_LINK_STATUS && in_use { 550..=800 } else { 1..=100 };
        is_late.then(|| core.quirks.time(QUIRK, millis))?
    }

    pub fn refusal(&mut self, core: &mut Core, command: &Command) -> Option<Code> {
        const BROADCAST: u16 = 1 << 2;
        let is_spared = self.grace > 0;
        self.grace = self.grace.saturating_sub(1);
        let asks_for_initial =
            command.opcode == GET_PHY_ABILITIES && command.parameters[0] & 2 != 0;
        let is_probing_phy = std::mem::replace(&mut self.is_probing_phy, asks_for_initial);
        let may_be_refused = match command.opcode {
            // This query is part of `i40e_aq_get_phy_capabilities`, without which Linux opens no port.
            GET_LINK_STATUS if is_probing_phy => false,
            SET_PHY_CONFIG | RESTART_LINK => {
                self.busy_until = core.now + core.quirks.time(QUIRK, 600..=1000)?;
                false
            }
            GET_LINK_STATUS if core.now < self.busy_until => return Some(Code::EBUSY),
            GET_LINK_STATUS => return core.quirks.strikes(QUIRK, 4).then_some(Code::EIO),
            RX_CONTROL_READ | RX_CONTROL_WRITE => true,
            // The fallback writes a one over a one, which cannot be seen in mapped registers.
            CLEAR_PXE_MODE => !core.mapped,
            // Linux survives these two. DPDK, whose registers are mapped, starts no port then.
            ADD_MACVLAN => !core.mapped,
            SET_PROMISCUOUS => !core.mapped && command.parameters.u16_at(2) & BROADCAST == 0,
            _ => false,
        };
        if !may_be_refused || is_spared || !core.quirks.strikes(QUIRK, 4) {
            return None;
        }
        self.grace = GRACE;
        Some(Code::EIO)
    }
}
