//! Packet memory: the pool, batches of frames, and single frames.
//!
//! A buffer is named by a 32-bit offset into its pool, and has one owner at a time: the pool's free
//! list, a cache, a batch, a frame or a ring. Everything unsafe here rests on that.

mod batch;
mod cache;
mod columns;
mod entry;
mod frame;
mod free_list;
mod pool;
pub(crate) mod status;
mod store;
#[cfg(all(test, not(loom)))]
mod tests;

pub use batch::{Batch, Destination};
pub(crate) use cache::Cache;
pub(crate) use columns::Columns;
pub(crate) use entry::{Entry, Received, flag};
pub use frame::{Frame, FrameMut, FrameRef};
pub(crate) use free_list::BLOCK;
pub use pool::{Pool, PoolBuilder};
pub use status::Checksum;
pub(crate) use store::{ETHERNET_HEADER, PAGE, Store, XDP_HEADROOM};
