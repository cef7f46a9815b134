//! Each mistake gets one line that names it, a non-zero exit, and no panic.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::{TempDir, tempdir};

use crate::support::{read_pcap, run, write_pcap};
use crate::{CHIPS, forwarder, numbered};

/// A folder with a good capture `in`, and several bad ones.
fn folder() -> TempDir {
    let folder = tempdir().unwrap();
    let path = |name| folder.path().join(name);
    write_pcap(path("in"), (0..100).map(numbered));
    let good = fs::read(path("in")).unwrap();
    fs::write(path("empty"), "").unwrap();
    fs::write(path("text"), "This is a letter, and no capture at all.\n").unwrap();
    fs::write(path("cut"), &good[..good.len() - 10]).unwrap();
    let mut radio = good;
    // The link type's field is in the writer's byte order.
    radio[20..24].iter_mut().filter(|byte| **byte == 1).for_each(|byte| *byte = 127);
    fs::write(path("radio"), radio).unwrap();
    folder
}

/// The program must refuse before it has run, so the error is all that it says.
#[track_caller]
fn assert_refused(folder: &TempDir, arguments: &str, cause: &str) {
    let finished = run(&mut forwarder(folder, arguments));
    assert!(finished.error().contains(cause), "{arguments}: {}", finished.stderr);
    assert_eq!((finished.stderr.lines().count(), &*finished.stdout), (1, ""), "{finished:?}");
}

#[test]
fn bad_arguments() {
    let folder = folder();
    for (arguments, cause) in [
        ("eth0", "`eth0`: unknown port"),
        ("dpdk:0", "unknown port"),
        ("emu:e1000", "use emu:82599 or emu:x710"),
        ("af_packet:none0,speed=1", "unknown option `speed`"),
        ("--fast", "--fast"),
        ("--workers 0", "cannot run with 0 workers"),
        ("--workers 100000", "ask for 1 to 64"),
        ("--workers many", "--workers"),
        ("--queues 0", "0 queues"),
        ("--cores 1-0", "--cores"),
        ("--cores 1000", "core 1000"),
        ("--poll sometimes", "--poll"),
        ("--mtu 9217", "MTU"),
        ("--mtu 0", "MTU"),
        ("--ring-size 100", "100"),
        ("--ring-size 18446744073709551615", "slots"),
        ("--duration -1", "not a number of seconds"),
        ("--duration nan", "not a number of seconds"),
    ] {
        assert_refused(&folder, arguments, cause);
    }
}

#[test]
fn bad_options_and_files() {
    let folder = folder();
    for chip in CHIPS {
        for (options, cause) in [
            ("colour=red", "unknown option `colour`"),
            ("gen", "`gen` is not an option"),
            ("gen=big", "`gen=big` is not a frame length"),
            ("gen=10", "frames of 10 bytes"),
            ("gen=60,rate=0", "`rate=0`"),
            ("gen=60,rx_pcap=in", "only one of"),
            ("loop=2", "`loop` needs `rx_pcap`"),
            ("rx_pcap=", "not a file name"),
            ("rx_pcap=absent", "absent: No such file"),
            ("rx_pcap=.", "directory"),
            ("rx_pcap=empty", "it is empty"),
            ("rx_pcap=text", "not a pcap or pcapng file"),
            ("rx_pcap=radio", "link type 127"),
            ("tx_pcap=absent/out", "cannot write capture absent/out"),
        ] {
            assert_refused(&folder, &format!("{chip},{options}"), cause);
        }
    }
}

#[test]
fn no_file_is_overwritten_by_a_run_that_is_refused() {
    let folder = folder();
    let input = folder.path().join("in");
    let before = fs::read(&input).unwrap();
    symlink("in", folder.path().join("symbolic")).unwrap();
    fs::hard_link(&input, folder.path().join("hard")).unwrap();
    for chip in CHIPS {
        for (ports, cause) in [
            ("CHIP,rx_pcap=in,tx_pcap=in", "also an input"),
            ("CHIP,tx_pcap=./in CHIP,rx_pcap=in", "also an input"),
            ("CHIP,rx_pcap=in CHIP,tx_pcap=symbolic", "also an input"),
            ("CHIP,rx_pcap=in CHIP,tx_pcap=hard", "also an input"),
            ("CHIP,tx_pcap=in CHIP,rx_pcap=absent", "absent"),
            ("CHIP,tx_pcap=in --workers 0", "workers"),
            ("CHIP,tx_pcap=in CHIP,tx_pcap=symbolic", "the output of two ports"),
            ("CHIP,tx_pcap=new CHIP,tx_pcap=./new", "the output of two ports"),
        ] {
            assert_refused(&folder, &ports.replace("CHIP", chip), cause);
            assert_eq!(fs::read(&input).unwrap(), before, "{ports}");
        }
    }
}

#[test]
fn a_capture_that_ends_mid_record_is_replayed_and_then_reported() {
    let folder = folder();
    for chip in CHIPS {
        let finished = run(&mut forwarder(&folder, &format!("{chip},rx_pcap=cut,tx_pcap=out")));
        assert!(finished.error().contains("middle of a record, after 99"), "{finished:?}");
        assert_eq!(finished.books()["tx_packets"], 99);
        assert_eq!(read_pcap(folder.path().join("out")), (0..99).map(numbered).collect::<Vec<_>>());
    }
}

#[test]
fn frames_that_do_not_fit_the_disk_are_not_counted_as_sent() {
    let folder = folder();
    // A file size limit fails a write half way, as a full disk does, and needs no privileges.
    for count in [1000, 20_000] {
        let forwarder = forwarder(&folder, &format!("emu:82599,gen=60,count={count},tx_pcap=out"));
        let mut limited = std::process::Command::new("bash");
        limited.args(["-c", r#"trap '' XFSZ; ulimit -f 10; exec "$0" "$@""#]);
        limited.arg(forwarder.get_program()).args(forwarder.get_args()).current_dir(&folder);
        let finished = run(&mut limited);
        assert!(finished.error().contains("File too large"), "{finished:?}");
        let (report, fitted) = (finished.books(), (10_240 - 24) / (16 + 60));
        assert_eq!(report["tx_packets"], fitted, "{report}");
        assert_eq!(read_pcap(folder.path().join("out")).len(), fitted);
        assert!(report["dropped"]["tx_sink_failed"].as_u64() > Some(0), "{report}");
    }
}

#[test]
fn a_full_disk_ends_the_run() {
    let folder = folder();
    for chip in CHIPS {
        for source in ["rx_pcap=in", "gen=1500"] {
            let ports = format!("{chip},{source} {chip},tx_pcap=/dev/full");
            let finished = run(&mut forwarder(&folder, &ports));
            assert!(finished.error().contains("No space left"), "{finished:?}");
        }
    }
}
