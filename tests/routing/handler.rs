//! The handler on the software NIC, in virtual time.

use std::net::IpAddr;
use std::time::Duration;

use etherparse::{ArpOperation, ArpPacket, NetSlice, PacketBuilder, SlicedPacket, TransportSlice};
use ixy_nf::net::Setting;
use ixy_nf::{Runner, TestBench};

use crate::parse;
use crate::router::{Network, Router};
use crate::support::padded;

const ROUTES: &str = "
    address 10.0.0.1/24 dev lan
    address 10.0.1.1/24 dev wan
    address fd00::1/64 dev lan
    address fd01::1/64 dev wan
    10.2.0.0/16 via 10.0.1.9
    fd02::/16 via fd01::9
    blackhole 10.2.1.0/24
    prohibit 10.2.2.0/24
    10.0.1.9 dev wan lladdr 02:00:00:00:09:09
    fd01::9 dev wan lladdr 02:00:00:00:09:09";
pub const LAN: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const WAN: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const HOST: [u8; 6] = [2, 0, 0, 0, 7, 7];
pub const GATEWAY: [u8; 6] = [2, 0, 0, 0, 9, 9];

fn network(routes: &str) -> Network {
    Network::new(parse(routes).unwrap(), false).unwrap()
}

fn bench_with(network: &Setting<Network>) -> TestBench<Router> {
    let router = Router::new(network.clone());
    TestBench::with(Runner::builder().ports(["emu:82599"; 2]).workers(2), |_| router.clone())
        .unwrap()
}

pub fn bench() -> TestBench<Router> {
    bench_with(&Setting::new(network(ROUTES)))
}

fn ip(
    (from_mac, to_mac): ([u8; 6], [u8; 6]),
    (from, to): (&str, &str),
    hops: u8,
) -> etherparse::PacketBuilderStep<etherparse::IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(from_mac, to_mac);
    match (from.parse().unwrap(), to.parse().unwrap()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), hops),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), hops),
        _ => panic!("mixed versions"),
    }
}

pub fn udp(macs: ([u8; 6], [u8; 6]), ends: (&str, &str), hops: u8, len: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(macs, ends, hops).udp(1000, 2000).write(&mut frame, &vec![7; len]).unwrap();
    padded(frame)
}

pub fn icmp(ends: (&str, &str), kind: u8, body: &[u8]) -> Vec<u8> {
    let (step, mut frame) = (ip((HOST, LAN), ends, 255), Vec::new());
    match ends.0.contains(':') {
        true => step.icmpv6_raw(kind, 0, [0; 4]).write(&mut frame, body).unwrap(),
        false => step.icmpv4_raw(kind, 0, [0; 4]).write(&mut frame, body).unwrap(),
    }
    frame
}

fn arp(operation: ArpOperation, mac: [u8; 6], from: [u8; 4], to: [u8; 4]) -> Vec<u8> {
    let (ethernet, ipv4) = (etherparse::ArpHardwareId::ETHERNET, etherparse::EtherType::IPV4);
    let packet = ArpPacket::new(ethernet, ipv4, operation, &mac, &from, &[0; 6], &to).unwrap();
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(mac, [0xff; 6]).arp(packet).write(&mut frame).unwrap();
    padded(frame)
}

/// What leaves each port after `frame` has arrived on one.
pub fn exchange(
    bench: &mut TestBench<impl ixy_nf::Handler>,
    port: usize,
    frame: &[u8],
) -> [Vec<Vec<u8>>; 2] {
    bench.receive(port, frame);
    bench.run().unwrap();
    [0, 1].map(|port| bench.sent(port))
}

/// The source, type and code of an ICMP message.
fn summary(frame: &[u8]) -> String {
    let packet = SlicedPacket::from_ethernet(frame).unwrap();
    let (source, bytes): (IpAddr, _) = match (packet.net.unwrap(), packet.transport.unwrap()) {
        (NetSlice::Ipv4(ip), TransportSlice::Icmpv4(icmp)) => {
            (ip.header().source_addr().into(), icmp.slice())
        }
        (NetSlice::Ipv6(ip), TransportSlice::Icmpv6(icmp)) => {
            (ip.header().source_addr().into(), icmp.slice())
        }
        other => panic!("{other:?}"),
    };
    format!("{source} {}/{}", bytes[0], bytes[1])
}

