//! Ports that programs write themselves, in safe code.

mod control;
mod inbox;
mod interface;
mod tx;

pub use control::open_custom;
pub use inbox::Arrivals;
pub use interface::CustomPort;
