//! `cargo xtask api`: holds the public interface to the listing in `api/`, and to that of each release.

mod released;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xshell::{Shell, cmd};

const PACKAGES: [&str; 6] =
    ["ixy-nf", "ixy-corec", "ixy-packet", "ixy-metronome", "ixy-scr", "atfn-emu"];
const RELEASES: &str = include_str!("../../released/commits");

/// Compares the public interface with the listing in api/.
#[derive(Parser)]
#[command(bin_name = "cargo xtask api")]
struct Options {
    /// Rewrite the listing. It is an error all the same if a released line is gone.
    #[arg(long)]
    update: bool,
}

fn main() -> Result<()> {
    let (Options { update }, shell) = (Options::parse(), Shell::new()?);
    let packages = PACKAGES.iter().flat_map(|package| ["-p", package]);
    // Rustdoc's JSON is not stable yet.
    cmd!(shell, "cargo doc --lib --no-deps --all-features {packages...} --target-dir target/api")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json -D warnings")
        .run()?;

    let listings = PACKAGES.iter().map(|package| list(&shell, package));
    let listings: Vec<_> = listings.collect::<Result<_>>()?;
    check_releases(&shell, &listings.concat())?;

    let mut changes = 0;
    for (package, listing) in PACKAGES.into_iter().zip(listings) {
        let file = format!("api/{package}.txt");
        if update {
            shell.write_file(file, listing)?;
            continue;
        }
        let recorded = shell.read_file(file)?;
        let [now, before] = [&listing, &recorded].map(|text| text.lines().collect::<BTreeSet<_>>());
        for line in before.symmetric_difference(&now) {
            println!("{} {line}", if now.contains(line) { '+' } else { '-' });
            changes += 1;
        }
    }
    ensure!(changes == 0, "the interface has changed; if so meant, run `cargo xtask api --update`");
    Ok(())
}

/// Released listings come from git's history, where `--update` cannot reach them.
fn check_releases(shell: &Shell, today: &str) -> Result<()> {
    let mut lost = 0;
    for commit in RELEASES.lines() {
        let files = cmd!(shell, "git ls-tree --name-only {commit}:api").read();
        let files =
            files.context("a release is not in git's history; run `git fetch --unshallow`")?;
        for package in files.lines().filter_map(|file| file.strip_suffix(".txt")) {
            let listing = cmd!(shell, "git show {commit}:api/{package}.txt").read()?;
            for line in released::lost_lines(package, &listing, today) {
                println!("gone since {commit}: {line}");
                lost += 1;
            }
        }
    }
    ensure!(lost == 0, "{lost} released lines are gone; bring them back under their old paths");
    Ok(())
}

/// Auto traits are listed, since losing `Send` or `Sync` breaks programs too.
fn list(shell: &Shell, package: &str) -> Result<String> {
    const UNSTABLE: [&str; 2] = ["marker::Freeze for", "marker::UnsafeUnpin for"];
    let json =
        shell.current_dir().join(format!("target/api/doc/{}.json", package.replace('-', "_")));
    let interface = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let interface = interface.context("the public-api crate must match this version of Rust")?;
    let lines = interface.items().map(|item| format!("{item}\n"));
    Ok(lines.filter(|line| !UNSTABLE.iter().any(|name| line.contains(name))).collect())
}
