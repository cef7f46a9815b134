//! What memif and virtio_user do alike in each role, beyond the suite in `tests/ports`.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ixy_nf::MacAddress;

use crate::rig::*;
use crate::support::DEADLINE;

macro_rules! on_each_kind {
    ($($body:ident),* $(,)?) => {$(
        mod $body {
            on_each_kind!(@ $body, memif_server, "memif", "server");
            on_each_kind!(@ $body, memif_client, "memif", "client");
            on_each_kind!(@ $body, virtio_server, "virtio_user", "server");
            on_each_kind!(@ $body, virtio_client, "virtio_user", "client");
        }
    )*};
    (@ $body:ident, $name:ident, $kind:literal, $role:literal) => {
        #[test]
        fn $name() {
            super::$body(&crate::rig::Rig::new($kind, $role));
        }
    };
}

on_each_kind!(
    frames_of_every_size_pass_unchanged,
    workers_share_a_queue_of_long_frames,
    each_queue_has_its_own_ring_and_spare_senders_share,
    each_frame_is_delivered_or_counted,
    frames_wait_in_the_ring_while_the_pool_is_empty,
    addresses_are_filtered,
    an_armed_queue_is_woken_by_the_peer,
    the_peer_may_come_late_go_and_come_back,
    what_comes_after_receiving_has_stopped_is_counted,
);

/// With memif the long ones are chains, of which several cross the end of the ring.
fn frames_of_every_size_pass_unchanged(rig: &Rig) {
    let mut near = End::open(&rig.name(), 9216, &config(|_| ())).unwrap();
    let mut far = rig.far(&near);
    let lengths = (18..70).chain([1514, 2047, 2048, 2049, 4096, 4097]).chain((9200..=9230).rev());
    let (mut frames, mut bytes) = (0, 0);
    for len in lengths {
        near.send(&frame(frames, len));
        assert_eq!(far.receive(), frame(frames, len));
        far.send(&frame(!frames, len));
        assert_eq!(near.frame()[..], frame(!frames, len));
        (frames, bytes) = (frames + 1, bytes + len as u64);
    }
    near.expect_idle();
    assert_eq!(near.tx[0].reclaim(&mut near.batch).unwrap(), 0);
    let counters = near.control.counters();
    assert_eq!([counters.rx_packets, counters.tx_packets], [u64::from(frames); 2]);
    assert_eq!([counters.rx_bytes, counters.tx_bytes], [bytes; 2]);
}

