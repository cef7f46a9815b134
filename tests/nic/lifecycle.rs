//! Opening, stopping and resetting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ixy_nf::emu::{Chip, SoftNic};
use ixy_nf::{ErrorKind, MacAddress, Pool, PortConfig, open_device};

use crate::frames::{OWN_ADDRESS, flows, numbered};
use crate::rig::{Card, Rig, TICK, config, model};
use crate::support::wait_until;
use crate::tampered::{Tamper, Tampered};

on_both_chips!(
    the_port_tells_what_it_is,
    unknown_device_ids_are_refused,
    settings_beyond_the_chip_are_refused,
    any_function_of_a_card_works,
    frames_that_have_arrived_can_be_received_after_the_receiver_stops,
    a_stop_sends_what_is_queued_and_counts_what_was_not_received,
    a_chip_that_was_left_running_opens_again,
    a_software_nic_has_one_port_at_a_time,
    resets_under_traffic_lose_nothing_uncounted,
    resets_beside_running_threads_keep_the_books,
);

fn the_port_tells_what_it_is(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.tx_queues = 2);
    assert_eq!(rig.control.mac_address(), MacAddress(OWN_ADDRESS));
    let description = rig.control.describe();
    assert!(description.to_lowercase().contains(&chip.to_string()), "{description}");

    rig.transmit(1, &numbered(5, 60));
    let registers = rig.control.registers();
    let position = if chip == Chip::X710 { "QTX_TAIL[1]" } else { "TDH[1]" };
    assert!(registers.contains(&(position.into(), 5)), "{registers:x?}");
    assert_eq!(rig.control.registers(), registers);
    rig.assert_works();
}

fn unknown_device_ids_are_refused(chip: Chip) {
    // Virtual functions, and relatives that need other set-up: X540 and X722.
    for id in [0x10ed, 0x154c, 0x1528, 0x37d0] {
        let card = Card::new(model(chip).device_id(id).trace());
        card.assert_refuses(
            &PortConfig::default(),
            ErrorKind::Unsupported,
            &format!("8086:{id:04x}"),
        );
        assert!(card.nic.model().take_trace().is_empty());
    }
}

fn settings_beyond_the_chip_are_refused(chip: Chip) {
    let (rx_queues, ring_size) = if chip == Chip::X710 { (65, 8192) } else { (17, 16_384) };
    let cases = [
        (config(|config| config.rx_queues = rx_queues), rx_queues),
        (config(|config| config.tx_queues = 65), 65),
        (config(|config| config.rx_queues = 0), 0),
        (config(|config| config.rx_ring_size = ring_size), ring_size),
        (config(|config| config.tx_ring_size = ring_size), ring_size),
        (config(|config| config.tx_ring_size = 96), 96),
    ];
    let card = Card::new(model(chip));
    for (config, culprit) in cases {
        card.assert_refuses(&config, ErrorKind::InvalidInput, &culprit.to_string());
    }
    card.open(&PortConfig::default()).assert_works();
}

fn any_function_of_a_card_works(chip: Chip) {
    for function in 1..if chip == Chip::X710 { 4 } else { 2 } {
        let config = config(|config| (config.rx_queues, config.tx_queues) = (2, 3));
        let mut rig = Card::new(model(chip).function(function)).open(&config);
        let frames = flows(100);
        assert_eq!(rig.receive(&frames).len(), 100);
        assert_eq!(rig.transmit(2, &frames), frames);
        rig.receive(&numbered(1, 2000));
        let (counters, bytes) = (rig.counters(), frames.concat().len() as u64);
        assert!(counters.rx_bytes >= bytes && counters.tx_bytes == bytes, "{counters:?}");
        assert_eq!(counters.rx_dropped.get("rx_oversize"), 1);
        rig.reset();
        rig.assert_works();
    }
}

fn frames_that_have_arrived_can_be_received_after_the_receiver_stops(chip: Chip) {
    let mut rig = Rig::new(chip);
    // The first frame uses up the X710's interrupt, so the last two are not written back.
    let frames = numbered(7, 60);
    for part in [&frames[..1], &frames[1..]] {
        rig.inject(part);
        rig.advance(TICK);
        rig.advance(TICK);
    }
    rig.control.stop_receiving().unwrap();
    assert_eq!(rig.receive(&numbered(3, 100)), frames);
    assert_eq!(rig.transmit(0, &frames), frames);
    rig.reset();
    rig.receive(&[]);
    rig.assert_works();
}

