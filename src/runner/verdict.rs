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
