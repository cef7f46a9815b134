//! How any number of threads share one receive queue. Nothing here knows a device or a buffer.

mod claim;
#[cfg(test)]
mod fake;
mod lister;
#[cfg(test)]
mod lister_tests;
#[cfg(all(test, loom))]
mod loom_tests;
mod protocol;
#[cfg(all(test, not(loom)))]
mod tests;

pub use claim::{Claim, QueueId};
pub(crate) use lister::{Cursor, Lister, Listing, Purpose};
pub(crate) use protocol::{Closed, HandBack, Ids, Ring, Slots};
