use super::host::*;
use crate::{DropCause, Fault, Rule};

const DYN_CTL1: u32 = 0x3_4800;
/// Enables a vector and leaves its timers alone.
const ARM: u32 = 1 | 3 << 3;

fn receiving(changes: Fields<'_>) -> Host {
    let mut host = Host::new();
    host.start_rx(0, changes);
    host
}

/// Binds Rx queue 0 to vector 1, with a timer of 32 µs.
fn bind(host: &Host) {
    host.write(0x3_A000, 1 << 30 | 0x7FF << 16 | 1);
    host.write(0x3_5000, 0);
    host.write(0x3_0000, 16);
    host.write(DYN_CTL1, ARM);
}

/// Both words of the first descriptor, after four copies of `frame`.
fn write_back(host: &mut Host, frame: &[u8]) -> [u64; 2] {
    host.arrive(frame, 4);
    [host.word(RX_RING), host.word(RX_RING + 8)]
}

#[test]
fn descriptors_are_written_back_in_fours() {
    let mut host = receiving(&[]);
    host.arrive(&udp(ADDRESS, 100), 3);
    host.wait(1_000_000);
    assert_eq!(host.done(), 0);
    host.arrive(&udp(ADDRESS, 100), 2);
    assert_eq!(host.done(), 4);
    assert_eq!([host.word(RX_RING), host.word(RX_RING + 8)], [0, 100 << 38 | 24 << 30 | 0b1011]);
    assert_eq!(host.peek(RX_BUFFERS, 100), udp(ADDRESS, 100));

    host.write(0x12_0000, 0);
    host.wait(50);
    assert_eq!((host.done(), host.nic.read32(0x12_0000)), (5, 0));
    host.assert_clean();
}

#[test]
fn an_interrupt_writes_back_the_rest_and_masks_itself() {
    let mut host = receiving(&[]);
    let vectors = host.nic.interrupts(2).unwrap();
    bind(&host);
    host.arrive(&udp(ADDRESS, 60), 1);
    assert!(host.nic.next_deadline().is_some());
    host.wait(31);
    assert_eq!(host.done(), 0);
    host.wait(1);
    assert_eq!(host.done(), 1);
    assert_eq!(nix::unistd::read(&vectors[1], &mut [0; 8]), Ok(8));

    host.arrive(&udp(ADDRESS, 60), 1);
    host.wait(1000);
    assert_eq!((host.done(), host.nic.next_deadline()), (1, None));
    host.ring(DYN_CTL1, ARM);
    host.wait(0);
    assert_eq!((host.done(), host.nic.stats().interrupts), (2, 2));
    host.assert_clean();
}

#[test]
fn a_queue_that_is_not_on_its_vectors_list_is_not_written_back() {
    let mut host = receiving(&[]);
    bind(&host);
    host.write(0x3_5000, 0x7FF);
    host.arrive(&udp(ADDRESS, 60), 1);
    host.wait(100);
    assert_eq!((host.done(), host.rules()), (0, vec![Rule::Register]));
}

#[test]
fn a_driver_with_mapped_registers_is_served_and_may_end_auto_masking() {
    let mut host = Host::with(|nic| nic, true);
    host.write(0x3_F800, 0b111);
    bind(&host);
    host.start_rx(0, &[]);
    for frames in 1..=3 {
        host.arrive(&udp(ADDRESS, 60), 1);
        host.wait(32);
        assert_eq!(host.done(), frames);
    }
    host.start_tx(&[]);
    host.send(&[data(TX_BUFFER, 60, 3)]);
    assert_eq!(host.nic.take_transmitted().len(), 1);
    host.assert_clean();
}

#[test]
fn the_tail_counts_in_eights() {
    let mut host = receiving(&[]);
    host.arrive(&udp(ADDRESS, 60), 100);
    assert_eq!(host.done(), 56);
    (0..8).for_each(|slot| host.set_words(RX_RING + 16 * slot, &[RX_BUFFERS, 0]));
    host.ring(0x12_8000, 7);
    host.wait(0);
    assert_eq!(host.nic.stats().rx_packets, 64);
    host.assert_clean();

    host.ring(0x12_8000, 64);
    host.wait(0);
    assert_eq!(host.rules(), [Rule::TailOutOfRange]);
}

#[test]
fn a_tail_that_goes_back_or_a_stale_done_bit_is_a_violation() {
    let mut host = receiving(&[]);
    host.ring(0x12_8000, 48);
    host.wait(0);
    host.set_words(RX_RING + 8, &[1]);
    host.arrive(&udp(ADDRESS, 60), 1);
    assert_eq!(host.rules(), [Rule::TailBackwards, Rule::Descriptor]);
}

