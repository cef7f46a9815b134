//! The forwarder as a process: its defaults, signals, progress and memory.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::tempdir;

use crate::support::{example, read_pcap, run, spawn, wait_until, write_pcap};
use crate::{CHIPS, forwarder, numbered};

#[test]
fn it_runs_for_three_seconds_with_no_arguments() {
    let finished = run(&mut example("forwarder"));
    assert!(finished.status.success(), "{finished:?}");
    let total = |name| {
        let line = finished.stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    assert!(total("sent") > 1000 && total("sent") == total("received"), "{finished:?}");
    assert!(finished.stderr.contains("pps"), "{finished:?}");
}

#[test]
fn a_signal_ends_it_with_a_summary_and_a_whole_file() {
    let folder = tempdir().unwrap();
    write_pcap(folder.path().join("in"), (0..1000).map(numbered));
    for (chip, signal) in CHIPS.into_iter().zip([Signal::SIGINT, Signal::SIGTERM]) {
        let ports = format!("{chip},rx_pcap=in,loop=1000,rate=20000 {chip},tx_pcap=out");
        let mut process = spawn(&mut forwarder(&folder, &format!("{ports} --poll interrupt")));
        process.wait_for("% of the input");
        process.signal(signal);
        let report = process.wait().json();
        assert!(report["rx_packets"].as_u64().is_some_and(|frames| frames < 1_000_000));
        assert_ne!(report["tx_packets"], 0);
        assert_eq!(report["tx_packets"], read_pcap(folder.path().join("out")).len());
    }
}

#[test]
fn a_later_signal_kills_it_if_it_cannot_end() {
    let (mut unread, pipe) = std::io::pipe().unwrap();
    let mut command = forwarder(".", "emu:82599,gen=1500,tx_pcap=- --duration 100");
    let mut child = command.stdout(pipe).stderr(Stdio::null()).spawn().unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    // The first frames in the pipe show that it is running.
    unread.read_exact(&mut [0; 10_000]).unwrap();
    wait_until("it has died", || {
        kill(pid, Signal::SIGTERM).unwrap();
        child.try_wait().unwrap().is_some()
    });
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
}

#[test]
fn two_ports_take_under_64_mib() {
    for chip in CHIPS {
        let mut process = spawn(&mut forwarder(".", &format!("{chip},gen=1500 {chip},gen=1500")));
        process.wait_for("pps");
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        assert!(kib < 64 << 10, "{chip}: {kib} KiB");
        assert_ne!(process.interrupt().json()["tx_packets"], 0);
    }
}

#[test]
fn the_books_balance_when_a_wire_overruns_the_ring() {
    for chip in CHIPS {
        let ports = format!("{chip},gen=60,count=200000,rate=1000000000 {chip}");
        let report = run(&mut forwarder(".", &format!("{ports} --ring-size 64"))).json();
        assert_eq!(report["rx_packets"], 200_000, "{report}");
        assert_ne!(report["tx_packets"], 200_000, "{report}");
    }
}

#[test]
fn queues_share_the_flows() {
    for chip in CHIPS {
        let arguments = format!("{chip},gen=60,count=4096 --queues 4 --workers 2");
        let report = run(&mut forwarder(".", &arguments)).json();
        let queues = report["ports"][0]["rx_queue_packets"].as_array().unwrap();
        assert_eq!(
            queues.iter().filter(|frames| frames.as_u64() > Some(500)).count(),
            4,
            "{report}"
        );
        assert_eq!(report["tx_packets"], 4096);
    }
}

#[test]
fn rust_log_picks_the_logs() {
    let logs =
        |level| run(forwarder(".", "emu:82599 --duration 0.2").env("RUST_LOG", level)).stderr;
    assert!(logs("ixy_nf=debug").contains("DEBUG emu:82599"));
    assert!(!logs("warn").contains("DEBUG"));
}
