//! Replicated programs on ports: the runner's handler, the examples, and the kernel as a witness.

mod captures;
mod conntrack;
mod differential;
mod handler;
mod program;
mod sequenced;
mod spray;
mod steering;
#[path = "../support/mod.rs"]
mod support;
mod workers;

use etherparse::PacketBuilder;

/// A SYN from `10.0.0.SOURCE`.
fn syn(source: u8, port: u16) -> Vec<u8> {
    let mut frame = Vec::new();
    let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, source], [10, 0, 1, 1], 64);
    ip.tcp(4000, port, 0, 1000).syn().write(&mut frame, &[]).unwrap();
    support::padded(frame)
}
