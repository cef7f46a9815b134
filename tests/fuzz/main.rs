//! Mutated input for every parser. Each test is a target of `cargo xtask fuzz`, and by itself runs
//! briefly from a fixed seed.

mod balancing;
mod captures;
mod device;
mod engine;
mod examples;
mod functions;
mod history;
mod mutation;
mod names;
mod nat;
mod packets;
mod routing;
#[path = "../nic/tampered.rs"]
mod tampered;
mod traffic;
mod vfio_user;

use engine::Target;
use examples::*;

macro_rules! targets {
    ($($name:ident: $target:expr,)*) => {$(
        #[test]
        fn $name() {
            Target::fuzz(&$target, stringify!($name));
        }
    )*};
}

targets! {
    admin_replies: device::ADMIN_REPLIES,
    backend_files: balancing::FILES,
    balancer_packets: balancing::PACKETS,
    capture_files: captures::FILES,
    descriptors: device::DESCRIPTORS,
    history_frames: history::FRAMES,
    ipsec_packets: functions::IPSEC_PACKETS,
    key_files: functions::KEY_FILES,
    monitor_packets: functions::MONITOR_PACKETS,
    nat_packets: nat::PACKETS,
    offloads: packets::OFFLOADS,
    port_names: names::PORTS,
    registers: device::REGISTERS,
    route_files: routing::FILES,
    router_packets: routing::PACKETS,
    stateful_programs: packets::STATEFUL_PROGRAMS,
    udp_endpoint: packets::UDP_ENDPOINT,
    vfio_user_messages: vfio_user::MESSAGES,
}
