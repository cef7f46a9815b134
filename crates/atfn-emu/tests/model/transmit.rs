//! Descriptors, write-back and offloads.

use std::sync::atomic::Ordering::Acquire;

use etherparse::checksum::Sum16BitWords;

use crate::driver::*;
use crate::frames::*;

const CONTEXT: u64 = 2 << 20 | 1 << 29;
const CONTEXT_IPV4: u64 = 1 << 10;
const CONTEXT_TCP: u64 = 1 << 11;
const INSERT_VLAN: u64 = 1 << 30;
const SEGMENT: u64 = 1 << 31;
const IP_CHECKSUM: u64 = 1 << 40;
const TRANSPORT_CHECKSUM: u64 = 1 << 41;

#[test]
fn frames_leave_whole_and_short_ones_padded_with_zeros() {
    let mut driver = Driver::new();
    for len in (17..100).rev() {
        let mut frame = payload(len);
        let sent = driver.send(&frame, 0);
        frame.resize(len.max(60), 0);
        assert_eq!(sent, [frame]);
    }
}

#[test]
fn a_frame_waits_for_its_last_descriptor() {
    let (mut driver, frame) = (Driver::new(), sized(300));
    driver.push(&frame[..100], DATA | 300 << 46);
    assert!(!driver.step());
    driver.push(&frame[100..], DATA | END);
    assert_eq!(driver.nic.transmit_now(), 1);
    assert_eq!(driver.nic.take_transmitted(), [frame]);
}

#[test]
fn legacy_descriptors() {
    let mut driver = Driver::new();
    driver.push(&sized(60), END | REPORT | 1 << 25 | INSERT_VLAN | 9 << 48);
    driver.step();
    assert_eq!(driver.nic.take_transmitted(), [tagged(&sized(60), 9)]);
    assert!(driver.is_sent(0));
}

#[test]
fn only_descriptors_that_ask_are_written_back() {
    let mut driver = Driver::new();
    driver.send(&sized(60), 0);
    driver.send(&sized(60), REPORT);
    assert_eq!([0, 1].map(|slot| driver.is_sent(slot)), [false, true]);
}

#[test]
fn a_write_back_threshold_overrides_the_request() {
    let mut driver = Driver::prepared(builder());
    driver.start_tx(4 << 16);
    (0..3).for_each(|_| drop(driver.send(&sized(60), REPORT)));
    assert!(!driver.is_sent(0));
    driver.send(&sized(60), 0);
    assert!((0..4).all(|slot| driver.is_sent(slot)));
}

#[test]
fn head_write_back_replaces_the_descriptors() {
    let (mut driver, head) = (Driver::prepared(builder()), TX_RING + 0x1000);
    driver.nic.write64(TX + 0x38, head | 1);
    driver.start_tx(0);
    driver.send(&sized(60), 0);
    driver.send(&sized(60), REPORT);
    assert_eq!((driver.word(head).load(Acquire), driver.is_sent(1)), (2, false));
}

#[test]
fn nothing_moves_while_the_link_is_down() {
    let mut driver = Driver::new();
    driver.nic.set_link(false);
    assert!(driver.send(&sized(60), 0).is_empty());
    assert!(driver.receive(&sized(60)).is_none());
    driver.nic.set_link(true);
    driver.step();
    assert_eq!(driver.nic.take_transmitted().len(), 1);
    assert!(driver.take(0).is_some());
}

/// Leaves a frame's checksums as a network stack does for offloading, and queues its context.
/// Returns the bits for its data descriptor.
fn prepare(driver: &mut Driver, frame: &mut [u8], mss: u64) -> u64 {
    let is_v4 = frame[14] >> 4 == 4;
    let (ip_len, addresses, protocol) =
        if is_v4 { (20, 26..34, frame[23]) } else { (40, 22..54, frame[20]) };
    let len = if mss > 0 { 0 } else { (frame.len() - 14 - ip_len) as u16 };
    let sum = Sum16BitWords::new().add_slice(&frame[addresses]).add_2bytes([0, protocol]);
    let seed = !sum.add_2bytes(len.to_be_bytes()).ones_complement();
    let (field, transport) = if protocol == 6 { (16, CONTEXT_TCP) } else { (6, 0) };
    frame[14 + ip_len + field..][..2].copy_from_slice(&seed.to_ne_bytes());
    let (family, ip_checksum) = if is_v4 { (CONTEXT_IPV4, IP_CHECKSUM) } else { (0, 0) };
    if is_v4 {
        frame[24..26].fill(0);
    }
    let options = CONTEXT | family | transport | 20 << 40 | mss << 48;
    driver.push_descriptor([5 << 16 | 14 << 9 | ip_len as u64, options]);
    ip_checksum | TRANSPORT_CHECKSUM
}

#[test]
fn checksums_and_tags_are_inserted() {
    let mut driver = Driver::new();
    for ends in [V4, V6] {
        for finished in [udp(ends, &payload(33)), tcp(ends, 7, false, &payload(1001))] {
            let mut frame = finished.clone();
            let bits = prepare(&mut driver, &mut frame, 0);
            assert_eq!(driver.send(&frame, bits | INSERT_VLAN), [tagged(&finished, 5)]);
            assert_eq!(driver.send(&frame, bits), [finished], "the context is kept");
        }
    }
}

#[test]
fn segments_are_what_a_stack_would_have_sent() {
    let (mut driver, data, first) = (Driver::new(), payload(2500), u32::MAX - 1500);
    for ends in [V4, V6] {
        let mut frame = tcp(ends, first, true, &data);
        let bits = prepare(&mut driver, &mut frame, 1000);
        driver.push(&frame, DATA | END | SEGMENT | bits | 2500 << 46);
        driver.step();
        let expected = data.chunks(1000).zip(0..).map(|(piece, index)| {
            let mut segment = tcp(ends, first.wrapping_add(1000 * index), index == 2, piece);
            if let Ok((mut header, _)) = etherparse::Ipv4Header::from_slice(&segment[14..]) {
                header.identification = index as u16;
                header.write(&mut &mut segment[14..]).unwrap();
            }
            segment
        });
        assert_eq!(driver.nic.take_transmitted(), expected.collect::<Vec<_>>());
    }
    assert_eq!(driver.nic.read32(0x4080), 6, "GPTC counts segments");
}
