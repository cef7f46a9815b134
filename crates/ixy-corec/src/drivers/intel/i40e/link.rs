//! The MAC and the link, both of which the firmware runs.

use std::time::Duration;

use super::admin::Admin;
use super::messages::{Command, LinkStatus, Opcode, Status};
use crate::{ErrorKind, Link, Result};

const LARGEST_FRAME: u16 = 9728;
/// The API of NVM 6.01, which changed the loopback modes and can stop its LLDP agent safely.
const NVM_6_01: u16 = 7;
/// How often the firmware is asked without an event, in case one was lost.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often the frame limit is sent each time that the link comes up.
const FRAME_LIMIT_ATTEMPTS: u8 = 3;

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
        admin.warn(format_args!("the LLDP agent goes on running: {status}"));
    }
    // Traffic classes that the agent has set up outlast it. This has the firmware go back to its
    // one default class when the link next comes up (`i40e_aq_set_dcb_parameters`).
    admin.advise(&Command::new(Opcode::DCB_PARAMETERS).with(0, &[1, 1])).map(drop)
}

/// The link as the firmware last told it. A query that fails leaves that, and is made again.
#[derive(Default)]
pub struct LinkWatch {
    known: Option<LinkStatus>,
    is_stale: bool,
    /// The last query failed too, and that has been logged.
    is_failing: bool,
    next_poll: Duration,
    frame_limit_attempts: u8,
}

impl LinkWatch {
    /// Starts the link; it may come up much later.
    pub fn bring_up(admin: &mut Admin, loopback: bool) -> Result<Self> {
        // Up or down, a module that comes or goes, one that is refused (`i40e_probe`).
        const EVENTS: u16 = 0x002 | 0x004 | 0x100;
        const RESTART_AND_ENABLE: u8 = 0x02 | 0x04;
        admin.advise(&Command::new(Opcode::EVENT_MASK).with_u16(8, !EVENTS))?;
        set_loopback(admin, loopback)?;
        let mut watch = Self::default();
        let reply = admin.request(&status_query(), Status::OK);
        watch.known = survive_lateness(reply)?.flatten().and_then(|reply| reply.link_status());
        if watch.known.is_none_or(|status| status.max_frame < LARGEST_FRAME) {
            raise_frame_limit(admin)?;
        }
        // An earlier driver may also have disabled the link with the restart's command.
        if configure_phy(admin)? | !watch.link().up {
            watch.known = watch.known.map(|status| LinkStatus { link: Link::default(), ..status });
            // i40e_aq_set_link_restart_an
            admin.advise(&Command::new(Opcode::RESTART_LINK).with(0, &[RESTART_AND_ENABLE]))?;
        }
        watch.is_stale = true;
        Ok(watch)
    }

    pub fn link(&self) -> Link {
        self.known.map(|status| status.link).unwrap_or_default()
    }

    pub fn medium(&self) -> &'static str {
        self.known.map_or("medium unknown", |status| status.medium)
    }

    pub fn poll_if_due(&mut self, now: Duration) {
        if now >= self.next_poll {
            (self.is_stale, self.next_poll) = (true, now + POLL_INTERVAL);
        }
    }

    /// Takes the firmware's events, and asks it if there is a reason to (`i40e_link_event`).
    pub fn refresh(&mut self, admin: &mut Admin) -> Result<()> {
        self.is_stale |= admin.take_events()?;
        if !self.is_stale || !admin.is_ready()? {
            return Ok(());
        }
        let reply = survive_lateness(admin.attempt_briefly(&status_query()))?;
        let status = reply.as_ref().filter(|reply| reply.status == Status::OK);
        let Some(status) = status.and_then(|reply| reply.link_status()) else {
            if !std::mem::replace(&mut self.is_failing, true) {
                let answer = reply.map_or("no answer in time".into(), |it| it.status.to_string());
                admin.warn(format_args!("{} got {answer}; asking again", Opcode::LINK_STATUS));
            }
            return Ok(());
        };
        (self.known, self.is_stale, self.is_failing) = (Some(status), false, false);
        // Some devices take the limit only while the link is up (`i40e_dev_handle_aq_msg`).
        if !status.link.up {
            self.frame_limit_attempts = 0;
        } else if status.max_frame < LARGEST_FRAME
            && self.frame_limit_attempts < FRAME_LIMIT_ATTEMPTS
        {
            self.frame_limit_attempts += 1;
            survive_lateness(raise_frame_limit(admin))?;
        }
        Ok(())
    }
}

