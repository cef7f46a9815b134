//! `ixyctl workers`, given to replicated programs and to workers with queues of their own.

use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::support::{Finished, Process, example, run, spawn, wait_until};

fn start(folder: &TempDir, program: &str, options: &str) -> Process {
    let mut command = example(program);
    command.current_dir(folder).args(options.split_whitespace());
    command.args(["--poll", "interrupt", "--control", "control", "--json"]);
    let mut process = spawn(&mut command);
    process.wait_for("running");
    process
}

fn ixyctl(folder: &TempDir, arguments: &str) -> Finished {
    run(Command::new(env!("CARGO_BIN_EXE_ixyctl")).current_dir(folder).args(arguments.split(' ')))
}

#[test]
fn the_state_sees_every_frame_while_workers_come_and_go() {
    for state in ["", "--in-turns"] {
        let folder = tempdir().unwrap();
        let program = "heavy-hitter emu:82599,gen=60,flows=1 --threshold 1 --max-workers 3";
        let process = start(&folder, "stateful", &format!("{program} {state}"));
        let packets_of = |worker: usize| {
            let report = ixyctl(&folder, "show control --json").stdout;
            let report: serde_json::Value = serde_json::from_str(&report).unwrap();
            report["workers"][worker]["packets"].as_u64().unwrap()
        };
        for count in [3, 1, 2, 1, 3] {
            assert!(ixyctl(&folder, &format!("workers control {count}")).status.success());
            let before = packets_of(count - 1);
            wait_until("the last active worker serves", || packets_of(count - 1) > before);
        }
        let report = process.interrupt().json();
        assert_eq!(report["tx_packets"], report["rx_packets"], "{report}");
        assert_eq!(report["largest"][0][1], 60 * report["rx_packets"].as_u64().unwrap());
    }
}

#[test]
fn workers_with_queues_of_their_own_say_why_their_number_stays() {
    for steer in ["fixed", "balanced"] {
        let folder = tempdir().unwrap();
        let process = start(&folder, "forwarder", &format!("emu:x710 --workers 2 --steer {steer}"));
        for count in [1, 3] {
            let refused = ixyctl(&folder, &format!("workers control {count}"));
            assert!(refused.error().contains("--steer shared"), "{refused:?}");
        }
        assert!(ixyctl(&folder, "workers control 2").status.success());
        process.interrupt().json();
    }
}
