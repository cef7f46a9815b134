//! Released programs still do their work on today's library.

use std::io::Write;
use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_ixy-released");
const PORTS: [&str; 2] = ["emu:82599,gen=64,count=1000", "emu:x710"];

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn released_programs_run() {
    if let Some(commit) = env!("MISSING_COMMITS").split_whitespace().next() {
        let reason = format!("git's history lacks {commit}; run `git fetch --unshallow`");
        assert!(std::env::var_os("CI").is_none(), "a test may not be skipped in CI: {reason}");
        return writeln!(std::io::stderr(), "skipped released_programs_run: {reason}").unwrap();
    }
    let programs = output_of(&mut Command::new(BINARY));
    for kind in ["forwarder", "nat", "tutorial"] {
        assert!(programs.contains(kind), "no {kind} among {programs}");
    }
    for program in programs.lines() {
        let mut command = Command::new(BINARY);
        command.env("PROGRAM", program);
        // The tutorial's programs take no arguments, and check their own results.
        let output = output_of(command.args(PORTS).args(["--workers", "2", "--json"]));
        if !program.starts_with("tutorial") {
            let report: serde_json::Value = serde_json::from_str(&output).unwrap();
            assert!(report["tx_packets"].as_u64() >= Some(1000), "{program}: {report}");
        }
    }
}
