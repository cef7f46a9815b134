//! The admin queue: one ring for commands to the firmware, and one for its events.

use std::time::Duration;

use super::messages::{BUFFER_LEN, Command, DESCRIPTOR_LEN, Opcode, Reply, Status, Version};
use super::regs::*;
use crate::bus::DmaMemory;
use crate::drivers::intel::registers::{Registers, millis};
use crate::{Error, ErrorKind, Result};

const COMMANDS: usize = 0;
const EVENTS: usize = 1;
const SLOTS: usize = 32;
/// Twice what Intel's drivers allow.
const COMMAND_LIMIT: Duration = millis(500);
/// How long the firmware may keep saying that it is busy, as it does for a second after a change to
/// the PHY (`i40e_force_link_state`), and how long a command waits for an overdue one before it.
const BUSY_LIMIT: Duration = millis(2000);
/// How often a command is sent that fails for no lasting reason.
const ATTEMPTS: usize = 3;
const GREETINGS: usize = 5;
/// Linux warns outside this range of minor versions, and refuses any other major one.
const API_MAJOR: u16 = 1;
const KNOWN_API_MINORS: std::ops::RangeInclusive<u16> = 4..=15;

// The memory, in pages: each ring, the buffer of the one command in flight, and those of events.
const COMMAND_BUFFER: usize = 2 * BUFFER_LEN;
const MEMORY_LEN: usize = (3 + SLOTS) * BUFFER_LEN;

fn slot_offset(ring: usize, slot: usize) -> usize {
    ring * BUFFER_LEN + slot * DESCRIPTOR_LEN
}

pub struct Admin {
    pub registers: Registers,
    memory: DmaMemory,
    next_command: usize,
    next_event: usize,
    version: Option<Version>,
    /// Whether the rings are on.
    usable: bool,
    /// A command whose answer is still to come. It could land in the buffer, so no other is sent.
    overdue: Option<Opcode>,
    pub warnings: u64,
}

impl Admin {
    pub fn new(registers: Registers) -> Result<Self> {
        let memory = DmaMemory::new(registers.device(), MEMORY_LEN)?;
        Ok(Self {
            registers,
            memory,
            next_command: 0,
            next_event: 0,
            version: None,
            usable: false,
            overdue: None,
            warnings: 0,
        })
    }

    /// From `i40e_init_adminq`, which also tries again: the firmware may still be starting.
    pub fn start(&mut self) -> Result<()> {
        // Only the firmware's own reset clears these registers, so a killed process may have left
        // the rings on, at addresses that are gone.
        self.disable_rings();
        let mut greetings = 1;
        let reply = loop {
            self.enable_rings()?;
            match self.run(&Command::new(Opcode::GET_VERSION)) {
                Err(error) if error.kind() == ErrorKind::TimedOut && greetings < GREETINGS => {}
                result => break result?,
            }
            greetings += 1;
            self.disable_rings();
            self.registers.settle(millis(100))?;
        };
        let version = reply.version().ok_or_else(|| self.nonsense(Opcode::GET_VERSION))?;
        self.version = Some(version);
        if version.api.0 != API_MAJOR {
            let cause = format_args!("{version} is not supported");
            return Err(self
                .registers
                .error(ErrorKind::Unsupported, cause)
                .with_remedy(format_args!("install firmware with API {API_MAJOR}.x on the card")));
        }
        if !KNOWN_API_MINORS.contains(&version.api.1) {
            let age = if version.api.1 < *KNOWN_API_MINORS.start() { "older" } else { "newer" };
            tracing::warn!(port = self.registers.name(), "{version} is {age} than expected");
        }
        Ok(())
    }

    /// From `i40e_config_asq_regs` and `i40e_config_arq_regs`.
    fn enable_rings(&mut self) -> Result<()> {
        (self.next_command, self.next_event, self.overdue) = (0, 0, None);
        (0..SLOTS).for_each(|slot| self.offer_event_slot(slot));
        let registers = &self.registers;
        for ring in [COMMANDS, EVENTS] {
            let address = self.memory.address() + slot_offset(ring, 0) as u64;
            registers.write(pf_aqh(ring), 0);
            registers.write(pf_aqt(ring), 0);
            registers.write_address(pf_aqbal(ring), pf_aqbah(ring), address);
            registers.write(pf_aqlen(ring), SLOTS as u32 | AQLEN_ENABLE);
            if registers.read(pf_aqbal(ring))? != address as u32 {
                return Err(registers.fault("the chip does not accept its admin queue"));
            }
        }
        registers.write(pf_aqt(EVENTS), SLOTS as u32 - 1);
        self.usable = true;
        Ok(())
    }

