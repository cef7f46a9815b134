//! The feature bits that this driver uses (5.1.3 and 6).
//!
//! It declines mergeable buffers and posts whole ones, and so also declines coalesced frames.

/// The device finishes the checksums of the frames that we send.
pub(super) const CSUM: u64 = 1 << 0;
/// Received frames may be vouched for, or have unfinished checksums.
pub(super) const GUEST_CSUM: u64 = 1 << 1;
pub(super) const MQ: u64 = 1 << 22;
pub(super) const VERSION_1: u64 = 1 << 32;
pub(super) const HASH_REPORT: u64 = 1 << 57;
