//! `cargo xtask test`: every check that needs no virtual machine.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub fn run(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets --all-features -- -D warnings").run()?;
    cmd!(shell, "cargo clippy -p ixy-nf --no-default-features -- -D warnings").run()?;
    cmd!(shell, "cargo run -p ixy-cycles").run()?;
    // This includes the programs of each release, in xtask/released.
    cmd!(shell, "cargo test --workspace --all-features").run()?;
    with_quirks(shell)?;
    cmd!(shell, "cargo run -p ixy-api").run()?;
    loom(shell)?;
    optimised(shell)
}

/// The driver tests for both chips have just run with all quirks too. Those for one chip now do.
fn with_quirks(shell: &Shell) -> Result<()> {
    let skipped = ["::i82599", "::x710", "::quirky_", "quirks::"].map(|it| format!("--skip={it}"));
    Ok(cmd!(shell, "cargo test --workspace --all-features --test nic -- {skipped...}")
        .env("IXY_QUIRKS", "1")
        .run()?)
}

/// Loom replaces the atomics, so it gets a build of its own.
fn loom(shell: &Shell) -> Result<()> {
    let packages = ["-p", "ixy-corec", "-p", "ixy-scr"];
    Ok(cmd!(shell, "cargo test --lib {packages...} --target-dir target/loom loom")
        .env("RUSTFLAGS", "--cfg loom")
        .run()?)
}

/// The checks that only mean something in a release build.
fn optimised(shell: &Shell) -> Result<()> {
    // The same packages each time, so that they share one build.
    let build = ["--release", "-p", "ixy-experiments", "-p", "ixy-versus-dpdk"];
    cmd!(shell, "cargo build {build...} --bin stress --bin ixy-versus-dpdk").run()?;
    let programs = shell.var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let programs = shell.current_dir().join(programs).join("release");
    shell.cmd(programs.join("stress")).run()?;

    let succeeds = |command: xshell::Cmd| command.quiet().ignore_stdout().run().is_ok();
    let has_dpdk = cmd!(shell, "pkg-config --modversion libdpdk").ignore_stderr().read();
    if has_dpdk.is_ok_and(|version| version.starts_with("22.11"))
        && succeeds(cmd!(shell, "valgrind --version"))
    {
        let check = || shell.cmd(programs.join("ixy-versus-dpdk")).arg("--check");
        check().run()?;
        // The ceilings hold with a control socket too.
        let folder = shell.create_temp_dir()?;
        return Ok(check()
            .args(["--programs", "--control"])
            .arg(folder.path().join("control"))
            .run()?);
    }
    let reason = "DPDK's drivers and the instruction counts need libdpdk-dev 22.11 and valgrind";
    ensure!(shell.var_os("CI").is_none(), "{reason}");
    eprintln!("skipped: {reason}");
    Ok(())
}
