//! Misbehaviour on request.

use atfn_emu::Fault;

use crate::driver::*;
use crate::frames::sized;

#[test]
fn each_fault_of_a_frame_strikes_once() {
    let mut driver = Driver::new();
    let good = driver.receive(&sized(60)).unwrap().status;
    let faults = [
        (Fault::ImpossibleLength, good | 0xFFFF << 32),
        (Fault::ZeroLength, good & !(0xFFFF << 32)),
        (Fault::MissingEndOfPacket, good & !2),
        (Fault::ErrorBits, good | 1 << 29),
    ];
    faults.iter().for_each(|&(fault, _)| driver.nic.inject_fault(fault));
    for status in faults.map(|(_, status)| status).into_iter().chain([good]) {
        assert_eq!(driver.receive(&sized(60)).unwrap().status, status);
    }
}

#[test]
fn a_reset_frees_a_stuck_transmit_head() {
    let mut driver = Driver::new();
    driver.nic.inject_fault(Fault::StuckTransmit);
    assert!(driver.send(&sized(60), REPORT).is_empty());
    driver.nic.write32(CTRL, 4);
    driver.nic.write32(CTRL, RESET);
    driver.nic.skip(10 * MILLISECOND);
    driver.nic.write32(DMATXCTL, 1);
    driver.start_tx(0);
    driver.ring(TX, 1);
    assert_eq!(driver.nic.transmit_now(), 1);
}

#[test]
fn a_reset_that_does_not_finish() {
    let driver = Driver::attach(builder());
    driver.nic.inject_fault(Fault::EndlessReset);
    driver.nic.write32(CTRL, RESET);
    driver.nic.skip(60_000 * MILLISECOND);
    assert_eq!([CTRL, RDRXCTL].map(|at| driver.nic.read32(at)), [RESET, 0]);
    driver.nic.clear_faults();
    driver.nic.skip(10 * MILLISECOND);
    assert_eq!([CTRL, RDRXCTL].map(|at| driver.nic.read32(at)), [0, 8]);
}

#[test]
fn a_vanished_card_reads_all_ones_and_does_nothing() {
    let (mut driver, mut vendor) = (Driver::new(), [0; 2]);
    driver.nic.inject_fault(Fault::Vanish);
    driver.nic.read_config(0, &mut vendor);
    driver.nic.write32(FCTRL, 0);
    assert_eq!((driver.nic.read64(LINKS), vendor), (!0, [0xFF; 2]));
    assert!(driver.receive(&sized(60)).is_none());
    assert!(driver.send(&sized(60), 0).is_empty());
    driver.nic.clear_faults();
    assert_eq!(driver.nic.read32(FCTRL), 0x700);
}