#[test]
fn forwarding_changes_the_addresses_the_hop_count_and_the_checksum() {
    let mut bench = bench();
    // The last IPv4 destinations take the checksum through every value of its low byte.
    let v4 = (0..=255).map(|host| ("10.0.0.7", format!("10.2.0.{host}")));
    for (from, to) in v4.chain([("fd00::7", "fd02::5".to_owned())]) {
        for hops in [2, 90, 91, 255] {
            let sent = exchange(&mut bench, 0, &udp((HOST, LAN), (from, &to), hops, 30));
            assert_eq!(sent, [vec![], vec![udp((WAN, GATEWAY), (from, &to), hops - 1, 30)]]);
        }
    }
}

#[test]
fn what_is_not_forwarded_has_its_cause_and_its_error() {
    for (from, to, hops, cause, error) in [
        ("10.0.0.7", "10.2.0.1", 1, "ttl_exceeded", Some("10.0.0.1 11/0")),
        ("fd00::7", "fd02::1", 0, "ttl_exceeded", Some("fd00::1 3/0")),
        ("10.0.0.7", "10.3.0.1", 9, "no_route", Some("10.0.0.1 3/0")),
        ("fd00::7", "fd03::1", 9, "no_route", Some("fd00::1 1/0")),
        ("10.0.0.7", "10.2.2.1", 9, "prohibited", Some("10.0.0.1 3/13")),
        ("10.0.0.7", "10.0.1.1", 1, "no_listener", Some("10.0.1.1 3/3")),
        ("10.0.0.7", "10.2.1.1", 9, "blackhole", None),
        ("127.0.0.1", "10.2.0.1", 9, "bad_source", None),
        ("fe80::7", "fd02::1", 9, "bad_source", None),
        ("10.0.0.7", "224.0.0.5", 1, "not_routable", None),
        ("fd00::7", "fe80::9", 9, "not_routable", None),
    ] {
        let mut bench = bench();
        let frame = udp((HOST, LAN), (from, to), hops, 1400);
        let [back, on] = exchange(&mut bench, 0, &frame);
        assert_eq!(back.first().map(|frame| summary(frame)).as_deref(), error, "{to}");
        for error in back {
            let (quote_start, len) = if to.contains(':') { (62, 1280) } else { (42, 576) };
            assert!(error.len() == 14 + len && frame[14..].starts_with(&error[quote_start..]));
        }
        assert!(on.is_empty());
        assert_eq!(bench.finish().unwrap().dropped.get(cause), Some(&1), "{to}");
    }
}

#[test]
fn errors_are_limited_and_never_about_errors() {
    let mut bench = bench();
    bench.receive(0, &icmp(("10.0.0.7", "10.3.0.1"), 11, &[0; 28]));
    bench.receive(0, &icmp(("fd00::7", "fd03::1"), 1, &[0; 48]));
    bench.receive(0, &udp((HOST, GATEWAY), ("10.0.0.7", "10.3.0.1"), 9, 0));
    let broadcast = udp((HOST, [0xff; 6]), ("10.0.0.7", "10.2.0.1"), 1, 0);
    assert!(exchange(&mut bench, 0, &broadcast).iter().all(Vec::is_empty));

    let lost = udp((HOST, LAN), ("10.0.0.7", "10.3.0.1"), 9, 0);
    let errors: usize = (0..2000).map(|_| exchange(&mut bench, 0, &lost)[0].len()).sum();
    assert_eq!(errors, 500);
    bench.advance(Duration::from_secs(1)).unwrap();
    assert_eq!(exchange(&mut bench, 0, &lost)[0].len(), 1);
}

