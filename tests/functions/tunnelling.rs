//! The IPsec gateway, against tshark, scapy, itself and damaged packets.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use ixy_nf::TestBench;
use ixy_nf::emu::wire::Generator;
use ixy_nf::net::SettingsFile;
use ixy_nf::packet::Packet;
use serde_json::{Value, json};

use crate::ipsec::database::{Database, RESERVATION};
use crate::ipsec::gateway::Gateway;
use crate::ipsec::key_file;
use crate::ipsec::state_file::StateFile;
use crate::ipsec::wire::{INSIDE, OUTSIDE};
use crate::support::{self, isolated, netns, padded, read_pcap, run, spawn, write_pcap};
use crate::{example, mutations, udp};

/// A tunnel's two ends, and the keys that they send with.
#[derive(Clone, Copy)]
pub struct Setup {
    pub ends: [&'static str; 2],
    keys: [&'static str; 2],
}

pub const IPV4_AES128: Setup = Setup {
    ends: ["203.0.113.1", "203.0.113.2"],
    keys: ["000102030405060708090a0b0c0d0e0fa0a1a2a3", "101112131415161718191a1b1c1d1e1fb0b1b2b3"],
};
pub const IPV6_AES256: Setup = Setup {
    ends: ["2001:db8:f::1", "2001:db8:f::2"],
    keys: [
        "202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3fc0c1c2c3",
        "404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5fd0d1d2d3",
    ],
};
pub const PROTECT_ALL: &str = "protect any any via t";

impl Setup {
    /// The key file of end 0 or 1, which sends with SPI 4096 or 4097.
    fn file(self, end: usize, rules: &str) -> String {
        let (Self { ends, keys }, other) = (self, 1 - end);
        format!(
            "tunnel t {} {}\nout 0x100{end} {}\nin 0x100{other} {}\n{rules}",
            ends[end], ends[other], keys[end], keys[other]
        )
    }

    pub fn bench(self, end: usize, rules: &str, state: Option<&Path>) -> TestBench<Gateway> {
        let config = key_file::parse(&SettingsFile::new("keys", self.file(end, rules))).unwrap();
        let database = Database::new(config, state.map(|path| StateFile::open(path).unwrap()));
        TestBench::new(2, Gateway::new(Arc::new(database.unwrap()))).unwrap()
    }
}

/// What leaves by the other port.
pub fn pass(bench: &mut TestBench<Gateway>, port: usize, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    frames.iter().for_each(|frame| bench.receive(port, frame));
    bench.run().unwrap();
    bench.sent(1 - port)
}

pub fn drops(bench: &TestBench<Gateway>) -> Value {
    json!(bench.report().dropped)
}

/// Datagrams of both families that need every amount of padding, to ports 7000 and up.
fn samples(tagged: bool) -> Vec<Vec<u8>> {
    let hosts = [("10.1.0.1", "10.2.0.1"), ("2001:db8:1::1", "2001:db8:2::1")];
    let datagrams = hosts.into_iter().flat_map(|hosts| [1, 2, 3, 4, 1300].map(|len| (hosts, len)));
    let frames = (7000..).zip(datagrams);
    frames.map(|(port, ((from, to), len))| udp(from, to, port, &vec![0xab; len], tagged)).collect()
}

/// Runs the program with the file `keys` on `frames`, and returns what leaves, and its report.
fn gateway(folder: &Path, port: usize, frames: &[Vec<u8>]) -> (Vec<Vec<u8>>, Value) {
    write_pcap(folder.join("in"), frames);
    let mut ports = ["emu:82599,rx_pcap=in", "emu:x710,tx_pcap=out"];
    ports.rotate_left(port);
    let line = format!("{} --keys keys", ports.join(" "));
    let finished = run(example("ipsec", folder, &line).env("RUST_LOG", "trace"));
    assert!(!format!("{finished:?}").contains("0a0b0c0d"), "a key was logged");
    (read_pcap(folder.join("out")), finished.json())
}

#[test]
fn tshark_authenticates_and_decrypts_our_packets() {
    for (setup, family) in [(IPV4_AES128, "IPv4"), (IPV6_AES256, "IPv6")] {
        let Some(mut tshark) = support::tool("tshark") else { return };
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("keys"), setup.file(0, PROTECT_ALL)).unwrap();
        gateway(folder.path(), INSIDE, &[samples(false), samples(true)].concat());

        let ([from, to], key) = (setup.ends, setup.keys[0]);
        let cipher = "AES-GCM with 16 octet ICV [RFC4106]";
        let association = [family, from, to, "0x00001000", cipher, &format!("0x{key}"), "NULL", ""];
        tshark.current_dir(&folder).arg(format!("-ouat:esp_sa:\"{}\"", association.join("\",\"")));
        tshark.arg("-oesp.enable_encryption_decode:TRUE");
        tshark.arg("-oesp.enable_authentication_check:TRUE");
        // A dissector for this port would choke on the payload, and hide the check of the tag.
        tshark.arg("-dudp.port==5000,data");
        let line = "-n -r out -oip.check_checksum:TRUE -Y !(ip.checksum.status==0) -Tfields \
                    -eesp.sequence -eesp.icv_good -eudp.dstport -eudp.payload";
        let finished = run(tshark.args(line.split_whitespace()));
        let expected = (0..20).map(|index| {
            let payload = "ab".repeat([1, 2, 3, 4, 1300][index % 5]);
            format!("{}\t1\t{}\t{payload}\n", index + 1, 7000 + index % 10)
        });
        let printed = finished.stdout.replace("True", "1");
        assert_eq!(printed, expected.collect::<String>(), "{}", finished.stderr);
    }
}

/// Encrypts the frames of `clear` into `theirs`, as the far end of the tunnel.
const SCAPY: &str = "
import sys
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.ipsec import ESP, SecurityAssociation
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap
src, dst, key = sys.argv[1:]
outer = (IPv6 if ':' in src else IP)(src=src, dst=dst)
sa = SecurityAssociation(ESP, 4097, 1, 'AES-GCM', bytes.fromhex(key), tunnel_header=outer)
wrpcap('theirs', [Ether(src=f.src, dst=f.dst) / sa.encrypt(f.payload) for f in rdpcap('clear')])
";

#[test]
fn we_decrypt_scapy_s_packets_but_no_forgery_or_replay() {
    // Debian's modules belong to Debian's interpreter.
    let python = || Command::new("/usr/bin/python3");
    if !python().args(["-c", "import scapy, cryptography"]).status().is_ok_and(|it| it.success()) {
        return support::skip("python3-scapy and python3-cryptography are not installed");
    }
    for setup in [IPV4_AES128, IPV6_AES256] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        write_pcap(folder.join("clear"), samples(false));
        let arguments = ["-c", SCAPY, setup.ends[1], setup.ends[0], setup.keys[1]];
        let finished = run(python().current_dir(folder).args(arguments));
        assert!(finished.status.success(), "{}", finished.stderr);
        let theirs = read_pcap(folder.join("theirs"));
        let mut forged = theirs.clone();
        forged.iter_mut().for_each(|frame| frame[72] ^= 1);

        fs::write(folder.join("keys"), setup.file(0, PROTECT_ALL)).unwrap();
        let frames = [&forged[..], &theirs, &theirs].concat();
        let (clear, report) = gateway(folder, OUTSIDE, &frames);
        assert_eq!(clear, samples(false).iter().map(padded).collect::<Vec<_>>());
        assert_eq!(report["dropped"], json!({"forged": 10, "replayed": 10}));
        let (_, after_restart) = gateway(folder, OUTSIDE, &theirs);
        assert_eq!(after_restart["dropped"], json!({"replayed": 10}));
    }
}

