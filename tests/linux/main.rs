//! Linux interfaces as ports, in network namespaces of our own.

mod af_packet;
mod af_xdp;
mod both;
mod errors;
mod forwarding;
mod operating;
mod rig;
#[path = "../support/mod.rs"]
mod support;
mod tap;
mod udp;
