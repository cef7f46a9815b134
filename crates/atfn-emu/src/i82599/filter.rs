//! Which frames the chip takes, and for which queue.

use super::regs::*;
use crate::core::Core;
use crate::frame::{Cast, Frame, Network, Transport};
use crate::route::Route;
use crate::rss::{Hashed, Toeplitz};
use crate::{DropCause, Fault};

pub const MRQC_MODE: u32 = 0xF;
pub const MRQC_MODE_RSS: u32 = 1;

#[derive(Default)]
pub struct Filter {
    /// Expanded when it is first needed after a change.
    key: Option<Toeplitz>,
}

impl Filter {
    pub fn forget_key(&mut self) {
        self.key = None;
    }

    #[inline(always)]
    pub fn classify(&mut self, core: &Core, frame: &Frame<'_>) -> Result<Route, DropCause> {
        if !accepts_address(core, frame) || !accepts_vlan(core, frame) {
            return Err(DropCause::Filtered);
        }
        if frame.bytes.len() > longest_frame(core, frame) && !core.faults.has(Fault::NoFrameLimit) {
            return Err(DropCause::Oversize);
        }
        let Some(hashed) = hashed_fields(core, frame) else { return Ok(Route::default()) };
        let key = self.key.get_or_insert_with(|| {
            let words = (0..RSSRK_WORDS).map(|word| core.regs.get(RSSRK + 4 * word));
            Toeplitz::new(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
        });
        let hash = key.hash(frame, hashed == Hashed::Ports);
        let queue = core.regs.get(RETA + (hash & 0x7C)) >> (8 * (hash & 3)) & 0xF;
        Ok(Route { queue: queue as u16, hash: Some((hash, hashed)), directed: false })
    }
}

#[inline]
fn table_has(core: &Core, table: u32, bit: u16) -> bool {
    core.regs.get(table + 4 * u32::from(bit >> 5 & 0x7F)) >> (bit & 0x1F) & 1 != 0
}

#[inline(always)]
fn accepts_address(core: &Core, frame: &Frame<'_>) -> bool {
    let cast = frame.cast();
    let promiscuous = match cast {
        Cast::Unicast => FCTRL_ALL_UNICAST,
        Cast::Multicast => FCTRL_ALL_MULTICAST,
        Cast::Broadcast => FCTRL_ALL_MULTICAST | FCTRL_BROADCAST,
    };
    if core.regs.get(FCTRL) & promiscuous != 0 {
        return true;
    }
    let [a, b, c, d, e, f] = frame.destination();
    let multicast = core.regs.get(MCSTCTRL);
    let hash = u16::from_le_bytes([e, f]) >> [4, 3, 2, 0][multicast as usize & 3];
    let valid = u64::from(RAH_VALID) << 32;
    let entry = u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) | valid;
    (cast == Cast::Multicast && multicast & MCSTCTRL_FILTER != 0 && table_has(core, MTA, hash))
        || (0..128).any(|at| core.regs.get_pair(RAL + 8 * at) & (valid | !0 >> 16) == entry)
}

#[inline]
fn accepts_vlan(core: &Core, frame: &Frame<'_>) -> bool {
    frame.vlan.is_none_or(|tag| {
        core.regs.get(VLNCTRL) & VLNCTRL_FILTER == 0 || table_has(core, VFTA, tag)
    })
}

/// The register's limit includes the CRC, and one VLAN tag comes on top of it.
#[inline]
fn longest_frame(core: &Core, frame: &Frame<'_>) -> usize {
    let jumbo = core.regs.get(HLREG0) & HLREG0_JUMBO != 0;
    let limit = if jumbo { (core.regs.get(MAXFRS) >> 16) as usize } else { 1518 };
    if frame.vlan.is_some() { limit } else { limit.saturating_sub(4) }
}

#[inline(always)]
fn hashed_fields(core: &Core, frame: &Frame<'_>) -> Option<Hashed> {
    let mrqc = core.regs.get(MRQC);
    let [addresses, tcp, udp] = match frame.network {
        _ if mrqc & MRQC_MODE != MRQC_MODE_RSS => return None,
        Network::Ipv4 => [17, 16, 22],
        Network::Ipv6 => [20, 21, 23],
        Network::Other => return None,
    }
    .map(|bit| mrqc >> bit & 1 != 0);
    match frame.transport {
        Some(Transport::Tcp) if tcp => Some(Hashed::Ports),
        Some(Transport::Udp) if udp => Some(Hashed::Ports),
        _ => addresses.then_some(Hashed::Addresses),
    }
}
