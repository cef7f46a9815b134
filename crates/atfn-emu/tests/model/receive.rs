//! Filters, descriptors, checksum status, RSS and counters.

use atfn_emu::DropCause;

use crate::driver::*;
use crate::frames::*;

const GPRC: u32 = 0x4074;
const MPC: u32 = 0x3FA0;
const QPRC: u32 = 0x1030;
const QPRDC: u32 = 0x1430;

#[test]
fn frames_arrive_whole_around_the_ring_and_short_ones_padded() {
    let mut driver = Driver::new();
    for len in 42..42 + 3 * SLOTS as usize {
        let mut frame = sized(len);
        let received = driver.receive(&frame).unwrap();
        frame.resize(len.max(60), 0);
        assert_eq!((received.bytes, received.status & 3), (frame, 3));
    }
}

#[test]
fn the_slot_at_the_tail_is_not_the_chips() {
    let mut driver = Driver::new();
    (0..SLOTS).for_each(|_| driver.nic.inject(&sized(60)));
    driver.step();
    assert_eq!(driver.nic.read32(RX + HEAD), SLOTS - 1);
    assert!(!driver.step());
    driver.take(0).unwrap();
    assert!(driver.step());
    assert_eq!(driver.nic.stats().rx_packets, SLOTS.into());
}

#[test]
fn oversize_frames_are_counted_and_a_tag_comes_on_top() {
    let mut driver = Driver::new();
    assert!(driver.receive(&sized(1514)).is_some());
    assert!(driver.receive(&tagged(&sized(1514), 5)).is_some());
    assert!(driver.receive(&sized(1515)).is_none());
    assert!(driver.receive(&vec![2; 200_000]).is_none());
    assert_eq!(driver.nic.stats().drops().collect::<Vec<_>>(), [(DropCause::Oversize, 2)]);
    assert_eq!(driver.nic.read32(0x40AC), 2);
}

#[test]
fn a_jumbo_frame_spans_buffers() {
    let mut driver = Driver::new();
    driver.set_bits(HLREG0, 4);
    driver.nic.write32(0x4268, 9018 << 16);
    driver.nic.inject(&sized(9014));
    driver.step();
    let parts: Vec<_> = std::iter::from_fn(|| driver.take(0)).collect();
    assert_eq!(parts.iter().map(|part| part.status & 2).collect::<Vec<_>>(), [0, 0, 0, 0, 2]);
    assert_eq!(parts.into_iter().flat_map(|part| part.bytes).collect::<Vec<_>>(), sized(9014));
}

#[test]
fn tags_are_stripped_and_the_crc_kept_on_request() {
    let mut driver = Driver::new();
    driver.set_bits(RX + CONTROL, 1 << 30);
    let received = driver.receive(&tagged(&sized(80), 0x2005)).unwrap();
    assert_eq!(
        (received.bytes, received.status >> 48, received.status & 8),
        (sized(80), 0x2005, 8)
    );

    driver.nic.write32(HLREG0, 1);
    let with_crc = driver.receive(&sized(80)).unwrap().bytes;
    assert_eq!((with_crc.len(), crc32fast::hash(&with_crc)), (84, 0x2144_DF1C));
}

#[test]
fn address_and_vlan_filters() {
    let mut driver = Driver::new();
    let (other, group) = ([2, 0, 0, 0, 0, 9], [1, 0, 0x5E, 0, 0x30, 0x02]);
    let frames = [to(OWN_ADDRESS), to(other), to(group), to([0xFF; 6]), tagged(&sized(60), 33)];
    let passes =
        |driver: &mut Driver| frames.each_ref().map(|frame| driver.receive(frame).is_some());

    driver.nic.write32(FCTRL, 0);
    driver.nic.write32(0x5088, 1 << 30);
    assert_eq!(passes(&mut driver), [true, false, false, false, false]);
    assert_eq!(driver.nic.stats().dropped(DropCause::Filtered), 4);

    driver.nic.write32(FCTRL, 0x400);
    driver.nic.write64(0xA200 + 8 * 100, 0x8000_0900_0000_0002);
    driver.nic.write32(0x5090, 4);
    driver.nic.write32(0x5200 + 4, 1 << 3);
    driver.nic.write32(0xA000 + 4, 1 << 1);
    assert_eq!(passes(&mut driver), [true; 5]);
}

