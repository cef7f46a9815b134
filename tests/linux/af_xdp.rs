//! What is particular to AF_XDP.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use ixy_nf::Pool;
use nix::sys::signal::Signal;

use crate::af_packet::{expect_segments, send_coalesced};
use crate::rig::*;
use crate::support::netns::ipv4;
use crate::support::{isolated_as_root, spawn, wait_until};

#[test]
fn every_queue_of_the_interface_is_bound() {
    isolated_as_root(|| {
        let pair = Pair::addressed("numrxqueues 4 numtxqueues 4");
        set_queues(&pair, 4);
        pair.far.ping(ipv4(1)).unwrap();
        for rx_queues in [1, 3] {
            let (pool, config) = (pool(), config(|config| config.rx_queues = rx_queues));
            let port =
                pair.near.enter(|| ixy_nf::open("af_xdp:eth0,udp=7", &pool, &config)).unwrap();
            assert!(port.control().describe().ends_with("queues bound: 4"));
            (0..60).for_each(|flow| _ = pair.client(ipv4(1), 7).send(&[flow]).unwrap());
            let mut batch = pool.batch(64);
            wait_until("every flow has arrived", || {
                (0..rx_queues).for_each(|queue| _ = port.rx_queue(queue).unwrap().recv(&mut batch));
                batch.len() == 60
            });
            assert_eq!(batch.iter().map(|frame| frame[42]).collect::<BTreeSet<_>>().len(), 60);
            assert!(port.control().counters().rx_queue_packets.iter().all(|&frames| frames > 0));
        }
    });
}

/// Sends 60 flows to port 7 until a round of them has come in, and returns how many frames that has.
fn frames_of_sixty_flows(pair: &Pair, near: &End, is_enough: impl Fn(usize) -> bool) -> usize {
    let (mut batch, mut frames) = (near.pool.batch(64), 0);
    wait_until("enough of the flows arrive", || {
        (0..60).for_each(|flow| _ = pair.client(ipv4(1), 7).send(&[flow]).unwrap());
        batch.clear();
        while near.rx.wait(Duration::from_millis(50)).unwrap() && batch.len() < 64 {
            near.rx.recv(&mut batch).unwrap();
        }
        frames = batch.len();
        is_enough(frames)
    });
    frames
}

fn set_queues(pair: &Pair, queues: usize) {
    for side in [&pair.near, &pair.far] {
        side.run(&format!("ethtool -L eth0 rx {queues} tx {queues}"));
    }
}

#[test]
fn queues_that_are_added_are_bound_and_frames_that_missed_them_are_counted() {
    isolated_as_root(|| {
        let pair = Pair::addressed("numrxqueues 4 numtxqueues 4");
        set_queues(&pair, 1);
        pair.far.ping(ipv4(1)).unwrap();
        let near = End::open(&pair.near, "af_xdp:eth0,udp=7");
        near.expect_idle();
        set_queues(&pair, 4);
        let rounds = Cell::new(0);
        frames_of_sixty_flows(&pair, &near, |frames| {
            rounds.set(rounds.get() + 1);
            frames == 60
        });
        assert!(near.control.describe().ends_with("queues bound: 4"));
        near.control.stop().unwrap();
        let counters = near.control.counters();
        assert_eq!(counters.rx_packets + counters.rx_dropped.total(), 60 * rounds.get());
    });
}

#[test]
fn only_the_chosen_queues_are_taken_from_the_kernel() {
    isolated_as_root(|| {
        let pair = Pair::addressed("numrxqueues 4 numtxqueues 4");
        set_queues(&pair, 4);
        pair.far.ping(ipv4(1)).unwrap();
        let near = End::open(&pair.near, "af_xdp:eth0,udp=7,queues=3+1");
        assert!(near.control.describe().ends_with("queues bound: 2"));
        assert!(frames_of_sixty_flows(&pair, &near, |frames| frames > 0) < 60);
        assert_eq!(near.control.counters().rx_dropped.total(), 0);
    });
}

#[test]
fn frames_of_every_mtu_pass_both_ways_in_every_kind_of_pool() {
    isolated_as_root(|| {
        for mtu in [2000, 3000, 3818, 3819, 9000] {
            let pair = Pair::silent(&format!("mtu {mtu}"));
            let builder = Pool::builder().mtu(mtu).buffers(512);
            let pools = [builder.clone().headroom(0), builder.page_aligned(true)];
            for (pool, mode) in pools.into_iter().zip(["best", "generic"]) {
                let (pool, config) = (pool.build().unwrap(), config(|_| ()));
                let name = format!("af_xdp:eth0,mode={mode}");
                let mut near = End::try_open(&pair.near, &name, &pool, &config).unwrap();
                let mut far = End::try_open(&pair.far, "af_packet:eth0", &pool, &config).unwrap();
                assert_eq!(near.control.describe().contains("multi-buffer"), mtu > 3818);
                for number in 0..100 {
                    let sent = frame(number, mtu + 14 - number as usize % 2 * 1900);
                    far.send(&sent);
                    let received = near.receive();
                    near.batch.push(received).unwrap();
                    near.flush();
                    assert!(far.receive()[..] == sent, "frame {number} of {mtu}, {mode}");
                }
                drop((near, far));
                assert_eq!(pool.available(), pool.capacity());
            }
        }
    });
}

