//! The examples' modules.
#![allow(unused, reason = "the examples' main programs use the rest")]

#[path = "../../examples/balancer/mod.rs"]
pub mod balancer;
#[path = "../../examples/ipsec/mod.rs"]
pub mod ipsec;
#[path = "../../examples/monitor/mod.rs"]
pub mod monitor;
#[path = "../../examples/nat/mod.rs"]
pub mod nat;
#[path = "../../examples/router/mod.rs"]
pub mod router;
