//! The handler on the test bench, with four ports and three workers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use ixy_nf::packet::Packet;
use ixy_nf::{Runner, TestBench, handler_fn};

use crate::backend_file;
use crate::balancer::{Backends, Balancer, Cluster, Connections};

const IDLE_TIMEOUT: Duration = Duration::from_secs(100);
const SERVICE_V4: [u8; 4] = [192, 0, 2, 80];
const SERVICE_V6: [u8; 16] = [0x20; 16];
const ALL: [Option<u16>; 3] = [Some(1); 3];
const FIRST: [Option<u16>; 3] = [Some(1), None, None];
/// The first drains, and the second takes over.
const SECOND: [Option<u16>; 3] = [Some(0), Some(1), None];

fn backends(weights: [Option<u16>; 3]) -> Backends {
    Backends::parse(&backend_file(weights), 4).unwrap()
}

fn cluster(weights: [Option<u16>; 3], capacity: usize) -> Arc<Cluster> {
    let services = [SERVICE_V4.into(), SERVICE_V6.into()];
    Arc::new(Cluster::new(
        &services,
        backends(weights),
        Connections::new(3, capacity, IDLE_TIMEOUT),
    ))
}

/// Even clients speak IPv4 and odd ones IPv6.
fn ip(client: u16, is_answer: bool) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 9], [2, 0, 0, 0, 0, 8]);
    match (client % 2, is_answer) {
        (0, false) => ethernet.ipv4([10; 4], SERVICE_V4, 64),
        (0, true) => ethernet.ipv4(SERVICE_V4, [10; 4], 64),
        (_, false) => ethernet.ipv6([0x30; 16], SERVICE_V6, 64),
        (_, true) => ethernet.ipv6(SERVICE_V6, [0x30; 16], 64),
    }
}

macro_rules! frame {
    ($headers:expr, $payload:expr) => {{
        let mut frame = Vec::new();
        $headers.write(&mut frame, $payload).unwrap();
        frame
    }};
}

fn syn(client: u16) -> Vec<u8> {
    frame!(ip(client, false).tcp(client, 80, 0, 1000).syn(), &[0; 20])
}

fn fin(client: u16) -> Vec<u8> {
    frame!(ip(client, false).tcp(client, 80, 1, 1000).ack(1).fin(), &[0; 20])
}

fn data(client: u16) -> Vec<u8> {
    frame!(ip(client, false).tcp(client, 80, 1, 1000).ack(1), &[0; 20])
}

fn datagram(client: u16) -> Vec<u8> {
    frame!(ip(client, false).udp(client, 80), &[0; 20])
}

fn icmp_error(client: u16) -> Vec<u8> {
    let answer = frame!(ip(client, true).tcp(80, client, 1, 1000), &[]);
    match client % 2 {
        0 => frame!(ip(client, false).icmpv4_raw(3, 4, [0, 0, 5, 0]), &answer[14..42]),
        _ => frame!(ip(client, false).icmpv6_raw(2, 0, [0, 0, 5, 0]), &answer[14..]),
    }
}

struct Site {
    cluster: Arc<Cluster>,
    bench: TestBench<Balancer>,
}

impl Site {
    fn new(weights: [Option<u16>; 3], capacity: usize) -> Self {
        let cluster = cluster(weights, capacity);
        let settings = Runner::builder().ports(["emu:82599", "emu:x710"].repeat(2)).workers(3);
        let bench = TestBench::with(settings, |_| Balancer::new(cluster.clone())).unwrap();
        Self { cluster, bench }
    }

    /// The back end that gets `frame`, which must be unchanged but for its address. Each call is
    /// the next worker's turn.
    fn backend(&mut self, frame: &[u8]) -> u8 {
        self.bench.receive(0, frame);
        self.bench.run().unwrap();
        let sent = (0..4).flat_map(|port| self.bench.sent(port).into_iter().zip([port as u8; 2]));
        let [(sent, port)] = &sent.collect::<Vec<_>>()[..] else { panic!("not one frame") };
        assert_eq!(*sent, [&[2, 0, 0, 0, 0, *port], &frame[6..]].concat());
        *port
    }

    fn backends(&mut self, clients: Range<u16>, frame: fn(u16) -> Vec<u8>) -> Vec<u8> {
        clients.map(|client| self.backend(&frame(client))).collect()
    }

    fn counter(&self, name: &str) -> u64 {
        self.bench.report().counters.get(name).copied().unwrap_or(0)
    }
}

fn count(chosen: &[u8], backend: u8) -> usize {
    chosen.iter().filter(|&&other| other == backend).count()
}

