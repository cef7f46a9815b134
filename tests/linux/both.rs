//! What every kind of Linux port does alike, beyond the suite in `tests/ports`.

use std::thread;
use std::time::{Duration, Instant};

use ixy_nf::ErrorKind;
use nix::sys::signal::Signal;

use crate::rig::*;
use crate::support::netns::{DEADLINE, Namespace, ipv4, ipv6, pattern};
use crate::support::{spawn, wait_until};

on_each_kind!(
    frames_pass_unchanged_and_our_own_are_not_seen,
    the_address_and_the_mtu_follow_the_interface,
    each_frame_is_delivered_or_counted,
    flows_are_selected_and_the_kernel_keeps_working,
    exceptions_stay_with_the_kernel_in_both_directions,
    protocols_and_addresses_are_selected,
    checksums_are_finished,
    checksums_inside_a_tunnel_are_finished,
    a_frame_is_dated_by_its_arrival_and_not_by_the_poll,
    the_interface_may_be_renamed_while_frames_are_sent,
    an_interface_that_has_been_away_fails_the_port,
    the_link_may_go_down_come_back_and_vanish,
    a_reset_takes_the_next_interface_of_that_name,
    a_frame_that_comes_during_a_stop_is_not_received,
    promiscuous_mode_and_buffers_are_given_back,
);

fn frames_pass_unchanged_and_our_own_are_not_seen(name: &str) {
    let pair = Pair::silent("mtu 1508");
    // XDP does not see a tag that the sender keeps beside the frame.
    pair.far.disable_offloads("eth0");
    let (mut near, mut far) = pair.ends(name);
    let tags: [&[u32]; 6] = [
        &[],
        &[0x8100_0000],
        &[0x8100_e123],
        &[0x88a8_0005],
        &[0x88a8_0005, 0x8100_0006],
        &[0x8100_0007, 0x8100_0000],
    ];
    for (number, tags) in (0..).zip(tags) {
        for len in [60, 1514] {
            let [out, back] =
                [number, number + 100].map(|number| tagged(&frame(number, len), tags));
            near.send(&out);
            assert_eq!(far.receive()[..], out);
            far.send(&back);
            assert_eq!(near.receive()[..], back);
        }
    }
    near.expect_idle();
    let counters = near.control.counters();
    assert_eq!((counters.rx_packets, counters.tx_packets), (12, 12));
    assert_eq!(counters.rx_bytes, 6 * (60 + 1514) + 2 * 7 * 4);
    assert_eq!(counters.tx_bytes, counters.rx_bytes);
}

fn the_address_and_the_mtu_follow_the_interface(name: &str) {
    let pair = Pair::silent("mtu 1400");
    let near = End::open(&pair.near, name);
    assert_eq!(near.control.mtu(), 1400);
    let change = "link set eth0 mtu 1508 address 02:00:00:00:00:77";
    assert!(pair.near.command("ip").args(change.split(' ')).status().unwrap().success());
    wait_until("the port has noticed", || {
        (near.control.mac_address().0, near.control.mtu()) == ([2, 0, 0, 0, 0, 0x77], 1500)
    });
}

fn each_frame_is_delivered_or_counted(name: &str) {
    const FLOOD: u64 = 7000;
    let pair = Pair::silent("mtu 2500");
    let mut near = End::open(&pair.near, name);
    let jumbo = ixy_nf::Pool::builder().mtu(2500).buffers(128).build().unwrap();
    let mut far = End::try_open(&pair.far, "af_packet:eth0", &jumbo, &config(|_| ())).unwrap();
    for len in [1515, 2500, 60] {
        far.send(&frame(0, len));
    }
    assert_eq!(near.receive().len(), 60);
    assert_eq!(near.control.counters().rx_dropped.get("rx_oversize"), 2);

    (0..FLOOD).for_each(|_| far.send(&frame(0, 1514)));
    near.receive();
    near.send(&frame(0, 1515));
    near.send(&[0; 13]);
    near.control.stop().unwrap();
    let (counters, arrived) = (near.control.counters(), far.control.counters().tx_packets);
    assert_eq!(counters.rx_packets + counters.rx_dropped.total(), arrived, "{counters:?}");
    assert!(counters.rx_dropped.get("rx_ring_full") > 0, "{counters:?}");
    assert!(counters.rx_dropped.get("rx_stopped") > 0, "{counters:?}");
    let tx_dropped: Vec<_> = counters.tx_dropped.iter().collect();
    assert_eq!(tx_dropped, [("tx_malformed", 1), ("tx_oversize", 1)]);
}

