//! The drivers. Each is one folder here and one line in [`table`].

mod custom;
mod intel;
mod linux;
mod listed;
mod name;
mod table;

pub use custom::{Arrivals, CustomPort, open_custom};
pub use linux::{AfPacketConfig, AfXdpConfig, Batching, Flow, open_af_packet, open_af_xdp};
pub use name::PortName;
pub use table::{add_port_kind, open_device, open_pci};
