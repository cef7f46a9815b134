//! One boot, from the wires to the verdict.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::guest::{Guest, Port};
use super::namespace::Namespace;
use super::{Lab, kernel};

/// How long a process may take to start listening, or to end.
const GRACE: Duration = Duration::from_secs(30);

/// Warnings that say only that an emulated processor is slow.
const SLOW_MACHINE_WARNINGS: &[&str] = &["hrtimer: interrupt took", "clocksource:"];

pub fn run(lab: &Lab, guest: &Guest) -> Result<()> {
    let tree = guest.kernel.fetch(lab.debian)?;
    let busybox = kernel::busybox(lab.debian)?;
    tree.write_initramfs(lab.debian, &busybox, &lab.out.join("initramfs"))?;
    write_variables(guest, &lab.out.join("variables.sh"))?;
    let namespace = Namespace::new(&[
        ("bin", lab.binaries),
        ("kernel", &tree.root),
        ("out", &lab.out),
        ("src", &lab.shell.current_dir()),
        ("tools/busybox", &busybox),
        ("image", &tree.image(lab.debian)?),
    ])?;
    let boot = Boot { lab, namespace, deadline: Instant::now() + guest.deadline };

    let servers: Vec<_> =
        guest.ports().iter().map(|port| boot.start_server(port)).collect::<Result<_>>()?;
    let mut qemu = (boot.command("qemu.log")?.args(lab.qemu.command()).args(guest.machine()))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut problems = Vec::new();
    match boot.converse(&mut qemu) {
        Ok(failed_checks) => {
            problems.extend(failed_checks);
            problems.extend(boot.check_kernel_log(guest).err().map(|error| error.to_string()));
            wait(&mut qemu, Instant::now() + GRACE).context("the guest did not power off")?;
        }
        Err(error) => {
            ["script.log", "kernel.log", "console.log", "qemu.log"]
                .into_iter()
                .for_each(|log| boot.show(log));
            (0..servers.len()).for_each(|number| boot.show(&server_log(number)));
            return Err(error);
        }
    }
    for (number, mut server) in servers.into_iter().enumerate() {
        if !wait(&mut server, Instant::now() + GRACE).is_ok_and(|status| status.success()) {
            boot.show(&server_log(number));
            problems.push(format!("the model of port {number} has complaints"));
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}

struct Boot<'a> {
    lab: &'a Lab<'a>,
    namespace: Namespace,
    deadline: Instant,
}

impl Boot<'_> {
    fn start_server(&self, port: &Port) -> Result<Child> {
        let log = server_log(port.number);
        let (tap, number) = (port.tap(), port.number);
        let plug_in = format!(
            r#"ip tuntap add {tap} mode tap; ip link set {tap} up
               echo $$ >/run/lab/nic{number}.pid; exec "$0" "$@""#
        );
        let mut server =
            self.command(&log)?.args(["sh", "-ec", &plug_in]).args(port.server()).spawn()?;
        let deadline = Instant::now() + GRACE;
        while !self.namespace.has(&port.socket()) {
            if server.try_wait()?.is_some() || Instant::now() > deadline {
                self.show(&log);
                bail!("the server of port {} did not start", port.number);
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(server)
    }

    /// Answers `guest/harness.sh` until the script ends, and returns what failed.
    fn converse(&self, qemu: &mut Child) -> Result<Vec<String>> {
        let mut replies = qemu.stdin.take().context("no pipe to QEMU")?;
        let serial = BufReader::new(qemu.stdout.take().context("no pipe from QEMU")?);
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            serial.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });

        let (mut checks, mut failures) = (0, Vec::new());
        let mut lap = Instant::now();
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let request = requests.recv_timeout(left).map_err(|error| match error {
                RecvTimeoutError::Timeout => anyhow::anyhow!("the guest missed its deadline"),
                RecvTimeoutError::Disconnected => anyhow::anyhow!("the guest stopped early"),
            })?;
            let mut status = 0;
            match request.split_once(' ') {
                Some((verdict @ ("pass" | "fail"), name)) => {
                    let passed = verdict == "pass";
                    let seconds = lap.elapsed().as_secs_f32();
                    println!("  {} {name} ({seconds:.1} s)", if passed { "ok  " } else { "FAIL" });
                    if !passed || self.lab.verbose {
                        self.show("check.log");
                    }
                    if !passed {
                        failures.push(format!("not so: {name}"));
                    }
                    checks += 1;
                    lap = Instant::now();
                }
                Some(("host", name)) => {
                    status = self.run_for_guest().with_context(|| format!("host {name}"))?;
                }
                Some(("end", script_status)) => {
                    ensure!(script_status == "0", "the script failed outside a check");
                    ensure!(checks > 0, "the script checked nothing");
                    writeln!(replies, "0")?;
                    return Ok(failures);
                }
                _ => bail!("the guest said {request:?}"),
            }
            writeln!(replies, "{status}")?;
        }
    }

    fn run_for_guest(&self) -> Result<i32> {
        let mut script =
            self.command("host.log")?.args(["bash", "/run/lab/out/host.sh"]).spawn()?;
        Ok(wait(&mut script, self.deadline)?.code().unwrap_or(1))
    }

    fn check_kernel_log(&self, guest: &Guest) -> Result<()> {
        let log = fs::read(self.lab.out.join("kernel.log"))?;
        let log = String::from_utf8_lossy(&log);
        let warnings = unexpected_warnings(&log, &guest.expected_warnings);
        warnings.iter().take(60).for_each(|line| println!("       kernel.log: {line}"));
        ensure!(warnings.is_empty(), "the kernel warned");
        println!("  ok   no warning in the kernel log");
        Ok(())
    }

    /// A command in the namespaces whose output goes to a new file `log`.
    fn command(&self, log: &str) -> Result<Command> {
        // Something that the last command left running may still be writing to the old one.
        self.lab.shell.remove_path(self.lab.out.join(log))?;
        let log = File::create(self.lab.out.join(log))?;
        let mut command = self.namespace.command();
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    /// Prints the end of a log.
    fn show(&self, log: &str) {
        let bytes = fs::read(self.lab.out.join(log)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let skipped = text.lines().count().saturating_sub(40);
        text.lines().skip(skipped).for_each(|line| println!("       {log}: {line}"));
    }
}

fn server_log(port: usize) -> String {
    format!("nic{port}.log")
}

fn write_variables(guest: &Guest, path: &Path) -> Result<()> {
    let mut file = File::create(path)?;
    writeln!(file, "SCRIPT={}", guest.script)?;
    for port in guest.ports() {
        writeln!(file, "NIC{}={}", port.number, port.address())?;
    }
    for (name, value) in &guest.variables {
        writeln!(file, "{name}='{}'", value.replace('\'', r"'\''"))?;
    }
    Ok(())
}

fn wait(child: &mut Child, deadline: Instant) -> Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        ensure!(Instant::now() < deadline, "it missed its deadline");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The lines of `dmesg --raw` at the level of a warning or worse, less the `expected` ones.
fn unexpected_warnings<'a>(log: &'a str, expected: &[&str]) -> Vec<&'a str> {
    // i40e reports a stuck queue at the level of information.
    let is_warning = |line: &str| {
        ["<0>", "<1>", "<2>", "<3>", "<4>"].iter().any(|level| line.starts_with(level))
            || line.contains("tx_timeout")
    };
    let is_expected =
        |line: &str| expected.iter().chain(SLOW_MACHINE_WARNINGS).any(|part| line.contains(part));
    log.lines().filter(|line| is_warning(line) && !is_expected(line)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_unexpected_warnings_count() {
        let log = "<6>[1.0] link up\n<3>[2.0] Tx Unit Hang\n<4>[3.0] taints kernel\n\
                   <4>[4.0] hrtimer: interrupt took 9 ns\n<6>[5.0] tx_timeout: VSI_seid\n";
        let warnings = super::unexpected_warnings(log, &["taints"]);
        assert_eq!(warnings, ["<3>[2.0] Tx Unit Hang", "<6>[5.0] tx_timeout: VSI_seid"]);
    }
}
