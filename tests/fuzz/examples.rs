//! The examples' modules. The NAT's expect to find each other at the crate's root.
#![allow(unused, reason = "the examples' main programs use the rest")]

#[path = "../../examples/balancer/mod.rs"]
pub mod balancer;
#[path = "../../examples/nat/frames.rs"]
pub mod frames;
#[path = "../../examples/ipsec/mod.rs"]
pub mod ipsec;
#[path = "../../examples/monitor/mod.rs"]
pub mod monitor;
#[path = "../../examples/router/mod.rs"]
pub mod router;
#[path = "../../examples/nat/state.rs"]
pub mod state;
