//! Driver mistakes, and the record of what a driver wrote.

use std::fmt;
use std::time::Duration;

/// Something that a driver did which silicon would punish with a hang, lost frames or stray DMA.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
#[non_exhaustive]
pub struct Violation {
    /// The rule that was broken.
    pub rule: Rule,
    /// What happened, and where.
    pub detail: String,
}

/// The kinds of [`Violation`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// A tail was moved before its queue read back as enabled.
    EarlyTail,
    /// A tail took descriptors away from the chip.
    TailBackwards,
    /// A tail points outside its ring.
    TailOutOfRange,
    /// A ring is misaligned, or has a size that the chip cannot take.
    RingLayout,
    /// A frame is too short or too long to send.
    FrameLength,
    /// A descriptor is malformed, or contradicts its frame.
    Descriptor,
    /// The chip was pointed at memory that is not mapped for that access.
    UnmappedDma,
    /// The chip needed DMA, and bus mastering had not been turned on.
    BusMasterOff,
    /// Steps were taken in an order that the chip does not allow.
    Sequence,
    /// A register does not exist, or holds a setting that is invalid or not modelled.
    Register,
    /// A firmware command is malformed or harmful.
    Firmware,
    /// A write reaches what belongs to the whole card, or to another of its functions.
    Sibling,
}

/// One entry of [`Nic::take_trace`](crate::Nic::take_trace).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisterWrite {
    /// When it was made, on the chip's clock.
    pub time: Duration,
    /// The register's offset in BAR 0.
    pub offset: u32,
    /// What was written.
    pub value: u32,
    /// The command that the write handed to the firmware, if it did.
    pub command: Option<AdminCommand>,
}

/// A command in the X710's admin queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdminCommand {
    /// What the firmware is asked to do.
    pub opcode: u16,
    /// The second half of the descriptor.
    pub parameters: [u8; 16],
}

impl fmt::Display for RegisterWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6} {:#08x} {:#010x}", self.time.as_secs_f64(), self.offset, self.value)?;
        self.command.map_or(Ok(()), |AdminCommand { opcode, parameters }| {
            write!(f, " admin {opcode:#06x} {:032x}", u128::from_be_bytes(parameters))
        })
    }
}