fn a_stop_sends_what_is_queued_and_counts_what_was_not_received(chip: Chip) {
    let mut rig = Rig::new(chip);
    let frames = numbered(43, 60);
    rig.inject(&frames);
    rig.advance(TICK);
    rig.enqueue(0, &frames);
    rig.control.stop().unwrap();
    assert_eq!(rig.model().take_transmitted(), frames);
    let counters = rig.counters();
    assert_eq!((counters.tx_packets, counters.rx_dropped.get("rx_stopped")), (43, 43));
    assert_eq!(rig.rx[0].recv(&mut rig.batch).unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(rig.tx[0].send(&mut rig.batch).unwrap_err().kind(), ErrorKind::Stopped);
    rig.control.stop().unwrap();
    rig.reset();
    rig.assert_works();
}

/// As after `kill -9` where nothing resets the function in between.
struct Killed(AtomicBool);

impl Tamper for Killed {
    fn read(&self, _offset: u32, value: u64) -> u64 {
        value
    }

    fn is_cut_off(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

fn a_chip_that_was_left_running_opens_again(chip: Chip) {
    let card = Card::new(model(chip));
    let other_pool = Pool::builder().build().unwrap();
    let device = Arc::new(Tampered(card.nic.device(), Killed(false.into())));
    let earlier = open_device(device.clone(), &other_pool, &config(|config| config.rx_queues = 4));
    device.1.0.store(true, Ordering::Relaxed);
    drop(earlier.unwrap());
    let mut rig = card.open(&PortConfig::default());
    assert_eq!(rig.receive(&flows(100)), flows(100));
    rig.assert_works();
}

fn a_software_nic_has_one_port_at_a_time(chip: Chip) {
    let mut rig = Rig::new(chip);
    let (nic, pool) = (rig.card.nic.clone(), Pool::builder().build().unwrap());
    let open = || nic.open(&pool, &PortConfig::default()).map(drop).map_err(|error| error.kind());
    assert_eq!(open(), Err(ErrorKind::InUse));
    rig.assert_works();
    drop(rig);
    assert_eq!(open(), Ok(()));
}

fn resets_under_traffic_lose_nothing_uncounted(chip: Chip) {
    let mut rig = Rig::with(chip, |config| (config.rx_ring_size, config.tx_ring_size) = (128, 128));
    let (mut received, mut next_id) = (0, 0);
    for round in 1..=20 {
        rig.inject(&numbered(4 * round + 1, 60));
        rig.advance(TICK);
        received += rig.rx[0].recv(&mut rig.batch).unwrap() as u64;
        let claim = rig.batch.claim().unwrap();
        assert!(claim.start() >= next_id);
        next_id = claim.end();
        rig.tx[0].send(&mut rig.batch).unwrap();
        if round % 2 == 0 {
            rig.advance(TICK);
        }
        rig.reset();
    }
    let (counters, truth) = (rig.counters(), rig.model().stats());
    assert_eq!((counters.rx_packets, truth.rx_packets), (received, 860));
    assert_eq!(counters.rx_dropped.get("rx_stopped"), 860 - received);
    assert_eq!(counters.tx_packets, truth.tx_packets);
    assert_eq!(counters.tx_packets + counters.tx_dropped.total(), received);
    rig.model().take_transmitted();
    rig.assert_works();
}

fn resets_beside_running_threads_keep_the_books(chip: Chip) {
    let nic = SoftNic::from_name(format!("emu:{chip},gen=64")).unwrap();
    nic.run_in_background().unwrap();
    let pool = Pool::builder().build().unwrap();
    let mut port = nic.open(&pool, &config(|config| config.tx_queues = 2)).unwrap();
    let (received, sent, done) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for queue in 0..2 {
            let (rx, mut tx) = (port.rx_queue(0).unwrap(), port.tx_queue(queue).unwrap());
            let (pool, received, sent, done) = (&pool, &received, &sent, &done);
            scope.spawn(move || {
                let mut batch = pool.batch(32);
                while !done.load(Ordering::Relaxed) {
                    received.fetch_add(rx.recv(&mut batch).unwrap() as u64, Ordering::Relaxed);
                    sent.fetch_add(tx.send(&mut batch).unwrap() as u64, Ordering::Relaxed);
                    std::thread::yield_now();
                }
            });
        }
        let resets = (0..5).try_for_each(|_| {
            let before = sent.load(Ordering::Relaxed);
            wait_until("frames flow", || sent.load(Ordering::Relaxed) > before + 1000);
            port.control().reset()
        });
        done.store(true, Ordering::Relaxed);
        resets.unwrap();
    });
    port.control().stop().unwrap();
    let (counters, truth) = (port.control().counters(), nic.model().stats());
    assert_eq!(counters.rx_packets, received.into_inner());
    assert_eq!(counters.rx_packets + counters.rx_dropped.get("rx_stopped"), truth.rx_packets);
    assert_eq!(counters.tx_packets, truth.tx_packets);
    assert_eq!(counters.tx_packets + counters.tx_dropped.total(), sent.into_inner());
    nic.check().unwrap();
}
