//! All that the self-test has found, with what we need to know of the machine to make sense of it.

use std::{fmt, fs};

use ixy_corec::PortControl;
use ixy_corec::pci::Bus;
use serde::Serialize;

use super::circuit::{Circuit, Outcome};

#[derive(Serialize)]
pub struct Report {
    port: String,
    device: String,
    pub passed: bool,
    /// The numbered frames of the first check.
    pub(super) sent: u64,
    /// Those that came back intact and in order.
    pub(super) received: u64,
    pub(super) seconds: f64,
    pub(super) frames_per_second: Option<u64>,
    pub(super) doorbell_ns: Option<u64>,
    pub(super) checks: Vec<Check>,
    machine: Machine,
    /// After the checks at the first MTU.
    state: Option<State>,
    /// The first check that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<Failure>,
}

#[derive(Serialize)]
pub(super) struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub message: String,
}

#[derive(Serialize)]
struct Machine {
    version: &'static str,
    /// Rates mean little without this.
    release_build: bool,
    architecture: &'static str,
    processor: Option<String>,
    kernel: Option<String>,
    hugepages: bool,
    pci_id: Option<String>,
    pcie_link: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Failure {
    pub cause: String,
    #[serde(flatten)]
    pub state: Option<State>,
}

#[derive(Serialize)]
pub(super) struct State {
    link: String,
    counters: String,
    pub registers: Vec<Register>,
}

#[derive(Serialize)]
pub(super) struct Register {
    pub name: String,
    value: u32,
}

impl Report {
    pub(super) fn new(circuit: &Circuit) -> Self {
        Self {
            port: circuit.control.name().into(),
            device: circuit.control.describe(),
            passed: true,
            sent: 0,
            received: 0,
            seconds: 0.0,
            frames_per_second: None,
            doorbell_ns: None,
            checks: Vec::new(),
            machine: Machine::new(circuit),
            state: None,
            failure: None,
        }
    }

    pub(super) fn check(
        &mut self,
        name: &'static str,
        circuit: &mut Circuit,
        check: impl FnOnce(&mut Circuit) -> Outcome<String>,
    ) {
        // What a failed check has left on its way is no fault of this one.
        let follows_failure = self.checks.last().is_some_and(|last| !last.passed);
        let drained = if follows_failure { circuit.drain() } else { Ok(()) };
        self.add(name, drained.and_then(|()| check(circuit)), Some(&circuit.control));
    }

    pub(super) fn add(
        &mut self,
        name: &'static str,
        outcome: Outcome<String>,
        control: Option<&PortControl>,
    ) {
        let passed = outcome.is_ok();
        let message = outcome.unwrap_or_else(|error| error.to_string());
        if !passed && std::mem::take(&mut self.passed) {
            self.failure = Some(Failure { cause: message.clone(), state: control.map(State::of) });
        }
        self.checks.push(Check { name, passed, message });
    }

    pub(super) fn note_state(&mut self, circuit: &Circuit) {
        self.state = Some(State::of(&circuit.control));
    }
}

impl Machine {
    fn new(circuit: &Circuit) -> Self {
        let read = |path: &std::path::Path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
        let function = Bus::default().function(circuit.control.name()).ok();
        let link = |name| read(&function.as_ref()?.path.join(name));
        let processors = read("/proc/cpuinfo".as_ref()).unwrap_or_default();
        let model = processors.lines().find(|line| line.starts_with("model name"));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            release_build: !cfg!(debug_assertions),
            architecture: std::env::consts::ARCH,
            processor: model.and_then(|line| Some(line.split_once(": ")?.1.into())),
            kernel: read("/proc/sys/kernel/osrelease".as_ref()),
            hugepages: circuit.incoming.pool().has_hugepages(),
            pci_id: function.as_ref().map(|it| format!("{:04x}:{:04x}", it.vendor, it.device)),
            pcie_link: (link("current_link_speed").zip(link("current_link_width")))
                .map(|(speed, width)| format!("{speed}, x{width}")),
        }
    }
}

impl State {
    fn of(control: &PortControl) -> Self {
        let registers = control.registers().into_iter();
        Self {
            link: control.link().map_or_else(|error| error.to_string(), |link| link.to_string()),
            counters: format!("{:?}", control.counters()),
            registers: registers.map(|(name, value)| Register { name, value }).collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.port, self.device)?;
        for Check { name, passed, message } in &self.checks {
            writeln!(f, "{:8}{name:12}{message}", if *passed { "ok" } else { "FAILED" })?;
        }
        let Some(Failure { cause, state }) = &self.failure else { return writeln!(f, "passed") };
        writeln!(f, "FAILED: {cause}")?;
        let Some(State { link, counters, registers }) = state else { return Ok(()) };
        writeln!(f, "link: {link}\n{counters}")?;
        registers
            .iter()
            .try_for_each(|Register { name, value }| writeln!(f, "{name:24}{value:#010x}"))
    }
}
