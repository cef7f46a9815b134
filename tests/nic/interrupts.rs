//! Sleeping on a receive queue.

use std::os::fd::AsFd;
use std::time::Duration;

use ixy_nf::RxQueue;
use ixy_nf::emu::Chip;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::frames::{flows, numbered, plain};
use crate::rig::{Rig, TICK};

on_both_chips!(
    an_armed_queue_is_woken_by_a_frame_and_by_nothing_else,
    no_wake_up_is_lost,
    each_queue_has_its_own_vector,
    a_reset_or_a_stop_wakes_a_sleeper,
);

fn is_woken(queue: &RxQueue) -> bool {
    poll(&mut [PollFd::new(queue.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).unwrap() > 0
}

fn pass_time(rig: &Rig) {
    (0..3).for_each(|_| rig.advance(TICK));
}

/// Arms every queue, past the one wake-up that earlier frames may still cause.
fn fall_asleep(rig: &Rig) {
    for _ in 0..2 {
        assert!(rig.rx.iter().all(|queue| queue.arm().unwrap()));
        pass_time(rig);
    }
    assert!(!rig.rx.iter().any(is_woken));
}

fn an_armed_queue_is_woken_by_a_frame_and_by_nothing_else(chip: Chip) {
    let mut rig = Rig::new(chip);
    for frame in numbered(10, 60) {
        fall_asleep(&rig);
        rig.transmit(0, &[plain(60)]);
        rig.control.check().unwrap();
        pass_time(&rig);
        assert!(!is_woken(&rig.rx[0]));

        rig.model().inject(&frame);
        pass_time(&rig);
        assert!(is_woken(&rig.rx[0]));
        assert_eq!(rig.rx[0].recv(&mut rig.batch).unwrap(), 1);
        assert_eq!(*rig.batch.take(0).unwrap(), frame[..]);
    }
}

/// A worker that only runs when it is woken, with frames and time falling between all its steps.
fn no_wake_up_is_lost(chip: Chip) {
    let mut rig = Rig::new(chip);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut sent, mut received, mut sleeps) = (0, 0, 0);
    let mut meddle = |rig: &Rig| {
        let count = [0, 0, 0, 0, 0, 1, 1, 5][random.usize(..8)];
        rig.inject(&numbered(count, 60));
        rig.advance(Duration::from_micros(random.u64(..15)));
        count
    };
    for _ in 0..5000 {
        sent += meddle(&rig);
        let count = rig.rx[0].recv(&mut rig.batch).unwrap();
        rig.batch.clear();
        received += count;
        sent += meddle(&rig);
        if count == 0 && rig.rx[0].arm().unwrap() {
            sleeps += 1;
            while !is_woken(&rig.rx[0]) && sent == received {
                sent += meddle(&rig);
            }
            if !is_woken(&rig.rx[0]) {
                pass_time(&rig);
                assert!(is_woken(&rig.rx[0]), "asleep with {} frames waiting", sent - received);
            }
        }
    }
    assert!(sleeps > 500, "{sleeps} sleeps");
    assert_eq!(received + rig.receive(&[]).len(), sent);
}

fn each_queue_has_its_own_vector(chip: Chip) {
    let mut rig = Rig::with(chip, |config| (config.rx_queues, config.rx_ring_size) = (16, 64));
    let mut ever_woken = [false; 16];
    for frame in flows(200) {
        fall_asleep(&rig);
        rig.model().inject(&frame);
        pass_time(&rig);
        let woken: Vec<_> = (0..16).filter(|&queue| is_woken(&rig.rx[queue])).collect();
        let mut filled = Vec::new();
        rig.poll(|queue, _| filled.push(queue));
        assert_eq!(woken, filled);
        ever_woken[woken[0]] = true;
    }
    assert_eq!(ever_woken, [true; 16]);
}

fn a_reset_or_a_stop_wakes_a_sleeper(chip: Chip) {
    let mut rig = Rig::new(chip);
    fall_asleep(&rig);
    rig.reset();
    assert!(is_woken(&rig.rx[0]));

    fall_asleep(&rig);
    rig.model().inject(&plain(60));
    pass_time(&rig);
    assert!(is_woken(&rig.rx[0]));
    assert_eq!(rig.receive(&[]).len(), 1);

    fall_asleep(&rig);
    rig.control.stop().unwrap();
    assert!(is_woken(&rig.rx[0]));
    rig.rx[0].arm().unwrap_err();
}
