//! Captures through the forwarder.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tempfile::tempdir;

use crate::support::{self, padded, read_pcap, run, write_pcap};
use crate::{CHIPS, forwarder, numbered};

/// The frames of an Ethernet capture as tcpdump reads it, or `None` for any other.
fn as_tcpdump_reads(capture: &Path, scratch: &Path) -> Option<Vec<Vec<u8>>> {
    let mut tcpdump = support::tool("tcpdump")?;
    let mut unpack = support::tool("gzip")?;
    let unpacked = unpack.arg("-dcf").arg(capture).output().unwrap();
    fs::write(scratch, unpacked.stdout).unwrap();
    let output = tcpdump.args(["-r", "-", "-w", "-"]).stdin(File::open(scratch).unwrap());
    let output = output.output().unwrap();
    let is_ethernet = String::from_utf8_lossy(&output.stderr).contains("link-type EN10MB");
    fs::write(scratch, output.stdout).unwrap();
    (output.status.success() && is_ethernet)
        .then(|| read_pcap(scratch).iter().map(padded).collect())
}

/// Whether each frame is there as it was captured, or if it is over the MTU, as TCP segments.
fn is_replay_of(captured: &[Vec<u8>], replayed: &[Vec<u8>]) -> bool {
    let payload = |frame: &Vec<u8>| {
        etherparse::PacketHeaders::from_ethernet_slice(frame).unwrap().payload.slice().to_vec()
    };
    let mut replayed = replayed.iter();
    let is_there = |frame: &Vec<u8>| {
        if frame.len() <= 1514 {
            return replayed.next() == Some(frame);
        }
        let whole = payload(frame);
        let size = 1514 - (frame.len() - whole.len());
        whole.chunks(size).all(|part| replayed.next().is_some_and(|next| payload(next) == part))
    };
    captured.iter().all(is_there) && replayed.next().is_none()
}

fn reproduces_real_captures(chip: &str) {
    let (Some(captures), Some(_)) = (support::captures(), support::tool("tcpdump")) else { return };
    let folder = tempdir().unwrap();
    let (output, scratch) = (folder.path().join("out"), folder.path().join("scratch"));
    let mut compared = 0;
    for capture in fs::read_dir(&captures).unwrap().map(|entry| entry.unwrap().path()) {
        let name = capture.file_name().unwrap().to_str().unwrap();
        if !name.contains(".pcap") {
            continue;
        }
        let replay = |workers: usize| {
            let ports = format!("{chip},rx_pcap={name} {chip},tx_pcap={}", output.display());
            run(&mut forwarder(&captures, &format!("{ports} --workers {workers}")))
        };
        let finished = replay(1);
        let Some(captured) = as_tcpdump_reads(&capture, &scratch) else {
            if finished.status.success() {
                assert_eq!(finished.json()["tx_packets"], read_pcap(&output).len(), "{name}");
            } else {
                assert!(finished.error().contains("link type"), "{finished:?}");
            }
            continue;
        };
        let report = finished.json();
        let mut expected = as_tcpdump_reads(&output, &scratch).unwrap();
        assert_eq!(report["rx_packets"], expected.len(), "{name}");
        assert!(is_replay_of(&captured, &expected), "{name}: {report}");

        expected.sort();
        for workers in [2, 4, 16] {
            replay(workers).json();
            let mut frames = read_pcap(&output);
            frames.sort();
            assert!(frames == expected, "{name} with {workers} workers");
        }
        compared += 1;
    }
    assert!(compared > 0, "no Ethernet capture in {}", captures.display());
}

#[test]
fn the_82599_reproduces_real_captures() {
    reproduces_real_captures("emu:82599");
}

#[test]
fn the_x710_reproduces_real_captures() {
    reproduces_real_captures("emu:x710");
}

#[test]
fn nothing_is_lost_or_doubled_over_many_laps() {
    let folder = tempdir().unwrap();
    let mut expected: Vec<_> = (0..30_001).map(numbered).collect();
    write_pcap(folder.path().join("in"), &expected);
    expected.sort();
    for chip in CHIPS {
        for options in ["--workers 4", "--workers 3 --poll interrupt", "--ring-size 64"] {
            let arguments = format!("{chip},rx_pcap=in {chip},tx_pcap=out {options}");
            let report = run(&mut forwarder(&folder, &arguments)).json();
            assert_eq!(report["dropped"], json!({}), "{arguments}");
            let mut frames = read_pcap(folder.path().join("out"));
            frames.sort();
            assert!(frames == expected, "{arguments}: {report}");
        }
    }
}

