//! Linux interfaces as ports. `docs/linux-ports.md` describes them for users.

mod attachment;
mod control;
mod ethtool;
mod filter;
mod flows;
mod interface;
mod lasting;
mod news;
mod options;
mod packet;
mod request;
mod site;
mod sys;
mod tap;
mod vnet;
mod waiter;
mod xdp;

pub use flows::Flow;
pub(crate) use options::{open_af_packet_by_name, open_af_xdp_by_name, open_tap_by_name};
pub use packet::{AfPacketConfig, Batching, open_af_packet};
pub use tap::open_tap;
pub use xdp::{AfXdpConfig, open_af_xdp};

/// The drop causes that only these ports have.
mod cause {
    pub(super) use crate::port::cause::*;

    /// Coalesced in a way that the kernel cannot describe, or that we cannot undo.
    pub const RX_OFFLOAD: &str = "rx_offload";
    /// Left to the kernel, since it came on a queue that had just been added.
    pub const RX_UNBOUND_QUEUE: &str = "rx_unbound_queue";
    /// Dropped by the interface's queue discipline or driver.
    pub const TX_KERNEL: &str = "tx_kernel";
}
