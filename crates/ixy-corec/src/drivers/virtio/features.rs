//! The feature bits that this driver uses (5.1.3 and 6).
//!
//! It declines mergeable buffers and posts whole ones, and so also declines coalesced frames.

/// The device finishes the checksums of the frames that we send.
pub(super) const CSUM: u64 = 1 << 0;
/// Received frames may be vouched for, or have unfinished checksums.
pub(super) const GUEST_CSUM: u64 = 1 << 1;
pub(super) const MTU: u64 = 1 << 3;
pub(super) const MAC: u64 = 1 << 5;
pub(super) const STATUS: u64 = 1 << 16;
pub(super) const CTRL_VQ: u64 = 1 << 17;
pub(super) const CTRL_RX: u64 = 1 << 18;
pub(super) const MQ: u64 = 1 << 22;
pub(super) const VERSION_1: u64 = 1 << 32;
/// The device's DMA goes through the IOMMU.
pub(super) const ACCESS_PLATFORM: u64 = 1 << 33;
/// The device is real hardware, and needs the barriers of such.
pub(super) const ORDER_PLATFORM: u64 = 1 << 36;
pub(super) const HASH_REPORT: u64 = 1 << 57;
pub(super) const RSS: u64 = 1 << 60;
pub(super) const SPEED_DUPLEX: u64 = 1 << 63;
