//! The generator, against paths whose faults are known.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use ixy_nf::TestBench;
use ixy_nf::emu::wire::{CaptureReader, CaptureWriter};

use crate::generator::schedule::Pace;
use crate::generator::tester::{Findings, Load, Plan, Tester};
use crate::generator::traffic::{Path, Probes};
use crate::generator::trial::Trial;
use crate::support::{self, isolated, netns, read_pcap, run, spawn};
use crate::{example, mutations, udp};

const STEP: Duration = Duration::from_millis(1);

fn plan(rate: f64) -> Plan {
    let pace = Pace { rate, poisson: false };
    Plan {
        pace,
        duration: 100 * STEP,
        count: u64::MAX,
        linger: 20 * STEP,
        search: false,
        learning: None,
        pause: Duration::ZERO,
    }
}

fn probes(flows: u32) -> Load {
    let (source, destination) = ([198, 18, 0, 2].into(), [198, 19, 0, 2].into());
    let path = Path { source_mac: [2; 6], destination_mac: [4; 6], source, destination };
    Load::Probes(Probes::new(path, &[60], flows, 1500).unwrap())
}

fn bench(plan: Plan, load: Load) -> (TestBench<Tester>, Receiver<Trial>) {
    let (results, trials) = mpsc::channel();
    (TestBench::new(2, Tester::new(plan, load, results)).unwrap(), trials)
}

/// Runs the tester against `device`, which gets each step's frames. They arrive a step later.
fn through(plan: Plan, load: Load, mut device: impl FnMut(&mut Vec<Vec<u8>>)) -> Vec<Trial> {
    let (mut bench, trials) = bench(plan, load);
    let mut on_the_wire = Vec::new();
    for _ in 0..if plan.search { 2000 } else { 200 } {
        bench.advance(STEP).unwrap();
        let mut frames = bench.sent(0);
        device(&mut frames);
        for frame in std::mem::replace(&mut on_the_wire, frames) {
            bench.receive(1, &frame);
        }
    }
    assert!(bench.finish().unwrap().is_balanced());
    trials.try_iter().collect()
}

#[test]
fn loss_latency_reordering_and_copies_are_measured() {
    let trials = through(plan(10_000.0), probes(2), |frames| {
        if frames.len() == 10 {
            frames.swap(0, 1);
            frames.swap(2, 4);
            frames[9] = frames[8].clone();
        }
    });
    // The first step has one frame and the last nine, so 99 are tampered with.
    let [trial] = &trials[..] else { panic!("{trials:?}") };
    assert_eq!((trial.sent, trial.lost, trial.kept_up, trial.interrupted), (1000, 99, true, false));
    let quality = trial.quality.as_ref().unwrap();
    let order = quality.reordering;
    assert_eq!((order.reordered, order.max_extent, order.duplicates), (3 * 99, 2, 99));
    assert_eq!(quality.reordered_in_flow, 99);
    for latency in [quality.latency_us.min, quality.latency_us.p50, quality.latency_us.max] {
        assert!((latency - 1000.0).abs() < 1.0, "{latency}");
    }
}

#[test]
fn the_search_finds_the_capacity_of_a_path() {
    let search = Plan { search: true, ..plan(30_000.0) };
    let trials = through(search, probes(1), |frames| frames.truncate(7));
    let throughput = Findings::new(trials.into_iter(), true).throughput.unwrap();
    assert!((6930.0..7020.0).contains(&throughput), "{throughput}");
}

#[test]
fn learning_frames_and_pauses_come_before_each_trial() {
    let (learning, pause) = (Some(30 * STEP), 50 * STEP);
    let search = Plan { search: true, count: 1, learning, pause, ..plan(1000.0) };
    let (mut bench, _trials) = bench(search, probes(1));
    let mut seen = Vec::new();
    for step in 0..140 {
        bench.advance(STEP).unwrap();
        seen.extend(bench.sent(0).iter().map(|_| (step, "probe")));
        for frame in bench.sent(1) {
            let Some(NetSlice::Arp(arp)) = SlicedPacket::from_ethernet(&frame).unwrap().net else {
                panic!("not ARP: {frame:?}");
            };
            assert_eq!(arp.sender_hw_addr(), bench.ports()[1].mac_address().0);
            assert_eq!(arp.sender_protocol_addr(), [198, 19, 0, 2]);
            seen.push((step, "announcement"));
        }
    }
    // The lost frame is waited for until step 50, and the pause follows that.
    let trial = |start| [(start, "probe"), (start, "announcement"), (start + 30, "probe")];
    assert_eq!(seen, [trial(0), trial(100)].concat());
}

#[test]
fn a_rate_that_the_generator_cannot_reach_does_not_pass() {
    // One burst a step is 32,000 frames a second.
    let trials = through(plan(40_000.0), probes(1), |_| {});
    assert_eq!((trials[0].lost, trials[0].kept_up, trials[0].passed()), (0, false, false));
}

#[test]
fn a_capture_keeps_its_timing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = CaptureWriter::create(file.path()).unwrap();
    for step in [0, 10, 5, 50] {
        writer.write(&[step as u8; 60], Duration::from_secs(77) + step * STEP).unwrap();
    }
    writer.finish().unwrap();
    let (mut step, mut seen) = (0, Vec::new());
    let load = Load::TimedCapture(CaptureReader::open(file.path()).unwrap());
    let trials = through(plan(1.0), load, |frames| {
        seen.extend(frames.iter().map(|frame| (frame[0], step)));
        step += 1;
    });
    assert_eq!(seen, [(0, 0), (10, 10), (5, 10), (50, 50)]);
    assert_eq!((trials[0].sent, trials[0].lost), (4, 0));
}

