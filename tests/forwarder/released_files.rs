//! What a release wrote or read still opens. The files are in `tests/releases`, by commit.

use std::fs;
use std::path::{Path, PathBuf};

use ixy_nf::scr::programs::{Action, Conntrack, Ddos, HeavyHitter, PortKnock, TokenBucket};
use ixy_nf::scr::{Config, Program, spray};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::{Finished, example, read_pcap, run, tool};

fn released(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases/720c23c").join(file)
}

fn text(file: &str) -> String {
    fs::read_to_string(released(file)).unwrap()
}

/// Runs an example, given with its arguments, in a copy of the released files.
fn run_on_copy(command: &str) -> (Finished, TempDir) {
    let folder = tempdir().unwrap();
    for file in fs::read_dir(released("")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let (name, arguments) = command.split_once(' ').unwrap();
    let finished = run(example(name).current_dir(&folder).args(arguments.split(' ')));
    assert!(finished.status.success(), "{command}: {finished:?}");
    (finished, folder)
}

#[test]
fn route_files_mean_what_they_did() {
    let understood = |file| run_on_copy(&format!("router --names lan,wan --check --routes {file}"));
    let today = understood("routes.txt").0.stdout;
    assert_eq!(today, understood("routes-checked.txt").0.stdout);
    let released = text("routes-checked.txt");
    for address in released.split_whitespace().filter(|word| word.contains(['.', ':'])) {
        assert!(today.contains(address), "{address} is missing from {today}");
    }
}

#[test]
fn a_back_end_file_keeps_its_weights() {
    let ports = "emu:82599,gen=60,count=1024,flows=1024 emu:82599 emu:82599 emu:82599";
    let report = run_on_copy(&format!("balancer {ports} --backends backends.txt --json")).0.json();
    let [light, heavy, draining] =
        [1, 2, 3].map(|port| report["ports"][port]["tx_packets"].as_u64().unwrap());
    assert!(light > 128 && heavy > 2 * light && draining == 0, "{report}");
}

#[test]
fn a_gateway_goes_on_from_the_released_sequence_number() {
    let ports = "emu:82599,gen=60,count=1 emu:82599,tx_pcap=out";
    let (_, folder) = run_on_copy(&format!("ipsec {ports} --keys keys.txt"));
    // The release had sent five packets. ESP starts with the SPI and the sequence number.
    assert_eq!(read_pcap(folder.path().join("out"))[0][34..42], [0, 0, 0x10, 0x01, 0, 0, 0, 6]);
}

#[test]
fn a_capture_replays_whole_and_is_written_alike() {
    let (_, folder) = run_on_copy("forwarder emu:82599,rx_pcap=sent.capture,tx_pcap=out");
    let (before, now) = (released("sent.capture"), folder.path().join("out"));
    assert_eq!(read_pcap(&now).len(), 8);
    assert_eq!(read_pcap(&now), read_pcap(&before));
    assert_eq!(fs::read(now).unwrap()[..24], fs::read(before).unwrap()[..24], "the file header");
}

/// Every field of `released` is in `today`, with a value of the same type.
fn assert_covers(today: &Value, released: &Value, path: &str) {
    let same_type = std::mem::discriminant(today) == std::mem::discriminant(released);
    assert!(same_type && (today.is_u64() || !released.is_u64()), "{path} was {released}: {today}");
    for (name, field) in released.as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        assert_covers(today.get(name).unwrap_or_else(|| panic!("{path} is gone")), field, &path);
    }
    for (index, item) in released.as_array().into_iter().flatten().enumerate() {
        assert_covers(&today[index], item, &format!("{path}[{index}]"));
    }
}

#[test]
fn reports_keep_their_fields() {
    for (name, arguments) in [("forwarder", " emu:x710 --poll metronome"), ("monitor", "")] {
        let command = format!("{name} emu:82599,rx_pcap=sent.capture{arguments} --json");
        let released = serde_json::from_str(&text(&format!("{name}.json"))).unwrap();
        assert_covers(&run_on_copy(&command).0.json(), &released, name);
    }
}

/// The verdicts on three history frames, of SYNs to the ports 100 to 102.
fn replay<P: Program<Verdict: Clone>>(name: &str, program: P) -> Vec<P::Verdict> {
    let mut replica = spray::replicate(program, 1, &Config::default()).unwrap().remove(0);
    let text = text("history-frames.txt");
    let frames = text.lines().filter_map(|line| line.strip_prefix(name)).map(|hex| {
        let bytes = hex.trim().as_bytes().chunks(2).map(|pair| str::from_utf8(pair).unwrap());
        bytes.map(|pair| u8::from_str_radix(pair, 16).unwrap()).collect::<Vec<_>>()
    });
    let frames: Vec<_> = frames.collect();
    assert_eq!(frames.len(), 3);
    let deliveries = replica.process(&frames).iter().map(|result| {
        let delivery = result.as_ref().unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(delivery.frame.len(), 54, "{name}");
        delivery.verdict.clone().expect("each frame has an event")
    });
    deliveries.collect()
}

#[test]
fn replicas_read_the_released_history_frames() {
    assert_eq!(
        replay("port_knock", PortKnock::default()),
        [Action::Drop, Action::Drop, Action::Pass]
    );
    replay("conntrack", Conntrack::default());
    replay("ddos", Ddos::default());
    replay("heavy_hitter", HeavyHitter::default());
    replay("token_bucket", TokenBucket::default());
}

/// A test of `ixy-metronome` holds the library to the same header.
#[test]
fn the_kernel_module_keeps_its_request() {
    let Some(mut compiler) = tool("cc") else { return };
    let folder = tempdir().unwrap();
    let facts = text("hr_sleep.txt");
    let program = facts.lines().map(|fact| format!("_Static_assert({fact}, \"as released\");\n"));
    fs::write(folder.path().join("facts.c"), program.collect::<String>()).unwrap();
    let header = concat!(env!("CARGO_MANIFEST_DIR"), "/kmod/hr_sleep.h");
    let finished =
        run(compiler.current_dir(&folder).args(["-fsyntax-only", "-include", header, "facts.c"]));
    assert!(finished.status.success(), "{}", finished.stderr);
}