    /// From `i40e_shutdown_adminq`. The rings are off afterwards, whatever the firmware answers.
    pub fn stop(&mut self) {
        const UNLOADING: u32 = 1;
        if self.is_ready().unwrap_or(false) {
            self.advise(&Command::new(Opcode::SHUT_DOWN).with_u32(0, UNLOADING)).ok();
        }
        self.disable_rings();
    }

    fn disable_rings(&mut self) {
        self.usable = false;
        for ring in [COMMANDS, EVENTS] {
            for register in [pf_aqlen, pf_aqh, pf_aqt, pf_aqbal, pf_aqbah] {
                self.registers.write(register(ring), 0);
            }
        }
    }

    /// Notes that a reset has taken the rings away.
    pub fn forget(&mut self) {
        self.usable = false;
    }

    pub fn is_usable(&self) -> bool {
        self.usable
    }

    /// Whether a command could be sent without waiting.
    pub fn is_ready(&mut self) -> Result<bool> {
        if self.usable && self.overdue.is_some() && self.is_answered()? {
            self.overdue = None;
        }
        Ok(self.usable && self.overdue.is_none())
    }

    /// The head is a surer sign than the descriptor's done flag (`i40e_asq_done`).
    fn is_answered(&self) -> Result<bool> {
        Ok(self.registers.read(pf_aqh(COMMANDS))? == self.next_command as u32)
    }

    /// Logs and counts a trouble that the port gets by.
    pub fn warn(&mut self, trouble: impl std::fmt::Display) {
        self.warnings += 1;
        tracing::warn!(port = self.registers.name(), "{trouble}");
    }

    pub fn has_api(&self, minor: u16) -> bool {
        self.version.is_some_and(|version| version.api >= (API_MAJOR, minor))
    }

    pub fn firmware(&self) -> String {
        self.version.map_or("the firmware".into(), |version| version.to_string())
    }

    /// Runs a command that has to succeed.
    pub fn run(&mut self, command: &Command) -> Result<Reply> {
        self.run_allowing(command, Status::OK)
    }

    pub fn run_allowing(&mut self, command: &Command, harmless: Status) -> Result<Reply> {
        let reply = self.attempt(command)?;
        if reply.status == Status::OK || reply.status == harmless {
            return Ok(reply);
        }
        Err(self.complaint(format_args!("refused {} with {}", command.opcode, reply.status)))
    }

    /// Runs a command that the port can do without, and returns its reply. A refusal, unless it is
    /// `harmless`, is a warning.
    pub fn request(&mut self, command: &Command, harmless: Status) -> Result<Option<Reply>> {
        let reply = self.attempt(command)?;
        if reply.status != Status::OK && reply.status != harmless {
            self.warn(format!(
                "{} refused {} with {}",
                self.firmware(),
                command.opcode,
                reply.status
            ));
        }
        Ok((reply.status == Status::OK).then_some(reply))
    }

    /// Runs a command and parses its reply.
    pub fn ask<T>(&mut self, command: &Command, parse: fn(&Reply) -> Option<T>) -> Result<T> {
        parse(&self.run(command)?).ok_or_else(|| self.nonsense(command.opcode))
    }

    /// Like [`request`](Self::request), and returns whether the firmware has obeyed.
    pub fn advise(&mut self, command: &Command) -> Result<bool> {
        self.request(command, Status::OK).map(|reply| reply.is_some())
    }

    /// Returns the firmware's last word on a command, whatever its status.
    pub fn attempt(&mut self, command: &Command) -> Result<Reply> {
        let mut reply = None;
        self.registers.clone().poll(BUSY_LIMIT, || {
            let status = reply.insert(self.attempt_briefly(command)?).status;
            Ok(status != Status::EAGAIN && status != Status::EBUSY)
        })?;
        Ok(reply.expect("a poll tries at least once"))
    }

    /// Like [`attempt`](Self::attempt), without waiting for firmware that says that it is busy.
    pub fn attempt_briefly(&mut self, command: &Command) -> Result<Reply> {
        for _ in 1..ATTEMPTS {
            let reply = self.exchange(command)?;
            if reply.status != Status::EIO {
                return Ok(reply);
            }
        }
        self.exchange(command)
    }

    /// Waits until the firmware has answered the command that it was last given.
    fn await_answer(&mut self, limit: Duration) -> Result<()> {
        let Some(opcode) = self.overdue else { return Ok(()) };
        if !self.registers.poll(limit, || self.is_answered())? {
            self.check_rings()?;
            let event = format_args!("{} to answer {opcode}", self.firmware());
            return Err(self.registers.timed_out(limit, event));
        }
        self.overdue = None;
        Ok(())
    }

