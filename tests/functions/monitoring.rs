//! The flow monitor, against tshark and damaged packets.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use pcap_file::pcap::{PcapWriter, RawPcapPacket};
use serde_json::Value;

use crate::support::netns::{Namespace, ipv4};
use crate::support::{self, padded, read_pcap, run, spawn, write_pcap};
use crate::{example, mutations, udp};

const MTU: u64 = 9000;
/// The longest frame that a port takes, if it has no tags.
const LONGEST_FRAME: u64 = MTU + 14;

/// Packets and bytes by protocol, source, source port, destination and destination port.
type Counts = BTreeMap<String, (u64, u64)>;

fn counts(report: &Value) -> Counts {
    let flows = report["flows"].as_array().unwrap().iter().map(|flow| {
        let key = ["protocol", "source", "source_port", "destination", "destination_port"];
        let key = key.map(|field| flow[field].to_string().replace('"', "")).join(" ");
        (key, (flow["packets"].as_u64().unwrap(), flow["bytes"].as_u64().unwrap()))
    });
    flows.collect()
}

/// What tshark makes of a capture.
#[derive(Default)]
struct Reference {
    all: Counts,
    /// As a port replays them: long TCP frames in segments, and other long frames not at all.
    wire_sized: Counts,
    too_long: u64,
    not_ip: u64,
    conversations: [usize; 2],
}

fn ask_tshark(file: &Path) -> Option<Reference> {
    let line = "-n -oip.defragment:FALSE -oipv6.defragment:FALSE -zconv,tcp -zconv,udp -Tfields \
                -Eoccurrence=f -eframe.cap_len -eip.proto -eip.src -eip.dst -eip.len -eipv6.nxt \
                -eipv6.fraghdr.nxt -eipv6.src -eipv6.dst -eipv6.plen -etcp.srcport -etcp.dstport \
                -eudp.srcport -eudp.dstport -etcp.len -r";
    let finished = run(support::tool("tshark")?.args(line.split_whitespace()).arg(file));
    assert!(finished.status.success(), "{}", finished.stderr);
    let (mut reference, mut table) = (Reference::default(), 0);
    for line in finished.stdout.lines() {
        let fields: Vec<_> = line.split('\t').collect();
        if fields.len() == 1 {
            if line.ends_with("Conversations") {
                table = usize::from(line.starts_with("UDP"));
            }
            reference.conversations[table] += usize::from(line.contains("<->"));
            continue;
        }
        let number = |text: &str| text.parse::<u64>().unwrap();
        let (protocol, source, destination, bytes) = match fields[1..10] {
            ["", _, _, _, "", ..] => {
                reference.not_ip += 1;
                continue;
            }
            ["", _, _, _, next, "", from, to, len] | ["", _, _, _, _, next, from, to, len] => {
                (next, from, to, 40 + number(len))
            }
            _ => (fields[1], fields[2], fields[3], number(fields[4])),
        };
        let (from, to) = match (protocol, &fields[10..14]) {
            ("6", &[from, to, _, _]) | ("17", &[_, _, from, to]) if !from.is_empty() => (from, to),
            _ => ("0", "0"),
        };
        let add = |counts: &mut Counts, packets, bytes| {
            let key = format!("{protocol} {source} {from} {destination} {to}");
            let totals = counts.entry(key).or_default();
            *totals = (totals.0 + packets, totals.1 + bytes);
        };
        add(&mut reference.all, 1, bytes);
        if number(fields[0]) <= LONGEST_FRAME {
            add(&mut reference.wire_sized, 1, bytes);
        } else if protocol == "6" {
            let (payload, headers) = (number(fields[14]), bytes - number(fields[14]));
            let segments = payload.div_ceil(MTU - headers);
            add(&mut reference.wire_sized, segments, payload + segments * headers);
        } else {
            reference.too_long += 1;
        }
    }
    Some(reference)
}

#[test]
fn flows_equal_tshark_s_on_real_captures() {
    let Some(folder) = support::captures() else { return };
    compare_with_tshark(&folder, 100);
}

#[test]
fn flows_equal_tshark_s_on_odd_captures() {
    let Some(folder) = support::odd_captures() else { return };
    compare_with_tshark(&folder, 10);
}

