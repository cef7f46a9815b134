//! `cargo xtask lab`: real kernels, real VFIO and stock drivers against the software NIC, in QEMU.

mod boot;
mod debian;
mod guest;
mod kernel;
mod namespace;
mod qemu;
mod scenarios;
mod side_by_side;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use debian::Debian;
use guest::Guest;
use kernel::Kernel;
use qemu::Qemu;
use scenarios::{SCENARIOS, Scenario};

/// Programs that the lab or its guests run, each with its Debian package.
const HOST_TOOLS: &[(&str, &str)] = &[
    ("apt-get", "apt"),
    ("bash", "bash"),
    ("depmod", "kmod"),
    ("dpkg-deb", "dpkg"),
    ("ethtool", "ethtool"),
    ("ip", "iproute2"),
    ("jq", "jq"),
    ("nsenter", "util-linux"),
    ("ping", "iputils-ping"),
    ("tar", "tar"),
    ("tcpdump", "tcpdump"),
    ("unshare", "util-linux"),
    ("xz", "xz-utils"),
];

/// Among a scenario's programs, the unit tests of ixy-corec; scripts run them by this name.
const CORE_TESTS: &str = "ixy-corec-tests";

#[derive(clap::Args)]
pub struct Options {
    /// A scenario, such as `82599`, or one boot of it, such as `82599/stock`. Default: all.
    scenario: Option<String>,
    /// Use the programs that are already built.
    #[arg(long)]
    no_build: bool,
    /// Print the output of the checks that pass too.
    #[arg(long)]
    verbose: bool,
}

/// What a scenario works with.
pub struct Lab<'a> {
    pub shell: &'a Shell,
    /// This boot's own directory, empty at first. Scripts know it as `$OUT`.
    pub out: PathBuf,
    /// Where cargo puts dev-profile programs.
    binaries: &'a Path,
    debian: &'a Debian,
    qemu: &'a Qemu,
    verbose: bool,
}

impl Lab<'_> {
    /// Boots `guest`, runs its script, and fails unless every check passes.
    pub fn boot(&self, guest: &Guest) -> Result<()> {
        boot::run(self, guest)
    }

    /// The directory to give to `make -C` for a module of `kernel`.
    pub fn kernel_headers(&self, kernel: Kernel) -> Result<PathBuf> {
        kernel.fetch(self.debian)?.headers(self.debian)
    }
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    let chosen = choose(options.scenario.as_deref())?;
    let debian = match check_host().and_then(|()| Debian::from_host()) {
        Ok(debian) => debian,
        Err(missing) if env::var_os("CI").is_some() => return Err(missing),
        Err(missing) => {
            eprintln!("lab: skipped: {missing:#}");
            return Ok(());
        }
    };
    let qemu = Qemu::find(&debian)?;
    let xtask = env::current_exe()?;
    let binaries = xtask.parent().context("xtask is in no directory")?;
    if !options.no_build {
        build(shell, &chosen, binaries)?;
    }
    let [scenario] = chosen[..] else { return side_by_side::run(&xtask, &chosen, options.verbose) };

    println!("{}", scenario.name);
    let out = binaries.with_file_name("lab").join(scenario.name);
    shell.remove_path(&out)?;
    shell.create_dir(&out)?;
    let lab = Lab { shell, out, binaries, debian: &debian, qemu: &qemu, verbose: options.verbose };
    let start = Instant::now();
    (scenario.run)(&lab)
        .with_context(|| format!("{} FAILED; logs are in {}", scenario.name, lab.out.display()))?;
    println!("  passed in {:.0?}", start.elapsed());
    Ok(())
}

fn choose(wanted: Option<&str>) -> Result<Vec<&'static Scenario>> {
    let is_wanted = |name| wanted.is_none_or(|wanted| Path::new(name).starts_with(wanted));
    let chosen: Vec<_> = SCENARIOS.iter().filter(|scenario| is_wanted(scenario.name)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = SCENARIOS.iter().map(|scenario| scenario.name).collect();
        bail!("no scenario is called {}; there are {}", wanted.unwrap_or(""), names.join(", "));
    }
    Ok(chosen)
}

fn check_host() -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the guest runs the host's programs, so the lab needs Linux on x86-64"
    );
    let path = search_path();
    let missing: Vec<_> = HOST_TOOLS
        .iter()
        .filter(|(tool, _)| !env::split_paths(&path).any(|directory| directory.join(tool).exists()))
        .map(|(tool, package)| format!("{tool} (package {package})"))
        .collect();
    ensure!(missing.is_empty(), "the lab needs {}; install what is missing", missing.join(", "));
    namespace::check_support()
}

/// `PATH`, with the system directories that an ordinary user's lacks.
fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

/// Selects packages and features as `cargo xtask test` does, so that nothing is compiled twice.
fn build(shell: &Shell, scenarios: &[&Scenario], binaries: &Path) -> Result<()> {
    let mut targets: BTreeSet<_> =
        scenarios.iter().flat_map(|scenario| scenario.programs.iter().copied()).collect();
    if targets.remove(CORE_TESTS) {
        let build = cmd!(shell, "cargo test --workspace --all-features --lib --no-run");
        let messages = build.arg("--message-format=json-render-diagnostics").read()?;
        let filter = r#"select(.target.name == "ixy_corec") | .executable // empty"#;
        let tests = cmd!(shell, "jq --raw-output {filter}").stdin(messages).read()?;
        shell.copy_file(tests, binaries.join(CORE_TESTS))?;
    }
    if !targets.is_empty() {
        cmd!(shell, "cargo build --workspace --all-features {targets...}").run()?;
    }
    Ok(())
}
