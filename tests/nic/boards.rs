//! What only the 82599 leaves to its driver: media, the EEPROM and the firmware's semaphores.

use ixy_nf::emu::{Chip, Module};
use ixy_nf::{ErrorKind, PortConfig};

use crate::rig::{Card, Rig, assert_fails, model, plain_model};

const CTRL: u32 = 0x00;
const STATUS: u32 = 0x08;
const ESDP: u32 = 0x20;
const LASER_OFF: u32 = 1 << 3;
const EICS: u32 = 0x808;
const AUTOC: u32 = 0x42a0;
const LINKS: u32 = 0x42a4;
const LINK_UP: u64 = 1 << 30;
const MMNGC: u32 = 0x42d0;
const EERD: u32 = 0x1_0014;
const SWSM: u32 = 0x1_0140;
const GSSR: u32 = 0x1_0160;
const CORECTL: u32 = 0x1_4f00;

#[test]
fn every_medium_gets_a_link_on_both_ports() {
    let boards = [
        (0x10fb, Module::Fibre, "10 Gbit/s module"),
        (0x10fb, Module::DirectAttach, "passive direct-attach cable"),
        (0x151c, Module::Absent, "10GBASE-T"),
        (0x10f8, Module::Absent, "backplane"),
    ];
    for (id, module, words) in boards {
        for function in [0, 1] {
            let model = plain_model(Chip::I82599).device_id(id).module(module).function(function);
            let mut rig = Card::new(model).open(&PortConfig::default());
            assert!(rig.control.describe().contains(words), "{}", rig.control.describe());
            assert!(rig.control.link().unwrap().up, "{words}");
            rig.assert_works();
        }
    }
}

#[test]
fn an_empty_cage_is_no_error() {
    let rig = Card::new(model(Chip::I82599).module(Module::Absent)).open(&PortConfig::default());
    assert!(!rig.control.link().unwrap().up);
    assert!(rig.control.describe().ends_with("no module found"));
    rig.control.check().unwrap();
}

#[test]
fn the_laser_shines_only_while_the_port_runs() {
    let rig = Rig::new(Chip::I82599);
    assert_eq!(rig.model().read32(ESDP) & LASER_OFF, 0);
    rig.control.stop().unwrap();
    assert_eq!(rig.model().read32(ESDP) & LASER_OFF, LASER_OFF);
}

#[test]
fn a_corrupt_eeprom_is_refused() {
    // One bit of word 0x20, whose address the register still shows.
    let card = Card::new(model(Chip::I82599)).tamper(|offset, value| {
        value ^ u64::from(offset == EERD && value >> 2 & 0x3fff == 0x20) << 16
    });
    card.assert_refuses(&PortConfig::default(), ErrorKind::DeviceFault, "wrong checksum");
}

#[test]
fn semaphores_that_a_killed_process_held_are_taken_over() {
    let card = Card::new(model(Chip::I82599));
    let nic = card.nic.model();
    nic.read32(SWSM);
    nic.write32(SWSM, 3);
    nic.write32(GSSR, 0xa);
    let mut rig = card.open(&PortConfig::default());
    rig.assert_works();
    assert_eq!(rig.model().read32(GSSR), 0);
}

#[test]
fn firmware_that_keeps_its_semaphore_times_out() {
    let card = Card::new(model(Chip::I82599));
    let card = card.tamper(|offset, value| if offset == SWSM { value & !2 } else { value });
    card.assert_refuses(&PortConfig::default(), ErrorKind::TimedOut, "semaphore");
}

/// A port on a chip that always shows one bit as set.
fn with_stuck_bit(register: u32, bit: u32) -> Rig {
    let card = Card::new(plain_model(Chip::I82599).trace());
    let card = card.tamper(move |offset, value| value | u64::from(offset == register) << bit);
    card.open(&PortConfig::default())
}

/// The values written to a register since the last call.
fn writes(rig: &Rig, register: u32) -> Vec<u32> {
    let trace = rig.model().take_trace().into_iter();
    trace.filter(|write| write.offset == register).map(|write| write.value).collect()
}

#[test]
fn a_module_that_is_plugged_in_is_set_up() {
    let rig = with_stuck_bit(EICS, 26);
    let settings = writes(&rig, CORECTL);
    assert!(!settings.is_empty());
    rig.control.check().unwrap();
    assert_eq!(writes(&rig, CORECTL), settings);
}

#[test]
fn the_management_firmware_can_forbid_touching_the_link() {
    let rig = with_stuck_bit(MMNGC, 0);
    rig.control.stop().unwrap();
    assert!(writes(&rig, AUTOC).is_empty());
    assert_eq!(rig.model().read32(ESDP) & LASER_OFF, 0);
}

#[test]
fn dma_that_does_not_finish_gets_two_resets() {
    const RESETS: u32 = 1 << 3 | 1 << 26;
    let mut rig = with_stuck_bit(STATUS, 19);
    assert_eq!(writes(&rig, CTRL).iter().filter(|&value| value & RESETS != 0).count(), 2);
    rig.assert_works();
    assert_fails(rig.control.stop(), ErrorKind::DeviceFault, "does not finish its DMA");
    rig.reset();
    rig.assert_works();
}

#[test]
fn the_link_mode_of_a_killed_loopback_run_is_undone() {
    const FORCED_WITHOUT_NEGOTIATION: u32 = 1 | 1 << 13;
    const LINK_MODE: u32 = 7 << 13;
    let card = Card::new(plain_model(Chip::I82599).device_id(0x10f8).module(Module::Absent))
        .tamper(|offset, value| if offset == LINKS { value | LINK_UP } else { value });
    let from_eeprom = card.nic.model().read32(AUTOC) & LINK_MODE;
    assert_ne!(from_eeprom, FORCED_WITHOUT_NEGOTIATION & LINK_MODE);
    card.nic.model().write32(AUTOC, FORCED_WITHOUT_NEGOTIATION);
    let rig = card.open(&PortConfig::default());
    assert_eq!(rig.model().read32(AUTOC) & LINK_MODE, from_eeprom);
}
