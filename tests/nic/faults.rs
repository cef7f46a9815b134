//! A chip that misbehaves: each fault is a counted drop or a typed error, and the port recovers.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use ixy_nf::emu::{Chip, Fault};
use ixy_nf::{ErrorKind, PortConfig, Simd};

use crate::frames::{numbered, plain};
use crate::rig::{Card, Rig, TICK, assert_fails, is_quirky, model, rx_drops};

on_both_chips!(
    a_bad_descriptor_costs_only_its_own_frame,
    no_part_of_a_frame_that_spans_descriptors_is_delivered,
    a_reset_that_never_ends_times_out,
    a_card_that_vanishes_fails_every_call,
    a_card_that_vanishes_at_any_point_of_a_start_is_reported,
);

fn a_bad_descriptor_costs_only_its_own_frame(chip: Chip) {
    let faults =
        [Fault::ImpossibleLength, Fault::ZeroLength, Fault::MissingEndOfPacket, Fault::ErrorBits];
    for simd in [Simd::Portable, Simd::Best] {
        let mut rig = Rig::with(chip, |config| config.simd = simd);
        let frames = numbered(20, 100);
        for (fault, place) in
            faults.into_iter().flat_map(|fault| (0..20).map(move |at| (fault, at)))
        {
            rig.inject(&frames[..place]);
            rig.advance(TICK);
            rig.model().inject_fault(fault);
            let rest = [&frames[..place], &frames[place + 1..]].concat();
            assert!(rig.receive(&frames[place..]) == rest, "{fault:?} at {place}");
        }
        let counters = rig.counters();
        assert_eq!(rx_drops(&counters), [("rx_bad_descriptor", 80)]);
        assert_eq!(counters.rx_packets, 80 * 19);
        rig.assert_works();
    }
}

/// The parts come in one claim or in several, and some lie on both sides of the ring's end.
fn no_part_of_a_frame_that_spans_descriptors_is_delivered(chip: Chip) {
    for (simd, burst) in [(Simd::Portable, 1), (Simd::Avx2, 9), (Simd::Best, 32)] {
        let mut rig = Rig::with(chip, |config| (config.simd, config.rx_ring_size) = (simd, 64));
        rig.batch = rig.card.pool.batch(burst);
        rig.model().inject_fault(Fault::NoFrameLimit);
        let good = numbered(40, 60);
        for (place, len) in (0..40).zip([2148, 4200, 9000].into_iter().cycle()) {
            let frames = [&good[..place], &[plain(len)], &good[place..]].concat();
            // The rig gives up after a few polls that yield nothing, as those of the parts do.
            let received = [rig.receive(&frames), rig.receive(&[])].concat();
            assert!(received == good, "{len} bytes at {place}, burst {burst}");
        }
        let counters = rig.counters();
        assert_eq!((rx_drops(&counters), counters.rx_packets), (vec![("rx_oversize", 40)], 1600));
    }
}

fn a_reset_that_never_ends_times_out(chip: Chip) {
    let card = Card::new(model(chip));
    card.nic.model().inject_fault(Fault::EndlessReset);
    card.assert_refuses(&PortConfig::default(), ErrorKind::TimedOut, "reset to end");
    card.nic.model().clear_faults();

    let mut rig = card.open(&PortConfig::default());
    rig.model().inject_fault(Fault::EndlessReset);
    assert_fails(rig.control.reset(), ErrorKind::TimedOut, "reset to end");
    assert_fails(rig.rx[0].recv(&mut rig.batch), ErrorKind::TimedOut, "reset to end");
    rig.model().clear_faults();
    rig.reset();
    rig.assert_works();
}

fn a_card_that_vanishes_fails_every_call(chip: Chip) {
    let mut rig = Rig::new(chip);
    rig.assert_works();
    let before = rig.counters();
    rig.model().inject_fault(Fault::Vanish);
    assert_eq!(rig.counters().rx_bytes, before.rx_bytes);
    let results = [
        rig.control.link().map(drop),
        rig.control.check(),
        rig.control.set_promiscuous(false),
        rig.rx[0].recv(&mut rig.batch).map(drop),
        rig.rx[0].arm().map(drop),
        rig.tx[0].send(&mut rig.batch).map(drop),
        rig.control.reset(),
    ];
    results.into_iter().for_each(|result| assert_fails(result, ErrorKind::DeviceGone, "vanished"));
    assert_eq!(rig.counters(), before);
    assert!(rig.control.registers().iter().all(|&(_, value)| value == u32::MAX));

    rig.model().clear_faults();
    rig.reset();
    rig.assert_works();
    assert_eq!(rig.counters().rx_bytes, 2 * before.rx_bytes);
}

fn a_card_that_vanishes_at_any_point_of_a_start_is_reported(chip: Chip) {
    let card = Card::new(model(chip));
    let (nic, reads_left) = (card.nic.clone(), Arc::new(AtomicI64::new(-1)));
    let countdown = reads_left.clone();
    let card = card.tamper(move |_, value| {
        if countdown.fetch_sub(1, Ordering::Relaxed) == 0 {
            nic.model().inject_fault(Fault::Vanish);
        }
        value
    });
    let mut rig = card.open(&PortConfig::default());
    reads_left.store(-1, Ordering::Relaxed);
    rig.control.reset().unwrap();
    let reads = -1 - reads_left.load(Ordering::Relaxed);
    for read in (0..100).map(|percent| reads * percent / 100) {
        reads_left.store(read, Ordering::Relaxed);
        let mut result = rig.control.reset().and(rig.control.check());
        // With quirks some starts take fewer reads, so the card may vanish in a later one.
        while is_quirky() && reads_left.load(Ordering::Relaxed) >= 0 {
            result = result.and(rig.control.reset()).and(rig.control.check());
        }
        assert_fails(result, ErrorKind::DeviceGone, "vanished");
        rig.model().clear_faults();
        rig.reset();
    }
    rig.assert_works();
}
