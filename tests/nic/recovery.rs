//! Where Linux's driver would reset the chip, the port does so by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ixy_nf::emu::{Chip, Fault};
use ixy_nf::{Error, ErrorKind, PortConfig};

use crate::frames::numbered;
use crate::rig::{Card, NAME, Rig, TICK, assert_fails, model, plain_model, rx_drops};
use crate::tampered::{Tamper, Tampered};

const PFINT_ICR0: u32 = 0x3_8780;
const EICS: u32 = 0x808;

on_both_chips!(
    a_stuck_transmit_queue_is_reset_and_its_frames_are_counted,
    a_queue_that_sticks_again_and_again_fails_the_port,
    a_recovery_does_not_undo_stop_receiving,
    a_notice_from_the_kernel_ends_the_port_and_its_dma,
);

/// Sticks 50 frames in the ring, and lets the watchdog's time run out.
fn jam(rig: &mut Rig, fault: Fault) -> ixy_nf::Result<()> {
    rig.model().inject_fault(fault);
    assert!(rig.transmit(0, &numbered(50, 60)).is_empty());
    for _ in 0..5 {
        rig.control.check()?;
        rig.advance(Duration::from_secs(1));
    }
    rig.control.check()
}

fn a_stuck_transmit_queue_is_reset_and_its_frames_are_counted(chip: Chip) {
    let mut rig = Rig::new(chip);
    rig.transmit(0, &numbered(10, 60));
    jam(&mut rig, Fault::StuckTransmit).unwrap();
    let counters = rig.counters();
    assert_eq!((counters.tx_packets, counters.tx_dropped.get("tx_stopped")), (10, 50));
    assert_eq!(counters.recoveries, 1);
    rig.wait_for_link();
    rig.assert_works();
}

fn a_queue_that_sticks_again_and_again_fails_the_port(chip: Chip) {
    let mut rig = Rig::new(chip);
    for _ in 0..3 {
        jam(&mut rig, Fault::StuckTransmit).unwrap();
        rig.wait_for_link();
    }
    let words = "transmit queue 0 has sent nothing";
    assert_fails(jam(&mut rig, Fault::StuckTransmit), ErrorKind::DeviceFault, words);
    assert_fails(rig.tx[0].send(&mut rig.batch), ErrorKind::DeviceFault, "3 resets");
    rig.reset();
    assert_eq!(rig.counters().tx_dropped.get("tx_stopped"), 200);
    rig.assert_works();
}

fn a_recovery_does_not_undo_stop_receiving(chip: Chip) {
    let mut rig = Rig::new(chip);
    rig.control.stop_receiving().unwrap();
    jam(&mut rig, Fault::StuckTransmit).unwrap();
    rig.wait_for_link();
    assert_eq!((rig.counters().recoveries, rig.receive(&numbered(5, 60)).len()), (1, 0));
    rig.reset();
    assert_eq!(rig.receive(&[]).len(), 5);
}

#[test]
fn a_malicious_driver_event_is_a_warning_until_its_queue_stands_still() {
    let mut rig = Card::new(model(Chip::X710).function(2)).open(&PortConfig::default());
    jam(&mut rig, Fault::MaliciousTransmit).unwrap();
    let counters = rig.counters();
    assert!(counters.device_warnings > 0);
    assert_eq!((counters.recoveries, counters.tx_dropped.total()), (1, 50));
    rig.wait_for_link();
    rig.assert_works();
}

#[test]
fn a_siblings_reset_of_the_whole_card_is_got_over() {
    let mut rig = Rig::new(Chip::X710);
    rig.model().inject_fault(Fault::CardReset);
    rig.advance(Duration::from_secs(1));
    rig.control.check().unwrap();
    assert_eq!(rig.counters().recoveries, 1);
    rig.wait_for_link();
    rig.assert_works();
}

#[test]
fn only_the_causes_that_linux_resets_for_lead_to_a_reset() {
    // A memory error, a failed PCI transaction and a context that could not be read.
    let causes = [
        (Chip::I82599, EICS, 28, 1),
        (Chip::X710, PFINT_ICR0, 16, 1),
        (Chip::X710, PFINT_ICR0, 21, 1),
        (Chip::X710, PFINT_ICR0, 26, 0),
    ];
    for (chip, register, bit, recoveries) in causes {
        let is_raised = Arc::new(AtomicBool::new(false));
        let raised = is_raised.clone();
        let card = Card::new(plain_model(chip)).tamper(move |offset, value| {
            value | u64::from(offset == register && raised.swap(false, SeqCst)) << bit
        });
        let mut rig = card.open(&PortConfig::default());
        is_raised.store(true, SeqCst);
        rig.control.check().unwrap();
        let counters = rig.counters();
        assert_eq!((counters.recoveries, counters.device_warnings), (recoveries, 1 - recoveries));
        rig.wait_for_link();
        rig.assert_works();
    }
}

#[test]
fn a_recovery_that_fails_fails_the_port() {
    let mut rig = Rig::new(Chip::I82599);
    rig.model().inject_fault(Fault::EndlessReset);
    assert_fails(jam(&mut rig, Fault::StuckTransmit), ErrorKind::TimedOut, "reset to end");
}

struct PcieError(Arc<AtomicBool>);

impl Tamper for PcieError {
    fn read(&self, _: u32, value: u64) -> u64 {
        value
    }

    fn notice(&self) -> ixy_nf::Result<()> {
        let error = Error::new(ErrorKind::DeviceFault, NAME, "a PCIe error").with_remedy("reset");
        if self.0.swap(false, SeqCst) { Err(error) } else { Ok(()) }
    }
}

fn a_notice_from_the_kernel_ends_the_port_and_its_dma(chip: Chip) {
    let (mut card, has_failed) = (Card::new(model(chip)), Arc::new(AtomicBool::new(false)));
    card.device = Arc::new(Tampered(card.device.clone(), PcieError(has_failed.clone())));
    let mut rig = card.open(&PortConfig::default());
    rig.inject(&numbered(8, 60));
    rig.advance(TICK);
    has_failed.store(true, SeqCst);
    assert_fails(rig.control.check(), ErrorKind::DeviceFault, "PCIe");
    assert_fails(rig.rx[0].recv(&mut rig.batch), ErrorKind::DeviceFault, "PCIe");
    assert_fails(rig.tx[0].send(&mut rig.batch), ErrorKind::DeviceFault, "PCIe");
    rig.inject(&numbered(1, 60));
    rig.advance(TICK);
    assert_eq!(rig.model().stats().rx_packets, 8);
    assert_eq!(
        (rx_drops(&rig.counters()), rig.counters().recoveries),
        (vec![("rx_stopped", 8)], 0)
    );
    rig.reset();
    assert_eq!(rig.receive(&[]).len(), 1);
    rig.assert_works();
}
