//! Frames of every size, in both directions.

use ixy_nf::emu::{Chip, SoftNic};
use ixy_nf::{Batch, Pool, PortConfig, Simd};

use crate::frames::{SERVICE_VLAN, VLAN, flows, numbered, plain, tagged};
use crate::rig::{Card, Rig, TICK, config, model, rx_drops, wait_for_link};

on_both_chips!(
    every_length_passes_unchanged,
    a_single_frame_on_an_idle_link_arrives,
    the_last_frames_of_a_burst_arrive,
    short_frames_leave_padded_with_zeros,
    vlan_tags_stay_in_the_frame,
    jumbo_frames_pass_and_longer_ones_are_counted,
    the_smallest_and_largest_rings_work,
    every_transmit_queue_sends,
    a_full_transmit_ring_leaves_frames_with_the_caller,
    loopback_turns_frames_round_without_a_cable,
    forwarding_to_the_other_chip_copies_nothing,
);

fn every_length_passes_unchanged(chip: Chip) {
    let frames: Vec<_> = (60..=1514).map(plain).collect();
    for simd in [Simd::Portable, Simd::Best] {
        let mut rig = Rig::with(chip, |config| config.simd = simd);
        assert!(rig.receive(&frames) == frames);
        assert!(rig.transmit(0, &frames) == frames);
    }
}

fn a_single_frame_on_an_idle_link_arrives(chip: Chip) {
    let mut rig = Rig::new(chip);
    // Each place in a cache line of descriptors, twice.
    for frame in numbered(8, 60) {
        assert_eq!(rig.rx[0].recv(&mut rig.batch).unwrap(), 0);
        rig.model().inject(&frame);
        rig.advance(TICK);
        rig.advance(TICK);
        assert_eq!(rig.rx[0].recv(&mut rig.batch).unwrap(), 1);
        assert_eq!(*rig.batch.take(0).unwrap(), frame[..]);
    }
}

fn the_last_frames_of_a_burst_arrive(chip: Chip) {
    let mut rig = Rig::new(chip);
    for count in 1..70 {
        let frames = numbered(count, 60);
        assert_eq!(rig.receive(&frames), frames);
    }
}

fn short_frames_leave_padded_with_zeros(chip: Chip) {
    let mut rig = Rig::new(chip);
    rig.assert_works();
    let frames: Vec<_> = (14..60).map(plain).collect();
    let padded: Vec<_> =
        frames.iter().map(|frame| [frame, &[0; 60][frame.len()..]].concat()).collect();
    assert_eq!(rig.transmit(0, &frames), padded);
}

fn vlan_tags_stay_in_the_frame(chip: Chip) {
    let mut frames = Vec::new();
    for frame in [plain(60), plain(1514)] {
        let single = tagged(&frame, VLAN, 7);
        frames.extend([tagged(&frame, VLAN, 0), tagged(&single, VLAN, 0xe009)]);
        frames.extend([tagged(&single, SERVICE_VLAN, 9), single]);
    }
    for promiscuous in [true, false] {
        let mut rig = Rig::with(chip, |config| config.promiscuous = promiscuous);
        assert!(rig.receive(&frames) == frames);
        assert!(rig.transmit(0, &frames) == frames);
    }
}

fn jumbo_frames_pass_and_longer_ones_are_counted(chip: Chip) {
    for mtu in [576, 1500, 2026, 4000, 9001, 9216] {
        let pool = Pool::builder().mtu(mtu).buffers(1024).build().unwrap();
        let mut rig = Card::with_pool(model(chip), pool).open(&PortConfig::default());
        let longest = plain(mtu + 14);
        let fitting = [plain(60), tagged(&tagged(&longest, VLAN, 1), SERVICE_VLAN, 2), longest];
        // Too long for the library, for the queue, and for the MAC.
        let oversize = [plain(mtu + 15), plain(mtu + 23), plain(mtu + 700), plain(10_000)];
        assert!(rig.receive(&[&oversize[..], &fitting].concat()) == fitting);
        assert!(rig.transmit(0, &[&oversize[..1], &fitting].concat()) == fitting);
        let counters = rig.counters();
        assert_eq!(rx_drops(&counters), [("rx_oversize", 4)], "MTU {mtu}");
        assert_eq!(Vec::from_iter(counters.tx_dropped.iter()), [("tx_oversize", 1)], "MTU {mtu}");
    }
}