    /// From `i40e_asq_send_command_exec`.
    fn exchange(&mut self, command: &Command) -> Result<Reply> {
        if !self.usable {
            self.registers.flush()?;
            return Err(self.registers.fault("the admin queue has stopped"));
        }
        self.await_answer(BUSY_LIMIT)?;
        let slot = slot_offset(COMMANDS, self.next_command);
        let mut descriptor = command.descriptor(self.memory.address() + COMMAND_BUFFER as u64);
        self.memory.write(COMMAND_BUFFER, &command.buffer);
        self.memory.write(slot, &descriptor);
        self.next_command = (self.next_command + 1) % SLOTS;
        self.registers.write(pf_aqt(COMMANDS), self.next_command as u32);
        self.overdue = Some(command.opcode);
        self.await_answer(COMMAND_LIMIT)?;
        let mut buffer = command.buffer.clone();
        self.memory.read(slot, &mut descriptor);
        self.memory.read(COMMAND_BUFFER, &mut buffer);
        let reply = Reply::parse(&descriptor, buffer);
        if reply.opcode == command.opcode.0 {
            Ok(reply)
        } else {
            Err(self.nonsense(command.opcode))
        }
    }

    /// Fails if a reset has disabled the rings since the start (`i40e_check_asq_alive`).
    pub fn check_alive(&self) -> Result<()> {
        if self.registers.any(pf_aqlen(COMMANDS), AQLEN_ENABLE)? {
            return Ok(());
        }
        Err(self.registers.fault("the card was reset from outside"))
    }

    /// From `i40e_clean_adminq_subtask`.
    fn check_rings(&self) -> Result<()> {
        self.check_alive()?;
        for ring in [COMMANDS, EVENTS] {
            if self.registers.any(pf_aqlen(ring), AQLEN_CRITICAL)? {
                return Err(self.complaint(format_args!("reports a critical admin queue error")));
            }
        }
        Ok(())
    }

    /// Empties the event ring, and tells whether the link may have changed.
    ///
    /// From `i40e_clean_arq_element`.
    pub fn take_events(&mut self) -> Result<bool> {
        self.check_rings()?;
        let mut link_event = self.registers.any(pf_aqlen(EVENTS), AQLEN_OVERFLOW)?;
        if link_event {
            self.registers.clear(pf_aqlen(EVENTS), AQLEN_OVERFLOW)?;
        }
        let head = (self.registers.read(pf_aqh(EVENTS))? & AQH_HEAD) as usize;
        if head >= SLOTS {
            return Err(self.complaint(format_args!("has run past the end of its event ring")));
        }
        while self.next_event != head {
            let mut descriptor = [0; DESCRIPTOR_LEN];
            self.memory.read(slot_offset(EVENTS, self.next_event), &mut descriptor);
            let opcode = Reply::parse(&descriptor, Vec::new()).opcode;
            tracing::debug!(port = self.registers.name(), "firmware event {opcode:#06x}");
            link_event |= opcode == Opcode::LINK_STATUS.0;
            self.offer_event_slot(self.next_event);
            self.registers.write(pf_aqt(EVENTS), self.next_event as u32);
            self.next_event = (self.next_event + 1) % SLOTS;
        }
        Ok(link_event)
    }

    fn offer_event_slot(&self, slot: usize) {
        let buffer = self.memory.address() + (COMMAND_BUFFER + (1 + slot) * BUFFER_LEN) as u64;
        self.memory.write(slot_offset(EVENTS, slot), &Command::event_slot().descriptor(buffer));
    }

    /// Registers that the firmware also uses go through it, if it will (`i40e_read_rx_ctl`).
    pub fn read_rx_control(&mut self, offset: u32) -> Result<u32> {
        let command = Command::new(Opcode::READ_RX_CONTROL).with_u32(4, offset);
        let reply = if self.has_api(5) { self.request(&command, Status::OK)? } else { None };
        reply
            .and_then(|reply| reply.register_value())
            .map_or_else(|| self.registers.read(offset), Ok)
    }

    /// From `i40e_write_rx_ctl`. The value has reached the chip on return.
    pub fn write_rx_control(&mut self, offset: u32, value: u32) -> Result<()> {
        let command =
            Command::new(Opcode::WRITE_RX_CONTROL).with_u32(4, offset).with_u32(12, value);
        if self.has_api(5) && self.advise(&command)? {
            return Ok(());
        }
        self.registers.write(offset, value);
        self.registers.flush()
    }

    fn nonsense(&self, opcode: Opcode) -> Error {
        self.complaint(format_args!("gave an impossible answer to {opcode}"))
    }

    fn complaint(&self, deed: std::fmt::Arguments<'_>) -> Error {
        self.registers
            .error(ErrorKind::DeviceFault, format_args!("{} {deed}", self.firmware()))
            .with_remedy("reset the port, and if that fails, update the card's firmware")
    }
}
