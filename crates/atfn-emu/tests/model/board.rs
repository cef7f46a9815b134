//! Configuration space, resets, the EEPROM, the SFP+ link and the second front end.

use std::sync::atomic::Ordering::{Acquire, Release};

use atfn_emu::{Chip, Module, Nic};

use crate::driver::*;

fn eeprom(nic: &Nic, address: u16) -> u16 {
    nic.write32(0x10014, u32::from(address) << 2 | 1);
    (nic.read32(0x10014) >> 16) as u16
}

fn has_link(nic: &Nic) -> bool {
    nic.skip(MILLISECOND);
    nic.read32(LINKS) & 1 << 30 != 0
}

/// Copies the EEPROM's sequence for a type of module to CORECTL.
fn set_up_module(nic: &Nic, kind: u16) {
    let list = eeprom(nic, 0x2B) + 1;
    let entry = (list..).step_by(2).find(|&at| eeprom(nic, at) == kind).unwrap();
    nic.write32(0x10140, 3);
    nic.write32(0x10160, 8);
    let words = (eeprom(nic, entry + 1) + 1..).map(|at| eeprom(nic, at));
    words.take_while(|&word| word != 0xFFFF).for_each(|word| nic.write32(0x14F00, word.into()));
}

#[test]
fn configuration_space_sizes_its_bar_and_resets_the_function() {
    let driver = Driver::new();
    let read = |offset| {
        let mut bytes = [0; 4];
        driver.nic.read_config(offset, &mut bytes);
        u32::from_le_bytes(bytes)
    };
    for offset in [0, 0x10, 0xFFFE] {
        driver.nic.write_config(offset, &[0xFF; 4]);
    }
    assert_eq!([0, 0x10, 0xFFE].map(read), [0x10F7_8086, 0xFFF8_0004, 0xFFFF_0000]);
    driver.nic.write_config(0xA8, &0xA810_u16.to_le_bytes());
    assert_eq!(driver.nic.read32(RX + CONTROL), 0);
}

#[test]
fn a_reset_takes_time_and_reloads_the_address() {
    let nic = builder().mac_address([2, 1, 2, 3, 4, 5]).build().unwrap();
    let state = || (nic.read32(CTRL), nic.read32(0x10010) >> 9 & 1, nic.read64(0x5400));
    nic.write32(CTRL, RESET);
    assert_eq!(state(), (RESET, 0, 0));
    nic.skip(MILLISECOND);
    assert_eq!(state(), (0, 0, 0));
    nic.skip(MILLISECOND);
    assert_eq!(state(), (0, 1, 0x8000_0504_0302_0102));
}

#[test]
fn an_sfp_link_needs_its_modules_sequence_and_its_laser() {
    const DIRECT_ATTACH: u16 = 3;
    const OPTICS: u16 = 5;
    let cases = [
        (Module::Fibre, OPTICS, true, true),
        (Module::Fibre, OPTICS, false, false),
        (Module::Fibre, DIRECT_ATTACH, true, false),
        (Module::DirectAttach, DIRECT_ATTACH, false, true),
        (Module::Absent, OPTICS, true, false),
    ];
    for (module, sequence, laser, up) in cases {
        let nic = Nic::builder(Chip::I82599).module(module).build().unwrap();
        if laser {
            nic.write32(0x20, nic.read32(0x20) & !8);
        }
        assert!(!has_link(&nic));
        set_up_module(&nic, sequence);
        assert_eq!((has_link(&nic), nic.violations()), (up, vec![]), "{module:?}");
    }
}

#[test]
fn stores_to_mapped_registers_are_found_and_traced() {
    let nic = builder().mapped_registers().trace().build().unwrap();
    let [ctrl, eerd] = [CTRL, 0x10014].map(|offset| &nic.registers()[offset as usize / 4]);
    ctrl.store(RESET, Release);
    nic.skip(10 * MILLISECOND);
    for _ in 0..2 {
        eerd.store(0x2B << 2 | 1, Release);
        nic.skip(MILLISECOND);
        assert_eq!((ctrl.load(Acquire), eerd.load(Acquire) & 3), (0, 2));
    }
    let trace: Vec<_> = nic.take_trace().iter().map(|write| (write.offset, write.value)).collect();
    assert_eq!(trace, [(CTRL, RESET), (0x10014, 0xAD), (0x10014, 0xAD)]);
}

#[test]
fn no_register_access_panics() {
    let mut random = fastrand::Rng::with_seed(2);
    let nic = Nic::builder(Chip::I82599).build().unwrap();
    for offset in (0..0x1_6000).step_by(4).rev() {
        for value in [!0, random.u32(..), 0] {
            nic.write32(offset, value);
            nic.skip(MILLISECOND / 10);
            nic.read32(offset);
        }
    }
    assert!(nic.stats().violations > 0);
}
