//! Misbehaviour on request.

use std::collections::VecDeque;

/// A way for the NIC to misbehave, for [`Nic::inject_fault`](crate::Nic::inject_fault).
///
/// To flap the link, use [`Nic::set_link`](crate::Nic::set_link).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// One received frame reports the largest length that its descriptor can hold.
    ImpossibleLength,
    /// One received frame reports a length of zero.
    ZeroLength,
    /// One received frame lacks its end-of-packet bit.
    MissingEndOfPacket,
    /// One received frame is marked as damaged on the wire.
    ErrorBits,
    /// No transmit head moves until the chip is reset.
    StuckTransmit,
    /// Resets that the driver starts do not finish until the faults are cleared.
    EndlessReset,
    /// Registers and configuration space read as all ones, writes are lost and DMA stops, until
    /// the faults are cleared.
    Vanish,
    /// The X710's firmware takes no commands until the faults are cleared.
    FirmwareSilent,
    /// The X710's firmware refuses one kind of command until the faults are cleared.
    FirmwareError {
        /// The command to refuse.
        opcode: u16,
        /// The return code, such as 12 for `EBUSY`.
        code: u16,
    },
    /// The X710 has the firmware and NVM of another admin-queue version than 1.15.
    FirmwareApi {
        /// The version's first part.
        major: u16,
        /// The version's second part.
        minor: u16,
    },
    /// The X710 takes what is next sent for malicious, and stops that queue. A reset cures it.
    MaliciousTransmit,
    /// The X710's card holds a malicious-driver event of another function.
    SiblingMaliciousEvent,
    /// The driver of another function resets the X710's whole card, once.
    CardReset,
    /// Frames of any length are received, over several descriptors, until the faults are cleared.
    NoFrameLimit,
}

/// The faults in force.
#[derive(Debug, Default)]
pub(crate) struct Faults {
    /// One for each of the next received frames.
    per_frame: VecDeque<Fault>,
    lasting: Vec<Fault>,
}

impl Faults {
    pub fn add(&mut self, fault: Fault) {
        use Fault::{ErrorBits, ImpossibleLength, MissingEndOfPacket, ZeroLength};
        match fault {
            ImpossibleLength | ZeroLength | MissingEndOfPacket | ErrorBits => {
                self.per_frame.push_back(fault);
            }
            _ if self.has(fault) => {}
            _ => self.lasting.push(fault),
        }
    }

    #[inline]
    pub fn has(&self, fault: Fault) -> bool {
        self.lasting.contains(&fault)
    }

    pub fn lasting(&self) -> &[Fault] {
        &self.lasting
    }

    /// What is to be wrong with the frame that is being delivered.
    #[inline]
    pub fn take_rx(&mut self) -> Option<Fault> {
        if self.per_frame.is_empty() { None } else { self.per_frame.pop_front() }
    }

    /// Ends the faults that a reset cures.
    pub fn on_reset(&mut self) {
        self.lasting.retain(|fault| {
            !matches!(fault, Fault::StuckTransmit | Fault::MaliciousTransmit | Fault::CardReset)
        });
    }
}
