//! Frames behind a virtio-net header, as packet sockets and TAP interfaces exchange them.
//!
//! The header says what a device would still have to do: finish a checksum, or cut a coalesced
//! frame into segments.

mod cut;
mod header;
mod stage;
mod tx;
mod unpack;

pub(super) use cut::Glimpse;
pub(super) use header::VirtioHeader;
pub(super) use stage::Stage;
pub(super) use tx::{Message, Outlet, Transmitter};
pub(super) use unpack::{Arrival, Plan, Unpacker};

use crate::Capabilities;

/// Those of a port that exchanges such frames.
pub(super) fn capabilities() -> Capabilities {
    let none = Capabilities::default();
    Capabilities { rx_checksums: true, tx_checksums: true, segmentation: true, ..none }
}
