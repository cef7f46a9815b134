//! Intel NICs: one data path, and a control plane for each chip.

mod chip;