/// The sequence number and the IV of a packet in an IPv4 tunnel.
fn numbers(frame: &[u8]) -> (u32, Vec<u8>) {
    (u32::from_be_bytes(frame[38..42].try_into().unwrap()), frame[42..50].to_vec())
}

#[test]
fn numbers_repeat_neither_across_workers_nor_across_restarts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("keys"), IPV4_AES128.file(0, PROTECT_ALL)).unwrap();
    fs::write(folder.path().join("peer"), IPV4_AES128.file(1, PROTECT_ALL)).unwrap();
    let encrypt = || {
        let line = "emu:82599,gen=60,count=10000 emu:82599,tx_pcap=out --keys keys --workers 4";
        run(example("ipsec", &folder, line).args(["--poll", "interrupt"])).json();
        read_pcap(folder.path().join("out"))
    };
    let mut frames = [encrypt(), encrypt()].concat();
    let mut sequences: Vec<_> = frames.iter().map(|frame| numbers(frame).0).collect();
    sequences.sort_unstable();
    assert!(sequences.into_iter().eq(1..=20_000));

    write_pcap(folder.path().join("twice"), frames.iter().flat_map(|frame| [frame; 2]));
    let line = "emu:82599,tx_pcap=clear emu:82599,rx_pcap=twice --keys peer --workers 4";
    let report = run(example("ipsec", &folder, line).args(["--poll", "interrupt"])).json();
    assert_eq!(report["dropped"], json!({"replayed": 20_000}));
    let clear = read_pcap(folder.path().join("clear"));
    let sum: u64 = clear.iter().flat_map(|frame| Generator::sequence_of(frame)).sum();
    assert_eq!(sum, 9999 * 10_000);

    fs::remove_file(folder.path().join("keys.state")).unwrap();
    frames.extend(encrypt());
    assert_eq!(frames.iter().map(|frame| numbers(frame).1).collect::<HashSet<_>>().len(), 30_000);
}