fn flows_are_selected_and_the_kernel_keeps_working(name: &str) {
    let pair = Pair::addressed("");
    pair.far.disable_offloads("eth0");
    // As many flows as a filter holds.
    let more: String = (100..112).map(|port| format!("+{port}")).collect();
    let flows = format!("udp=7+5000-5002,tcp=81{more},ethertype=0x88b5");
    let (near, mut far) = pair.ends(&format!("{name},{flows}"));
    for address in [ipv4(1), ipv6(1)] {
        pair.far.ping(address).unwrap();
        pair.far.tcp_echo(&pair.near, address, 100_000).unwrap();
    }
    let changed = |frame, at, value| patched(frame, at, &[value]);
    let (mut wanted, mut unwanted) = (vec![frame(1, 60)], vec![changed(frame(1, 60), 13, 0xb6)]);
    for (ipv6, protocol_at) in [(false, 23), (true, 20)] {
        let to = |port| udp_frame(ipv6, 7, port, &[0; 30]);
        wanted.extend([to(7), to(5000), to(5002), changed(to(81), protocol_at, 6)]);
        wanted.push(tagged(&to(7), &[0x88a8_0001, 0x8100_0002]));
        unwanted.extend([to(8), to(81), to(4999), to(5003), changed(to(7), protocol_at, 6)]);
    }
    let plain = udp_frame(false, 7, 7, &[0; 30]);
    wanted.push(changed([&plain[..34], &[1; 4], &plain[34..]].concat(), 14, 0x46));
    unwanted.extend([
        changed(plain.clone(), 20, 0x20),
        changed(plain.clone(), 21, 1),
        plain[..37].to_vec(),
    ]);
    unwanted.iter().chain(&wanted).for_each(|frame| far.send(frame));
    wanted.iter().for_each(|frame| assert_eq!(&near.receive()[..], frame));
}

fn exceptions_stay_with_the_kernel_in_both_directions(name: &str) {
    let pair = Pair::silent("");
    pair.far.disable_offloads("eth0");
    let except = "except_tcp=22+179,except_udp=53,except_protocol=89,except_ethertype=0x0806,\
                  except_address=198.51.100.0/25+2001:db8:0:0:8000::/65";
    let (near, mut far) = pair.ends(&format!("{name},{except}"));
    let (mut wanted, mut unwanted) = (vec![frame(1, 60)], vec![patched(frame(1, 60), 12, &[8, 6])]);
    for (ipv6, protocol_at) in [(false, 23), (true, 20)] {
        let of = |protocol, from, to| {
            patched(udp_frame(ipv6, from, to, &[0; 30]), protocol_at, &[protocol])
        };
        wanted.extend([of(6, 23, 53), of(17, 22, 179), of(1, 22, 53)]);
        unwanted.extend([of(6, 22, 9), of(6, 9, 22), of(6, 179, 9), of(17, 53, 9), of(89, 1, 1)]);
        unwanted.push(tagged(&of(6, 22, 9), &[0x88a8_0001, 0x8100_0002]));
    }
    let [ipv4, ipv6] = [false, true].map(|ipv6| udp_frame(ipv6, 1, 1, &[0; 30]));
    for at in [26, 30] {
        wanted.push(patched(ipv4.clone(), at, &[198, 51, 100, 128]));
        unwanted.push(tagged(&patched(ipv4.clone(), at, &[198, 51, 100, 127]), &[0x8100_0001]));
    }
    for at in [22, 38] {
        wanted.push(patched(ipv6.clone(), at + 8, &[0x7f]));
        unwanted.push(patched(ipv6.clone(), at + 8, &[0x80]));
    }
    unwanted.iter().chain(&wanted).for_each(|frame| far.send(frame));
    wanted.iter().for_each(|frame| assert_eq!(&near.receive()[..], frame));
}

fn protocols_and_addresses_are_selected(name: &str) {
    let pair = Pair::silent("");
    // As many of the longest flows as the two lists hold.
    let hosts = |count| (0..count).map(|host| format!("+2001:db8:1::{host}")).collect::<String>();
    let flows = format!("protocol=47,address=2001:db8::2{}", hosts(14));
    let (near, mut far) = pair.ends(&format!("{name},{flows},except_address=::1{}", hosts(15)));
    let [ipv4, ipv6] = [false, true].map(|ipv6| udp_frame(ipv6, 1, 1, &[0; 30]));
    let wanted = [patched(ipv4.clone(), 23, &[47]), ipv6.clone()];
    let excepted = patched(ipv6.clone(), 38, &1_u128.to_be_bytes());
    let unwanted = [frame(1, 60), ipv4, patched(ipv6, 37, &[3]), excepted];
    unwanted.iter().chain(&wanted).for_each(|frame| far.send(frame));
    wanted.iter().for_each(|frame| assert_eq!(&near.receive()[..], frame));
}

