//! The host side of a boot: network, mount and process namespaces that end when it does.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

const UNSHARE: [&str; 6] = ["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"];

pub struct Namespace {
    /// Its first process lives until our pipe to it closes, and takes all the others with it.
    holder: Child,
}

impl Namespace {
    /// Makes the namespaces, in which each `(name, path)` of `shares` appears as `/run/lab/NAME`.
    pub fn new(shares: &[(&str, &Path)]) -> Result<Self> {
        let mut holder = unshare()
            .args(["bash", "-c", include_str!("namespace.sh"), "namespace"])
            .args(shares.iter().flat_map(|(name, path)| [name.as_ref(), path.as_os_str()]))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut said = String::new();
        let output = holder.stdout.take().context("no pipe from unshare")?;
        let namespace = Self { holder };
        BufReader::new(output).read_line(&mut said)?;
        ensure!(said == "ready\n", "cannot set up the lab's namespaces");
        Ok(namespace)
    }

    /// A command inside the namespaces. Its program is its first argument.
    pub fn command(&self) -> Command {
        let holder = format!("/proc/{}/ns", self.holder.id());
        let mut command = Command::new("nsenter");
        if !is_root() {
            command.args([&format!("--user={holder}/user"), "--preserve-credentials"]);
        }
        command.args([
            format!("--net={holder}/net"),
            format!("--mount={holder}/mnt"),
            format!("--pid={holder}/pid_for_children"),
        ]);
        let path =
            format!("/run/lab/bin:/run/lab/tools:{}:/run/lab/bin/examples", super::search_path());
        command.arg("--").env("PATH", path).env("OUT", "/run/lab/out");
        command.stdin(Stdio::null());
        command
    }

    /// Whether `path` exists inside.
    pub fn has(&self, path: &str) -> bool {
        Path::new(&format!("/proc/{}/root{path}", self.holder.id())).exists()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Not waited for: it cannot finish before we have reaped what we started inside.
        drop(self.holder.stdin.take());
    }
}

pub fn check_support() -> Result<()> {
    let probe = unshare().arg("true").output()?;
    ensure!(
        probe.status.success(),
        "{}; allow unprivileged user namespaces, or run the lab as root",
        String::from_utf8_lossy(&probe.stderr).trim()
    );
    let tun = File::options().read(true).write(true).open("/dev/net/tun");
    tun.map(drop).context("the lab's wires need /dev/net/tun; run `modprobe tun`")
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(UNSHARE).env("PATH", super::search_path());
    if !is_root() {
        command.arg("--map-root-user");
    }
    command
}

fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}