#[test]
fn open_connections_survive_changes_whichever_worker_gets_them() {
    for (first, later) in [(syn as fn(_) -> _, data as fn(_) -> _), (datagram, datagram)] {
        let mut site = Site::new([Some(1), Some(1), None], 1 << 16);
        let before = site.backends(0..100, first);
        assert!(count(&before, 1) > 30 && count(&before, 2) > 30);
        for weights in [ALL, [Some(0), Some(1), Some(9)], [Some(0), Some(0), Some(1)]] {
            site.cluster.set_backends(backends(weights));
            assert_eq!(site.backends(0..100, later), before);
        }
        assert_eq!(site.backends(100..200, first), [3; 100]);
        assert_eq!(site.counter("connections"), 200);

        site.cluster.set_backends(backends([None, Some(0), Some(1)]));
        let after: Vec<_> = before.iter().map(|&old| if old == 1 { 3 } else { old }).collect();
        assert_eq!(site.backends(0..100, later), after);
        assert_eq!(site.counter("moved_connections"), count(&before, 1) as u64);
        assert!(site.bench.finish().unwrap().workers.iter().all(|worker| worker.packets > 100));
    }
}

#[test]
fn a_worker_that_has_not_heard_of_a_new_back_end_leaves_its_connections_there() {
    let mut site = Site::new(FIRST, 100);
    let late = Balancer::new(site.cluster.clone());
    site.cluster.set_backends(backends(SECOND));
    assert_eq!(site.backend(&syn(0)), 2);

    let in_mid_batch = handler_fn(move |batch, cx| {
        cx.dispatch(batch, |frame, cx| late.judge(frame, Duration::ZERO, cx));
        Ok(())
    });
    let mut bench = TestBench::new(4, in_mid_batch).unwrap();
    [data(0), syn(1)].iter().for_each(|frame| bench.receive(0, frame));
    bench.run().unwrap();
    assert_eq!([1, 2].map(|port| bench.sent(port).len()), [1, 1]);
    assert_eq!(site.backends(0..2, data), [2, 1]);
}

#[test]
fn the_hash_follows_the_weights_and_moves_only_what_it_must() {
    let choose = |weights| Site::new(weights, 1).backends(0..2000, syn);
    let (two, three) = (choose([Some(1), Some(1), None]), choose([Some(1), Some(1), Some(2)]));
    for (backend, share) in [(1, 500), (2, 500), (3, 1000)] {
        assert!(count(&three, backend).abs_diff(share) < 70, "{}", count(&three, backend));
    }
    assert!(two.iter().zip(three).all(|(&old, new)| new == old || new == 3));
}

#[test]
fn a_full_table_keeps_its_connections_and_hashes_the_rest() {
    let mut site = Site::new(FIRST, 10);
    assert_eq!(site.backends(0..100, data), [1; 100]);
    assert_eq!([site.counter("connections"), site.counter("untracked_packets")], [10, 90]);
    site.cluster.set_backends(backends(SECOND));
    assert_eq!(site.backends(0..20, data), [[1; 10], [2; 10]].concat());

    site.bench.advance(IDLE_TIMEOUT).unwrap();
    site.backends(100..110, data);
    assert_eq!(site.counter("connections"), 20);
}

#[test]
fn silent_connections_are_forgotten_and_unopened_or_closed_ones_sooner() {
    let mut site = Site::new(FIRST, 100);
    site.backends(0..5, syn);
    site.backends(1..5, data);
    site.backends(1..3, fin);
    site.cluster.set_backends(backends(SECOND));
    assert_eq!(site.backend(&data(1)), 1, "a half-closed connection goes on");
    assert_eq!(site.backend(&syn(2)), 2, "a port that is used again is a new connection");
    assert_eq!(site.backend(&syn(3)), 1, "a late SYN is not");

    site.bench.advance(IDLE_TIMEOUT * 3 / 4).unwrap();
    assert_eq!(site.backends(0..4, data), [2, 2, 2, 1]);
    site.bench.advance(IDLE_TIMEOUT * 3 / 4).unwrap();
    assert_eq!(site.backends(3..5, data), [1, 2]);
}

#[test]
fn icmp_errors_reach_the_back_end_of_their_connection() {
    let mut site = Site::new(ALL, 100);
    let chosen = site.backends(0..40, syn);
    site.cluster.set_backends(backends([Some(0); 3]));
    assert_eq!(site.backends(0..40, icmp_error), chosen);

    site.bench.receive(0, &syn(40));
    assert_eq!(site.bench.finish().unwrap().dropped["no_backend"], 1);
}