#[test]
fn frames_wait_for_a_neighbour_which_is_asked_again_when_it_is_stale() {
    let mut bench = bench();
    let frame = |macs, hops, len| udp(macs, ("10.0.0.7", "10.0.1.5"), hops, len);
    let question = arp(ArpOperation::REQUEST, WAN, [10, 0, 1, 1], [10, 0, 1, 5]);
    let answer = |mac| arp(ArpOperation::REPLY, mac, [10, 0, 1, 5], [10, 0, 1, 1]);
    assert_eq!(exchange(&mut bench, 0, &frame((HOST, LAN), 9, 20))[1], [&question[..]]);
    assert!(exchange(&mut bench, 0, &frame((HOST, LAN), 9, 21))[1].is_empty());
    let released = [20, 21].map(|len| frame((WAN, GATEWAY), 8, len));
    assert_eq!(exchange(&mut bench, 1, &answer(GATEWAY))[1], released);
    assert_eq!(exchange(&mut bench, 0, &frame((HOST, LAN), 9, 20))[1], released[..1]);

    bench.advance(Duration::from_millis(30_500)).unwrap();
    assert_eq!(bench.sent(1), [question]);
    exchange(&mut bench, 1, &answer(HOST));
    assert_eq!(exchange(&mut bench, 0, &frame((HOST, LAN), 9, 0))[1], [frame((WAN, HOST), 8, 0)]);
}

#[test]
fn a_silent_neighbour_is_asked_three_times_and_then_reported() {
    for (ends, error) in
        [(("10.0.0.7", "10.0.1.5"), "10.0.0.1 3/1"), (("fd00::7", "fd01::5"), "fd00::1 1/3")]
    {
        let mut bench = bench();
        bench.receive(0, &udp((HOST, LAN), ends, 9, 0));
        bench.advance(Duration::from_secs(10)).unwrap();
        assert_eq!(bench.sent(1).len(), 3);
        assert_eq!(bench.sent(0).iter().map(|frame| summary(frame)).collect::<Vec<_>>(), [error]);
        assert_eq!(bench.finish().unwrap().dropped.get("no_neighbour"), Some(&1));
    }
}

#[test]
fn a_scan_holds_a_bounded_number_of_frames_and_starves_nobody() {
    // The host that needs a neighbour is another than the scanner, and then the scanner itself.
    for (sender, pause) in [("10.0.0.8", 0), ("10.0.0.7", 100)] {
        let mut bench =
            bench_with(&Setting::new(network(&format!("{ROUTES}\n10.4.0.0/16 dev wan"))));
        let scan = |bench: &mut TestBench<Router>, hosts: std::ops::Range<u16>| -> usize {
            let dead = hosts.map(|host| format!("10.4.{}.{}", host >> 8, host & 255));
            dead.map(|to| exchange(bench, 0, &udp((HOST, LAN), ("10.0.0.7", &to), 9, 0))[1].len())
                .sum()
        };
        let questions = scan(&mut bench, 0..3000);
        assert!((1000..2048).contains(&questions), "{questions}");
        bench.advance(Duration::from_millis(pause)).unwrap();
        // One sender in 64 shares the scanner's queue, so several try.
        let senders = if pause == 0 {
            &[sender, "10.0.0.9", "10.0.0.10", "10.0.0.11"][..]
        } else {
            &[sender]
        };
        for sender in senders {
            exchange(&mut bench, 0, &udp((HOST, LAN), (sender, "10.0.1.5"), 9, 0));
        }
        scan(&mut bench, 3000..3500);
        let answer = arp(ArpOperation::REPLY, GATEWAY, [10, 0, 1, 5], [10, 0, 1, 1]);
        let delivered = exchange(&mut bench, 1, &answer)[1].len();
        let report = bench.finish().unwrap();
        assert!(delivered > 0 && report.is_balanced() && report.dropped["no_neighbour"] < 2048);
        let lost = report.dropped["no_neighbour"] + report.dropped["neighbour_queue_full"];
        assert_eq!(lost as usize, 3500 + senders.len() - delivered);
    }
}