fn workers_share_a_queue_of_long_frames(rig: &Rig) {
    const FRAMES: usize = 3000;
    let first_id = 0_u64.wrapping_sub(1024);
    let near = End::open(&rig.name(), 3000, &config(|config| config.first_id = first_id)).unwrap();
    let mut far = rig.far(&near);
    let (received, start) = (AtomicUsize::new(0), Instant::now());
    let seen = [const { AtomicBool::new(false) }; FRAMES];
    let numbered = |number: u32| frame(number, if number.is_multiple_of(7) { 3000 } else { 60 });
    let (rx, pool) = (&near.rx[0], &near.pool);
    let work = || {
        let mut batch = pool.batch(5);
        while received.load(Relaxed) < FRAMES {
            if rx.recv(&mut batch).unwrap() == 0 {
                assert!(start.elapsed() < DEADLINE * 2);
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
        (0..FRAMES as u32).for_each(|number| far.send(&numbered(number)));
    });
    assert_eq!(near.control.counters().rx_packets, FRAMES as u64);
}

fn each_queue_has_its_own_ring_and_spare_senders_share(rig: &Rig) {
    let queues = config(|config| (config.rx_queues, config.tx_queues) = (2, 3));
    let mut near = End::open(&rig.name(), 1500, &queues).unwrap();
    let mut far = rig.far(&near);
    for queue in 0..2 {
        assert!(far.try_send(queue, &frame(queue as u32, 60)));
        assert_eq!(near.try_receive(1 - queue), None);
        assert_eq!(near.try_receive(queue), Some(frame(queue as u32, 60)));
    }
    for queue in 0..3 {
        assert!(near.try_send(queue, &frame(queue as u32, 60)));
        assert_eq!(far.try_receive(queue % 2), Some(frame(queue as u32, 60)));
    }
    let counters = near.control.counters();
    assert_eq!((counters.rx_queue_packets, counters.tx_queue_packets), (vec![1; 2], vec![1; 3]));
}

fn each_frame_is_delivered_or_counted(rig: &Rig) {
    let (mut near, mut far) = rig.ends();
    let mut tagged = frame(0, 1518);
    tagged[12..14].copy_from_slice(&[0x81, 0]);
    for frame in [&frame(0, 1515), &frame(0, 2000), &tagged] {
        far.send(frame);
        near.send(frame);
    }
    assert_eq!((near.frame().to_vec(), far.receive()), (tagged.clone(), tagged));
    near.send(&[0; 13]);

    let waiting = (0..).take_while(|_| far.try_send(0, &frame(0, 60))).count();
    let queued = (0..).take_while(|_| near.try_send(0, &frame(0, 60))).count();
    assert_eq!((waiting, queued, near.rx[0].backlog()), (64, 64, 64));
    far.receive();
    near.control.stop().unwrap();
    assert_eq!(near.rx_dropped(), [("rx_oversize", 2), ("rx_stopped", 64)]);
    assert_eq!(near.tx_dropped(), [("tx_malformed", 1), ("tx_oversize", 2), ("tx_stopped", 63)]);
    let counters = near.control.counters();
    assert_eq!((counters.rx_packets, counters.tx_packets), (1, 2));
}

fn frames_wait_in_the_ring_while_the_pool_is_empty(rig: &Rig) {
    let (mut near, mut far) = rig.ends();
    let hoard: Vec<_> = std::iter::from_fn(|| near.pool.frame(60).ok()).collect();
    (0..10).for_each(|number| far.send(&frame(number, 60)));
    assert_eq!(near.rx[0].recv(&mut near.batch).unwrap(), 0);
    assert_eq!(near.control.counters().pool_empty, 1);
    drop(hoard);
    near.rx[0].recv(&mut near.batch).unwrap();
    assert!(near.batch.iter().map(|frame| number_of(&frame)).eq(0..10));
}

fn addresses_are_filtered(rig: &Rig) {
    let name = format!("{},mac=02:00:00:00:00:01", rig.name());
    let mut near = End::open(&name, 1500, &config(|config| config.promiscuous = false)).unwrap();
    let mut far = rig.far(&near);
    let mut passes = |near: &mut End, address: [u8; 6]| {
        far.send(&[&address, &frame(0, 60)[6..]].concat());
        near.try_receive(0).is_some()
    };
    let addresses = [[2, 0, 0, 0, 0, 1], [0xff; 6], [1; 6], [4; 6]];
    assert_eq!(addresses.map(|address| passes(&mut near, address)), [true, true, false, false]);
    near.control.add_address(MacAddress([1; 6])).unwrap();
    assert_eq!(addresses.map(|address| passes(&mut near, address)), [true, true, true, false]);
    near.control.set_promiscuous(true).unwrap();
    assert!(passes(&mut near, [4; 6]));
    assert_eq!(near.rx_dropped(), [("rx_filtered", 3)]);
    assert_eq!(near.control.counters().rx_bytes, 6 * 60);
}

/// The port's own thread would wake a sleeper too, but not before the peer's send returns.
fn an_armed_queue_is_woken_by_the_peer(rig: &Rig) {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, poll};

    let (mut near, mut far) = rig.ends();
    for round in 0..10 {
        near.expect_idle();
        far.send(&frame(0, 60));
        assert_eq!(poll(&mut [PollFd::new(near.rx[0].as_fd(), PollFlags::POLLIN)], 0_u8), Ok(1));
        assert!(!near.rx[0].arm().unwrap());
        near.receive();
        // Frames that are found without a sleep turn the interrupts off.
        for _ in 0..round {
            far.send(&frame(0, 60));
            near.receive();
        }
    }
}

fn the_peer_may_come_late_go_and_come_back(rig: &Rig) {
    let mut near = rig.near();
    near.send(&frame(0, 60));
    near.expect_idle();
    for round in 0..3 {
        let (rx, mut batch) = (near.rx[0].clone(), near.pool.batch(1));
        let sleep = move || {
            while rx.recv(&mut batch).unwrap() == 0 {
                assert!(rx.wait(DEADLINE).unwrap());
            }
            batch.pop().unwrap()
        };
        // The first sleeper is there before any ring. A later one would find what was left behind.
        let (sleeper, mut far) = if round == 0 {
            (thread::spawn(sleep), rig.far(&near))
        } else {
            let far = rig.far(&near);
            (thread::spawn(sleep), far)
        };
        (0..3).for_each(|number| far.send(&frame(number, 60)));
        let first = sleeper.join().unwrap();
        assert_eq!((number_of(&first), first.id()), (0, Some(3 * round)));
        (0..2).for_each(|number| near.send(&frame(number, 60)));
        assert_eq!(far.receive(), frame(0, 60));
        drop(far);
        near.wait_for_link(false);
        // What the peer has left behind can be received until the next one comes.
        assert_eq!(number_of(&near.frame()), 1);
    }
    let counters = near.control.counters();
    assert_eq!((counters.rx_packets, counters.tx_packets, counters.link_changes), (6, 3, 6));
    assert_eq!(near.rx_dropped(), [("rx_stopped", 2)]);
    assert_eq!(near.tx_dropped(), [("tx_link_down", 4)]);
    near.batch.release_cache();
    assert_eq!(near.pool.available(), near.pool.capacity());
}

fn what_comes_after_receiving_has_stopped_is_counted(rig: &Rig) {
    let (near, mut far) = rig.ends();
    far.send(&frame(0, 60));
    near.control.stop_receiving().unwrap();
    far.send(&frame(1, 60));
    assert_eq!(near.frame().id(), Some(0));
    near.expect_idle();
    near.control.stop().unwrap();
    assert_eq!(near.rx_dropped(), [("rx_stopped", 1)]);
    drop(far);

    near.control.reset().unwrap();
    rig.far(&near).send(&frame(2, 60));
    assert_eq!(number_of(&near.frame()), 2);
}
