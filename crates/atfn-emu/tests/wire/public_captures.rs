//! Real captures from the folder in `IXY_TEST_CAPTURES`, with tcpdump as the judge.

use std::path::{Path, PathBuf};
use std::process::Command;

use atfn_emu::wire::{CaptureReader, CaptureWriter};

use crate::skip;

/// Reads `input` and writes it out again; returns the number of packets.
fn copy(input: &Path, output: &Path) -> Result<usize, atfn_emu::wire::Error> {
    let mut reader = CaptureReader::open(input)?;
    let mut writer = CaptureWriter::create(output)?;
    let mut packets = 0;
    while let Some(record) = reader.next_record()? {
        writer.write(record.frame, record.timestamp)?;
        packets += 1;
    }
    writer.finish().map(|()| packets)
}

/// The time and bytes of each packet as tcpdump shows them; `None` if it cannot read the file.
fn dump(path: &Path, hex: &str) -> Option<Vec<String>> {
    let output = Command::new("tcpdump")
        .args(["-nq", "-tt", hex, "-r", "-"])
        .stdin(std::fs::File::open(path).unwrap())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let lines = text.lines().map(|line| match line.split_once(' ') {
        Some((time, _)) if !line.starts_with('\t') => time.to_owned(),
        _ => line.to_owned(),
    });
    output.status.success().then(|| lines.collect())
}

#[test]
fn copies_hold_what_tcpdump_sees_in_the_originals() {
    let Some(folder) = std::env::var_os("IXY_TEST_CAPTURES").map(PathBuf::from) else {
        return skip("IXY_TEST_CAPTURES is not set");
    };
    if Command::new("tcpdump").arg("--version").output().is_err() {
        return skip("tcpdump is not installed");
    }
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut compared = 0;
    for row in std::fs::read_to_string(folder.join("SOURCES.tsv")).unwrap().lines().skip(1) {
        let columns: Vec<_> = row.split('\t').collect();
        let (name, packets, features) = (columns[0], columns[6], columns[8]);
        let has = |feature| features.split(' ').any(|listed| listed == feature);
        let copied = copy(&folder.join(name), output.path());
        if has("lt253") {
            assert!(copied.unwrap_err().to_string().contains("link type 253"));
            continue;
        }
        assert_eq!(copied.unwrap().to_string(), packets, "{name}");
        // Where the link header was replaced, compare what follows it.
        let hex = if has("lt1") { "-xx" } else { "-x" };
        let copy = dump(output.path(), hex).expect("tcpdump reads the copy");
        if let Some(original) = dump(&folder.join(name), hex) {
            assert!(copy == original, "{name}");
            compared += 1;
        }
    }
    assert!(compared >= 15, "{compared}");
}
