//! Linux interfaces as ports. `docs/linux-ports.md` describes them for users.

mod control;
mod flows;
mod interface;
mod packet;
mod queue;
mod state;
mod sys;
mod xdp;

pub use flows::Flow;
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
