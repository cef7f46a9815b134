//! `cargo xtask package`: uses the project from outside, in each of the ways that people install it.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const PACKAGES: [&str; 6] =
    ["ixy-nf", "ixy-corec", "ixy-packet", "ixy-metronome", "ixy-scr", "atfn-emu"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

const FORWARDER: &str = r#"
use ixy_nf::{Runner, handler_fn};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runner = Runner::builder().ports(["emu:82599,gen=64,count=1000", "emu:x710"]).open()?;
    let running = runner.start(|_| handler_fn(|batch, cx| Ok(cx.send(cx.paired_port(), batch))))?;
    print!("{}", running.join()?.tx_packets);
    Ok(())
}
"#;

pub fn run(shell: &Shell) -> Result<()> {
    let (checkout, outside) = (shell.current_dir(), shell.create_temp_dir()?);
    let outside = outside.path();
    let _target = shell.push_env("CARGO_TARGET_DIR", outside.join("target"));
    let packages = PACKAGES.iter().flat_map(|package| ["-p", package]);
    cmd!(shell, "cargo package --no-verify --allow-dirty {packages...}").run()?;

    shell.change_dir(outside);
    let mut patches = String::from("[patch.crates-io]\n");
    for package in PACKAGES {
        cmd!(shell, "tar -xzf target/package/{package}-{VERSION}.crate").run()?;
        patches += &format!("{package} = {{ path = '../{package}-{VERSION}' }}\n");
    }
    let packaged =
        |features: &str| format!("ixy-nf = {{ version = '{VERSION}'{features} }}\n{patches}");
    forward(shell, &program(shell, "from-packages", &packaged(""))?)?;

    let bare = program(shell, "bare", &packaged(", default-features = false"))?;
    cmd!(shell, "cargo check --manifest-path {bare} -p ixy-nf").run()?;
    let tree =
        cmd!(shell, "cargo tree --manifest-path {bare} --prefix none --format '{p} {f}'").read()?;
    for unwanted in ["clap", "atfn-emu", "metrics"] {
        ensure!(!tree.contains(unwanted), "a build without default features has {unwanted}");
    }

    // These two see the last commit, not the working tree.
    let url = format!("file://{}", checkout.display());
    forward(shell, &program(shell, "from-git", &format!("ixy-nf = {{ git = '{url}' }}"))?)?;
    cmd!(shell, "cargo install --debug --root installed --git {url} ixy-nf").run()?;
    shell.cmd(outside.join("installed/bin/ixyctl")).arg("--help").run()?;
    Ok(())
}

/// Writes the forwarder as a package of its own, and returns its manifest.
fn program(shell: &Shell, name: &str, dependencies: &str) -> Result<String> {
    let manifest = format!("{name}/Cargo.toml");
    let package = format!("[package]\nname = '{name}'\nedition = '2024'\n[workspace]");
    shell.write_file(&manifest, format!("{package}\n[dependencies]\n{dependencies}\n"))?;
    shell.write_file(Path::new(name).join("src/main.rs"), FORWARDER)?;
    Ok(manifest)
}

fn forward(shell: &Shell, manifest: &str) -> Result<()> {
    let forwarded = cmd!(shell, "cargo run --manifest-path {manifest}").read()?;
    ensure!(forwarded == "1000", "{manifest} forwarded {forwarded} frames of 1000");
    Ok(())
}
