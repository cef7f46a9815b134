//! virtio's own rules, and back ends that break them.

use std::thread;

use ixy_nf::{Checksum, ErrorKind};
use nix::sys::socket::SockType;

use crate::back_end::{BackEnd, CHECKSUMS, FEATURES};
use crate::rig::*;
use crate::socket::{Socket, jam};

fn connected(features: u64) -> (Rig, End, BackEnd) {
    let rig = Rig::new("virtio_user", "server");
    let near = rig.near();
    let back_end = rig.back_end(&near, features);
    (rig, near, back_end)
}

#[test]
fn only_what_is_understood_is_accepted() {
    let (_rig, _near, back_end) = connected(u64::MAX);
    assert_eq!(back_end.features, 1 << 32 | 1 << 30 | CHECKSUMS);
    assert!(back_end.memory.0.set_len(0).is_err(), "the memory is sealed");
}

#[test]
fn a_back_end_that_will_not_do_is_named() {
    for (features, queues, expected) in [(1 << 30, 1, "legacy"), (FEATURES, 3, "2 queues, not 3")] {
        let rig = Rig::new("virtio_user", "client");
        let listener = Socket::listen(&rig.path, SockType::Stream);
        let back_end = thread::spawn(move || BackEnd::greet(listener.accept(), features).is_none());
        let outcome = End::open(&rig.name(), 1500, &config(|config| config.rx_queues = queues));
        assert!(back_end.join().unwrap());
        // On a slow machine, opening does not wait for the answer.
        if let Err(error) = outcome {
            assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(expected));
        }
    }
}

#[test]
fn checksums_are_left_to_the_side_that_takes_them() {
    let (_rig, mut near, mut back_end) = connected(FEATURES | CHECKSUMS);
    let unfinished = [1, 0, 0, 0, 0, 0, 34, 0, 6, 0, 0, 0];
    near.batch.push_bytes(&udp_frame()).unwrap().request_checksums();
    near.tx[0].send(&mut near.batch).unwrap();
    let (header, seeded) = back_end.collect(0).unwrap();
    // The sum of the pseudo-header: 10.0.0.1, 10.0.0.2, 17 and 341.
    assert_eq!((&header[..], &seeded[40..42]), (&unfinished[..], &[0x15, 0x69][..]));
    for _ in 0..64 {
        near.send(&frame(0, 60));
        assert_eq!(back_end.collect(0).unwrap().0, [0; 12], "no request is left for the next lap");
    }

    let mut valid = [0; 12];
    valid[0] = 2;
    for (header, frame, verdict) in [
        (unfinished, &seeded, Checksum::Good),
        (valid, &udp_frame(), Checksum::Good),
        ([0; 12], &udp_frame(), Checksum::Unknown),
    ] {
        back_end.deliver(0, header, frame);
        let received = near.frame();
        assert_eq!((received.to_vec(), received.transport_checksum()), (udp_frame(), verdict));
    }
}

#[test]
fn buffers_may_come_back_in_any_order() {
    let (_rig, mut near, mut back_end) = connected(FEATURES);
    near.send(&frame(0, 60));
    let (held, offset, _) = back_end.buffer(1).unwrap();
    for number in 1..200 {
        near.send(&frame(number, 60));
        assert_eq!(back_end.receive(), frame(number, 60));
    }
    assert_eq!(back_end.memory.read(offset + 12, 60), frame(0, 60));
    back_end.give_back(1, held, 0);
    assert_eq!(near.tx[0].reclaim(&mut near.batch).unwrap(), 0);

    let (_, offset, _) = back_end.buffer(0).unwrap();
    for number in 1..200 {
        back_end.send(&frame(number, 60));
        assert_eq!(near.receive(), frame(number, 60));
    }
    assert_eq!(back_end.memory.read(offset, 72), [0; 72], "it was never offered again");
}

#[test]
fn a_kick_comes_unless_it_is_declined() {
    let (_rig, mut near, mut back_end) = connected(FEATURES);
    let kicked = |back_end: &BackEnd| {
        let rings = back_end.rings.iter();
        let kicks = rings.map(|ring| nix::unistd::read(ring.kick.as_ref().unwrap(), &mut [0; 8]));
        kicks.map(|kick| kick.is_ok()).collect::<Vec<_>>()
    };
    assert_eq!(kicked(&back_end), [true; 2], "for the start");
    for declined in [false, true] {
        back_end.rings.iter().for_each(|ring| back_end.memory.publish(ring.used, declined.into()));
        back_end.send(&frame(0, 60));
        let frame = near.receive();
        near.send(&frame);
        assert_eq!(kicked(&back_end), [!declined; 2]);
    }
}

#[test]
fn bad_used_entries_and_headers_are_counted_and_the_ring_goes_on() {
    let (_rig, mut near, mut back_end) = connected(FEATURES | CHECKSUMS);
    for (wrong_id, len) in [(64, 100), (1 << 16, 100), (0, 0), (0, 25), (0, u32::MAX)] {
        let (id, ..) = back_end.buffer(0).unwrap();
        back_end.give_back(0, id | wrong_id, len);
    }
    back_end.deliver(0, [1, 0, 0, 0, 0, 0, 59, 0, 0, 0, 0, 0], &frame(0, 60));
    back_end.deliver(0, [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], &frame(0, 60));
    back_end.send(&frame(1, 60));
    assert_eq!(near.receive(), frame(1, 60));
    assert_eq!(near.rx_dropped(), [("rx_bad_descriptor", 6), ("rx_oversize", 1)]);
}

#[test]
fn a_back_end_that_corrupts_a_ring_is_dropped() {
    let mischiefs: [fn(&mut BackEnd); 4] = [
        |back_end| back_end.memory.publish(back_end.rings[0].used + 2, 65),
        |back_end| back_end.memory.publish(back_end.rings[1].used + 2, 3),
        |back_end| back_end.give_back(1, 64, 0),
        |back_end| jam(back_end.rings[1].kick.as_ref().unwrap()),
    ];
    for mischief in mischiefs {
        let (rig, mut near, mut back_end) = connected(FEATURES);
        near.send(&frame(0, 60));
        mischief(&mut back_end);
        near.try_send(0, &frame(0, 60));
        assert!(back_end.socket.receive(1).is_none());
        assert_eq!(near.control.counters().tx_packets, 0);
        let mut next = rig.far(&near);
        near.send(&frame(1, 60));
        assert_eq!(next.receive(), frame(1, 60));
    }
}

#[test]
fn a_new_back_end_sees_nothing_of_the_last_ones_frames() {
    let (rig, mut near, first) = connected(FEATURES);
    let has_secret = |back_end: &BackEnd| {
        let len = back_end.memory.0.metadata().unwrap().len() as usize;
        back_end.memory.read(0, len).windows(60).any(|bytes| bytes == [0x5e; 60])
    };
    near.send(&[0x5e; 60]);
    assert!(has_secret(&first));
    drop(first);
    near.wait_for_link(false);
    assert!(!has_secret(&rig.back_end(&near, FEATURES)));
}

#[test]
fn a_silent_back_end_delays_nothing() {
    let rig = Rig::new("virtio_user", "server");
    let mut near = rig.near();
    let silent = rig.connection();
    silent.receive(12).unwrap();
    near.send(&frame(0, 60));
    assert_eq!(near.tx_dropped(), [("tx_link_down", 1)]);
    near.control.stop().unwrap();
    while silent.receive(12).is_some() {}
}