#[test]
fn arp_is_answered_and_damaged_frames_are_counted() {
    let (mut bench, trials) = bench(plan(1000.0), probes(1));
    bench.advance(STEP).unwrap();
    let header = [8, 6, 0, 1, 8, 0, 6, 4, 0];
    let (asker, wanted) = ([6, 6, 6, 6, 6, 6, 198, 19, 0, 1], [198, 19, 0, 2]);
    let request = [&[0xff; 6][..], &[6; 6], &header, &[1], &asker, &[0; 6], &wanted].concat();
    bench.receive(1, &request);
    bench.run().unwrap();
    let own = bench.ports()[1].mac_address().0;
    let reply = [&[6; 6][..], &own, &header, &[2], &own, &wanted, &asker].concat();
    assert_eq!(bench.sent(1), [support::padded(reply)]);

    let frames = mutations(&[bench.sent(0).remove(0), request], 2000);
    frames.iter().for_each(|frame| bench.receive(1, frame));
    let report = bench.finish().unwrap();
    assert_eq!(report.consumed + report.dropped["foreign"], frames.len() as u64 + 1);
    assert_eq!(trials.recv().unwrap().received, 1);
}

#[test]
fn frames_have_the_sizes_flows_and_checksums_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let line = "emu:x710,tx_pcap=out --size 60,1514,61 --flows 7 --count 210 --rate 1M --linger 0";
    let report = run(&mut example("generator", &folder, line)).json();
    assert_eq!(report["trials"][0]["lost"], 210);
    let frames = read_pcap(folder.path().join("out"));
    assert_eq!(frames.len(), 210);
    for (number, frame) in frames.iter().enumerate() {
        let packet = SlicedPacket::from_ethernet(frame).unwrap();
        let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Udp(udp))) =
            (packet.net, packet.transport)
        else {
            panic!("not UDP: {frame:?}");
        };
        let ip = ip.header().to_header();
        assert_eq!(frame.len(), [60, 1514, 61][number % 3]);
        assert_eq!(usize::from(udp.source_port()), 32_768 + number % 7);
        assert_eq!(ip.header_checksum, ip.calc_header_checksum());
        assert_eq!(Ok(udp.checksum()), udp.to_header().calc_checksum_ipv4(&ip, udp.payload()));
    }
}

#[test]
fn a_capture_is_replayed_and_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let frames: Vec<_> = (0..100).map(|port| udp("::1", "::2", port, &[], false)).collect();
    support::write_pcap(folder.path().join("in"), &frames);
    let refused = run(&mut example("generator", &folder, "emu:82599,tx_pcap=./in --replay in"));
    assert!(refused.error().contains("also the capture of a port"));
    let line = "emu:82599,tx_pcap=out --replay in --rate 50k --poisson --linger 0";
    run(&mut example("generator", &folder, line)).json();
    assert_eq!(read_pcap(folder.path().join("out")), frames);
}

#[test]
fn without_ports_it_tests_a_loopback() {
    let report = run(&mut example("generator", ".", "--count 200 --linger 50000")).json();
    assert_eq!(report["trials"][0]["received"], 200, "{report}");
}

#[test]
fn it_measures_the_forwarder_over_linux_interfaces() {
    isolated(|| {
        let [tester, device] = [(); 2].map(|()| netns::Namespace::new());
        tester.veth("a", &device, "a");
        tester.veth("b", &device, "b");
        let mut forwarder = example("forwarder", ".", "af_packet:a af_packet:b --poll interrupt");
        let mut forwarder = device.enter(|| spawn(&mut forwarder));
        forwarder.wait_for("running");
        let line = "af_packet:a af_packet:b --count 100 --rate 2k --linger 50000 --learn 10";
        let mut generator = example("generator", ".", line);
        let report = tester.enter(|| run(&mut generator)).json();
        let trial = &report["trials"][0];
        assert!(trial["received"] == 100 && trial["reordering"]["reordered"] == 0, "{trial}");
        assert!(trial["latency_us"]["min"].as_f64().unwrap() > 0.0);
    });
}

#[test]
fn it_waits_for_the_link() {
    isolated(|| {
        let [tester, device] = [(); 2].map(|()| netns::Namespace::new());
        tester.veth("a", &device, "a");
        device.run("ip link set dev a down");
        support::wait_until("the link is down", || {
            tester.run("ip link show dev a").contains("NO-CARRIER")
        });
        let mut generator =
            example("generator", ".", "af_packet:a --count 10 --rate 1M --linger 0");
        let mut generator = tester.enter(|| spawn(&mut generator));
        generator.wait_for("link down");
        device.run("ip link set dev a up");
        let report = generator.wait().json();
        assert_eq!(report["tx_packets"], 10, "{report}");
    });
}

#[test]
fn bad_arguments_get_one_clear_error() {
    for (arguments, words) in [
        ("--size 59", "60 to 1514"),
        ("--size 60,1515", "--mtu"),
        ("--rate 0", "not a rate"),
        ("--rate NaN", "not a rate"),
        ("--flows 0", "--flows"),
        ("--mac 1:2:3", "not an address"),
        ("--workers 2", "--workers 1"),
        ("--replay missing.pcap", "missing.pcap"),
    ] {
        let finished = run(&mut example("generator", ".", arguments));
        assert!(finished.error().contains(words), "{arguments}: {}", finished.stderr);
    }
}
