//! Why a frame cannot be read or changed.

use std::fmt;

/// Why a frame cannot be read or changed. `?` turns it into a drop cause, which is a `&str`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Error {
    /// The frame ends before its headers say that it does.
    Truncated,
    /// A header contradicts itself or its standard.
    Malformed,
    /// The frame holds no IP packet.
    NotIp,
    /// The frame lacks the header that the call is about, or has the other IP version.
    OtherProtocol,
    /// A checksum is wrong.
    BadChecksum,
    /// The result would not fit in the buffer, the MTU or a length field.
    TooBig,
    /// The frame stands for several, and must be cut into them first.
    Coalesced,
    /// A router marked the tunnel's packet as congested, and the inner packet cannot carry the mark.
    Congested,
}

impl Error {
    /// The name under which to count the dropped frame.
    pub const fn cause(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::NotIp => "not_ip",
            Self::OtherProtocol => "other_protocol",
            Self::BadChecksum => "bad_checksum",
            Self::TooBig => "too_big",
            Self::Coalesced => "coalesced",
            Self::Congested => "congested",
        }
    }
}

impl From<Error> for &'static str {
    #[inline]
    fn from(error: Error) -> Self {
        error.cause()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Truncated => "the frame is shorter than its headers say",
            Self::Malformed => "a header of the frame is malformed",
            Self::NotIp => "the frame holds no IP packet",
            Self::OtherProtocol => "the frame is of another protocol",
            Self::BadChecksum => "a checksum of the frame is wrong",
            Self::TooBig => "the packet would be too big for its buffer, MTU or length field",
            Self::Coalesced => "the frame is coalesced; cut it into segments first",
            Self::Congested => "the tunnel met congestion, and the inner packet does not use ECN",
        })
    }
}

impl std::error::Error for Error {}
