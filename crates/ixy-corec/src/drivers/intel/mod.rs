//! Intel NICs: one data path, and a control plane for each chip.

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
mod queues;
mod registers;
mod rx;
mod tally;
mod tx;
mod tx_care;
mod watch;

pub(crate) use format::{Format, I40e, Ixgbe};
pub(crate) use open::identify;
pub use open::open_device;
