//! The NAT.

#[allow(unused, reason = "the example's main program uses the rest")]
#[path = "../../examples/nat/mod.rs"]
mod nat;
#[path = "../support/mod.rs"]
mod support;

mod handler;
mod hosts;
mod site;
