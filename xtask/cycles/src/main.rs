//! Fails if sibling modules use each other, directly or by way of others or of re-exports.

mod graph;
mod modules;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

fn main() -> Result<()> {
    let shell = Shell::new()?;
    let workspace = cmd!(shell, "cargo metadata --no-deps --format-version 1").read()?;
    let workspace: Value = serde_json::from_str(&workspace)?;
    let packages = workspace["packages"].as_array().context("cargo lists no packages")?;
    let targets = packages.iter().filter_map(|package| package["targets"].as_array()).flatten();
    let mut is_clean = true;
    for target in targets.filter(|target| target["kind"][0] != "test") {
        let root = target["src_path"].as_str().context("a target has no source")?;
        let cycles = graph::cycles(&modules::read_crate(Path::new(root))?);
        if !cycles.is_empty() {
            println!("{root}:\n  {}", cycles.join("\n  "));
            is_clean = false;
        }
    }
    ensure!(
        is_clean,
        "these imports form cycles; move what both sides need into a module below them"
    );
    Ok(())
}