#[test]
fn fragments_go_with_their_flow_in_any_order() {
    let mut site = Site::new(ALL, 100);
    let chosen = site.backends(0..40, datagram);
    site.cluster.set_backends(backends([Some(0); 3]));
    for (client, backend) in (0..).zip(chosen) {
        let (long, mut parts) = (frame!(ip(client, false).udp(client, 80), &[7; 3000]), Vec::new());
        let keep = |part: &[u8]| parts.push(part.to_vec());
        Packet::parse(&long[..]).unwrap().split(1280, client.into(), keep).unwrap();
        parts.rotate_left(usize::from(client) % 3);
        for part in &parts {
            site.bench.receive(0, part);
            site.bench.run().unwrap();
        }
        let sent = site.bench.sent(backend.into());
        assert!(sent.len() == 3 && sent.iter().all(|part| part[..6] == [2, 0, 0, 0, 0, backend]));
        assert!(parts.iter().all(|part| sent.iter().any(|sent| sent[6..] == part[6..])));
    }
    let mut orphan = datagram(0);
    orphan[20..22].copy_from_slice(&[0, 4]);
    site.bench.receive(0, &orphan);
    let report = site.bench.finish().unwrap();
    assert!(report.is_balanced() && report.dropped["fragment_incomplete"] == 1, "{report}");
}

#[test]
fn other_traffic_is_bridged() {
    let mut bench = Site::new(ALL, 100).bench;
    let arp = [&[0xff; 12][..], &[0x08, 0x06], &[0; 46]].concat();
    let ethernet = PacketBuilder::ethernet2([2; 6], [2, 0, 0, 0, 0, 2]);
    let direct = frame!(ethernet.ipv4([10; 4], [11; 4], 64).udp(1, 2), &[0; 20]);
    for (port, frame) in [(0, &arp), (0, &direct), (3, &data(0))] {
        bench.receive(port, frame);
    }
    bench.run().unwrap();
    let expected = [vec![data(0)], vec![arp.clone()], vec![arp.clone(), direct], vec![arp]];
    assert_eq!([0, 1, 2, 3].map(|port| bench.sent(port)), expected);
}

#[test]
fn truncated_packets_are_counted() {
    let balancer = Balancer::new(cluster(ALL, 100));
    // A wire pads short frames, so they are cut here.
    let cutter = handler_fn(move |batch, cx| {
        cx.dispatch(batch, |frame, cx| {
            let len = usize::from(frame[6]);
            balancer.judge(&mut frame[..len], Duration::ZERO, cx)
        });
        Ok(())
    });
    let mut bench = TestBench::new(4, cutter).unwrap();
    let mut frames = 0;
    for mut frame in [data, datagram, icmp_error].into_iter().flat_map(|make| [0, 1].map(make)) {
        for len in 0..frame.len() {
            frame[6] = len as u8;
            bench.receive(0, &frame);
            bench.run().unwrap();
            frames += 1;
        }
    }
    assert_eq!(bench.finish().unwrap().dropped["truncated"], frames);
}

#[test]
fn damaged_packets_never_stop_it() {
    let mut site = Site::new(ALL, 100);
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..20_000 {
        let mut frame = [syn, datagram, icmp_error][round % 3](random.u16(..));
        for _ in 0..random.u8(1..6) {
            let (at, any) = (random.usize(12..frame.len()), random.u8(..));
            frame[at] = random.choice([0, 1, 6, 17, 43, 44, 58, 0x81, 0xff, any]).unwrap();
        }
        site.bench.receive(0, &frame);
        if round % 100 == 99 {
            site.bench.run().unwrap();
            (1..4).for_each(|port| drop(site.bench.sent(port)));
        }
    }
    site.backend(&syn(0));
    let report = site.bench.finish().unwrap();
    assert!(report.is_balanced() && report.rx_packets == 20_001, "{report}");
    assert!(report.dropped["malformed"] > 100 && report.dropped["truncated"] > 100, "{report}");
}

#[test]
fn files_are_read_as_people_write_them_and_bad_lines_are_named() {
    let written = "\u{feff}# web\r\n\r\n1\t02:00:00:00:00:01  # old\r\n";
    assert_eq!(Backends::parse(written, 4), Ok(backends(FIRST)));
    assert_eq!(Backends::parse("# old Mac\r1 02:00:00:00:00:01\r", 4), Ok(backends(FIRST)));
    for (line, complaint) in [
        ("2", "expected"),
        ("0 02:00:00:00:00:02", "use 1 to 3"),
        ("4 02:00:00:00:00:02", "use 1 to 3"),
        ("2 02:00:00:00:02", "no host's address"),
        ("2 ff:ff:ff:ff:ff:ff", "no host's address"),
        ("2 02:00:00:00:00:02 -1", "no weight"),
        ("2 02:00:00:00:00:01", "twice"),
    ] {
        let error = Backends::parse(&format!("{written}{line}"), 4).unwrap_err();
        assert!(error.starts_with("line 4: ") && error.contains(complaint), "{error}");
    }
    assert!(Backends::parse("# none", 4).unwrap_err().contains("no back ends"));
}