fn compare_with_tshark(folder: &Path, least_flows: usize) {
    let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string());
    let mut compared = 0;
    for name in names.flatten().filter(|name| name.contains(".pcap")) {
        let read = run(&mut example("monitor", folder, &format!("--read {name}")));
        if !read.status.success() {
            // Netlink's messages are no frames.
            assert!(read.error().contains("link type 253"), "{name}: {}", read.stderr);
            continue;
        }
        let Some(tshark) = ask_tshark(&folder.join(&name)) else { return };
        let read: Value = serde_json::from_str(&read.stdout).unwrap();
        assert_eq!(counts(&read), tshark.all, "{name}");
        assert_eq!([&read["not_ip"], &read["malformed"]], [tshark.not_ip, 0].each_ref(), "{name}");
        let conversations = ["tcp_conversations", "udp_conversations"];
        assert_eq!(conversations.map(|field| read[field].clone()), tshark.conversations, "{name}");

        let line = format!("emu:82599,rx_pcap={name} --mtu {MTU} --workers 2 --poll interrupt");
        let received = run(&mut example("monitor", folder, &line)).json();
        assert_eq!(counts(&received), tshark.wire_sized, "{name}");
        let too_long = received["dropped"]["rx_oversize"].as_u64().unwrap_or(0);
        assert_eq!(too_long, tshark.too_long, "{name}");
        compared += tshark.all.len();
    }
    assert!(compared > least_flows, "only {compared} flows were compared");
}

#[test]
fn the_csv_has_each_flow_with_the_capture_s_times() {
    let folder = tempfile::tempdir().unwrap();
    let (small, large) =
        (udp("10.0.0.1", "10.0.0.2", 53, &[0; 2], true), udp("::1", "::2", 9, &[0; 52], false));
    write_pcap(folder.path().join("in"), [&small, &large, &small, &small]);
    assert!(run(&mut example("monitor", &folder, "--read in --csv out")).status.success());
    let expected = "\
        protocol,source,source_port,destination,destination_port,packets,bytes,first,last,duration\n\
        17,::1,5000,::2,9,1,100,0.000001,0.000001,0.000000\n\
        17,10.0.0.1,5000,10.0.0.2,53,3,90,0.000000,0.000003,0.000003\n";
    assert_eq!(fs::read_to_string(folder.path().join("out")).unwrap(), expected);
}

