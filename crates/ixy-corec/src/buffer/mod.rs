//! Packet memory: the pool, batches of frames, and single frames.
//!
//! A buffer is named by a 32-bit offset into its pool, and has one owner at a time: the pool's free
//! list, a cache, a batch, a frame or a ring. Everything unsafe here rests on that.

mod batch;
mod cache;
mod columns;
mod entry;
mod frame;
mod pool;
mod store;
#[cfg(test)]
mod tests;

pub use batch::{Batch, Destination};
pub(crate) use cache::Cache;
pub(crate) use columns::Columns;
pub use entry::Checksum;
pub(crate) use entry::{Entry, Received, flag, status};
pub use frame::{Frame, FrameMut, FrameRef};
pub use pool::{Pool, PoolBuilder};
pub(crate) use store::{BLOCK, ETHERNET_HEADER, Store};
