//! MSI-X: masks, auto-masking, moderation and link changes.

use std::os::fd::OwnedFd;
use std::time::Duration;

use crate::driver::*;
use crate::frames::sized;

const EICR: u32 = 0x800;
const EIMS: u32 = 0x880;
const GPIE: u32 = 0x898;
const LINK_CHANGE: u32 = 1 << 20;

/// Vector 0 is for the link, 1 for receiving and 2 for transmitting; all are masked.
fn connect(driver: &Driver) -> Vec<OwnedFd> {
    driver.nic.write32(GPIE, 1 << 4);
    driver.nic.write32(0x900, 0x8281);
    driver.nic.write32(0xA00, 0x8000);
    driver.nic.write32(0x810, 0xFFFF); // EIAC
    driver.nic.read32(EICR);
    driver.nic.interrupts(3).unwrap()
}

fn messages(eventfd: &OwnedFd) -> u64 {
    let mut count = [0; 8];
    nix::unistd::read(eventfd, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
}

#[test]
fn a_cause_waits_behind_its_mask_and_can_mask_itself() {
    let mut driver = Driver::new();
    let vectors = connect(&driver);
    driver.set_bits(GPIE, 1 << 30);
    driver.nic.write32(0xAD0, !0); // EIAM
    for _ in 0..2 {
        driver.receive(&sized(60)).unwrap();
        assert_eq!(messages(&vectors[1]), 0);
        driver.nic.write32(EIMS, 1 << 1);
        assert_eq!((messages(&vectors[1]), driver.nic.read32(EIMS)), (1, 0));
    }
}

#[test]
fn moderation_keeps_messages_apart_and_loses_none() {
    let mut driver = Driver::new();
    let vectors = connect(&driver);
    driver.nic.write32(0x824, 50 << 3);
    driver.nic.write32(EIMS, 1 << 1);
    (0..5).for_each(|_| drop(driver.receive(&sized(60))));
    assert_eq!(messages(&vectors[1]), 1);
    assert_eq!(driver.nic.next_deadline(), Some(Duration::from_nanos(102_400)));
    driver.wait(Duration::from_micros(102));
    assert_eq!(messages(&vectors[1]), 0);
    driver.wait(Duration::from_micros(1));
    assert_eq!((messages(&vectors[1]), driver.nic.next_deadline()), (1, None));
}

#[test]
fn a_vectors_timer_writes_back_what_a_threshold_holds() {
    let mut driver = Driver::prepared(builder());
    driver.start_tx(8 << 16);
    let vectors = connect(&driver);
    driver.nic.write32(0x828, 50 << 3);
    driver.nic.write32(EIMS, 1 << 2);
    (0..2).for_each(|_| drop(driver.send(&sized(60), REPORT)));
    assert_eq!((driver.is_sent(0), driver.is_sent(1)), (true, false));
    driver.wait(driver.nic.next_deadline().unwrap());
    assert_eq!((driver.is_sent(1), messages(&vectors[2])), (true, 2));
}

#[test]
fn link_changes_are_reported() {
    let driver = Driver::new();
    let vectors = connect(&driver);
    driver.nic.write32(EIMS, LINK_CHANGE);
    for up in [false, true] {
        driver.nic.set_link(up);
        assert_eq!(driver.nic.read32(LINKS) >> 30 & 1, up.into());
        assert_eq!((messages(&vectors[0]), driver.nic.read32(EICR)), (1, LINK_CHANGE));
    }
    assert!(driver.nic.interrupts(65).is_err());
}
