//! An interactive `dpdk-testpmd` with one port, which sends back whatever it gets.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::netns::DEADLINE;
use crate::pausable::Pausable;

pub struct Testpmd {
    pub process: Pausable,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Testpmd {
    /// It forwards on `core` once it is told to, and keeps its files in `folder`.
    pub fn start(device: &str, ring: usize, core: usize, folder: &Path) -> Result<Self> {
        let arguments = format!(
            "-oL dpdk-testpmd --no-pci --no-huge --no-shconf --no-telemetry -m 256 \
             --lcores 0@{core},1@{core} --vdev {device} -- -i --forward-mode io --no-flush-rx \
             --total-num-mbufs 8192 --rxd {ring} --txd {ring} --no-mlockall"
        );
        let mut command = Command::new("stdbuf");
        command.args(arguments.split_whitespace()).env("RUNTIME_DIRECTORY", folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let mut testpmd = Self { process: Pausable(child), input, output: BufReader::new(output) };
        testpmd.ask("", "Done").context("install Debian's dpdk-dev")?;
        Ok(testpmd)
    }

    /// Gives a command, and returns what follows `label` in the next line that has it.
    pub fn ask(&mut self, command: &str, label: &str) -> Result<String> {
        writeln!(self.input, "{command}")?;
        for line in (&mut self.output).lines() {
            if let Some((_, rest)) = line?.split_once(label) {
                return Ok(rest.trim().into());
            }
        }
        anyhow::bail!("dpdk-testpmd has ended without saying {label:?}")
    }

    pub fn wait_for_link(&mut self) -> Result<()> {
        let start = Instant::now();
        while self.ask("show port info 0", "Link status:")? != "up" {
            ensure!(start.elapsed() < DEADLINE, "the link of dpdk-testpmd stays down");
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// The frames that it has received in each second since the last call.
    pub fn rate(&mut self) -> Result<f64> {
        let answer = self.ask("show port stats 0", "Rx-pps:")?;
        Ok(answer.split_whitespace().next().unwrap_or_default().parse()?)
    }

    /// Nanoseconds for each frame, over the polls that found some during `time`.
    pub fn time_per_frame(&mut self, time: Duration) -> Result<f64> {
        self.ask("set record-core-cycles on\nclear fwd stats all\nshow port stats 0", "Rx-pps:")?;
        thread::sleep(time);
        // The line reads "CPU cycles/packet=N (total cycles=N / total io packets=N) at N MHz Clock".
        let line = self.ask("show fwd stats all", "CPU cycles/packet=")?;
        let words: Vec<_> = line.split_whitespace().collect();
        let megahertz = words.iter().rev().nth(2).context("no clock rate")?.parse::<f64>()?;
        Ok(words[0].parse::<f64>()? * 1000.0 / megahertz)
    }
}
