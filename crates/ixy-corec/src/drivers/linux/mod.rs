//! Linux interfaces as ports. `docs/linux-ports.md` describes them for users.

mod attachment;
mod control;
mod flows;
mod interface;
mod options;
mod packet;
mod sys;
mod waiter;
mod xdp;

pub use flows::Flow;
pub(crate) use options::{open_af_packet_by_name, open_af_xdp_by_name};
pub use packet::{AfPacketConfig, Batching, open_af_packet};
pub use xdp::{AfXdpConfig, open_af_xdp};

/// The drop causes that only these ports have.
mod cause {
    pub(super) use crate::port::cause::*;

    /// Coalesced in a way that we cannot undo, as inside a tunnel.
    pub const RX_OFFLOAD: &str = "rx_offload";
    /// Dropped by the interface's queue discipline or driver.
    pub const TX_KERNEL: &str = "tx_kernel";
}