/// `None` if the firmware has not answered in time.
fn survive_lateness<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Also asks for an event at the next change (`i40e_aq_get_link_info`).
fn status_query() -> Command {
    const ENABLE_EVENTS: u16 = 3;
    Command::new(Opcode::LINK_STATUS).with_u16(0, ENABLE_EVENTS)
}

/// DPDK leaves its own MTU behind. Linux expects the largest, so our queues enforce ours instead.
///
/// From `i40e_aq_set_mac_config`.
fn raise_frame_limit(admin: &mut Admin) -> Result<()> {
    const CRC: u8 = 0x04;
    let command = Command::new(Opcode::MAC_CONFIG).with_u16(0, LARGEST_FRAME);
    admin.advise(&command.with(2, &[CRC]).with_u16(6, 0x7fff)).map(drop)
}

/// Turns padding on and double-VLAN mode off, and returns whether the firmware has obeyed.
///
/// From `i40e_vsi_config_double_vlan`.
pub fn set_port_parameters(admin: &mut Admin, vsi: u16) -> Result<bool> {
    const PAD_SHORT_FRAMES: u16 = 0x02;
    admin.advise(
        &Command::new(Opcode::PORT_PARAMETERS).with_u16(0, PAD_SHORT_FRAMES).with_u16(2, vsi),
    )
}

/// From `i40e_aq_set_mac_loopback`. The mode outlasts the function's reset.
pub fn set_loopback(admin: &mut Admin, on: bool) -> Result<()> {
    let command = Command::new(Opcode::LOOPBACK);
    if !on {
        return admin.advise(&command).map(drop);
    }
    let mode = if admin.has_api(NVM_6_01) { 1 } else { 4 };
    admin.run(&command.with_u16(0, mode)).map(drop)
}

/// Undoes an earlier driver's holding the link down (`i40e_force_link_state`) and its pause frames
/// (`i40e_set_fc`). Returns whether that took new settings, which restart the link.
fn configure_phy(admin: &mut Admin) -> Result<bool> {
    const INITIAL_VALUES: u8 = 2;
    const PAUSE: u8 = 0x03;
    const LOW_POWER: u8 = 0x04;
    /// Cards with "Total Port Shutdown" have no link without this.
    const ENABLE_LINK: u8 = 0x08;
    const NEGOTIATE: u8 = 0x10;
    const AT_ONCE: u8 = 0x20;
    const FEC_SETTINGS: u8 = 0x1f;
    let mut settings = |which| -> Result<_> {
        let command = Command::new(Opcode::PHY_ABILITIES).with(0, &[which]).receiving(536);
        // An empty cage gives EIO.
        Ok(admin.request(&command, Status::EIO)?.and_then(|reply| reply.phy_settings()))
    };
    let is_usable = |phy: &[u8; 15]| (phy[..4] != [0; 4] || phy[13] != 0) && phy[4] != 0;
    let Some(mut phy) = settings(0)? else { return Ok(false) };
    if !is_usable(&phy) {
        let Some(initial) = settings(INITIAL_VALUES)?.filter(is_usable) else { return Ok(false) };
        phy = initial;
        phy[5] |= NEGOTIATE;
    } else if phy[5] & (PAUSE | ENABLE_LINK) == ENABLE_LINK {
        return Ok(false);
    }
    phy[5] = phy[5] & (LOW_POWER | NEGOTIATE) | ENABLE_LINK | AT_ONCE;
    phy[14] &= FEC_SETTINGS;
    admin.advise(&Command::new(Opcode::PHY_CONFIG).with(0, &phy))
}
