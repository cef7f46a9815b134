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
    let mut fuzz = tests()
        .args(["--nocapture", "--test-threads=1", "--exact"])
        .args(options.target.as_deref().map_or(targets, |target| vec![target]))
        .env("IXY_FUZZ_SECONDS", options.seconds.to_string())
        .env("IXY_FUZZ_SEED", seed.to_string());
    match &options.replay {
        Some(file) => fuzz = fuzz.env("IXY_FUZZ_REPLAY", path::absolute(file)?),
        None => eprintln!("fuzzing with --seed {seed}"),
    }
    ensure!(fuzz.run().is_ok(), "a target has failed");
    Ok(())
}
