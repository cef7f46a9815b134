//! Queues that copy frames to and from rings in memory that a peer or a device shares with us.
//!
//! The other side never sees the pool, so it cannot read a frame that is not for it, change one
//! that a handler is looking at, or keep a buffer. Its rings come and go, and the queues stay.
//! A driver supplies the format of the rings, as an [`Inbound`] and an [`Outbound`].

mod filter;
mod memory;
mod queues;
mod rings;
mod rx;
mod tx;

pub(super) use filter::random_address;
pub(super) use memory::{Memory, View, store_if_changed};
pub(super) use queues::Queues;
pub(super) use rings::{ChecksumRequest, Doorbell, Inbound, Listed, Outbound, Rings};