#[test]
fn a_crash_skips_numbers_and_a_spent_key_sends_nothing() {
    let state = tempfile::NamedTempFile::new().unwrap();
    // A bench never closes the database, which is what a crash amounts to.
    let life = || {
        let mut bench = IPV4_AES128.bench(0, PROTECT_ALL, Some(state.path()));
        let error = StateFile::open(state.path()).err().unwrap();
        assert!(error.to_string().contains("another gateway"), "{error}");
        let sent = pass(&mut bench, INSIDE, &samples(false)[..3]);
        let outcome = (sent.iter().map(|frame| numbers(frame).0).collect(), drops(&bench));
        drop(bench);
        // Another test's child may share the lock between its fork and its exec.
        support::wait_until("the lock is free", || StateFile::open(state.path()).is_ok());
        outcome
    };
    assert_eq!(life(), (vec![1, 2, 3], json!({})));
    assert_eq!(life().0, [4, 5, 6].map(|number| RESERVATION + number));

    let line = fs::read_to_string(&state).unwrap();
    fs::write(&state, format!("{} {:14}\n", &line[..16], u32::MAX - 2)).unwrap();
    assert_eq!(life(), (vec![u32::MAX - 1, u32::MAX], json!({"key_exhausted": 1})));
    assert_eq!(life(), (vec![], json!({"key_exhausted": 3})));
}

#[test]
fn the_first_matching_rule_decides_in_both_directions() {
    let rules = "discard 10.1.0.66 any
                 bypass 10.1.0.0/16 any udp port 53
                 protect 10.1.0.0/16 10.2.0.0/16 via t";
    let mut bench = IPV4_AES128.bench(0, rules, None);
    let cases = [("10.1.0.66", 53), ("10.1.0.1", 53), ("10.1.0.1", 80), ("10.0.255.255", 80)];
    let out = cases.map(|(host, port)| udp(host, "10.2.0.1", port, &[0; 30], false));
    let mut later_fragment = out[1].clone();
    later_fragment[21] = 1;
    let sent = pass(&mut bench, INSIDE, &[&out[..], &[later_fragment]].concat());
    assert!(sent.len() == 2 && sent[0] == out[1] && sent[1][23] == 50, "{sent:?}");
    assert_eq!(drops(&bench), json!({"discarded": 1, "no_rule": 1, "fragment": 1}));

    let mut bench = IPV4_AES128.bench(0, rules, None);
    let back = cases.map(|(host, port)| udp("10.2.0.1", host, port, &[0; 30], false));
    assert_eq!(pass(&mut bench, OUTSIDE, &back), back[1..2]);
    let tunnelled = pass(&mut IPV4_AES128.bench(1, PROTECT_ALL, None), INSIDE, &back);
    assert_eq!(pass(&mut bench, OUTSIDE, &tunnelled), back[2..3]);
    let expected = json!({"discarded": 1, "no_rule": 1, "unprotected": 1, "wrong_tunnel": 3});
    assert_eq!(drops(&bench), expected);
}