#[test]
fn bad_contexts_never_read_as_enabled() {
    for (queue, change, rule) in [
        (0, (89, 13, 72), Rule::RingLayout),
        (0, (102, 7, 7), Rule::Sequence),
        (0, (174, 14, 5 * 2048 + 1), Rule::Sequence),
        (0, (201, 1, 0), Rule::Sequence),
        (4, (201, 1, 1), Rule::Sequence), // beyond the HMC's objects
    ] {
        let mut host = Host::new();
        host.start_rx(queue, &[change]);
        assert_eq!((host.nic.read32(0x12_0000 + 4 * queue), host.rules()), (1, vec![rule]));
    }
    let mut host = Host::in_pxe_mode(|nic| nic, false);
    host.start_rx(0, &[]);
    assert!(host.nic.violations()[0].detail.contains("PXE"));
}

#[test]
fn contexts_are_found_through_a_paged_segment() {
    let mut host = Host::new();
    host.set_words(HEAD, &[TX_CONTEXTS | 1]);
    host.write(0xC_0100, HEAD as u32 | 512 << 2 | 1);
    host.write(0xC_0000, 1 << 31);
    host.start_rx(0, &[]);
    assert_eq!(host.nic.read32(0x12_0000), 0b101);
}

#[test]
fn a_jumbo_frame_spans_long_descriptors() {
    let mut host = receiving(&[(116, 1, 1), (174, 14, 9728)]);
    let frame = udp(ADDRESS, 8000);
    host.arrive(&frame, 1);
    let status = |slot: u64| host.word(RX_RING + 32 * slot + 8);
    let seen: Vec<_> = (0..4).map(|slot| (status(slot) & 3, status(slot) >> 38)).collect();
    assert_eq!(seen, [(1, 2048), (1, 2048), (1, 2048), (3, 1856)]);
    assert_eq!(host.peek(RX_BUFFERS, 8000), frame);
    host.assert_clean();
}

#[test]
fn tags_are_stripped_until_the_vsi_says_otherwise() {
    let frame = udp(ADDRESS, 60);
    let mut host = receiving(&[]);
    let [first, second] = write_back(&mut host, &tagged(&frame, 9));
    assert_eq!((first >> 16, second & 4, second >> 38), (9, 4, 60));
    assert_eq!(host.peek(RX_BUFFERS, 60), frame);

    let mut host = receiving(&[]);
    assert_eq!(host.update_vsi(0x04, &[(12, 0x1B)]), 0);
    assert_eq!(write_back(&mut host, &tagged(&frame, 9))[1] & 4, 0);
    assert_eq!(host.peek(RX_BUFFERS, 64), tagged(&frame, 9));
}

#[test]
fn the_crc_stays_unless_it_is_stripped() {
    let mut host = receiving(&[(117, 1, 0)]);
    assert_eq!(write_back(&mut host, &udp(ADDRESS, 60))[1] >> 38, 64);
    // The residue of any frame that ends in its own CRC-32.
    assert_eq!(crc32fast::hash(&host.peek(RX_BUFFERS, 64)), 0x2144_DF1C);
}

#[test]
fn bad_checksums_and_faults_show_in_the_descriptor() {
    for (damaged, errors) in [(22, 1 << 3), (50, 1 << 4)] {
        let mut frame = udp(ADDRESS, 60);
        frame[damaged] ^= 1;
        assert_eq!(write_back(&mut receiving(&[]), &frame)[1] >> 19 & 0xFF, errors);
    }
    for (fault, difference) in [
        (Fault::ImpossibleLength, (0x3FFF ^ 60) << 38),
        (Fault::ZeroLength, 60 << 38),
        (Fault::MissingEndOfPacket, 1 << 1),
        (Fault::ErrorBits, 1 << 19),
    ] {
        let mut host = receiving(&[]);
        host.nic.inject_fault(fault);
        let faulty = write_back(&mut host, &udp(ADDRESS, 60))[1];
        assert_eq!(faulty ^ host.word(RX_RING + 24), difference, "{fault:?}");
    }
}

#[test]
fn rss_follows_key_classes_table_and_the_vsi() {
    const KEY: [u32; 4] = [0xDA56_5A6D, 0xC20E_5B25, 0x3D25_6741, 0xB08F_A343];
    const HASH: u32 = 0x51CC_C178;
    let mut host = receiving(&[]);
    host.start_rx(3, &[]);
    (0..).zip(KEY).for_each(|(index, word)| host.write(0x24_4800 + 128 * index, word));
    host.write(0x24_0000 + 128 * (HASH % 512 / 4), 3);
    let queue_after = |host: &mut Host| {
        let before = host.nic.stats().rx_queue_packets.get(3).copied();
        host.arrive(&udp(ADDRESS, 60), 1);
        if host.nic.stats().rx_queue_packets.get(3).copied() == before { 0 } else { 3 }
    };
    host.write_by_firmware(0x24_5900, 1 << 31);
    host.write_by_firmware(0x1C_0AC0, 1 << 16);
    assert_eq!(queue_after(&mut host), 0, "the VSI has one queue");
    assert_eq!(host.update_vsi(0x40, &[(63, 2 << 1)]), 0);
    assert_eq!(queue_after(&mut host), 3);
    host.write_by_firmware(0x1C_0AC0, 0);
    assert_eq!(queue_after(&mut host), 0, "a table of 128 has another entry");
    host.write_by_firmware(0x24_5900, 0);
    host.arrive(&udp(ADDRESS, 60), 2);

    let hash = |slot: u64| [0, 8].map(|word| host.word(RX_RING + 16 * slot + word));
    assert_eq!((hash(0)[0] >> 32, hash(0)[1] >> 12 & 3), (HASH.into(), 3));
    assert_eq!((hash(3)[0] >> 32, hash(3)[1] >> 12 & 3), (0, 0));
    host.assert_clean();
}

