//! `examples/stateful.rs`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{example, read_pcap, run, spawn, wait_until, write_pcap};
use crate::syn;

fn stateful(arguments: &str) -> std::process::Command {
    let mut command = example("stateful");
    command.args(arguments.split_whitespace()).arg("--json");
    command
}

fn report(arguments: &str) -> Value {
    run(&mut stateful(arguments)).json()
}

#[test]
fn port_knock_passes_from_the_last_knock_onwards() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.pcap", "out.pcap"].map(|name| folder.path().join(name));
    // Odd sources get the second knock wrong.
    let round = |port: u16| {
        (0..100).map(move |host| syn(host, port + u16::from(port == 101 && host % 2 == 1)))
    };
    let frames: Vec<_> = [22, 100, 101, 102, 22, 100].into_iter().flat_map(round).collect();
    write_pcap(&input, frames.iter().chain([&vec![0xff; 60]]));
    let port = format!("emu:82599,rx_pcap={},tx_pcap={}", input.display(), output.display());
    let report = run(stateful("port-knock --workers 4 --ordered").arg(port)).json();
    assert_eq!(report["dropped"], json!({ "not_admitted": 450, "not_tcp": 1 }));
    assert_eq!(report["found"], 50);
    assert!(read_pcap(output).iter().eq(frames[300..].iter().step_by(2)));
}

#[test]
fn the_other_programs_report_what_they_found() {
    let traffic = "emu:x710,gen=100,flows=2,count=2001 --workers 2 --timeout 1000";
    let flow = "udp 10.0.0.1:10000 > 192.0.2.1:9";
    let ddos = report(&format!("ddos {traffic} --limit 1000"));
    assert_eq!(
        (&ddos["largest"], &ddos["tx_packets"]),
        (&json!([["10.0.0.1", 1001]]), &json!(2000))
    );
    let monitor = report(&format!("heavy-hitter {traffic} --threshold 100001"));
    assert_eq!(monitor["largest"], json!([[flow, 100_100]]));
    let policer = report(&format!("token-bucket {traffic} --rate 1 --depth 500"));
    assert_eq!(policer["found"], 2);
    let refilled = 2 * policer["seconds"].as_f64().unwrap().ceil() as u64;
    assert!((1000..=1000 + refilled).contains(&policer["tx_packets"].as_u64().unwrap()));
    assert_eq!(report(&format!("conntrack {traffic}"))["tx_packets"], 2001);
}

#[test]
fn bad_settings_get_one_error() {
    assert!(run(&mut stateful("firewall")).error().contains("firewall"));
    assert!(run(&mut stateful("ddos --capacity 0")).error().contains("--capacity"));
}

/// Runs a program on a frame each of so many flows. Returns its report and its peak memory in kB.
fn with_peak_memory(program: &str, flows: u32) -> (Value, u64) {
    let port = format!("emu:82599,gen=60,flows={flows},count={flows}");
    let process =
        spawn(&mut stateful(&format!("{program} {port} --poll interrupt --timeout 1000")));
    let mut peak = 0;
    // A process that has ended has no such line.
    wait_until("the flows are through", || {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        line.map(|line| peak = line.trim_end_matches("kB").trim().parse().unwrap()).is_none()
    });
    let report = process.wait().json();
    assert_eq!(report["rx_packets"], flows);
    (report, peak)
}

#[test]
fn ten_million_new_sources_leave_memory_flat() {
    let [few, many] = [500_000, 10_000_000].map(|sources| {
        let (report, peak) = with_peak_memory("ddos --workers 2 --capacity 4096", sources);
        assert_eq!(report["tracked"], 4096);
        peak
    });
    assert!(many < few + 4096, "from {few} kB to {many} kB");
}

#[test]
fn a_million_flows_fit_into_160_mib() {
    let (report, peak) = with_peak_memory("heavy-hitter --capacity 1048576", 1_000_000);
    assert_eq!(report["tracked"], 1_000_000);
    assert!(peak < 160 << 10, "{peak} kB");
}
