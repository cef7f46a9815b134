//! What a test needs of the machine, and skipping it aloud where that is missing.

use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use super::netns::{Namespace, search_path};

const IN_USER_NAMESPACE: &str = "IXY_TEST_IN_USER_NAMESPACE";
const NAMESPACE_TOOLS: [&str; 5] = ["nsenter", "ip", "tc", "ethtool", "ping"];

/// Says that the calling test is skipped, which in CI is a failure. The caller then returns.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "a test may not be skipped in CI: {reason}");
    say(&format!("skipped {}: {reason}\n", test_name()));
}

/// The folder of real captures, or a skip.
pub fn captures() -> Option<PathBuf> {
    folder_in("IXY_TEST_CAPTURES")
}

/// The folder of real captures with unusual link types and frames, or a skip.
pub fn odd_captures() -> Option<PathBuf> {
    folder_in("IXY_TEST_ODD_CAPTURES")
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_dir());
    if folder.is_none() {
        skip(&format!("{variable} does not name a folder of captures"));
    }
    folder
}

/// An installed program, or a skip.
pub fn tool(name: &str) -> Option<Command> {
    let path = search_path();
    let program = env::split_paths(&path).map(|folder| folder.join(name)).find(|it| it.is_file());
    if program.is_none() {
        skip(&format!("{name} is not installed"));
    }
    program.map(Command::new)
}

/// Runs the body of a test that makes namespaces. Without privileges, the test is started again
/// inside a user namespace.
pub fn isolated(test: impl FnOnce()) {
    if !has_namespace_tools() {
        return;
    }
    if Namespace::try_new().is_ok() {
        return test();
    }
    let as_mapped_root = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net"]).env(IN_USER_NAMESPACE, "1");
        command
    };
    let allowed = as_mapped_root().arg("true").output().is_ok_and(|run| run.status.success());
    if !allowed || env::var_os(IN_USER_NAMESPACE).is_some() {
        return skip("it needs root or unprivileged user namespaces");
    }
    let program = env::current_exe().expect("the test program has a path");
    let run = as_mapped_root().arg(program).args(["--exact", &test_name()]).output().unwrap();
    // The inner test may itself have been skipped.
    say(&String::from_utf8_lossy(&run.stderr));
    let report = String::from_utf8_lossy(&run.stdout);
    assert!(run.status.success() && report.contains(" 1 passed"), "{report}");
}

/// Runs the body of a test that needs the machine's own root, as loading an XDP program does.
pub fn isolated_as_root(test: impl FnOnce()) {
    if env::var_os(IN_USER_NAMESPACE).is_some() || Namespace::try_new().is_err() {
        skip("it needs root");
    } else if has_namespace_tools() {
        test();
    }
}

fn has_namespace_tools() -> bool {
    NAMESPACE_TOOLS.iter().all(|name| tool(name).is_some())
}

/// The test harness would swallow `eprint!`.
fn say(text: &str) {
    let _ = stderr().write_all(text.as_bytes());
}

fn test_name() -> String {
    thread::current().name().unwrap_or("a test").to_owned()
}