#[test]
fn filters_and_promiscuous_modes_decide_what_arrives() {
    let mut host = receiving(&[]);
    let passes = |host: &mut Host, frame: &[u8]| {
        let before = host.nic.stats().rx_packets;
        host.arrive(frame, 1);
        host.nic.stats().rx_packets > before
    };
    let frames = [ADDRESS, [4; 6], [5; 6], [0xFF; 6]].map(|destination| udp(destination, 60));
    let [low, high] = host.vsi;
    for (modes, expected) in [
        (1, [true, true, false, false]),
        (2, [true, false, true, false]),
        (4, [true, false, false, true]),
        (0, [true, false, false, false]),
    ] {
        assert_eq!(host.command(0x0254, &[modes, 0, 7, 0, low, high]).0, 0);
        assert_eq!(frames.each_ref().map(|frame| passes(&mut host, frame)), expected);
    }

    let (list, on_vlan_9) =
        ([1, 0, low, high | 0x80], [4, 4, 4, 4, 4, 4, 9, 0, 1, 0, 0, 0, 0xFF, 0, 0, 0]);
    assert_eq!(host.exchange(0x0250, IN, &list, &on_vlan_9).2[12], 1);
    assert!(passes(&mut host, &tagged(&frames[1], 9)) && !passes(&mut host, &frames[1]));
    assert_eq!(host.exchange(0x0251, IN, &list, &on_vlan_9).0, 0);
    assert!(!passes(&mut host, &tagged(&frames[1], 9)));
    assert_eq!(host.exchange(0x0251, IN, &list, &on_vlan_9).0, 2);
    host.assert_clean();
}

#[test]
fn counters_wrap_and_count_discards_as_received() {
    let mut host = receiving(&[]);
    let port = 8 * host.nic.read32(0x1C_0480);
    let vsi = 8 * u32::from(u16::from_le_bytes([host.properties[112], host.properties[113]]));
    // GLV_GORC, GLV_UPRC, GLV_RDPC, GL_RXERR1, GLPRT_UPRC and GLPRT_ROC.
    let offsets = [
        0x35_8000 + vsi,
        0x36_C000 + vsi,
        0x31_0000 + vsi,
        0x31_8408,
        0x30_05A0 + port,
        0x30_0120 + port,
    ];
    let before = offsets.map(|offset| host.nic.read64(offset));

    host.arrive(&udp(ADDRESS, 1519), 1);
    host.arrive(&udp(ADDRESS, 9725), 2);
    host.arrive(&udp([4; 6], 60), 3);
    host.update_vsi(0x40, &[(30, 1)]);
    host.arrive(&udp(ADDRESS, 60), 200);
    assert_eq!(host.nic.stats().dropped(DropCause::QueueDisabled), 200);

    let after = offsets.map(|offset| host.nic.read64(offset));
    assert!(after[0] < before[0] && after[2] < before[2]);
    let mask = |index| if index == 2 { u64::from(u32::MAX) } else { (1 << 48) - 1 };
    let counted: [_; 6] = std::array::from_fn(|i| after[i].wrapping_sub(before[i]) & mask(i));
    assert_eq!(counted, [1523 + 200 * 64, 201, 200, 1, 204, 2]);
    assert_eq!(offsets.map(|offset| host.nic.read64(offset)), after);
}

#[test]
fn frames_with_the_switchs_own_tag_need_the_remedy_of_dpdk_or_of_linux() {
    let mut frame = tagged(&udp(ADDRESS, 60), 9);
    frame[12..14].copy_from_slice(&[0x88, 0xA8]);
    let remedies: [fn(&mut Host); 2] = [
        |host| host.write(0x1C_0B20, 0),
        |host| _ = host.command(0x0205, &[0, 0, 0, 0, 0xFF, 0xFF]),
    ];
    for remedy in remedies {
        let mut host = receiving(&[]);
        host.arrive(&frame, 1);
        remedy(&mut host);
        host.arrive(&frame, 2);
        let stats = host.nic.stats();
        assert_eq!((stats.dropped(DropCause::Filtered), stats.rx_packets), (1, 2));
    }
}