#[test]
fn a_frame_is_dated_by_its_arrival_however_late_it_is_read() {
    support::isolated(|| {
        let (here, there) = (Namespace::new(), Namespace::new());
        here.veth("eth0", &there, "eth0");
        there.run("ip address add 192.0.2.2/24 dev eth0");
        there.run("ip neighbour add 192.0.2.1 lladdr 02:00:00:00:00:01 dev eth0");
        let mut command = here.command(support::example("monitor").get_program());
        let mut monitor = spawn(command.args(["af_packet:eth0", "--poll", "interrupt", "--json"]));
        monitor.wait_for("running");
        let socket = there.udp_socket(ipv4(1)).unwrap();
        monitor.signal(Signal::SIGSTOP);
        for _ in 0..2 {
            socket.send_to(b"x", (ipv4(1), 9)).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        monitor.signal(Signal::SIGCONT);
        let report = monitor.interrupt().json();
        assert!(report["flows"][0]["duration"].as_f64() > Some(0.15), "{report}");
    });
}

#[test]
fn flows_are_found_behind_pppoe_and_mpls_and_cut_frames_keep_their_length() {
    let plain = |port| udp("10.0.0.1", "10.0.0.2", port, &[0; 72], false);
    let behind = |port, link: &[u8]| [&plain(port)[..12], link, &plain(port)[14..]].concat();
    let mut offloaded = plain(3);
    offloaded[16..18].fill(0);
    let pppoe = behind(1, &[0x88, 0x64, 0x11, 0, 0, 1, 0, 102, 0, 0x21]);
    let mpls = behind(2, &[0x88, 0x47, 0, 6, 0x40, 64, 0, 6, 0x41, 64]);

    let folder = tempfile::tempdir().unwrap();
    let mut file = PcapWriter::new(fs::File::create(folder.path().join("in")).unwrap()).unwrap();
    // The last frame has lost only a trailer.
    let frames =
        [(&pppoe[..], 122), (&mpls[..60], 122), (&offloaded[..60], 70_014), (&plain(4), 118)];
    for (frame, original_len) in frames {
        let record = RawPcapPacket {
            ts_sec: 0,
            ts_frac: 0,
            incl_len: frame.len() as u32,
            orig_len: original_len,
            data: frame.into(),
        };
        file.write_raw_packet(&record).unwrap();
    }
    let report = run(&mut example("monitor", &folder, "--read in")).stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(counts(&report).values().eq(&[(1, 100), (1, 100), (1, 70_000), (1, 100)]), "{report}");
    assert_eq!(report["truncated"], 2);
}

#[test]
fn workers_add_up_and_the_table_is_bounded() {
    let line = "emu:x710,gen=60,flows=20000,count=60000 --workers 3 --poll interrupt";
    let report = run(&mut example("monitor", ".", line)).json();
    let flows = counts(&report);
    assert!(flows.len() == 20_000 && flows.values().all(|&totals| totals == (3, 3 * 46)));

    let report = run(example("monitor", ".", line).args(["--max-flows", "100"])).json();
    assert_eq!((counts(&report).len(), report["untracked"].as_u64()), (100, Some(59_700)));
}

#[test]
fn damaged_frames_are_counted_captured_and_forwarded() {
    let folder = tempfile::tempdir().unwrap();
    let samples =
        [udp("10.0.0.1", "10.0.0.2", 1, &[0; 60], true), udp("::1", "::2", 1, &[0; 60], false)];
    let frames = mutations(&samples, 5000);
    write_pcap(folder.path().join("in"), &frames);
    let line = "emu:82599,rx_pcap=in emu:82599,tx_pcap=out --forward --capture copy";
    let received = run(&mut example("monitor", &folder, line)).json();
    let read = run(&mut example("monitor", &folder, "--read in")).stdout;
    for report in [received, serde_json::from_str(&read).unwrap()] {
        let count = |name| report[name].as_u64().filter(|&frames| frames > 0).expect(name);
        let in_flows: u64 = counts(&report).values().map(|totals| totals.0).sum();
        assert_eq!(in_flows + count("not_ip") + count("malformed"), frames.len() as u64);
        assert!(count("truncated") < in_flows);
    }
    let frames: Vec<_> = frames.iter().map(padded).collect();
    assert!(["copy", "out"].iter().all(|file| read_pcap(folder.path().join(file)) == frames));
}

#[test]
fn the_busiest_flows_are_shown_during_the_run() {
    let line = "emu:82599,gen=60,flows=1,rate=1000 --poll interrupt";
    let mut monitor = spawn(&mut example("monitor", ".", line));
    monitor.wait_for("Mbit/s  udp 10.0.0.1:10000 > 192.0.2.1:9");
    let report = monitor.interrupt().json();
    assert_eq!(report["flows"][0]["packets"], report["consumed"]);
}

#[test]
fn bad_files_get_one_clear_error() {
    let folder = tempfile::tempdir().unwrap();
    write_pcap(folder.path().join("in"), [[0; 60]; 3]);
    let whole = fs::read(folder.path().join("in")).unwrap();
    fs::write(folder.path().join("cut"), &whole[..whole.len() - 1]).unwrap();
    for (arguments, words) in [
        ("emu:82599,rx_pcap=in --capture ./in", "also the capture"),
        ("--read in --csv ./in", "also an input"),
        ("--csv same --capture same", "one file"),
        ("--capture -", "standard output"),
        ("--csv no/folder", "no/folder"),
        ("--read in --csv /dev/full", "/dev/full"),
        ("emu:82599,rx_pcap=in --capture /dev/full", "/dev/full"),
        ("--read cut", "cut"),
        ("emu:82599 --read in", "--read"),
    ] {
        let finished = run(&mut example("monitor", &folder, arguments));
        assert!(finished.error().contains(words), "{arguments}: {}", finished.stderr);
    }
    assert_eq!(fs::read(folder.path().join("in")).unwrap(), whole);
}
