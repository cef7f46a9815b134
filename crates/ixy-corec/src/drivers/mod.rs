//! The drivers. Each is one folder here and one line in [`table`].

#[cfg(any(feature = "memif", feature = "virtio"))]
mod copying;
mod custom;
mod intel;
mod linux;
mod listed;
#[cfg(feature = "memif")]
mod memif;
mod name;
#[cfg(any(feature = "memif", feature = "virtio"))]
mod peer;
mod table;
#[cfg(feature = "virtio")]
mod virtio;

pub use custom::{Arrivals, CustomPort, open_custom};
pub use linux::{
    AfPacketConfig, AfXdpConfig, Batching, Flow, open_af_packet, open_af_xdp, open_tap,
};
pub use name::PortName;
pub use table::{add_port_kind, open_device, open_pci};
