//! Intel NICs: one data path, and a control plane for each chip.

mod chip;
mod i40e;
mod ixgbe;
mod limits;
mod registers;
