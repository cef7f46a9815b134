//! A frame's status word: what its port found out about it.
//!
//! Each question about the word is a mask and a comparison. Several bits can say the same thing,
//! and they lie where NICs' descriptors have them, so that a driver can copy most of the word
//! without moving any. Bits that have no name here are ignored.

/// What a port found when it checked a received frame's checksum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Checksum {
    /// It was not checked, or the frame has none.
    #[default]
    Unknown,
    /// It is right.
    Good,
    /// It is wrong.
    Bad,
}

/// It came from a port, and so has an id.
pub(crate) const RECEIVED: u32 = 1 << 16;
pub(crate) const HAS_ARRIVAL: u32 = 1 << 0;
pub(crate) const HAS_HASH: u32 = 0xf << 10;

/// The port has understood the headers. Without this, no checksum counts as checked.
pub(crate) const PARSED: u32 = 1 << 3;
/// Cancels [`PARSED`].
pub(crate) const MISPARSED: u32 = 1 << 26;

pub(crate) const IP_CHECKED: u32 = 1 << 6;
pub(crate) const IP_BAD: u32 = 1 << 22 | 1 << 31;

pub(crate) const TRANSPORT_CHECKED: u32 = 1 << 5;
/// Cancels [`TRANSPORT_CHECKED`].
pub(crate) const TRANSPORT_MISCHECKED: u32 = 1 << 15;
pub(crate) const TRANSPORT_BAD: u32 = 1 << 23 | 1 << 30;
/// The port also calls a checksum bad that is merely absent, so only its "good" can be trusted.
pub(crate) const TRANSPORT_MAY_BE_ABSENT: u32 = 1 << 4 | 1 << 19;

impl Checksum {
    #[inline(always)]
    pub(super) fn of_ip(status: u32) -> Self {
        Self::of(status, PARSED | IP_CHECKED, MISPARSED, IP_BAD, 0)
    }

    #[inline(always)]
    pub(super) fn of_transport(status: u32) -> Self {
        let (needed, cancelling) = (PARSED | TRANSPORT_CHECKED, MISPARSED | TRANSPORT_MISCHECKED);
        Self::of(status, needed, cancelling, TRANSPORT_BAD, TRANSPORT_MAY_BE_ABSENT)
    }

    #[inline(always)]
    fn of(status: u32, needed: u32, cancelling: u32, bad: u32, doubtful: u32) -> Self {
        if status & (needed | cancelling | bad) == needed {
            Self::Good
        } else if status & (needed | cancelling | doubtful) == needed {
            Self::Bad
        } else {
            Self::Unknown
        }
    }
}
