//! Instructions for each frame, counted by running this program again under callgrind.
//!
//! Callgrind hides AVX-512, so both sides run their AVX2 or SSE paths there.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bench::{self, Case, Driver};

/// Enough to go round a ring, and through the pool, several times.
const FRAMES: usize = 16_384;

pub fn is_available() -> bool {
    Command::new("valgrind").arg("--version").output().is_ok()
}

/// The counts of each case's two drivers, ours first.
pub fn count(cases: usize, arguments: &[&str]) -> Result<Vec<[f64; 2]>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("counts");
    let output = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--toggle-collect=*measured_loop*"])
        .arg("--dump-before=*dump_counts*")
        .arg(format!("--callgrind-out-file={}", file.display()))
        .arg(std::env::current_exe()?)
        .arg("--under-callgrind")
        .args(arguments)
        .output()?;
    ensure!(output.status.success(), "callgrind: {}", String::from_utf8_lossy(&output.stderr));
    // Each driver dumps after its warm-up and after its run.
    let per_frame = |driver: usize| {
        let dump = std::fs::read_to_string(file.with_extension((2 * driver + 2).to_string()))?;
        let total = dump.lines().find_map(|line| line.strip_prefix("totals: "));
        let total = total.context("callgrind wrote no total")?.trim().parse::<f64>()?;
        ensure!(total > 0.0, "callgrind did not find the measured loop");
        Ok(total / FRAMES as f64)
    };
    (0..cases).map(|case| Ok([per_frame(2 * case)?, per_frame(2 * case + 1)?])).collect()
}

/// What the program does under callgrind, for each driver.
pub fn run(driver: &mut dyn Driver, case: &Case) -> Result<()> {
    let case = Case { nic_core: None, ..*case };
    for frames in [FRAMES / 8, FRAMES] {
        bench::time(driver, &case, frames / case.frames_per_round())?;
        dump_counts();
    }
    Ok(())
}

#[inline(never)]
fn dump_counts() {
    std::hint::black_box("callgrind knows this function by its name");
}
