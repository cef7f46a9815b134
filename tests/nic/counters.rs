//! The port's counters, against what the model saw.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ixy_nf::emu::{Chip, DropCause, SoftNic};
use ixy_nf::{Counters, Pool, PortConfig, Rss};

use crate::frames::{addressed, numbered, plain};
use crate::rig::{Card, LINK_TIME, Rig, TICK, config, model, rx_drops};

on_both_chips!(
    frames_and_bytes_are_counted_once,
    counters_grow_over_resets_and_start_afresh_with_the_port,
    a_full_queue_drops_and_counts_and_holds_up_no_other,
);

/// Returns the frames and the bytes that passed each way.
fn exchange(rig: &mut Rig) -> (u64, u64) {
    let frames: Vec<_> = (60..400).map(plain).collect();
    rig.receive(&frames);
    rig.transmit(0, &frames);
    (frames.len() as u64, frames.concat().len() as u64)
}

#[track_caller]
fn assert_totals(counters: &Counters, (frames, bytes): (u64, u64)) {
    assert_eq!((counters.rx_packets, counters.rx_bytes), (frames, bytes));
    assert_eq!((counters.tx_packets, counters.tx_bytes), (frames, bytes));
}

fn frames_and_bytes_are_counted_once(chip: Chip) {
    let mut rig = Rig::new(chip);
    assert_totals(&rig.counters(), (0, 0));
    let passed = exchange(&mut rig);
    let counters = rig.counters();
    assert_totals(&counters, passed);
    assert_eq!((rx_drops(&counters), counters.tx_dropped.total()), (vec![], 0));
    assert_eq!(rig.counters(), counters);
    rig.control.stop().unwrap();
    assert_eq!(rig.counters(), counters);
}

fn counters_grow_over_resets_and_start_afresh_with_the_port(chip: Chip) {
    let config = config(|config| config.promiscuous = false);
    let mut rig = Card::new(model(chip)).open(&config);
    let mut passed = (0, 0);
    for _ in 0..3 {
        passed = exchange(&mut rig);
        rig.receive(&[addressed([2; 6], 0, 60)]);
        rig.reset();
    }
    assert_totals(&rig.counters(), (3 * passed.0, 3 * passed.1));
    assert_eq!(rx_drops(&rig.counters()), [("rx_filtered", 3)]);

    let mut rig = rig.close().open(&config);
    exchange(&mut rig);
    assert_totals(&rig.counters(), passed);
    assert_eq!(rx_drops(&rig.counters()), []);
}

fn a_full_queue_drops_and_counts_and_holds_up_no_other(chip: Chip) {
    let nic = SoftNic::from_name(format!("emu:{chip},gen=64,rate=1000000")).unwrap();
    let pool = Pool::builder().build().unwrap();
    let config = config(|config| (config.rx_queues, config.rss) = (2, Some(Rss::default())));
    nic.model().pause_source(true);
    let port = nic.open(&pool, &config).unwrap();
    nic.advance(LINK_TIME);
    nic.model().pause_source(false);

    let (drained, mut batch, mut received) = (port.rx_queue(1).unwrap(), pool.batch(256), 0);
    for _ in 0..100 {
        nic.advance(TICK);
        received += drained.recv(&mut batch).unwrap() as u64;
        batch.clear();
    }
    port.control().stop().unwrap();
    let (counters, truth) = (port.control().counters(), nic.model().stats());
    let lost = truth.dropped(DropCause::NoDescriptor);
    assert!(received > 2000 && lost > 2000, "{received} received, {lost} lost");
    assert_eq!(counters.rx_queue_packets, [0, received]);
    let expected = [("rx_ring_full", lost), ("rx_stopped", truth.rx_packets - received)];
    assert_eq!(rx_drops(&counters), expected);
    nic.check().unwrap();
}

#[test]
fn the_x710s_counters_wrap_at_32_and_48_bits() {
    // Every statistic starts just below both limits.
    let card = Card::new(model(Chip::X710)).tamper(|offset, value| match offset {
        0x30_0000..0x38_0000 => value.wrapping_sub(2) & ((1 << 48) - 1),
        _ => value,
    });
    let mut rig = card.open(&PortConfig::default());
    let passed = exchange(&mut rig);
    assert_totals(&rig.counters(), passed);
    rig.receive(&numbered(5, 10_000));
    assert_eq!(rx_drops(&rig.counters()), [("rx_oversize", 5)]);
}

#[test]
fn the_82599s_byte_counters_have_36_bits() {
    const HIGH_HALVES: [u32; 2] = [0x1038, 0x4094];
    let carried = Arc::new(AtomicBool::new(false));
    let seen = carried.clone();
    let card = Card::new(model(Chip::I82599)).tamper(move |offset, value| {
        if HIGH_HALVES.contains(&offset) && seen.load(Ordering::Relaxed) { 0xf } else { value }
    });
    let mut rig = card.open(&PortConfig::default());
    let (frames, bytes) = exchange(&mut rig);
    carried.store(true, Ordering::Relaxed);
    assert_totals(&rig.counters(), (frames, bytes + (0xf << 32)));
}
