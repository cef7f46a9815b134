//! Finding the built examples.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

/// An example of the test's own profile. `cargo test --test NAME` builds none, so a missing or
/// stale one is built here.
pub fn example(name: &str) -> Command {
    static BUILDING: Mutex<()> = Mutex::new(());
    let test = env::current_exe().expect("the test has a path");
    let profile = test.ancestors().nth(2).expect("tests are in PROFILE/deps");
    let program = profile.join("examples").join(name);

    let _turn = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
    if is_fresh(&program) != Some(true) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
        cargo.args(["build", "--quiet", "--all-features", "--example", name]);
        cargo.args(profile.ends_with("release").then_some("--release"));
        let output = cargo.output().expect("cargo starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let mut command = Command::new(program);
    command.env_remove("RUST_LOG");
    command
}

/// Whether `program` is newer than every source in Cargo's list of them.
fn is_fresh(program: &Path) -> Option<bool> {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let built = modified(program)?;
    let rule = fs::read_to_string(program.with_extension("d")).ok()?;
    let mut sources = rule.split_once(": ")?.1.split_whitespace();
    Some(sources.all(|source| modified(Path::new(source)).is_some_and(|time| time <= built)))
}
