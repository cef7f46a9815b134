//! What only the X710 has: firmware, and siblings on the same card.

use std::io::Write;
use std::sync::{Arc, Mutex};

use ixy_nf::emu::{Chip, Fault};
use ixy_nf::{ErrorKind, MacAddress, PortConfig};

use crate::frames::{addressed, flows, numbered, plain};
use crate::rig::{Card, Rig, assert_fails, config, look_after, model, plain_model};

const EINVAL: u16 = 14;

fn card_with(fault: Fault) -> Card {
    let card = Card::new(model(Chip::X710));
    card.nic.model().inject_fault(fault);
    card
}

fn assert_recovers(card: Card) {
    card.nic.model().clear_faults();
    card.open(&PortConfig::default()).assert_works();
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Opens a port that has to work, and returns the warnings.
fn warnings(card: Card) -> String {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let subscriber = subscriber.with_writer(move || writer.clone()).finish();
    tracing::subscriber::with_default(subscriber, || {
        let mut rig = card.open(&config(|config| config.rx_queues = 2));
        rig.assert_works();
        rig.receive(&flows(50));
        assert!(rig.counters().rx_queue_packets[1] > 0);
    });
    String::from_utf8(log.0.lock().unwrap().clone()).unwrap()
}

#[test]
fn firmware_that_never_answers_times_out() {
    let card = card_with(Fault::FirmwareSilent);
    card.assert_refuses(&PortConfig::default(), ErrorKind::TimedOut, "0x0001 (get version)");
    assert_recovers(card);
}

#[test]
fn firmware_that_falls_silent_leaves_the_traffic_alone() {
    let mut rig = Rig::new(Chip::X710);
    rig.control.check().unwrap();
    rig.model().inject_fault(Fault::FirmwareSilent);
    look_after(&rig.card.nic, &rig.control);
    rig.assert_works();
    assert!(rig.control.link().unwrap().up && rig.counters().device_warnings > 0);
    let result = rig.control.set_promiscuous(false);
    assert_fails(result, ErrorKind::TimedOut, "(API 1.15) to answer command 0x0607");
    rig.model().clear_faults();
    rig.control.set_promiscuous(false).unwrap();
    assert_eq!(rig.counters().recoveries, 0);
}

#[test]
fn filters_that_were_refused_at_the_start_are_tried_again() {
    let card = card_with(Fault::FirmwareError { opcode: 0x250, code: EINVAL });
    let mut rig = card.open(&config(|config| config.promiscuous = false));
    let frames = [plain(60), addressed([2; 6], 0, 60)];
    assert_eq!(rig.receive(&frames), frames, "promiscuous, for want of a filter");
    rig.model().clear_faults();
    look_after(&rig.card.nic, &rig.control);
    assert_eq!(rig.receive(&frames), frames[..1]);
}

#[test]
fn a_refused_command_is_named_with_the_firmware_version() {
    for opcode in [0x0a, 0x107, 0x200, 0x211, 0x212] {
        let card = card_with(Fault::FirmwareError { opcode, code: EINVAL });
        let words = format!("(API 1.15) refused command {opcode:#06x}");
        card.assert_refuses(&PortConfig::default(), ErrorKind::DeviceFault, &words);
        assert_recovers(card);
    }
}

#[test]
fn firmware_that_stays_busy_is_given_up_on() {
    let card = card_with(Fault::FirmwareError { opcode: 0x211, code: 12 });
    card.assert_refuses(&PortConfig::default(), ErrorKind::DeviceFault, "EBUSY");
    assert_recovers(card);
}

/// One test, because `tracing` caches across threads whether a message has a reader.
#[test]
fn what_the_port_can_do_without_is_a_warning() {
    assert_eq!(warnings(Card::new(plain_model(Chip::X710))), "");
    let cases = [
        (Fault::FirmwareApi { major: 1, minor: 2 }, "(API 1.2) is older"),
        (Fault::FirmwareApi { major: 1, minor: 5 }, "too old to stop its LLDP agent"),
        (Fault::FirmwareApi { major: 1, minor: 16 }, "(API 1.16) is newer"),
        (Fault::FirmwareError { opcode: 0x002, code: EINVAL }, "0x0002"),
        (Fault::FirmwareError { opcode: 0x613, code: EINVAL }, "0x0613"),
        (Fault::FirmwareError { opcode: 0xa05, code: EINVAL }, "LLDP agent goes on"),
    ];
    for (fault, words) in cases {
        let warnings = warnings(card_with(fault));
        assert!(warnings.contains(words), "{fault:?}: {warnings}");
    }
    for opcode in [0x110, 0x203, 0x206, 0x207, 0x250, 0x254, 0x303, 0x600, 0x607] {
        let warnings = warnings(card_with(Fault::FirmwareError { opcode, code: EINVAL }));
        assert!(warnings.contains(&format!("{opcode:#06x}")), "{opcode:#x}: {warnings}");
    }
}

#[test]
fn another_major_api_is_refused() {
    for major in [0, 2] {
        let card = card_with(Fault::FirmwareApi { major, minor: 9 });
        let words = format!("(API {major}.9) is not supported");
        card.assert_refuses(&PortConfig::default(), ErrorKind::Unsupported, &words);
        assert_recovers(card);
    }
}

#[test]
fn old_firmware_has_its_own_loopback_mode() {
    let card = card_with(Fault::FirmwareApi { major: 1, minor: 5 });
    let mut rig = card.open(&config(|config| config.loopback = true));
    assert!(rig.transmit(0, &flows(10)).is_empty());
    assert_eq!(rig.receive(&[]), flows(10));
}

#[test]
fn a_card_without_filters_left_says_so() {
    let mut rig = Rig::new(Chip::X710);
    rig.model().inject_fault(Fault::FirmwareError { opcode: 0x250, code: 16 });
    let result = rig.control.add_address(MacAddress([2; 6]));
    assert_fails(result, ErrorKind::Exhausted, "no filter left for 02:02:02:02:02:02");
    rig.assert_works();
}

#[test]
fn lldp_frames_reach_the_application() {
    let mut frame = numbered(1, 60).remove(0);
    frame[..6].copy_from_slice(&[0x01, 0x80, 0xc2, 0, 0, 0x0e]);
    frame[12..14].copy_from_slice(&[0x88, 0xcc]);
    let frames = [frame];
    assert_eq!(Rig::new(Chip::X710).receive(&frames), frames);
}

#[test]
fn a_siblings_malicious_driver_event_is_left_to_it() {
    let mut rig = card_with(Fault::SiblingMaliciousEvent).open(&PortConfig::default());
    rig.assert_works();
    let registers = rig.control.registers();
    assert!(registers.iter().any(|(name, value)| name == "GL_MDET_TX" && value >> 31 == 1));
}

#[test]
fn firmware_in_recovery_mode_is_reported() {
    const GL_FWSTS: u32 = 0x8_3048;
    let card = Card::new(model(Chip::X710));
    let card = card.tamper(|offset, value| if offset == GL_FWSTS { 0x30 << 16 } else { value });
    card.assert_refuses(&PortConfig::default(), ErrorKind::DeviceFault, "recovery mode");
}

#[test]
fn the_admin_queue_is_switched_off_before_its_head_is_moved() {
    const ATQLEN: u32 = 0x8_0200;
    const ATQH: u32 = 0x8_0300;
    let rig = Card::new(model(Chip::X710).trace()).open(&PortConfig::default());
    let mut trace = rig.model().take_trace().into_iter();
    let first = trace.find(|write| matches!(write.offset, ATQLEN | ATQH)).unwrap();
    assert_eq!((first.offset, first.value), (ATQLEN, 0));
}
