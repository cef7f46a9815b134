//! What becomes of one frame.

/// What [`Context::dispatch`](crate::Context::dispatch) does with a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Send it by the port of this index.
    Send(usize),
    /// Drop it, and count it under this cause.
    Drop(&'static str),
    /// It has reached its destination.
    Consume,
    /// Leave it in the batch.
    Keep,
}

/// Drops the frame under the error's [cause](ixy_packet::Error::cause).
impl From<ixy_packet::Error> for Verdict {
    #[inline]
    fn from(error: ixy_packet::Error) -> Self {
        Self::Drop(error.cause())
    }
}
