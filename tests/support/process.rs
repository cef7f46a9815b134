//! Child processes with a deadline.

use std::fs;
use std::process::{Child, Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_until;

/// Runs a program to its end.
pub fn run(command: &mut Command) -> Finished {
    spawn(command).wait()
}

/// Starts a program, and collects its output.
pub fn spawn(command: &mut Command) -> Process {
    let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    Process { child, stdout, stderr }
}

/// A running program, which is killed when this is dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    /// Waits for `text` on standard error. The examples say "running" once their ports are open.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("the program says {text:?}"), || {
            let ended = self.child.try_wait().unwrap().is_some();
            let stderr = self.stderr();
            assert!(!ended || stderr.contains(text), "it ended without {text:?}: {stderr}");
            stderr.contains(text)
        });
    }

    /// Sends SIGINT, and waits for the end.
    #[track_caller]
    pub fn interrupt(self) -> Finished {
        self.signal(Signal::SIGINT);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        wait_until("the program ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        Finished { status, stdout: text(&self.stdout), stderr: text(&self.stderr) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The `--json` report of a successful run, whose books must balance.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self.books()
    }

    /// The `--json` report of any run, whose books must balance.
    #[track_caller]
    pub fn books(&self) -> Value {
        let report: Value = serde_json::from_str(&self.stdout).expect("one JSON object");
        let count = |name| report[name].as_u64().expect(name);
        let dropped = report["dropped"].as_object().expect("dropped").values();
        let dropped: u64 = dropped.map(|frames| frames.as_u64().unwrap()).sum();
        let (came, went) = (count("rx_packets") + count("created"), count("tx_packets"));
        assert_eq!(came, went + count("consumed") + dropped, "the books do not balance: {report}");
        report
    }

    /// The one error line of a run that failed cleanly.
    #[track_caller]
    pub fn error(&self) -> &str {
        assert!(matches!(self.status.code(), Some(1 | 2)), "{}: {}", self.status, self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        let mut errors = self.stderr.lines().filter(|line| line.starts_with("error: "));
        let error = errors.next().unwrap_or_else(|| panic!("no error line: {}", self.stderr));
        assert_eq!(errors.next(), None, "a second error after {error:?}");
        error
    }
}
