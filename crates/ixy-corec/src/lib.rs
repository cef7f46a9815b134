//! Packet buffers, shared receive queues and user-space NIC drivers.
//!
//! A [`Pool`] holds the buffers. A [`Port`] hands out [`RxQueue`]s, which any number of threads
//! share, and [`TxQueue`]s, one for each thread. Frames travel between them in a [`Batch`].

mod barrier;
mod buffer;
mod device;
mod error;
mod linux;
mod memory;
mod nic;
mod offload;
#[cfg(doctest)]
mod ownership;
pub mod pci;
mod port;
mod ring;
mod vfio;

pub use buffer::{Batch, Checksum, Destination, Frame, FrameMut, FrameRef, Pool, PoolBuilder};
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use linux::{AfPacketConfig, AfXdpConfig, Batching, Flow, open_af_packet, open_af_xdp};
pub use nic::{FlowAction, FlowDirector, FlowRule, open_device};
pub use port::{
    Claim, Counters, Drops, Link, MacAddress, Port, PortConfig, PortControl, QueueId, Rss,
    RssFields, RxQueue, Simd, TxQueue,
};
pub use vfio::open_pci;
