//! Several boots at once, since a guest mostly waits. Each is a run of this program, so that its
//! output stays in one piece.

use std::io::{Read, Write, pipe, stdout};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};

use super::scenarios::Scenario;

/// Each guest takes up to 2.5 GiB.
const MOST_AT_ONCE: usize = 4;

pub fn run(xtask: &Path, scenarios: &[&Scenario], verbose: bool) -> Result<()> {
    let waiting = Mutex::new(scenarios.iter());
    let next = || waiting.lock().expect("nothing panics under the lock").next();
    let work = || -> Result<Vec<_>> {
        let mut failed = Vec::new();
        while let Some(scenario) = next() {
            failed.extend((!passes(xtask, scenario.name, verbose)?).then_some(scenario.name));
        }
        Ok(failed)
    };
    let lanes = thread::available_parallelism()?.get().min(MOST_AT_ONCE);
    let failed = thread::scope(|scope| {
        let lanes: Vec<_> = (0..lanes).map(|_| scope.spawn(work)).collect();
        lanes.into_iter().map(|lane| lane.join().expect("a lane does not panic")).collect()
    });
    let failed = Result::<Vec<_>>::map(failed, |failed| failed.concat())?;
    ensure!(failed.is_empty(), "the lab failed in {}", failed.join(", "));
    Ok(())
}

fn passes(xtask: &Path, name: &str, verbose: bool) -> Result<bool> {
    let (mut reader, writer) = pipe()?;
    let mut boot = Command::new(xtask)
        .args(["lab", name, "--no-build"])
        .args(verbose.then_some("--verbose"))
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let mut said = Vec::new();
    reader.read_to_end(&mut said)?;
    stdout().write_all(&said)?;
    Ok(boot.wait()?.success())
}
