//! Where a received frame is to go.

use crate::rss::Hashed;

/// The queue that a frame is for, and its RSS hash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Route {
    pub queue: u16,
    pub hash: Option<(u32, Hashed)>,
    /// A Flow Director filter matched.
    pub directed: bool,
}
