//! What a chip's model adds to the parts that all chips share.

use std::time::Duration;

use crate::core::Core;
use crate::frame::Frame;
use crate::pci;
use crate::ring::Ring;
use crate::route::Route;
use crate::{AdminCommand, DropCause};

/// One chip's registers and descriptor formats.
pub(crate) trait Model: Send + Sized + 'static {
    const PCI: pci::Identity;

    /// The chip after power-on. The image holds zeros.
    fn new(core: &mut Core) -> Self;

    /// Stages [`Quirk::Leftovers`](crate::Quirk::Leftovers), after power-on.
    fn leave_used(&mut self, core: &mut Core);

    /// A function-level reset, from outside.
    fn reset(&mut self, core: &mut Core);

    /// The registers, other than doorbells, whose writes have effects, in the order in which they
    /// are scanned for a driver that has them mapped.
    fn watched() -> Vec<u32>;

    /// Stops every ring at once, and forgets whatever else would make the chip reach for memory.
    fn forget_memory(&mut self, core: &mut Core);

    /// A read that the NIC is called for.
    fn read(&mut self, core: &mut Core, offset: u32) -> u32;

    /// A write from either front end. `value` is already in the image.
    fn write(&mut self, core: &mut Core, offset: u32, old: u32, value: u32);

    /// The firmware command that a write hands over, for the trace.
    fn posted_command(_core: &mut Core, _offset: u32, _value: u32) -> Option<AdminCommand> {
        None
    }

    /// Catches up with `core.now`: timers, the link, deferred write-back and interrupts.
    fn advance(&mut self, core: &mut Core);

    /// When [`advance`](Self::advance) next has something to do.
    fn next_deadline(&self) -> Option<Duration>;

    /// Whether the link is up and the receiver on.
    fn is_receiving(&self, core: &Core) -> bool;

    /// Applies the filters, the size limit and RSS. It is repeated while a frame waits.
    fn classify(&mut self, core: &mut Core, frame: &Frame<'_>) -> Result<Route, DropCause>;

    /// Writes a frame to its queue. [`DropCause::NoDescriptor`] leaves everything as it was.
    fn deliver(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        route: Route,
    ) -> Result<(), DropCause>;

    /// Enters a frame's fate in the chip's own counters, once.
    fn count(
        &mut self,
        core: &mut Core,
        frame: &Frame<'_>,
        route: Option<Route>,
        outcome: Result<(), DropCause>,
    );

    /// Counts a frame with one of the [kinds of damage](crate::quirk::KINDS_OF_DAMAGE).
    fn count_damaged(&mut self, kind: usize);

    /// A running receive queue's ring, on a chip that can steer by A-TFN.
    fn rx_ring(&mut self, _queue: u16) -> Option<Ring> {
        None
    }

    /// Writes back the receive descriptors that the chip would hold for a while.
    fn write_back_now(&mut self, _core: &mut Core) {}

    /// Sends what the transmit queues hold.
    fn transmit(&mut self, core: &mut Core);
}
