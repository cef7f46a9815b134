//! What a driver tells the queues about its rings.
//!
//! A position counts slots in 16 bits, from zero for each new ring. The other side can write any
//! value anywhere at any time, and no method may panic or wait because of it.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::Batch;
use crate::buffer::Received;

/// The rings of one connection, or of one start of a device.
pub(crate) struct Rings<I, O> {
    /// At most one for each receive queue, with the eventfd on which it interrupts.
    pub inbound: Vec<(I, OwnedFd)>,
    /// One or more. If the transmit queues are more, they take turns.
    pub outbound: Vec<O>,
}

/// Tells the other side to look at a ring.
pub(crate) trait Doorbell: Send + Sync {
    fn ring(&self);
}

/// What the descriptors said about a frame when they were read. They are not asked twice.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    pub position: u16,
    /// At least one.
    pub slots: u16,
    /// Zero if the descriptors make no sense.
    pub len: u32,
    /// Where the frame starts, in the ring's own terms.
    pub place: u64,
}

/// A ring on which frames arrive. Any number of threads call it at once.
pub(crate) trait Inbound: Send + Sync + 'static {
    fn size(&self) -> usize;

    /// The position after the last filled slot, loaded with acquire.
    fn published(&self) -> u16;

    /// The frame at `position`, within the next `filled` slots. This runs before the claim.
    fn list(&self, position: u16, filled: u16) -> Listed;

    /// Adds a claimed frame to the batch, which has a buffer in hand for it. After an error, which
    /// is the cause of the drop, the caller removes whatever was added.
    fn take(&self, frame: Listed, notes: Received, batch: &mut Batch) -> Result<(), &'static str>;

    /// Prepares a claimed frame's slots for their next lap, whether or not it was taken.
    fn recycle(&self, frame: Listed);

    /// Gives back all slots before `position`. Calls come one at a time and in order.
    fn hand_back(&self, position: u16);

    /// Follows a receive, outside its claim, for a side that may be waiting for free slots.
    fn announce_room(&self) {}

    fn set_interrupts(&self, on: bool);
}

/// Where an unfinished checksum starts in its frame, and how much further its field lies.
pub(crate) type ChecksumRequest = (u16, u16);

/// A ring on which frames leave.
pub(crate) trait Outbound: Send + 'static {
    fn size(&self) -> usize;

    /// Whether `push` takes a [`ChecksumRequest`].
    fn finishes_checksums(&self) -> bool {
        false
    }

    /// How many slots from `position` on are free. `None` if the ring is corrupt.
    fn room(&mut self, position: u16) -> Option<usize>;

    /// Asks for the cache lines that a push at `position` will write.
    fn prefetch(&self, position: u16);

    /// Copies a frame into at most `room` slots, which is one or more, and says how many it took:
    /// zero if it does not fit yet. An error is the cause for dropping it.
    fn push(
        &mut self,
        position: u16,
        room: usize,
        frame: &[u8],
        checksum: Option<ChecksumRequest>,
    ) -> Result<usize, &'static str>;

    /// Hands over all slots before `position`, and gives the doorbell if the other side wants it.
    fn publish(&mut self, position: u16) -> Option<Arc<dyn Doorbell>>;
}
