//! Debian packages, fetched through a private apt root and unpacked into the user's cache.

use std::cell::Cell;
use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SUITES: [&str; 4] = ["bookworm", "bookworm-backports", "trixie", "trixie-backports"];

pub struct Debian {
    pub shell: Shell,
    cache: PathBuf,
    mirror: String,
    lists_are_fresh: Cell<bool>,
}

impl Debian {
    /// Uses the mirror in `IXY_LAB_MIRROR`, or else the one that the host's apt uses.
    pub fn from_host() -> Result<Self> {
        let shell = Shell::new()?;
        shell.set_var("PATH", super::search_path());
        ensure!(
            Path::new(KEYRING).exists(),
            "{KEYRING} is missing; install the package debian-archive-keyring"
        );
        let mirror = env::var("IXY_LAB_MIRROR").ok().or_else(|| host_mirror(&shell)).context(
            "apt knows no Debian mirror; run `apt-get update`, or set IXY_LAB_MIRROR to one",
        )?;
        let cache = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("there is no cache directory; set XDG_CACHE_HOME")?
            .join("ixy-lab");
        Ok(Self { shell, cache, mirror, lists_are_fresh: Cell::new(false) })
    }

    /// The cache's directory `name`, which `fill` makes the first time.
    pub fn cached(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let directory = self.cache.join(name);
        let complete = directory.join(".complete");
        if complete.exists() {
            return Ok(directory);
        }
        // The apt root is shared with any other lab that this user is running.
        self.shell.create_dir(&self.cache)?;
        let lock = File::create(self.cache.join("lock"))?;
        lock.lock()?;
        if !complete.exists() {
            eprintln!("lab: fetching {}", directory.display());
            self.shell.remove_path(&directory)?;
            self.shell.create_dir(&directory)?;
            fill(&directory).with_context(|| {
                format!("cannot fetch {name}; to start afresh, delete {}", self.cache.display())
            })?;
            File::create(complete)?;
        }
        Ok(directory)
    }

    /// The packages that `package` depends on directly, without alternatives.
    pub fn dependencies(&self, suite: &str, package: &str) -> Result<Vec<String>> {
        self.update()?;
        let record = self.apt("apt-cache").args(["show", &format!("{package}/{suite}")]).read()?;
        let list = record.lines().find_map(|line| line.strip_prefix("Depends: "));
        let list = list.with_context(|| format!("{suite} has no package {package}"))?;
        let names = list.split(',').filter_map(|entry| entry.split_whitespace().next());
        Ok(names.map(String::from).collect())
    }

    /// Unpacks `package` alone, less the paths that match the patterns in `leave_out`.
    pub fn unpack(&self, suite: &str, package: &str, leave_out: &[&str], to: &Path) -> Result<()> {
        self.fetch(&["download", &format!("{package}/{suite}")], leave_out, to)
    }

    /// Unpacks `package` and all that it needs, down to the C library.
    pub fn unpack_with_dependencies(&self, suite: &str, package: &str, to: &Path) -> Result<()> {
        self.fetch(&["install", "--download-only", "--target-release", suite, package], &[], to)
    }

    fn fetch(&self, request: &[&str], leave_out: &[&str], to: &Path) -> Result<()> {
        self.update()?;
        let shell = &self.shell;
        let archives = self.cache.join("apt/cache/archives");
        shell.remove_path(&archives)?;
        shell.create_dir(archives.join("partial"))?;
        let _inside = shell.push_dir(&archives);
        self.apt("apt-get").args(["-qq", "--yes"]).args(request).run()?;
        for package in shell.read_dir(".")? {
            if package.extension().is_some_and(|extension| extension == "deb") {
                let pipeline = r#"dpkg-deb --fsys-tarfile "$0" | tar --extract "$@""#;
                cmd!(shell, "bash -o pipefail -c {pipeline} {package} --directory {to}")
                    .args(leave_out.iter().map(|pattern| format!("--exclude={pattern}")))
                    .quiet()
                    .run()?;
            }
        }
        Ok(shell.remove_path(&archives)?)
    }

    fn update(&self) -> Result<()> {
        if self.lists_are_fresh.get() {
            return Ok(());
        }
        let root = self.cache.join("apt");
        for directory in ["lists/partial", "cache/archives/partial", "sources.list.d"] {
            self.shell.create_dir(root.join(directory))?;
        }
        let source =
            |suite| format!("deb [arch=amd64 signed-by={KEYRING}] {} {suite} main\n", self.mirror);
        self.shell.write_file(root.join("sources.list"), SUITES.map(source).concat())?;
        self.shell.write_file(root.join("status"), "")?;
        let settings = include_str!("apt.conf").replace("@ROOT@", &root.to_string_lossy());
        self.shell.write_file(root.join("apt.conf"), settings)?;
        self.apt("apt-get").args(["-qq", "--error-on=any", "update"]).run()?;
        self.lists_are_fresh.set(true);
        Ok(())
    }

    fn apt(&self, program: &str) -> Cmd<'_> {
        let settings = self.cache.join("apt/apt.conf");
        cmd!(self.shell, "{program} --config-file {settings}").env("LC_ALL", "C").quiet()
    }
}

fn host_mirror(shell: &Shell) -> Option<String> {
    let query = cmd!(shell, "apt-get indextargets --format '$(REPO_URI)' 'Label: Debian'");
    query.read().ok()?.lines().next().map(String::from)
}
