//! Intel NICs: one data path, and a control plane for each chip.

mod arming;
mod chip;
mod control;
mod descriptors;
mod format;
mod gate;
mod i40e;
mod ixgbe;
mod lifecycle;
mod limits;
mod open;
mod path;
mod positions;
mod queues;
mod recovery;
mod registers;
mod rx;
mod tx;
mod tx_care;
mod tx_offload;
mod vector;

pub(super) use open::{identify, open};