#[test]
fn a_rule_can_give_each_side_its_own_ports() {
    let between = |from: (&str, u16), to: (&str, u16)| {
        let mut frame = udp(from.0, to.0, to.1, &[0; 30], false);
        Packet::parse(&mut frame[..]).unwrap().set_source_port(from.1).unwrap();
        frame
    };
    let (client, server) = ("10.1.0.1", "192.0.2.53");
    let inbound = [(53, 40_000), (53, 22), (40_000, 53), (54, 40_000)]
        .map(|(from, to)| between((server, from), (client, to)));
    let outbound =
        [(40_000, 53), (53, 40_000)].map(|(from, to)| between((client, from), (server, to)));

    let rule = "bypass 10.1.0.0/16 any udp inside-port 32768-60999 outside-port 53";
    let mut bench = IPV4_AES128.bench(0, rule, None);
    assert_eq!(pass(&mut bench, OUTSIDE, &inbound), inbound[..1]);
    assert_eq!(pass(&mut bench, INSIDE, &outbound), outbound[..1]);

    // The older form keeps its meaning, and is warned about.
    let folder = tempfile::tempdir().unwrap();
    let old_rule = "bypass 10.1.0.7/16 any udp port 53";
    assert_eq!(pass(&mut IPV4_AES128.bench(0, old_rule, None), OUTSIDE, &inbound), inbound[..3]);
    for (rule, is_warned) in [(old_rule, true), (rule, false)] {
        fs::write(folder.path().join("keys"), IPV4_AES128.file(0, rule)).unwrap();
        let finished = run(&mut example("ipsec", &folder, "--keys keys --duration 0"));
        finished.json();
        assert_eq!(finished.stderr.contains("line 4: `port` matches either end"), is_warned);
    }
}

#[test]
fn every_name_of_a_key_file_goes_on_from_the_same_number() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("keys"), IPV4_AES128.file(0, PROTECT_ALL)).unwrap();
    std::os::unix::fs::symlink("keys", path("link")).unwrap();
    let next = |keys: &str| {
        let line = format!("emu:82599,gen=60,count=1 emu:82599,tx_pcap=out --keys {keys}");
        run(&mut example("ipsec", &folder, &line)).json();
        numbers(&read_pcap(path("out"))[0]).0
    };
    assert_eq!(["keys", "link"].map(next), [1, 2]);
    // Earlier versions kept a state file beside the link.
    fs::rename(path("keys.state"), path("link.state")).unwrap();
    assert_eq!(["link", "keys", "link"].map(next), [3, 4, 5]);
}

#[test]
fn the_longest_packet_fills_the_mtu_and_a_longer_one_is_answered() {
    let mut bench = IPV4_AES128.bench(0, PROTECT_ALL, None);
    let frames = [1446, 1447].map(|len| udp("10.1.0.1", "10.2.0.1", 1, &vec![0; len - 28], false));
    let sent = pass(&mut bench, INSIDE, &frames);
    assert_eq!((sent.len(), sent[0].len(), drops(&bench)), (1, 1514, json!({"too_big": 1})));
    let error = bench.sent(INSIDE).remove(0);
    assert_eq!((&error[34..36], &error[40..42]), (&[3, 4][..], &1446_u16.to_be_bytes()[..]));
}