#[test]
fn ports_are_paired_and_a_lone_one_sends_back() {
    let folder = tempdir().unwrap();
    for port in 0..3 {
        write_pcap(folder.path().join(format!("in{port}")), [numbered(port)]);
    }
    let port = |index: usize| format!("{},rx_pcap=in{index},tx_pcap=out{index} ", CHIPS[index % 2]);
    run(&mut forwarder(&folder, &(0..3).map(port).collect::<String>())).json();
    for (port, number) in [(0, 1), (1, 0), (2, 2)] {
        assert_eq!(read_pcap(folder.path().join(format!("out{port}"))), [numbered(number)]);
    }
}

#[test]
fn frames_over_the_mtu_are_counted_with_a_hint() {
    let folder = tempdir().unwrap();
    let sized = |len: usize, tags: usize| {
        let mut frame = numbered(1);
        frame.resize(len, 7);
        frame.splice(12..12, [0x81, 0, 0, 5].repeat(tags));
        frame
    };
    let frames = [sized(1514, 0), sized(1514, 1), sized(1514, 2), sized(1600, 0), sized(9014, 0)];
    write_pcap(folder.path().join("in"), &frames);
    for chip in CHIPS {
        let ports = format!("{chip},rx_pcap=in,tx_pcap=out");
        let finished = run(&mut forwarder(&folder, &ports));
        assert_eq!(finished.json()["dropped"], json!({"rx_oversize": 2}), "{chip}");
        assert!(finished.stderr.contains("--mtu"), "{}", finished.stderr);
        assert_eq!(read_pcap(folder.path().join("out")), frames[..3]);

        run(&mut forwarder(&folder, &format!("{ports} --mtu 9000"))).json();
        assert_eq!(read_pcap(folder.path().join("out")), frames);
    }
}

#[test]
fn short_frames_are_padded_and_passes_repeat() {
    let folder = tempdir().unwrap();
    let frames = [vec![0xff; 1], vec![0xff; 14], vec![0xff; 59]];
    write_pcap(folder.path().join("a,b.bin"), &frames);
    for chip in CHIPS {
        run(&mut forwarder(&folder, &format!("{chip},rx_pcap=a,b.bin,loop=3,tx_pcap=out"))).json();
        let expected: Vec<_> = frames.iter().cycle().take(9).map(padded).collect();
        assert_eq!(read_pcap(folder.path().join("out")), expected);
    }
}

#[test]
fn a_capture_passes_from_standard_input_to_standard_output() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("capture");
    let frames: Vec<_> = (0..100).map(numbered).collect();
    write_pcap(&path, &frames);

    let mut command = forwarder(&folder, "emu:82599,rx_pcap=-,tx_pcap=-");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.args(["--duration", "100"]).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&fs::read(&path).unwrap()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(r#""tx_packets":100"#));
    fs::write(&path, output.stdout).unwrap();
    assert_eq!(read_pcap(&path), frames);
}

#[test]
fn echo_returns_frames_to_their_sender() {
    let folder = tempdir().unwrap();
    let mut frame = numbered(5);
    write_pcap(folder.path().join("in"), [&frame]);
    let mut echo = support::example("echo");
    run(echo.current_dir(&folder).args(["emu:82599,rx_pcap=in,tx_pcap=out", "--json"])).json();
    (frame[5], frame[11]) = (frame[11], frame[5]);
    assert_eq!(read_pcap(folder.path().join("out")), [frame]);
}

#[test]
fn packets_of_an_unknown_link_type_are_counted_and_output_can_have_nanoseconds() {
    let folder = tempdir().unwrap();
    // PPI headers, of which the first announces a radio frame.
    let packets = [105, 1].map(|inner| [vec![0, 0, 8, 0, inner, 0, 0, 0], numbered(7)].concat());
    let path = |name| folder.path().join(name);
    write_pcap(path("in"), packets);
    let mut file = fs::read(path("in")).unwrap();
    let link_type = if file[0] == 0xa1 { 23 } else { 20 };
    file[link_type] = 192;
    fs::write(path("in"), file).unwrap();
    let port = "emu:82599,rx_pcap=in,tx_pcap=out,precision=nano";
    let report = run(&mut forwarder(&folder, port)).json();
    assert_eq!(report["dropped"], json!({"rx_link_type": 1}));
    assert_eq!(read_pcap(path("out")), [numbered(7)]);
    assert!(fs::read(path("out")).unwrap().starts_with(&0xa1b2_3c4d_u32.to_le_bytes()));
}
