//! What the software NIC is plugged into: a [`Source`] of frames and a [`Sink`] for them.
//!
//! Frames are Ethernet frames without the frame check sequence.
//!
//! | Wire | Source | Sink |
//! |---|---|---|
//! | Synthetic traffic | [`Generator`] | |
//! | Capture files | [`CaptureSource`] | [`CaptureWriter`] |
//! | A Linux TAP interface | [`Tap`] | [`Tap`] |
//!
//! [`CaptureReader`] and [`CaptureWriter`] also work on their own, without a NIC.

mod capture;
mod error;
mod generator;
mod tap;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

pub use capture::{CaptureReader, CaptureSource, CaptureWriter, Record, ensure_distinct};
pub use error::{CaptureFault, Error};
pub use generator::Generator;
pub use tap::Tap;

/// A [`Source`]'s answer when it is asked for a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next<'a> {
    /// The next frame. The NIC pads it with zeros if it is shorter than 60 bytes.
    Frame(&'a [u8]),
    /// Nothing yet; ask again later.
    Pending,
    /// No frame will ever come again.
    Ended,
}

/// The frames that arrive at a NIC.
pub trait Source: Send {
    /// Yields the next frame, without blocking.
    ///
    /// The NIC keeps a copy of a frame that has to wait for a descriptor, so each is yielded once.
    ///
    /// # Errors
    ///
    /// An error ends the source, as [`Next::Ended`] does. The NIC keeps it for its owner.
    fn next_frame(&mut self) -> io::Result<Next<'_>>;

    /// Whether the source never ends by itself.
    fn is_endless(&self) -> bool;

    /// The share of a finite source that has been yielded, from 0 to 1, if it is known.
    fn progress(&self) -> Option<f64> {
        None
    }

    /// A descriptor that is readable when a pending source has something to yield.
    fn poll_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Tells the source the MTU of the NIC's port, for it to cut up coalesced frames.
    fn set_mtu(&mut self, _mtu: usize) {}

    /// How many packets it has passed over so far, since they cannot be made Ethernet frames.
    fn skipped(&self) -> u64 {
        0
    }
}

/// Where a NIC's transmitted frames go.
pub trait Sink: Send {
    /// Takes one frame, which left the NIC at `now` on the clock that the NIC is stepped with.
    ///
    /// # Errors
    ///
    /// An error ends the sink. The NIC keeps it for its owner, and counts this frame and all
    /// later ones as lost.
    fn send(&mut self, frame: &[u8], now: Duration) -> io::Result<()>;

    /// Writes out whatever is buffered.
    ///
    /// # Errors
    ///
    /// As for [`Sink::send`].
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Whether its calls may wait for somebody else, as writes to a pipe do.
    fn may_block(&self) -> bool {
        false
    }

    /// After an error: how many of the frames that it had accepted were lost in its buffer.
    fn unwritten(&self) -> u64 {
        0
    }
}
