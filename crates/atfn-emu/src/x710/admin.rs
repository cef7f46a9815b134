//! The admin queue's two rings: commands to the firmware, and events from it.

use std::time::Duration;

use super::interrupts;
use super::registers::{PF_AQBAH, PF_AQBAL, PF_AQH, PF_AQLEN, PF_AQT};
use crate::core::Core;
use crate::{Fault, Rule};

pub(super) const COMMANDS: u32 = 0;
const EVENTS: u32 = 1;

// PF_ATQLEN and PF_ARQLEN.
const LEN: u32 = 0x3FF;
const OVERFLOW: u32 = 1 << 29;
const CRITICAL: u32 = 1 << 30;
const ENABLE: u32 = 1 << 31;

// A descriptor's flags.
const DONE: u16 = 0b11;
const ERROR: u16 = 1 << 2;
const LARGE_BUFFER: u16 = 1 << 9;
const FIRMWARE_READS: u16 = 1 << 10;
const HAS_BUFFER: u16 = 1 << 12;

const DESCRIPTOR_LEN: u64 = 32;
const SMALL_BUFFER: usize = 512;
const MAX_BUFFER: usize = 4096;
const ANSWER_TIME: Duration = Duration::from_micros(20);

/// The firmware's return code for a command that failed: an `i40e_admin_queue_err`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Code(pub u16);

impl Code {
    pub const EPERM: Self = Self(1);
    pub const ENOENT: Self = Self(2);
    /// There is no such command.
    pub const ESRCH: Self = Self(3);
    pub const EIO: Self = Self(5);
    pub const ENOMEM: Self = Self(9);
    pub const EFAULT: Self = Self(11);
    pub const EBUSY: Self = Self(12);
    pub const EEXIST: Self = Self(13);
    pub const EINVAL: Self = Self(14);
    pub const ENOSPC: Self = Self(16);
}

pub(super) type Answer = Result<(), Code>;

/// What the firmware has made of a command.
pub(super) enum Progress {
    Answered(Answer),
    /// It is to be offered again after this time.
    Delayed(Duration),
}

/// Little-endian fields in a command's parameters or buffer.
pub(super) trait Fields {
    fn u16_at(&self, at: usize) -> u16;
    fn u32_at(&self, at: usize) -> u32;
    fn put<const LEN: usize>(&mut self, at: usize, bytes: [u8; LEN]);
    fn put_u16(&mut self, at: usize, value: u16) {
        self.put(at, value.to_le_bytes());
    }
    fn put_u32(&mut self, at: usize, value: u32) {
        self.put(at, value.to_le_bytes());
    }
}

impl Fields for [u8] {
    fn u16_at(&self, at: usize) -> u16 {
        u16::from_le_bytes([self[at], self[at + 1]])
    }

    fn u32_at(&self, at: usize) -> u32 {
        u32::from(self.u16_at(at)) | u32::from(self.u16_at(at + 2)) << 16
    }

    fn put<const LEN: usize>(&mut self, at: usize, bytes: [u8; LEN]) {
        self[at..at + LEN].copy_from_slice(&bytes);
    }
}

/// One `i40e_aq_desc`. The answer goes back in the same descriptor.
#[derive(Debug, Default)]
pub(super) struct Command {
    pub opcode: u16,
    pub parameters: [u8; 16],
    flags: u16,
    buffer_len: u16,
    cookie: u64,
}

impl Command {
    fn load(core: &mut Core, address: u64) -> Option<Self> {
        let [head, cookie] = core.load_descriptor(address)?;
        let [low, high] = core.load_descriptor(address + 16)?;
        Some(Self {
            flags: head as u16,
            opcode: (head >> 16) as u16,
            buffer_len: (head >> 32) as u16,
            cookie,
            parameters: (u128::from(high) << 64 | u128::from(low)).to_le_bytes(),
        })
    }

    fn store(&self, core: &mut Core, address: u64, answer: Answer) -> Option<()> {
        let (flags, code) = answer.map_or_else(|Code(code)| (DONE | ERROR, code), |()| (DONE, 0));
        let head = [self.flags | flags, self.opcode, self.buffer_len, code];
        let parameters = u128::from_le_bytes(self.parameters);
        core.store_descriptor(address + 16, [parameters as u64, (parameters >> 64) as u64])?;
        core.store_u64(address + 8, self.cookie)?;
        core.store_u64(address, head.iter().rfold(0, |word, &part| word << 16 | u64::from(part)))
    }

    pub fn buffer_len(&self) -> usize {
        self.buffer_len.into()
    }

    /// The buffer that the driver sent, which has to be at least `len` bytes long.
    pub fn read_buffer(&self, core: &mut Core, len: usize) -> Result<Vec<u8>, Code> {
        let address = self.buffer_address(core)?;
        if self.flags & FIRMWARE_READS == 0 {
            return Err(self.malformed(core, "the RD flag is clear"));
        }
        if self.buffer_len() < len {
            return Err(self.malformed(core, "its buffer is too short"));
        }
        let mut buffer = vec![0; self.buffer_len()];
        core.dma_read(address, &mut buffer).ok_or(Code::EFAULT)?;
        Ok(buffer)
    }

    /// Answers in the buffer. If that is too short, the driver is told the length that it takes.
    pub fn write_buffer(&mut self, core: &mut Core, bytes: &[u8]) -> Answer {
        let address = self.buffer_address(core)?;
        if usize::from(std::mem::replace(&mut self.buffer_len, bytes.len() as u16)) < bytes.len() {
            return Err(Code::ENOMEM);
        }
        core.dma_write(address, bytes).ok_or(Code::EFAULT)
    }

