//! The shared queue and the pool, through the real drivers.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use ixy_nf::emu::Chip;
use ixy_nf::emu::wire::Generator;
use ixy_nf::{Claim, ErrorKind, Pool};

use crate::rig::{Card, Rig, TICK, config, model};
use crate::support::wait_until;

on_both_chips!(
    ids_and_epochs_go_on_over_the_wrap,
    claims_have_no_gap_over_a_reset,
    an_empty_pool_leaves_frames_in_the_ring,
    a_batch_of_another_pool_is_refused,
    a_receive_adds_to_what_the_batch_holds,
    a_worker_that_stalls_with_its_batch_holds_up_nobody,
    a_kept_frame_is_sent_from_another_thread,
    racing_workers_get_whole_bursts_until_the_ring_is_empty,
);

fn frames(count: usize) -> Vec<Vec<u8>> {
    let frame = |number: usize| [&[0xff; 14][..], &number.to_be_bytes(), &[0; 38]].concat();
    (0..count).map(frame).collect()
}

/// Receives `count` new frames; returns their claims and ids.
fn claims_of(rig: &mut Rig, count: usize) -> (Vec<Claim>, Vec<u64>) {
    rig.inject(&frames(count));
    let (mut claims, mut ids) = (Vec::new(), Vec::new());
    while ids.len() < count {
        rig.advance(TICK);
        rig.rx[0].recv(&mut rig.batch).unwrap();
        ids.extend(rig.batch.iter().map(|frame| frame.id().unwrap()));
        rig.batch.retain(|_| false);
        claims.extend(rig.batch.claim());
    }
    (claims, ids)
}

fn ids_and_epochs_go_on_over_the_wrap(chip: Chip) {
    let first = 0_u64.wrapping_sub(128);
    let mut rig = Rig::with(chip, |config| (config.rx_ring_size, config.first_id) = (64, first));
    let (claims, ids) = claims_of(&mut rig, 300);
    assert!(ids.into_iter().eq((0..300).map(|offset| first.wrapping_add(offset))));
    assert!(claims.windows(2).all(|pair| pair[0].end() == pair[1].start()));
    assert!(claims.iter().all(|claim| claim.queue() == rig.rx[0].id()));
    let mut epochs: Vec<_> = claims.iter().map(Claim::epoch).collect();
    epochs.dedup();
    assert_eq!(epochs, [u64::MAX / 64 - 1, u64::MAX / 64, 0, 1, 2]);
    assert_eq!(rig.control.counters().rx_packets, 300);
}

fn racing_workers_get_whole_bursts_until_the_ring_is_empty(chip: Chip) {
    let rig = Rig::with(chip, |config| config.rx_ring_size = 4096);
    let (frames, mut batches) = (frames(2048), [(); 2].map(|()| rig.card.pool.batch(8)));
    for _ in 0..30 {
        rig.inject(&frames);
        while rig.rx[0].backlog() < frames.len() {
            rig.advance(TICK);
        }
        let (rx, absent) = (&rig.rx[0], &AtomicUsize::new(2));
        thread::scope(|scope| {
            for batch in &mut batches {
                scope.spawn(move || {
                    absent.fetch_sub(1, Relaxed);
                    while absent.load(Relaxed) > 0 {}
                    while rx.recv(batch).unwrap() > 0 {
                        assert_eq!(batch.len(), 8);
                        batch.clear();
                    }
                    assert_eq!(rx.backlog(), 0);
                });
            }
        });
    }
}

fn claims_have_no_gap_over_a_reset(chip: Chip) {
    let mut rig = Rig::new(chip);
    let (before, _) = claims_of(&mut rig, 10);
    rig.control.reset().unwrap();
    rig.advance(crate::rig::LINK_TIME);
    let (after, ids) = claims_of(&mut rig, 4);
    assert_eq!(before.last().unwrap().end(), after[0].start());
    assert_eq!(ids, [1024, 1025, 1026, 1027]);
    assert_eq!(rig.control.counters().rx_packets, 14);
}