fn checksums_inside_a_tunnel_are_finished(name: &str) {
    let pair = Pair::addressed("");
    let inner = pair.tunnel_from_far(4789);
    let near = End::open(&pair.near, &format!("{name},udp=4789"));
    pair.client(inner, 7).send(b"inner").unwrap();
    assert_eq!(checked_payload(&checked_payload(&near.receive())[VXLAN_HEADER..]), b"inner");
}

fn a_frame_is_dated_by_its_arrival_and_not_by_the_poll(name: &str) {
    const ERROR: Duration = Duration::from_millis(1);
    let pair = Pair::silent("");
    let near = End::try_open(&pair.near, name, &pool(), &config(|c| c.timestamps = true)).unwrap();
    let mut far = End::open(&pair.far, "af_packet:eth0");
    let before = Instant::now();
    far.send(&frame(0, 60));
    wait_until("the frame is in the ring", || near.rx.backlog() > 0);
    let after = Instant::now();
    thread::sleep(30 * ERROR);
    let arrival = near.receive().arrival().unwrap();
    // Not every kernel lets an XDP program leave a stamp.
    if name.starts_with("af_xdp") && near.control.describe().contains("no kernel time stamps") {
        return assert!((after + 30 * ERROR..Instant::now()).contains(&arrival));
    }
    assert!((before - ERROR..after + ERROR).contains(&arrival), "{before:?} {arrival:?} {after:?}");
}

fn the_interface_may_be_renamed_while_frames_are_sent(name: &str) {
    let pair = Pair::silent("");
    let (mut near, mut far) = pair.ends(name);
    thread::scope(|scope| {
        let renaming = scope.spawn(|| {
            pair.near.run("ip link set eth0 down");
            (0..10)
                .for_each(|n| _ = pair.near.run(&format!("ip link set eth{n} name eth{}", n + 1)));
        });
        while !renaming.is_finished() {
            near.control.check().unwrap();
            // A frame that is queued just as the interface goes down waits there until it is up.
            near.batch.push_bytes(&frame(0, 60)).unwrap();
            near.tx.send(&mut near.batch).unwrap();
            near.batch.clear();
        }
    });
    pair.near.run("ip link set eth10 up");
    pair.near.wait_for_link("eth10");
    pair.far.wait_for_link("eth0");
    far.send(&frame(1, 60));
    assert_eq!(number_of(&near.receive()), 1);
}

fn an_interface_that_has_been_away_fails_the_port(name: &str) {
    let (pair, away) = (Pair::silent(""), Namespace::new());
    let arguments = format!("{name} --poll interrupt");
    let mut forwarder = spawn(&mut example_in(&pair.near, "", "forwarder", &arguments));
    forwarder.wait_for("running");
    // Paused, it cannot see that the interface is missing for a moment.
    forwarder.signal(Signal::SIGSTOP);
    pair.near.run(&format!("ip link set eth0 netns {}", away.path()));
    away.run(&format!("ip link set eth0 netns {}", pair.near.path()));
    pair.near.run("ip link set eth0 up");
    forwarder.signal(Signal::SIGCONT);
    assert!(forwarder.wait().error().contains("back in this network namespace"));
}

fn checksums_are_finished(name: &str) {
    let pair = Pair::addressed("");
    let mut near = End::open(&pair.near, &format!("{name},udp=7"));
    for address in [ipv4(1), ipv6(1)] {
        pair.client(address, 7).send(&pattern(333)).unwrap();
        assert_eq!(checked_payload(&near.receive()), pattern(333));
    }

    // Without offloads, what arrives at the far end is what a wire would carry.
    pair.near.disable_offloads("eth0");
    let raw = config(|config| config.coalesced = true);
    let far =
        End::try_open(&pair.far, "af_packet:eth0,udp=9,ethertype=0x88b5", &pool(), &raw).unwrap();
    for (ipv6, checksum_at) in [(false, 40), (true, 60)] {
        let expected = udp_frame(ipv6, 7, 9, &pattern(333));
        let mut frame = near.batch.push_bytes(&expected).unwrap();
        frame[checksum_at] ^= 1;
        frame.request_checksums();
        near.flush();
        assert_eq!(far.receive()[..], expected);
    }
    near.batch.push_bytes(&frame(0, 60)).unwrap().request_checksums();
    near.flush();
    assert_eq!(far.receive()[..], frame(0, 60), "a frame that is not IP leaves unchanged");
}