#[test]
fn replaced_routes_hold_from_the_next_batch() {
    let setting = Setting::new(network(ROUTES));
    let mut bench = bench_with(&setting);
    let frame = |macs, hops| udp(macs, ("10.0.0.7", "10.2.0.1"), hops, 0);
    for _ in 0..8 {
        assert_eq!(exchange(&mut bench, 0, &frame((HOST, LAN), 9))[1], [frame((WAN, GATEWAY), 8)]);
    }
    setting.replace(network(
        "default via 10.0.0.7 dev lan\n10.0.0.7 dev lan lladdr 02:00:00:00:07:07",
    ));
    for _ in 0..8 {
        assert_eq!(
            exchange(&mut bench, 0, &frame((HOST, LAN), 9)),
            [vec![frame((LAN, HOST), 8)], vec![]]
        );
    }
}

#[test]
fn a_connection_to_the_router_is_reset() {
    let (mut syn, mut reset) = (Vec::new(), Vec::new());
    ip((HOST, LAN), ("10.0.0.7", "10.0.0.1"), 9)
        .tcp(5, 22, 100, 1)
        .syn()
        .write(&mut syn, &[])
        .unwrap();
    let answer = ip((LAN, HOST), ("10.0.0.1", "10.0.0.7"), 255).tcp(22, 5, 0, 0).rst().ack(101);
    answer.write(&mut reset, &[]).unwrap();
    assert_eq!(exchange(&mut bench(), 0, &syn)[0], [padded(reset)]);
}

#[test]
fn damaged_frames_are_counted_and_stop_nothing() {
    let own_v6 = "fd00::1".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let solicitation = [&own_v6[..], &[1, 1], &HOST].concat();
    let mut originals = vec![arp(ArpOperation::REQUEST, HOST, [10, 0, 0, 7], [10, 0, 0, 1])];
    originals.push(icmp(("10.0.0.7", "10.0.0.1"), 8, &[1; 40]));
    originals.push(icmp(("fd00::7", "fd00::1"), 128, &[1; 40]));
    for ends in [("10.0.0.7", "10.2.0.1"), ("fd00::7", "fd02::1"), ("fd00::7", "fd00::1")] {
        originals.extend([1, 9].map(|hops| udp((HOST, LAN), ends, hops, 60)));
    }
    let (mut bench, mut rng) = (bench(), fastrand::Rng::with_seed(5));
    let mut damage = |original: &[u8], from: usize| {
        let mut bytes = original.to_vec();
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(from..bytes.len().min(64));
            bytes[at] = if rng.bool() { rng.u8(..) } else { rng.u8(..2) };
        }
        bytes.truncate(rng.usize(from..bytes.len() * 3));
        bytes
    };
    for round in 0..5000 {
        originals.iter().for_each(|original| bench.receive(0, &damage(original, 12)));
        // With a good checksum, so that the options are reached.
        bench.receive(0, &icmp(("fd00::7", "fd00::1"), 135, &damage(&solicitation, 0)));
        bench.advance(Duration::from_millis(round % 20)).unwrap();
    }
    bench.advance(Duration::from_secs(5)).unwrap();
    bench.sent(1);
    assert_eq!(exchange(&mut bench, 0, &originals[4])[1].len(), 1);
    let report = bench.finish().unwrap();
    assert!(report.is_balanced() && !report.dropped.contains_key("unhandled"), "{report}");
    for cause in ["truncated", "malformed", "bad_checksum", "not_ip"] {
        assert!(report.dropped[cause] > 100, "{report}");
    }
}

#[test]
fn with_a_queue_per_worker_each_worker_keeps_to_its_own() {
    let settings = Runner::builder().ports(["emu:82599"; 2]).workers(3).queue_per_worker(true);
    let mut bench = TestBench::with(settings.clone(), |_| {
        ixy_nf::handler_fn(|batch, cx| {
            assert_eq!(cx.queue(), cx.worker());
            cx.consume(batch);
            Ok(())
        })
    })
    .unwrap();
    for host in 0..200 {
        exchange(
            &mut bench,
            host % 2,
            &udp((HOST, LAN), (&format!("10.0.0.{host}"), "10.2.0.1"), 9, 0),
        );
        assert_eq!(bench.report().consumed, host as u64 + 1);
    }
    assert!(settings.ordered(true).open().unwrap_err().to_string().contains("need shared queues"));
}