#[test]
fn each_mode_works_is_reported_and_can_be_opened_again_at_once() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let mut far = End::open(&pair.far, "af_packet:eth0");
        for (mode, report) in
            [("best", "native"), ("generic", "generic"), ("copy", "native")].repeat(2)
        {
            let near = End::open(&pair.near, &format!("af_xdp:eth0,mode={mode}"));
            let description = near.control.describe();
            assert!(
                description.starts_with(&format!("veth, {report} XDP, copy mode")),
                "{description}"
            );
            far.send(&frame(7, 1514));
            assert_eq!(near.receive()[..], frame(7, 1514));
        }
    });
}

#[test]
fn the_program_is_detached_while_a_child_has_its_descriptor() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let near = End::open(&pair.near, "af_xdp:eth0");
        let _as_between_fork_and_exec = copy_of_link(&pair.near.run("ip link show eth0"));
        drop(near);
        End::open(&pair.near, "af_xdp:eth0");
    });
}

/// The descriptor that attaches the program which `ip link` has shown.
#[allow(unsafe_code)]
fn copy_of_link(shown: &str) -> OwnedFd {
    let program = shown.split_once("prog/xdp id ").unwrap().1.split_whitespace().next().unwrap();
    let is_link = |info: String| {
        info.contains("link_type:") && info.contains(&format!("prog_id:\t{program}\n"))
    };
    let mut open = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    let link = open.find(|file| fs::read_to_string(file.path()).is_ok_and(is_link)).unwrap();
    let number = link.file_name().to_str().unwrap().parse().unwrap();
    // SAFETY: the caller's port keeps it open.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().unwrap()
}

#[test]
fn the_program_is_detached_when_the_process_is_killed() {
    isolated_as_root(|| {
        let pair = Pair::addressed("");
        let mut forwarder =
            spawn(&mut example_in(&pair.near, "", "forwarder", "af_xdp:eth0 --poll interrupt"));
        forwarder.wait_for("running");
        assert!(forwarder.stderr().contains("taking all traffic"));
        assert!(pair.near.run("ip link show eth0").contains("xdp"));
        forwarder.signal(Signal::SIGKILL);
        forwarder.wait();
        let link = pair.near.run("ip -details link show eth0");
        assert!(!link.contains("xdp") && link.contains("promiscuity 0"), "{link}");
        pair.far.ping(ipv4(1)).unwrap();
        End::open(&pair.near, "af_xdp:eth0");
    });
}

#[test]
fn a_coalesced_frame_is_cut_up_to_be_sent() {
    isolated_as_root(|| {
        let (source, pair, pool) = (Pair::addressed(""), Pair::silent(""), pool());
        let config = config(|c| (c.coalesced, c.rx_ring_size, c.tx_ring_size) = (true, 128, 128));
        let input = End::try_open(&source.near, "af_packet:eth0,udp=7", &pool, &config).unwrap();
        let mut near = End::try_open(&pair.near, "af_xdp:eth0", &pool, &config).unwrap();
        let far = End::try_open(&pair.far, "af_packet:eth0", &pool, &config).unwrap();
        let payload = send_coalesced(&source, ipv4(1));
        near.batch.push(input.receive()).unwrap();
        near.flush();
        expect_segments(&far, &payload);
        let counters = near.control.counters();
        assert_eq!((counters.tx_packets, counters.tx_extra_segments), (101, 100));
        assert_eq!(counters.tx_bytes, 101 * 42 + payload.len() as u64);
    });
}

#[test]
fn frames_that_the_kernel_drops_count_neither_as_sent_nor_with_their_bytes() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let mut near = End::open(&pair.near, "af_xdp:eth0");
        pair.far.run("ip link set eth0 mtu 1000");
        for len in [100, 1400, 1300, 200, 300, 1200] {
            near.batch.push_bytes(&frame(0, len)).unwrap();
        }
        near.flush();
        let counters = near.control.counters();
        assert_eq!((counters.tx_packets, counters.tx_bytes), (3, 600));
        assert_eq!(counters.tx_dropped.get("tx_kernel"), 3);
    });
}

#[test]
fn every_buffer_of_the_pool_can_be_sent_and_comes_back() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let (mut near, far) = pair.ends("af_xdp:eth0");
        let frames: Vec<_> =
            (0..).map_while(|number| near.pool.frame_from(&frame(number, 60)).ok()).collect();
        for frame in frames {
            let number = number_of(&frame);
            near.batch.push(frame).unwrap();
            near.flush();
            assert_eq!(number_of(&far.receive()), number);
        }
        let pool = near.pool.clone();
        drop(near);
        assert_eq!(pool.available(), pool.capacity());
    });
}
