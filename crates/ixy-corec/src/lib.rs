//! Packet buffers, shared receive queues and user-space NIC drivers.
//!
//! A [`Pool`] holds the buffers. A [`Port`] hands out [`RxQueue`]s, which any number of threads
//! share, and [`TxQueue`]s, one for each thread. Frames travel between them in a [`Batch`].

mod buffer;
mod bus;
mod drivers;
mod error;
mod memory;
mod offload;
#[cfg(doctest)]
mod ownership;
mod port;
mod ring;
mod sync;

pub use buffer::{Batch, Checksum, Destination, Frame, FrameMut, FrameRef, Pool, PoolBuilder};
pub use bus::{Caller, Device, pci};
pub use drivers::{
    AfPacketConfig, AfXdpConfig, Arrivals, Batching, CustomPort, Flow, PortName, add_port_kind,
    open_af_packet, open_af_xdp, open_custom, open_device, open_pci, open_tap,
};
pub use error::{Error, ErrorKind, Result};
pub use port::{
    Capabilities, Counters, Drops, FlowAction, FlowDirector, FlowRule, Link, MacAddress, Port,
    PortConfig, PortControl, Rss, RssFields, RxQueue, Simd, TxQueue,
};
pub use ring::{Claim, QueueId};
