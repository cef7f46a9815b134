//! What the integration tests share. Include it with
//! `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod example;
pub mod netns;
mod pcap;
mod process;

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

pub use example::example;
pub use pcap::{padded, read_pcap, write_pcap};
pub use process::{Finished, Process, run, spawn};

/// How long a test waits for anything, on a machine that may be heavily loaded.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Says that the calling test is skipped, which in CI is a failure. The caller then returns.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "a test may not be skipped in CI: {reason}");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(stderr(), "SKIPPED {}: {reason}", thread::current().name().unwrap_or("test"));
}

/// The folder of real captures, or a skip.
pub fn captures() -> Option<PathBuf> {
    let folder = env::var_os("IXY_TEST_CAPTURES").map(PathBuf::from).filter(|path| path.is_dir());
    if folder.is_none() {
        skip("IXY_TEST_CAPTURES does not name a folder of captures");
    }
    folder
}

/// An installed program, or a skip.
pub fn tool(name: &str) -> Option<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    let program = folders.map(|folder| folder.join(name)).find(|program| program.is_file());
    if program.is_none() {
        skip(&format!("{name} is not installed"));
    }
    program.map(Command::new)
}

/// Waits for `condition`, and panics at the deadline.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        sleep(Duration::from_millis(2));
    }
}
