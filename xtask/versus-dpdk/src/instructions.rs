//! Instructions, counted by running this program again under callgrind.
//!
//! Callgrind hides AVX-512, so both sides run their AVX2 or SSE paths there.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Client requests, as `valgrind.h` and `callgrind.h` number them.
const IS_RUNNING: u64 = 0x1001;
const CALLGRIND: u64 = u32::from_be_bytes(*b"CT\0\0") as u64;
const DUMP: u64 = CALLGRIND;
const TOGGLE_COLLECTION: u64 = CALLGRIND + 2;
const START_INSTRUMENTATION: u64 = CALLGRIND + 4;
const STOP_INSTRUMENTATION: u64 = CALLGRIND + 5;

pub fn is_available() -> bool {
    Command::new("valgrind").arg("--version").output().is_ok()
}

/// Repeats this command with `--under-callgrind`, which must call [`counted`] for our side and
/// then for DPDK's in each row. Returns the totals.
pub fn count(rows: usize, keep: Option<&Path>) -> Result<Vec<[f64; 2]>> {
    let temporary = tempfile::tempdir()?;
    let folder = keep.unwrap_or(temporary.path());
    std::fs::create_dir_all(folder)?;
    let file = folder.join("counts");
    let output = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--instr-atstart=no", "--collect-atstart=no"])
        // Otherwise a spinning worker keeps every other thread from running.
        .arg("--fair-sched=yes")
        .args(keep.map(|_| "--dump-instr=yes"))
        .arg(format!("--callgrind-out-file={}", file.display()))
        .arg(std::env::current_exe()?)
        .arg("--under-callgrind")
        .args(std::env::args_os().skip(1))
        // Valgrind runs `rep stosb` a byte at a time, and DPDK clears hundreds of megabytes.
        .env("GLIBC_TUNABLES", "glibc.cpu.x86_rep_stosb_threshold=0x7fffffffffff")
        .output()
        .context("cannot run valgrind; install it")?;
    ensure!(output.status.success(), "callgrind: {}", String::from_utf8_lossy(&output.stderr));
    let total = |dump: usize| {
        let dump = std::fs::read_to_string(file.with_extension(dump.to_string()))?;
        let total = dump.lines().find_map(|line| line.strip_prefix("totals: "));
        let total = total.context("callgrind wrote no total")?.trim().parse::<f64>()?;
        ensure!(total > 0.0, "callgrind counted nothing");
        Ok(total)
    };
    (0..rows).map(|row| Ok([total(2 * row + 1)?, total(2 * row + 2)?])).collect()
}

/// Writes out the instructions that `work` takes while a stopwatch runs. The rest of the program
/// is not instrumented, and so runs several times faster.
pub fn counted<T>(work: impl FnOnce() -> T) -> T {
    request(START_INSTRUMENTATION);
    let result = work();
    request(DUMP);
    request(STOP_INSTRUMENTATION);
    result
}

pub fn is_counting() -> bool {
    request(IS_RUNNING) > 0
}

/// Starts or stops counting this thread's instructions.
#[inline(always)]
pub fn toggle() {
    request(TOGGLE_COLLECTION);
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn request(number: u64) -> u64 {
    let (arguments, mut answer) = ([number, 0, 0, 0, 0, 0], 0);
    // SAFETY: the rotations add up to two whole turns, so on a processor these instructions change
    // only the flags. Valgrind knows them as a request, reads `arguments`, and answers in `rdx`.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") answer,
        );
    }
    answer
}

#[cfg(not(target_arch = "x86_64"))]
fn request(_number: u64) -> u64 {
    0
}
