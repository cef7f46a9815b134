//! What a program may rely on, whatever its ports are.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ixy_nf::ErrorKind;

use crate::kinds::Wiring;
use crate::rig::*;
use crate::support::{DEADLINE, wait_until, while_frozen};

on_every_kind!(
    frames_pass_unchanged_and_are_counted,
    workers_share_the_queue,
    an_idle_worker_that_is_frozen_stops_no_other,
    an_empty_pool_loses_nothing,
    requested_checksums_are_finished,
    a_frame_over_the_mtu_is_counted_and_not_sent,
    a_stop_wakes_sleepers_and_a_reset_keeps_the_ids,
    closing_gives_every_buffer_back,
);

fn frames_pass_unchanged_and_are_counted(wiring: &dyn Wiring) {
    let (mut near, mut far) = wiring.ends();
    let (mut frames, mut bytes) = (0, 0);
    for len in (60..130).chain([1023, 1024, 1025, 1513, 1514]) {
        near.send(&frame(frames, len));
        assert_eq!(far.receive(), frame(frames, len));
        far.send(&frame(!frames, len));
        assert_eq!(near.frame()[..], frame(!frames, len));
        (frames, bytes) = (frames + 1, bytes + len as u64);
    }
    near.expect_idle();
    wait_until("all have left", || near.tx[0].reclaim(&mut near.batch).unwrap() == 0);
    let counters = near.control.counters();
    assert_eq!([counters.rx_packets, counters.tx_packets], [u64::from(frames); 2]);
    assert_eq!([counters.rx_bytes, counters.tx_bytes], [bytes; 2]);
}

fn workers_share_the_queue(wiring: &dyn Wiring) {
    const FRAMES: usize = 3000;
    let first_id = 0_u64.wrapping_sub(1024);
    let near = wiring.near(&config(|config| config.first_id = first_id));
    let mut far = wiring.far(&near);
    let (received, start) = (AtomicUsize::new(0), Instant::now());
    let seen = [const { AtomicBool::new(false) }; FRAMES];
    let numbered = |number: u32| frame(number, if number.is_multiple_of(7) { 1514 } else { 60 });
    let (rx, pool, control) = (&near.rx[0], &near.pool, &near.control);
    let in_time = || assert!(start.elapsed() < DEADLINE * 2, "{:?}", control.counters());
    let work = || {
        let mut batch = pool.batch(5);
        while received.load(Relaxed) < FRAMES {
            if rx.recv(&mut batch).unwrap() == 0 {
                in_time();
                rx.wait(Duration::from_millis(10)).unwrap();
            }
            for frame in batch.iter() {
                assert_eq!(frame.id(), Some(first_id.wrapping_add(number_of(&frame).into())));
                assert_eq!(frame[..], numbered(number_of(&frame)));
                assert!(!seen[number_of(&frame) as usize].swap(true, Relaxed));
            }
            received.fetch_add(batch.len(), Relaxed);
            batch.clear();
        }
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(work);
        }
        for number in 0..FRAMES {
            // By the oldest frame: a worker that is preempted inside its claim holds up the ring.
            while number >= 30 && !seen[number - 30].load(Relaxed) {
                in_time();
                thread::sleep(Duration::from_micros(50));
            }
            far.send(&numbered(number as u32));
        }
    });
    assert_eq!(control.counters().rx_packets, FRAMES as u64);
}

fn an_idle_worker_that_is_frozen_stops_no_other(wiring: &dyn Wiring) {
    let (near, mut far) = wiring.ends();
    let (rx, mut batch) = (near.rx[0].clone(), near.pool.batch(32));
    let poll = move || assert_eq!(rx.recv(&mut batch).unwrap(), 0);
    let mut number = 0;
    // In all, more than a lap of the ring.
    while_frozen(20, poll, || {
        for _ in 0..4 {
            number += 1;
            far.send(&frame(number, 60));
            assert_eq!(number_of(&near.frame()), number);
        }
    });
}

fn an_empty_pool_loses_nothing(wiring: &dyn Wiring) {
    let (near, mut far) = wiring.ends();
    let hoard: Vec<_> = std::iter::from_fn(|| near.pool.frame(60).ok()).collect();
    let (mut batch, mut kept, mut sent) = (near.pool.batch(1), Vec::new(), 0);
    let mut receive = || {
        near.rx[0].recv(&mut batch).unwrap();
        kept.extend(batch.pop());
        kept.len() as u32
    };
    // A port may have buffers in hand, so ten frames wait until those are used up.
    wait_until("the shortage is counted", || {
        let wanted = receive() + 10;
        (sent..wanted).for_each(|number| far.send(&frame(number, 60)));
        sent = wanted;
        near.control.counters().pool_empty > 0
    });
    drop(hoard);
    wait_until("all frames are in", || receive() == sent);
    assert!(kept.iter().map(|frame| number_of(frame)).eq(0..sent));
}

fn requested_checksums_are_finished(wiring: &dyn Wiring) {
    let (mut near, mut far) = wiring.ends();
    let mut datagram = near.batch.push_bytes(&udp_frame()).unwrap();
    (datagram[24], datagram[40]) = (0, 0);
    datagram.request_checksums();
    near.batch.push_bytes(&frame(0, 60)).unwrap().request_checksums();
    assert_eq!(near.tx[0].send(&mut near.batch).unwrap(), 2);
    assert_eq!([far.receive(), far.receive()], [udp_frame(), frame(0, 60)]);
}

fn a_frame_over_the_mtu_is_counted_and_not_sent(wiring: &dyn Wiring) {
    let (mut near, mut far) = wiring.ends();
    near.send(&frame(0, 1600));
    near.send(&frame(1, 60));
    assert_eq!(far.receive(), frame(1, 60));
    assert_eq!(near.tx_dropped(), [("tx_oversize", 1)]);
}

fn a_stop_wakes_sleepers_and_a_reset_keeps_the_ids(wiring: &dyn Wiring) {
    let (mut near, mut far) = wiring.ends();
    far.send(&frame(0, 60));
    assert_eq!(near.frame().id(), Some(0));
    let rx = near.rx[0].clone();
    let sleeper = thread::spawn(move || {
        loop {
            match rx.wait(DEADLINE) {
                Ok(woken) => assert!(woken),
                Err(error) => return error.kind(),
            }
        }
    });
    near.expect_idle();
    near.control.stop().unwrap();
    assert_eq!(sleeper.join().unwrap(), ErrorKind::Stopped);
    near.batch.push_bytes(&frame(0, 60)).unwrap();
    assert_eq!(near.tx[0].send(&mut near.batch).unwrap_err().kind(), ErrorKind::Stopped);
    near.batch.clear();
    drop(far);

    near.control.reset().unwrap();
    let mut far = wiring.far(&near);
    far.send(&frame(2, 60));
    wait_until("a frame comes", || near.rx[0].recv(&mut near.batch).unwrap() > 0);
    let (claim, frame) = (near.batch.claim().unwrap(), near.batch.pop().unwrap());
    assert_eq!((claim.start(), number_of(&frame)), (1, 2));
    assert_eq!(frame.id(), Some(claim.end() - 1));
}

fn closing_gives_every_buffer_back(wiring: &dyn Wiring) {
    let (mut near, mut far) = wiring.ends();
    (0..10).for_each(|number| far.send(&frame(number, 60)));
    let kept = near.frame();
    near.send(&kept);
    let pool = near.pool.clone();
    drop(near);
    assert_eq!(pool.available(), pool.capacity() - 1);
    assert_eq!(kept[..], frame(0, 60));
}
