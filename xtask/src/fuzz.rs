//! `cargo xtask fuzz`: the tests in tests/fuzz, for longer and from a new seed.

use std::path::{self, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub struct Options {
    /// The parser to fuzz [default: each in turn]
    target: Option<String>,

    /// How long to run each target
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,

    /// Try the inputs of an earlier run [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,

    /// Let coverage guide the search, through `cargo fuzz`
    #[arg(long, conflicts_with = "replay")]
    guided: bool,

    /// Run the target once, on an input that it has saved
    #[arg(long, value_name = "FILE", requires = "target")]
    replay: Option<PathBuf>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    // The dev profile is optimised a little, and checks for overflow.
    let tests = || cmd!(shell, "cargo test -p ixy-nf --test fuzz --").quiet();
    // The examples' modules bring unit tests along, which are no targets.
    let listing = tests().args(["--list", "--skip", "::"]).read()?;
    let targets: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    if let Some(target) = options.target.as_deref().filter(|target| !targets.contains(target)) {
        bail!("there is no target `{target}`; use one of {}", targets.join(", "));
    }
    let seed = options.seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let targets = options.target.as_deref().map_or(targets, |target| vec![target]);
    if options.guided {
        return targets.iter().try_for_each(|target| guided(shell, target, options.seconds, seed));
    }
    let mut fuzz = tests()
        .args(["--nocapture", "--test-threads=1", "--exact"])
        .args(targets)
        .env("IXY_FUZZ_SECONDS", options.seconds.to_string())
        .env("IXY_FUZZ_SEED", seed.to_string());
    match &options.replay {
        Some(file) => fuzz = fuzz.env("IXY_FUZZ_REPLAY", path::absolute(file)?),
        None => eprintln!("fuzzing with --seed {seed}"),
    }
    ensure!(fuzz.run().is_ok(), "a target has failed");
    Ok(())
}

fn guided(shell: &Shell, target: &str, seconds: u64, seed: u64) -> Result<()> {
    let version = cmd!(shell, "cargo fuzz --version").quiet().ignore_stderr().read();
    ensure!(version.is_ok(), "cargo-fuzz is missing; run `cargo install --locked cargo-fuzz`");
    let corpus = shell.create_dir(format!("fuzz/corpus/{target}"))?;
    let (seconds, seed) = (seconds.to_string(), (seed as u32).to_string());
    // With no sanitizer, stable Rust will do.
    let fuzz = cmd!(shell, "cargo fuzz run --dev --sanitizer none parsers {corpus} --")
        .args(["-max_len=16384", "-timeout=60"])
        .args([format!("-max_total_time={seconds}"), format!("-seed={seed}")]);
    let outcome = fuzz.env("IXY_FUZZ_TARGET", target).run();
    ensure!(outcome.is_ok(), "`{target}` has failed; to repeat that, set IXY_FUZZ_TARGET={target}");
    Ok(())
}
