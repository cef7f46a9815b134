//! Packet buffers, shared receive queues and user-space NIC drivers.
#![allow(dead_code, unused_imports)]

mod barrier;
mod device;
mod error;
mod memory;
mod nic;
mod offload;
mod port;

pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use port::{Counters, Drops, Link, MacAddress, PortConfig, Rss, RssFields, Simd};