fn the_link_may_go_down_come_back_and_vanish(name: &str) {
    let pair = Pair::silent("");
    let (mut near, mut far) = pair.ends(name);
    assert_eq!(near.control.link().unwrap().speed, Some(10_000));
    for (round, side) in (1..).zip([&pair.near, &pair.far]) {
        side.run("ip link set eth0 down");
        wait_until("the link is down", || !near.control.link().unwrap().up);
        near.send(&frame(0, 60));
        assert_eq!(near.control.counters().tx_dropped.get("tx_link_down"), round);
        near.expect_idle();

        side.run("ip link set eth0 up");
        [&pair.near, &pair.far].iter().for_each(|side| side.wait_for_link("eth0"));
        near.expect_idle();
        far.send(&frame(1, 60));
        assert_eq!(number_of(&near.receive()), 1);
        near.send(&frame(2, 60));
        assert_eq!(number_of(&far.receive()), 2);
    }
    assert!(near.control.counters().link_changes >= 4);

    let rx = near.rx.clone();
    let sleeper = thread::spawn(move || while rx.wait(DEADLINE).is_ok_and(|woken| woken) {});
    pair.near.run("ip link delete eth0");
    sleeper.join().unwrap();
    let error = near.rx.recv(&mut near.batch).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceGone);
    assert!(error.to_string().contains(":eth0: the interface has vanished; "), "{error}");
    assert_eq!(near.tx.send(&mut near.batch).unwrap_err().kind(), ErrorKind::DeviceGone);
    assert_eq!(near.control.reset().unwrap_err().kind(), ErrorKind::DeviceGone);
}

fn a_reset_takes_the_next_interface_of_that_name(name: &str) {
    let pair = Pair::silent("");
    let mut near = End::open(&pair.near, name);
    near.control.set_promiscuous(true).unwrap();
    let mut next_id = 0;
    for round in 1..=3 {
        let mut far = End::open(&pair.far, "af_packet:eth0");
        near.expect_idle();
        far.send(&frame(round, 60));
        while near.rx.recv(&mut near.batch).unwrap() == 0 {
            assert!(near.rx.wait(DEADLINE).unwrap());
        }
        // The claim also covers the frame that the last reset has dropped.
        let claim = near.batch.claim().unwrap();
        assert_eq!((claim.start(), claim.end()), (next_id, u64::from(2 * round - 1)));
        next_id = claim.end();
        near.flush();
        assert_eq!(number_of(&far.receive()), round);
        far.send(&frame(0, 60));
        wait_until("it has arrived", || near.rx.backlog() == 1);

        pair.near.run("ip link delete eth0");
        assert_eq!(near.control.reset().unwrap_err().kind(), ErrorKind::DeviceGone);
        assert_eq!(near.rx.wait(DEADLINE).unwrap_err().kind(), ErrorKind::DeviceGone);
        pair.near.veth("eth0", &pair.far, "eth0");
        near.control.reset().unwrap();
        let shown = pair.near.run("ip -details link show eth0");
        assert!(shown.contains(&near.control.mac_address().to_string()), "{shown}");
        assert!(shown.contains("promiscuity 1"), "{shown}");
    }
    let counters = near.control.counters();
    assert_eq!((counters.rx_packets, counters.tx_packets), (3, 3));
    assert_eq!(counters.rx_dropped.iter().collect::<Vec<_>>(), [("rx_stopped", 3)]);
    let pool = near.pool.clone();
    drop(near);
    assert_eq!(pool.available(), pool.capacity());
}

fn a_frame_that_comes_during_a_stop_is_not_received(name: &str) {
    let pair = Pair::silent("");
    let (near, mut far) = pair.ends(name);
    near.control.stop().unwrap();
    far.send(&frame(1, 60));
    near.control.reset().unwrap();
    near.expect_idle();
    far.send(&frame(2, 60));
    assert_eq!(number_of(&near.receive()), 2);
}

fn promiscuous_mode_and_buffers_are_given_back(name: &str) {
    let pair = Pair::silent("");
    let shows = |text: &str| pair.near.run("ip -details link show eth0").contains(text);
    let (mut near, mut far) = pair.ends(name);
    assert!(shows("promiscuity 1"));
    for on in [true, false, true] {
        near.control.set_promiscuous(on).unwrap();
        assert_eq!(shows("promiscuity 1"), on);
    }
    assert!(shows(&near.control.mac_address().to_string()));
    near.control.add_address(ixy_nf::MacAddress([1, 0, 0x5e, 1, 2, 3])).unwrap();
    let has_joined = || pair.near.run("ip maddress show dev eth0").contains("01:00:5e:01:02:03");
    assert!(has_joined());
    (0..10).for_each(|number| far.send(&frame(number, 60)));
    let kept = near.receive();
    near.send(&kept);

    let pool = near.pool.clone();
    drop(near);
    // A process that another test is starting may hold our descriptors for a moment.
    wait_until("the interface is as it was", || {
        shows("promiscuity 0") && !shows("xdp") && !has_joined()
    });
    assert_eq!(pool.available(), pool.capacity() - 1);
    assert_eq!(number_of(&kept), 0);
}