#[test]
fn checksum_status() {
    const IP: u64 = 1 << 6;
    const TRANSPORT: u64 = 1 << 5;
    const BAD_IP: u64 = 1 << 31;
    const BAD_TRANSPORT: u64 = 1 << 30;
    let changed = |mut frame: Vec<u8>, at: usize, bytes: &[u8]| {
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let cases = [
        (sized(43), IP | TRANSPORT),
        (tagged(&tcp(V4, 1, false, &payload(333)), 7), IP | TRANSPORT),
        (tcp(V6, 1, false, &payload(9)), TRANSPORT),
        (changed(sized(60), 22, &[1]), IP | TRANSPORT | BAD_IP),
        (changed(udp(V6, &payload(9)), 70, &[0xEE]), TRANSPORT | BAD_TRANSPORT),
        (changed(sized(60), 40, &[0, 0]), IP | TRANSPORT | BAD_TRANSPORT), // the erratum
        (changed(sized(60), 20, &[0x20]), IP | BAD_IP),                    // a fragment
        (sized(200)[..100].to_vec(), IP),
        (changed(sized(60), 12, &[8, 6]), 0),
    ];
    let mut driver = Driver::new();
    for (index, (frame, expected)) in cases.into_iter().enumerate() {
        let status = driver.receive(&frame).unwrap().status;
        assert_eq!(status & (IP | TRANSPORT | BAD_IP | BAD_TRANSPORT), expected, "case {index}");
    }
}

#[test]
fn damaged_headers_arrive_unchanged() {
    let (mut driver, mut random) = (Driver::new(), fastrand::Rng::with_seed(1));
    driver.nic.write32(0x5818, 0x00F3_0001);
    for _ in 0..20_000 {
        let ends = [V4, V6][random.usize(..2)];
        let mut frame = tagged(&tcp(ends, 1, false, &payload(40)), 1);
        for _ in 0..4 {
            frame[random.usize(16..70)] =
                random.choice([0, 6, 17, 43, 44, 60, 0x4F, 0xFF]).unwrap();
        }
        frame.truncate(random.usize(60..120));
        assert_eq!(driver.receive(&frame).unwrap().bytes, frame);
    }
}

/// Spreads flows by the lowest bit of their hash, with the datasheet's key.
fn start_rss(driver: &Driver, fields: u32) {
    let key: [u32; 10] = [
        0x6d5a56da, 0x255b0ec2, 0x4167253d, 0x43a38fb0, 0xd0ca2bcb, 0xae7b30b4, 0x77cb2da3,
        0x8030f20c, 0x6a42b73b, 0xbeac01fa,
    ];
    for (word, at) in key.into_iter().zip((0x5C80..).step_by(4)) {
        driver.nic.write32(at, word.swap_bytes());
    }
    (0..32).for_each(|word| driver.nic.write32(0x5C00 + 4 * word, 0x0100_0100));
    driver.nic.write32(0x5000, 1 << 13);
    driver.nic.write32(0x5818, fields << 16 | 1);
}

#[test]
fn the_datasheets_hashes_pick_the_queue() {
    let vectors = [
        (["66.9.149.187:2794", "161.142.100.80:1766"], 0x323e8fc2, 0x51ccc178),
        (["199.92.111.2:14230", "65.69.140.83:4739"], 0xd718262a, 0xc626b0ea),
        (["[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766"], 0x2cc18cd5, 0x40207d3d),
    ];
    let mut driver = Driver::new();
    driver.start_rx(1, 0);
    start_rss(&driver, 0x33); // ports for TCP only
    for (ends, addresses, ports) in vectors {
        for (frame, hash) in [(udp(ends, &[]), addresses), (tcp(ends, 1, false, &[]), ports)] {
            driver.nic.inject(&frame);
            driver.step();
            assert_eq!(driver.take(hash & 1).unwrap().summary >> 32, hash.into());
        }
    }
}

/// Sends frames through the loopback, where they cannot wait.
fn flood(driver: &mut Driver, frame: &[u8], count: u32) {
    driver.set_bits(HLREG0, 1 << 15);
    (0..count).for_each(|_| assert!(driver.send(frame, 0).is_empty()));
}

#[test]
fn counters_clear_on_read_and_count_missed_frames_as_good() {
    let mut driver = Driver::new();
    flood(&mut driver, &sized(100), 20);
    let read = || [GPRC, QPRC, QPRDC, MPC, 0x4088, 0x4090].map(|at| driver.nic.read32(at));
    assert_eq!(read(), [20, 15, 5, 0, 2000, 2080]);
    assert_eq!(read(), [0; 6]);
    assert_eq!(driver.nic.stats().dropped(DropCause::NoDescriptor), 5);
}

#[test]
fn a_full_queue_that_may_not_drop_blocks_the_others() {
    let mut driver = Driver::new();
    driver.start_rx(1, 0);
    start_rss(&driver, 0x33);
    let for_queue_0 = udp(["66.9.149.187:1", "161.142.100.80:1"], &[]);
    let for_queue_1 = udp(["[3ffe:2501:200:1fff::7]:1", "[3ffe:2501:200:3::1]:1"], &[]);
    flood(&mut driver, &for_queue_1, SLOTS);
    flood(&mut driver, &for_queue_0, 1);
    assert!(driver.take(0).is_none());
    assert_eq!([MPC, QPRDC].map(|at| driver.nic.read32(at)), [2, 0]);
    driver.take(1).unwrap();
    flood(&mut driver, &for_queue_0, 1);
    assert!(driver.take(0).is_some());
}

#[test]
fn frames_for_a_stopped_queue_or_receiver_are_counted() {
    let mut driver = Driver::new();
    driver.nic.write32(RX + CONTROL, 0);
    assert!(driver.receive(&sized(60)).is_none());
    driver.nic.write32(RXCTRL, 0);
    flood(&mut driver, &sized(60), 1);
    let drops: Vec<_> = driver.nic.stats().drops().collect();
    assert_eq!(drops, [(DropCause::QueueDisabled, 1), (DropCause::ReceiverOff, 1)]);
}