#[test]
fn damaged_packets_are_counted_and_nothing_leaks() {
    for setup in [IPV4_AES128, IPV6_AES256] {
        let [mut near, mut far] = [0, 1].map(|end| setup.bench(end, PROTECT_ALL, None));
        let clear = [samples(false), samples(true)].concat();
        let genuine = pass(&mut near, INSIDE, &clear);
        let is_esp =
            |frame: &Vec<u8>| Packet::parse(&frame[..]).is_ok_and(|packet| packet.protocol() == 50);
        // Damage outside of ESP's protection lets one copy through, and never another payload.
        let damaged = [mutations(&genuine, 300), genuine].concat();
        let accepted = pass(&mut far, OUTSIDE, &damaged);
        let accepted: Vec<_> = accepted.iter().filter(|frame| !is_arp(frame)).collect();
        assert_eq!(accepted.len(), clear.len());
        for frame in accepted {
            assert!(clear.iter().any(|sample| padded(sample)[18..] == frame[18..]), "{frame:?}");
        }

        let sent = pass(&mut near, INSIDE, &mutations(&clear, 300));
        assert!(sent.iter().all(|frame| is_esp(frame) || is_arp(frame)));
        pass(&mut far, OUTSIDE, &sent);
        for (bench, causes) in [(near, ["malformed", "not_ip"]), (far, ["forged", "unknown_spi"])] {
            let report = bench.finish().unwrap();
            assert!(report.is_balanced() && report.dropped.contains_key("truncated"));
            assert!(causes.iter().all(|cause| report.dropped.contains_key(cause)), "{report}");
        }
    }
}

fn is_arp(frame: &[u8]) -> bool {
    frame[12..14] == [8, 6] || frame[12..14] == [0x81, 0] && frame[16..18] == [8, 6]
}

#[test]
fn linux_hosts_talk_through_two_gateways() {
    isolated(|| {
        let [left, middle, right] = [(); 3].map(|()| netns::Namespace::new());
        let folder = tempfile::tempdir().unwrap();
        middle.veth("outside0", &middle, "outside1");
        let gateways = [(0, &left), (1, &right)].map(|(end, host)| {
            middle.veth(&format!("inside{end}"), host, "eth0");
            host.add_addresses("eth0", end as u8 + 1);
            let keys = IPV4_AES128.file(end, PROTECT_ALL);
            fs::write(folder.path().join(format!("keys{end}")), keys).unwrap();
            let line = format!("af_packet:inside{end} af_packet:outside{end} --keys keys{end}");
            let mut command = example("ipsec", &folder, &line);
            let mut gateway = middle.enter(|| spawn(command.args(["--poll", "interrupt"])));
            gateway.wait_for("running");
            gateway
        });
        for address in [netns::ipv4(2), netns::ipv6(2)] {
            left.ping(address).unwrap();
            // Full segments only fit once the hosts have learnt the tunnel's MTU.
            left.tcp_echo(&right, address, 256 << 10).unwrap();
            left.udp_echo(&right, address, 8192).unwrap();
        }
        for gateway in gateways {
            let report = gateway.interrupt().json();
            let count = |name| report["counters"][name].as_u64().unwrap();
            assert!(count("encrypted") > 350 && count("decrypted") > 350, "{report}");
        }
    });
}

#[test]
fn bad_files_get_one_clear_error() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("keys"), IPV4_AES128.file(0, PROTECT_ALL)).unwrap();
    fs::write(folder.path().join("bad"), "# keys\n\nout").unwrap();
    for (arguments, words) in [
        ("emu:82599 emu:82599", "--keys"),
        ("emu:82599 --keys keys", "two ports"),
        ("emu:82599 emu:82599,tx_pcap=keys --keys keys", "also the capture"),
        ("--keys missing", "missing"),
        ("--keys bad", "bad: line 3"),
        ("--keys /dev/zero", "over 16 MiB"),
        ("--keys keys --state keys", "not a state file"),
        ("--keys keys --state no/folder", "--state"),
    ] {
        let finished = run(&mut example("ipsec", &folder, arguments));
        assert!(finished.error().contains(words), "{arguments}: {}", finished.stderr);
    }
}
