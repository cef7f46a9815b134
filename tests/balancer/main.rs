//! The load balancer.

#[path = "../../examples/balancer/mod.rs"]
mod balancer;
#[path = "../support/mod.rs"]
mod support;

mod handler;
mod hosts;

/// A file in which back end N, if it has a weight, is on port N as 02:00:00:00:00:0N.
fn backend_file(weights: [Option<u16>; 3]) -> String {
    let line =
        |(n, weight): (u8, Option<u16>)| Some(format!("{n} 02:00:00:00:00:0{n} {}\n", weight?));
    (1..).zip(weights).filter_map(line).collect()
}
