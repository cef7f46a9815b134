//! The MAC and the link, both of which the firmware runs.

use super::admin::Admin;
use super::messages::{Command, LinkStatus, Opcode, Reply, Status};
use crate::Result;

const LARGEST_FRAME: u16 = 9728;
/// The API of NVM 6.01, which changed the loopback modes and can stop its LLDP agent safely.
const NVM_6_01: u16 = 7;

/// The agent would swallow LLDP frames, send its own and negotiate traffic classes. It starts again
/// with the card's next reset (`i40e_need_stop_lldp`, `i40e_aq_stop_lldp`).
pub fn stop_lldp(admin: &mut Admin) -> Result<()> {
    const SHUT_DOWN: u8 = 1;
    if !admin.has_api(NVM_6_01) {
        let (port, firmware) = (admin.registers.name(), admin.firmware());
        tracing::warn!(port, "{firmware} is too old to stop its LLDP agent safely");
        return Ok(());
    }
    // EPERM means that it is not running.
    let status = admin.attempt(&Command::new(Opcode::STOP_LLDP).with(0, &[SHUT_DOWN]))?.status;
    if status != Status::OK && status != Status::EPERM {
        tracing::warn!(port = admin.registers.name(), "the LLDP agent goes on running: {status}");
    }
    Ok(())
}

/// Starts the link; it may come up much later.
pub fn bring_up(admin: &mut Admin, loopback: bool) -> Result<LinkStatus> {
    // Up or down, a module that comes or goes, one that is refused (`i40e_probe`).
    const EVENTS: u16 = 0x002 | 0x004 | 0x100;
    const CRC: u8 = 0x04;
    const RESTART_AND_ENABLE: u8 = 0x02 | 0x04;
    admin.advise(&Command::new(Opcode::EVENT_MASK).with_u16(8, !EVENTS))?;
    set_loopback(admin, loopback)?;
    let before = status(admin)?;
    // Linux expects the largest, so the queues enforce the MTU (`i40e_aq_set_mac_config`).
    if before.max_frame < LARGEST_FRAME {
        let command = Command::new(Opcode::MAC_CONFIG).with_u16(0, LARGEST_FRAME);
        admin.run(&command.with(2, &[CRC]).with_u16(6, 0x7fff))?;
    }
    if before.link.up {
        return Ok(before);
    }
    enable_phy(admin)?;
    // i40e_aq_set_link_restart_an
    admin.advise(&Command::new(Opcode::RESTART_LINK).with(0, &[RESTART_AND_ENABLE]))?;
    status(admin)
}

/// From `i40e_aq_set_mac_loopback`. The mode outlasts the function's reset.
pub fn set_loopback(admin: &mut Admin, on: bool) -> Result<()> {
    let command = Command::new(Opcode::LOOPBACK);
    if !on {
        return admin.advise(&command);
    }
    let mode = if admin.has_api(NVM_6_01) { 1 } else { 4 };
    admin.run(&command.with_u16(0, mode)).map(drop)
}

/// Undoes an earlier driver's forcing the link down (`i40e_force_link_state`).
fn enable_phy(admin: &mut Admin) -> Result<()> {
    const INITIAL_VALUES: u8 = 2;
    const LINK_NEGOTIATION_AT_ONCE: u8 = 0x08 | 0x10 | 0x20;
    const LOW_POWER: u8 = 0x04;
    const FEC_SETTINGS: u8 = 0x1f;
    let mut settings = |which| -> Result<_> {
        let command = Command::new(Opcode::PHY_ABILITIES).with(0, &[which]).receiving(536);
        // An empty cage gives an error.
        let reply = admin.attempt(&command)?;
        Ok(reply.phy_settings().filter(|_| reply.status == Status::OK))
    };
    let is_usable = |phy: &[u8; 15]| (phy[..4] != [0; 4] || phy[13] != 0) && phy[4] != 0;
    if settings(0)?.is_none_or(|current| is_usable(&current)) {
        return Ok(());
    }
    let Some(mut initial) = settings(INITIAL_VALUES)?.filter(is_usable) else { return Ok(()) };
    initial[5] = initial[5] & LOW_POWER | LINK_NEGOTIATION_AT_ONCE;
    initial[14] &= FEC_SETTINGS;
    admin.advise(&Command::new(Opcode::PHY_CONFIG).with(0, &initial))
}

/// Also asks for an event at the next change (`i40e_aq_get_link_info`).
pub fn status(admin: &mut Admin) -> Result<LinkStatus> {
    const ENABLE_EVENTS: u16 = 3;
    admin.ask(&Command::new(Opcode::LINK_STATUS).with_u16(0, ENABLE_EVENTS), Reply::link_status)
}