    fn buffer_address(&self, core: &mut Core) -> Result<u64, Code> {
        if self.flags & HAS_BUFFER == 0 {
            Err(self.malformed(core, "the BUF flag is clear"))
        } else if self.buffer_len() > MAX_BUFFER {
            Err(self.malformed(core, "its buffer is longer than 4096 bytes"))
        } else if self.buffer_len() > SMALL_BUFFER && self.flags & LARGE_BUFFER == 0 {
            Err(self.malformed(core, "its buffer is longer than 512 bytes, and the LB flag clear"))
        } else {
            Ok(u64::from(self.parameters.u32_at(8)) << 32 | u64::from(self.parameters.u32_at(12)))
        }
    }

    /// Reports a command that no correct driver sends, and gives the code to refuse it with.
    pub fn malformed(&self, core: &mut Core, why: &str) -> Code {
        core.violate(Rule::Firmware, format_args!("admin command {:#06x}: {why}", self.opcode));
        Code::EINVAL
    }
}

/// A ring's registers, while it is enabled and sound.
struct AdminRing {
    which: u32,
    base: u64,
    len: u32,
    head: u32,
    tail: u32,
}

impl AdminRing {
    fn read(core: &mut Core, which: u32) -> Option<Self> {
        let [len, head, tail, low, high] =
            [PF_AQLEN, PF_AQH, PF_AQT, PF_AQBAL, PF_AQBAH].map(|at| core.regs.get(at.at(which)));
        let base = u64::from(high) << 32 | u64::from(low);
        (len & (ENABLE | CRITICAL) == ENABLE).then_some(Self {
            which,
            base,
            len: len & LEN,
            head,
            tail,
        })
    }

    /// The descriptor at the head. A ring that makes no sense is marked as failed.
    fn take(&self, core: &mut Core) -> Option<Command> {
        let Self { base, len, head, tail, .. } = *self;
        let command = if base.is_multiple_of(64) && head < len && tail < len {
            Command::load(core, self.head_address())
        } else {
            let detail = format_args!(
                "an admin ring of {len} at {base:#x} has head {head} and tail {tail}; both must \
                 lie within it, and it on 64 bytes"
            );
            core.violate(Rule::RingLayout, detail);
            None
        };
        core.regs.switch(PF_AQLEN.at(self.which), CRITICAL, command.is_none());
        command
    }

    fn complete(&self, core: &mut Core, command: &Command, answer: Answer) {
        command.store(core, self.head_address(), answer);
        core.regs.set(PF_AQH.at(self.which), (self.head + 1) % self.len);
    }

    fn head_address(&self) -> u64 {
        self.base.wrapping_add(u64::from(self.head) * DESCRIPTOR_LEN)
    }
}

/// The firmware's side of the command ring.
#[derive(Debug, Default)]
pub(super) struct AdminQueue {
    /// When the command at the head will have been carried out.
    due: Option<Duration>,
}

impl AdminQueue {
    /// Starts work on the command at the head, if there is one. Only the tail wakes the firmware.
    pub fn notice(&mut self, core: &mut Core) {
        let ring = AdminRing::read(core, COMMANDS).filter(|ring| ring.head != ring.tail);
        let soon = core.now + ANSWER_TIME;
        self.due = ring.map(|ring| match self.due {
            Some(due) if (ring.head + 1) % ring.len == ring.tail => due,
            // Linux sends its next command behind one that is late, and that must not be late too.
            due => due.map_or(soon, |due| due.min(soon)),
        });
    }

    /// Offers the command at the head to the firmware, once its time has come.
    #[inline]
    pub fn advance(
        &mut self,
        core: &mut Core,
        execute: impl FnOnce(&mut Core, &mut Command) -> Progress,
    ) {
        if self.due.take_if(|due| *due <= core.now).is_none() {
            return;
        }
        if !core.faults.has(Fault::FirmwareSilent)
            && let Some(ring) =
                AdminRing::read(core, COMMANDS).filter(|ring| ring.head != ring.tail)
            && let Some(mut command) = ring.take(core)
        {
            match execute(core, &mut command) {
                Progress::Answered(answer) => ring.complete(core, &command, answer),
                Progress::Delayed(time) => self.due = Some(core.now + time),
            }
        }
        self.notice(core);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.due
    }
}

/// The command that moving the tail to `tail` posts last.
pub(super) fn posted(core: &mut Core, tail: u32) -> Option<Command> {
    let ring =
        AdminRing::read(core, COMMANDS).filter(|ring| tail < ring.len && tail != ring.head)?;
    let last = AdminRing { head: (tail + ring.len - 1) % ring.len, ..ring };
    Command::load(core, last.head_address())
}

/// Sends the driver an event, or marks the ring as overflowed if it is full.
pub(super) fn post_event(core: &mut Core, opcode: u16, parameters: [u8; 16]) {
    let Some(ring) = AdminRing::read(core, EVENTS) else { return };
    if ring.head == ring.tail {
        core.regs.switch(PF_AQLEN.at(EVENTS), OVERFLOW, true);
    } else if ring.take(core).is_some() {
        ring.complete(core, &Command { opcode, parameters, ..Command::default() }, Ok(()));
    }
    interrupts::signal(core, interrupts::ADMINQ);
}
