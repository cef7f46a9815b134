//! Promiscuous mode and address filters.

use ixy_nf::emu::Chip;
use ixy_nf::{ErrorKind, MacAddress};

use crate::frames::{OWN_ADDRESS, VLAN, addressed, tagged};
use crate::rig::{Rig, assert_fails};

on_both_chips!(
    promiscuous_mode_can_be_switched,
    addresses_can_be_added_and_removed,
    a_full_filter_table_refuses_more,
    filters_outlast_a_reset,
);

const BROADCAST: [u8; 6] = [0xff; 6];
const UNICAST: [u8; 6] = [0x02, 0, 0, 0, 0, 0x42];
const MULTICAST: [u8; 6] = [0x01, 0x00, 0x5e, 0, 0, 0x42];
/// Has the same bits as `MULTICAST` in a hash table of addresses.
const SIMILAR_MULTICAST: [u8; 6] = [0x33, 0x33, 0, 0, 0, 0x42];
const ALL: [[u8; 6]; 5] = [OWN_ADDRESS, BROADCAST, UNICAST, MULTICAST, SIMILAR_MULTICAST];

/// Those of `addresses` that get in. A VLAN tag makes no difference, and the rest are counted.
#[track_caller]
fn accepted(rig: &mut Rig, addresses: &[[u8; 6]]) -> Vec<[u8; 6]> {
    let before = rig.counters().rx_dropped.get("rx_filtered");
    let bare: Vec<_> = addresses.iter().map(|&address| addressed(address, 0, 60)).collect();
    let in_vlan: Vec<_> = bare.iter().map(|frame| tagged(frame, VLAN, 3)).collect();
    let [bare, in_vlan] = [bare, in_vlan].map(|frames| -> Vec<[u8; 6]> {
        rig.receive(&frames).iter().map(|frame| frame[..6].try_into().unwrap()).collect()
    });
    assert_eq!(bare, in_vlan);
    let filtered = rig.counters().rx_dropped.get("rx_filtered") - before;
    assert_eq!(filtered as usize, 2 * (addresses.len() - bare.len()));
    bare
}

fn promiscuous_mode_can_be_switched(chip: Chip) {
    let mut rig = Rig::new(chip);
    assert_eq!(accepted(&mut rig, &ALL), ALL);
    rig.control.set_promiscuous(false).unwrap();
    assert_eq!(accepted(&mut rig, &ALL), [OWN_ADDRESS, BROADCAST]);
    rig.control.set_promiscuous(true).unwrap();
    assert_eq!(accepted(&mut rig, &ALL), ALL);
}

fn addresses_can_be_added_and_removed(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.promiscuous = false);
    for address in [UNICAST, MULTICAST, UNICAST, OWN_ADDRESS] {
        rig.control.add_address(MacAddress(address)).unwrap();
    }
    assert_eq!(accepted(&mut rig, &ALL), ALL[..4]);
    for address in [UNICAST, OWN_ADDRESS, SIMILAR_MULTICAST] {
        rig.control.remove_address(MacAddress(address)).unwrap();
    }
    assert_eq!(accepted(&mut rig, &ALL), [OWN_ADDRESS, BROADCAST, MULTICAST]);
}

fn a_full_filter_table_refuses_more(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.promiscuous = false);
    let addresses: Vec<_> = (0..128).map(|index| [0x02, 1, 2, 3, 4, index]).collect();
    for &address in &addresses[..127] {
        rig.control.add_address(MacAddress(address)).unwrap();
    }
    let last = MacAddress(addresses[127]);
    assert_fails(rig.control.add_address(last), ErrorKind::Exhausted, "at most 127");
    assert_eq!(accepted(&mut rig, &addresses), addresses[..127]);
    rig.control.remove_address(MacAddress(addresses[0])).unwrap();
    rig.control.add_address(last).unwrap();
    assert_eq!(accepted(&mut rig, &addresses), addresses[1..]);
}

fn filters_outlast_a_reset(chip: Chip) {
    let mut rig = Rig::new(chip);
    rig.control.set_promiscuous(false).unwrap();
    rig.control.add_address(MacAddress(MULTICAST)).unwrap();
    rig.reset();
    assert_eq!(accepted(&mut rig, &ALL), [OWN_ADDRESS, BROADCAST, MULTICAST]);
}