fn an_empty_pool_leaves_frames_in_the_ring(chip: Chip) {
    let pool = Pool::builder().buffers(64 + 10).build().unwrap();
    let mut rig =
        Card::with_pool(model(chip), pool).open(&config(|config| config.rx_ring_size = 64));
    let (sent, mut kept) = (frames(40), Vec::new());
    rig.inject(&sent);
    rig.poll(|_, frame| kept.push(frame));
    assert_eq!((kept.len(), rig.batch.claim(), rig.rx[0].backlog()), (10, None, 30));
    assert!(rig.control.counters().pool_empty > 0);

    let mut received: Vec<_> = kept.drain(..).map(|frame| frame.to_vec()).collect();
    received.extend(rig.receive(&[]));
    assert_eq!(received, sent);
}

fn a_batch_of_another_pool_is_refused(chip: Chip) {
    let mut rig = Rig::new(chip);
    let mut foreign = Pool::builder().buffers(64).build().unwrap().batch(32);
    foreign.push_bytes(&frames(1)[0]).unwrap();
    let (rx, tx) = (&rig.rx[0], &mut rig.tx[0]);
    for refused in [rx.recv(&mut foreign), tx.send(&mut foreign), tx.reclaim(&mut foreign)] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::ForeignPool);
    }
    rig.batch.push(foreign.pop().unwrap()).unwrap();
    assert_eq!(rig.tx[0].send(&mut rig.batch).unwrap(), 1);
    rig.advance(TICK);
    assert_eq!(rig.model().take_transmitted(), frames(1));
}

fn a_receive_adds_to_what_the_batch_holds(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.timestamps = true);
    rig.fill_batch(&frames(5));
    rig.inject(&frames(64));
    rig.advance(TICK);
    assert_eq!(rig.rx[0].recv(&mut rig.batch).unwrap(), 27);
    assert_eq!((rig.rx[0].recv(&mut rig.batch).unwrap(), rig.batch.claim()), (0, None));
    let notes = rig.batch.iter().map(|frame| (frame.id(), frame.arrival().is_some()));
    assert!(notes.eq([(None, false); 5].into_iter().chain((0..27).map(|id| (Some(id), true)))));
}

fn a_worker_that_stalls_with_its_batch_holds_up_nobody(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.rx_ring_size = 64);
    let (rx, mut batch, turn) = (rig.rx[0].clone(), rig.card.pool.batch(8), Barrier::new(2));
    rig.inject(&frames(8));
    rig.advance(TICK);
    let passed = thread::scope(|scope| {
        scope.spawn(|| {
            let _ = rx.recv(&mut batch);
            turn.wait();
            turn.wait();
        });
        turn.wait();
        let passed = rig.receive(&frames(640));
        turn.wait();
        passed
    });
    assert_eq!(passed, frames(640));
    assert!(batch.iter().map(|frame| frame.to_vec()).eq(frames(8)));
}

fn a_kept_frame_is_sent_from_another_thread(chip: Chip) {
    let mut rig = Rig::new(chip);
    let mut kept = Vec::new();
    rig.inject(&frames(1));
    rig.poll(|_, frame| kept.push(frame));
    let (tx, mut batch) = (&mut rig.tx[0], rig.card.pool.batch(1));
    thread::scope(|scope| {
        scope.spawn(move || {
            batch.push(kept.remove(0)).unwrap();
            assert_eq!(tx.send(&mut batch).unwrap(), 1);
        });
    });
    rig.advance(TICK);
    assert_eq!(rig.model().take_transmitted(), frames(1));
}

#[test]
fn a_thread_that_panics_with_a_batch_loses_no_buffer() {
    let source = Box::new(Generator::new(60).unwrap());
    let rig = Card::new(model(Chip::I82599).source(source)).open(&config(|_| {}));
    let (rx, pool, entered) = (&rig.rx[0], &rig.card.pool, AtomicBool::new(false));
    let outcome = thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let mut batch = pool.batch(32);
            wait_until("frames", || rx.recv(&mut batch).unwrap() > 0);
            batch.retain(|frame| {
                entered.store(true, Relaxed);
                assert_ne!(frame.id(), Some(5), "as planned");
                frame.id().unwrap() % 2 == 0
            });
        });
        worker.join()
    });
    assert!(outcome.is_err() && entered.load(Relaxed));
    let mut batch = pool.batch(32);
    rx.recv(&mut batch).unwrap();
    assert_eq!(batch.claim().unwrap().start(), 32);
}
