//! `cargo xtask api`: holds the public interface to the listing in `api/`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xshell::{Shell, cmd};

const PACKAGES: [&str; 5] = ["ixy-nf", "ixy-corec", "ixy-metronome", "ixy-scr", "atfn-emu"];

/// Compares the public interface with the listing in api/.
#[derive(Parser)]
#[command(bin_name = "cargo xtask api")]
struct Options {
    /// Rewrite the listing. A released line may only go if what used it still compiles.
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

    let mut changes = 0;
    for package in PACKAGES {
        let (file, listing) = (format!("api/{package}.txt"), list(&shell, package)?);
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
