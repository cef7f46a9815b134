//! The runner, the command line and the forwarder, on the software NIC.

#[path = "../support/mod.rs"]
mod support;
