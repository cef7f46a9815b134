//! What is known about one frame.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::status::{self, Checksum};

/// Bits above the length in [`Entry::len`]. Any of them makes the word too large for a transmit
/// queue's fast path, so that one comparison finds every frame that needs care.
pub(crate) mod flag {
    pub const LENGTH: u32 = (1 << 20) - 1;
    /// The IP and transport checksums are still to be filled in.
    pub const CHECKSUMS: u32 = 1 << 20;
    /// To be cut into segments of [`Entry::segment_size`](super::Entry::segment_size).
    pub const COALESCED: u32 = 1 << 21;
    /// In a large buffer.
    pub const LARGE: u32 = 1 << 22;
}

/// One row of a batch. Copying it does not copy the ownership of its buffer.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Entry {
    pub buffer: u32,
    /// The offset of the frame's first byte in the pool.
    pub start: u32,
    /// The length, and [`flag`]s.
    pub len: u32,
    /// See [`status`].
    pub status: u32,
    pub hash: u32,
    pub segment_size: u16,
    pub id: u64,
    /// Nanoseconds after `CLOCK_START`.
    pub arrival: u64,
}

/// What a port that has no descriptors knows about a frame that it received.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Received {
    pub id: u64,
    pub hash: Option<u32>,
    /// From [`Entry::now`].
    pub arrival: Option<u64>,
    /// The sender or the kernel vouches for the transport checksum.
    pub checked: bool,
    /// The checksums are still to be filled in.
    pub unfinished: bool,
    /// The payload of each segment of a coalesced frame, whose checksums are always unfinished.
    pub segment_size: Option<u16>,
}

static CLOCK_START: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Entry {
    /// A frame made here, at the start of `buffer`.
    #[inline]
    pub fn new(store: &super::Store, buffer: u32, len: usize) -> Self {
        let large = if store.is_large(buffer) { flag::LARGE } else { 0 };
        Self { buffer, start: buffer, len: len as u32 | large, ..Self::default() }
    }

    #[inline]
    pub fn received(self, notes: Received) -> Self {
        let bit = |set: bool, bit: u32| if set { bit } else { 0 };
        let coalesced = notes.segment_size.is_some();
        Self {
            len: self.len
                | bit(notes.unfinished || coalesced, flag::CHECKSUMS)
                | bit(coalesced, flag::COALESCED),
            status: status::RECEIVED
                | bit(notes.hash.is_some(), status::HAS_HASH)
                | bit(notes.checked, status::PARSED | status::TRANSPORT_CHECKED)
                | bit(notes.arrival.is_some(), status::HAS_ARRIVAL),
            hash: notes.hash.unwrap_or(0),
            segment_size: notes.segment_size.unwrap_or(0),
            id: notes.id,
            arrival: notes.arrival.unwrap_or(0),
            ..self
        }
    }

    /// This frame, with the notes and requests of the one that it is a copy of.
    pub(super) fn copy_of(self, original: Self) -> Self {
        let len = self.len | original.len & (flag::CHECKSUMS | flag::COALESCED);
        Self { buffer: self.buffer, start: self.start, len, ..original }
    }

    /// The present, as an arrival time.
    pub fn now() -> u64 {
        CLOCK_START.elapsed().as_nanos() as u64
    }

    #[inline]
    pub fn length(self) -> usize {
        (self.len & flag::LENGTH) as usize
    }

    #[inline]
    pub(super) fn id(self) -> Option<u64> {
        (self.status & status::RECEIVED != 0).then_some(self.id)
    }

    #[inline]
    pub(super) fn arrival(self) -> Option<Instant> {
        (self.status & status::HAS_ARRIVAL != 0)
            .then(|| *CLOCK_START + Duration::from_nanos(self.arrival))
    }

    #[inline]
    pub(super) fn rss_hash(self) -> Option<u32> {
        (self.status & status::HAS_HASH != 0).then_some(self.hash)
    }

    /// The IP header's and the transport's.
    #[inline]
    pub(super) fn checksums(self) -> (Checksum, Checksum) {
        (Checksum::of_ip(self.status), Checksum::of_transport(self.status))
    }
}
