//! Which frames a VSI takes: its address filters and promiscuous modes.

use super::admin::{Answer, Code, Command, Fields};
use crate::core::Core;
use crate::frame::{Cast, Frame};

/// The card's filters, shared equally among eight functions.
const MAX_FILTERS: usize = 1536 / 8;
const ELEMENT_LEN: usize = 16;
/// Where the firmware writes the outcome into each element of a list.
const OUTCOME_AT: usize = 12;
const FAILED: u8 = 0xFF;
const VLAN_ID: u16 = 0xFFF;

const UNICAST: u16 = 1;
const MULTICAST: u16 = 1 << 1;
const BROADCAST: u16 = 1 << 2;
/// The VSI gets what no other one takes.
const DEFAULT_VSI: u16 = 1 << 3;
/// Address filters match on any VLAN.
const ANY_VLAN: u16 = 1 << 4;

/// An address on one VLAN or on all. VLAN 0 stands for untagged frames too.
type Filter = ([u8; 6], Option<u16>);

#[derive(Debug, Default)]
pub(super) struct Filters {
    addresses: Vec<Filter>,
    /// The promiscuous modes for all VLANs, and for single ones.
    modes: u16,
    vlan_modes: std::collections::BTreeMap<u16, u16>,
}

impl Filters {
    /// What the firmware gives the main VSI: the port's own address, and no broadcasts.
    pub fn only(address: [u8; 6]) -> Self {
        Self { addresses: vec![(address, None)], ..Self::default() }
    }

    #[inline]
    pub fn accept(&self, frame: &Frame<'_>) -> bool {
        let mode = DEFAULT_VSI
            | match frame.cast() {
                Cast::Unicast => UNICAST,
                Cast::Multicast => MULTICAST,
                Cast::Broadcast => BROADCAST,
            };
        if self.modes & mode != 0 {
            return true;
        }
        let (destination, vlan) = (frame.destination(), frame.vlan.unwrap_or(0) & VLAN_ID);
        let on_vlan =
            |only: Option<u16>| only.is_none_or(|only| only == vlan) || self.modes & ANY_VLAN != 0;
        self.addresses.iter().any(|&(address, only)| address == destination && on_vlan(only))
            || self.vlan_modes.get(&vlan).is_some_and(|modes| modes & mode != 0)
    }

    pub fn add(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        const IGNORE_VLAN: u8 = 1 << 2;
        const PERFECT_MATCH: u8 = 1;
        edit_list(core, command, IGNORE_VLAN, |filter| {
            if !self.addresses.contains(&filter) {
                if self.addresses.len() == MAX_FILTERS {
                    return Err(Code::ENOSPC);
                }
                self.addresses.push(filter);
            }
            Ok(PERFECT_MATCH)
        })
    }

    pub fn remove(&mut self, core: &mut Core, command: &mut Command) -> Answer {
        const IGNORE_VLAN: u8 = 1 << 3;
        edit_list(core, command, IGNORE_VLAN, |filter| {
            let index = self.addresses.iter().position(|&held| held == filter);
            self.addresses.swap_remove(index.ok_or(Code::ENOENT)?);
            Ok(0)
        })
    }

    pub fn set_promiscuous(&mut self, command: &Command) -> Answer {
        const ONE_VLAN: u16 = 1 << 15;
        let [wanted, changed, vlan] = [0, 2, 6].map(|at| command.parameters.u16_at(at));
        let modes = match vlan & ONE_VLAN {
            0 => &mut self.modes,
            _ => self.vlan_modes.entry(vlan & VLAN_ID).or_default(),
        };
        *modes = *modes & !changed | wanted & changed;
        Ok(())
    }
}

/// Applies `edit` to each filter in the command's list, and writes the outcomes back.
fn edit_list(
    core: &mut Core,
    command: &mut Command,
    ignore_vlan: u8,
    mut edit: impl FnMut(Filter) -> Result<u8, Code>,
) -> Answer {
    const PERFECT_OR_HASH: u8 = 0b11;
    let count = usize::from(command.parameters.u16_at(0));
    let mut list = command.read_buffer(core, count * ELEMENT_LEN)?;
    let mut answer = Ok(());
    for element in list.chunks_exact_mut(ELEMENT_LEN).take(count) {
        if element[8] & PERFECT_OR_HASH == 0 {
            return Err(command.malformed(core, "a filter is neither perfect nor hashed"));
        }
        let vlan = (element[8] & ignore_vlan == 0).then(|| element.u16_at(6) & VLAN_ID);
        let outcome = edit((std::array::from_fn(|index| element[index]), vlan));
        element[OUTCOME_AT] = outcome.unwrap_or(FAILED);
        answer = answer.and(outcome.map(drop));
    }
    command.write_buffer(core, &list).and(answer)
}