fn the_smallest_and_largest_rings_work(chip: Chip) {
    for size in [64, if chip == Chip::X710 { 4096 } else { 8192 }] {
        let pool = Pool::builder().buffers(2 * size + 512).build().unwrap();
        let config = config(|config| (config.rx_ring_size, config.tx_ring_size) = (size, size));
        let mut rig = Card::with_pool(model(chip), pool).open(&config);
        let frames = numbered(2 * size + 3, 60);
        assert!(rig.receive(&frames) == frames);
        assert!(rig.transmit(0, &frames) == frames);
    }
}

fn every_transmit_queue_sends(chip: Chip) {
    let mut rig = Rig::with(chip, |config| (config.tx_queues, config.tx_ring_size) = (64, 64));
    for queue in 0..64 {
        let frames = numbered(queue + 1, 60);
        assert_eq!(rig.transmit(queue, &frames), frames);
        assert_eq!(rig.tx[queue].reclaim(&mut rig.batch).unwrap(), 0);
    }
    assert_eq!(rig.counters().tx_queue_packets, Vec::from_iter(1..=64));
    assert_eq!(rig.model().stats().tx_queue_packets[..64], Vec::from_iter(1..=64));
}

fn a_full_transmit_ring_leaves_frames_with_the_caller(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.tx_ring_size = 64);
    let frames = numbered(70, 60);
    rig.enqueue(0, &frames[..50]);
    rig.fill_batch(&frames[50..]);
    assert_eq!(rig.tx[0].send(&mut rig.batch).unwrap(), 13);
    assert_eq!(rig.tx[0].send(&mut rig.batch).unwrap(), 0);
    rig.advance(TICK);
    assert_eq!(rig.tx[0].send(&mut rig.batch).unwrap(), 7);
    rig.advance(TICK);
    assert_eq!(rig.model().take_transmitted(), frames);
}

fn loopback_turns_frames_round_without_a_cable(chip: Chip) {
    let card = Card::new(model(chip));
    card.nic.model().set_link(false);
    let mut rig = card.open(&config(|config| config.loopback = true));
    let frames = flows(100);
    assert_eq!(rig.transmit(0, &frames), [[0; 0]; 0]);
    assert_eq!(rig.receive(&frames[..0]), frames);

    // The next driver finds the chip facing the wire again.
    let card = rig.close();
    card.nic.model().set_link(true);
    card.open(&PortConfig::default()).assert_works();
}

fn forwarding_to_the_other_chip_copies_nothing(chip: Chip) {
    let mut from = Rig::new(chip);
    let other = if chip == Chip::X710 { Chip::I82599 } else { Chip::X710 };
    let nic = SoftNic::new("other", model(other).build().unwrap());
    let mut port = nic.open(&from.card.pool, &PortConfig::default()).unwrap();
    let mut to = port.tx_queue(0).unwrap();
    wait_for_link(&nic, &port.control());

    let frames = numbered(32, 200);
    from.inject(&frames);
    from.advance(TICK);
    assert_eq!(from.rx[0].recv(&mut from.batch).unwrap(), 32);
    let buffers: Vec<_> = from.batch.iter().map(|frame| frame.as_ptr()).collect();
    assert_eq!(to.send(&mut from.batch).unwrap(), 32);

    // After a copy the received buffers would be free now. Instead they are held until the second
    // chip has read them.
    let mut count_free = |batch: &mut Batch| {
        to.reclaim(batch).unwrap();
        batch.release_cache();
        let free: Vec<_> = std::iter::from_fn(|| batch.pool().frame(200).ok()).collect();
        free.iter().filter(|frame| buffers.contains(&frame.as_ptr())).count()
    };
    assert_eq!(count_free(&mut from.batch), 0);
    nic.advance(TICK);
    assert_eq!(count_free(&mut from.batch), 32);
    assert_eq!(nic.model().take_transmitted(), frames);
    nic.check().unwrap();
}
