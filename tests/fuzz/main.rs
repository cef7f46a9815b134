//! Mutated input for every parser. Each test is a target of `cargo xtask fuzz`, and by itself runs
//! briefly from a fixed seed. The package in `fuzz/` builds this file as a program for `cargo fuzz`.
#![cfg_attr(fuzzing, no_main)]

mod balancing;
#[cfg(test)]
mod blind;
mod captures;
mod device;
mod engine;
mod examples;
mod functions;
#[cfg(not(test))]
mod guided;
mod history;
mod library;
#[path = "../peers/memif_client.rs"]
mod memif_client;
mod mutation;
mod names;
mod nat;
mod packets;
mod peers;
mod routing;
#[path = "../peers/socket.rs"]
mod socket;
#[path = "../nic/tampered.rs"]
mod tampered;
mod traffic;
mod vfio_user;

use engine::Target;
use examples::*;

macro_rules! targets {
    ($($name:ident: $target:expr,)*) => {
        $(#[test]
        fn $name() {
            Target::fuzz(&$target, stringify!($name));
        })*

        #[cfg(not(test))]
        const TARGETS: &[(&str, Target)] = &[$((stringify!($name), $target)),*];
    };
}

targets! {
    admin_replies: device::ADMIN_REPLIES,
    backend_files: balancing::FILES,
    balancer_packets: balancing::PACKETS,
    capture_files: captures::FILES,
    descriptors: device::DESCRIPTORS,
    fragments: library::FRAGMENTS,
    headers: library::HEADERS,
    history_frames: history::FRAMES,
    ipsec_packets: functions::IPSEC_PACKETS,
    key_files: functions::KEY_FILES,
    memif_client: peers::MEMIF_CLIENT,
    memif_server: peers::MEMIF_SERVER,
    monitor_packets: functions::MONITOR_PACKETS,
    nat_packets: nat::PACKETS,
    offloads: packets::OFFLOADS,
    port_names: names::PORTS,
    registers: device::REGISTERS,
    route_files: routing::FILES,
    router_packets: routing::PACKETS,
    rule_files: library::RULE_FILES,
    stateful_programs: packets::STATEFUL_PROGRAMS,
    udp_endpoint: packets::UDP_ENDPOINT,
    vfio_user_messages: vfio_user::MESSAGES,
    vhost_user: peers::VHOST_USER,
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| guided::run(TARGETS, bytes));

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, limit: usize, seed: u32| {
    guided::mutate(TARGETS, &mut bytes[..limit.max(len)], len, seed, libfuzzer_sys::fuzzer_mutate)
        .min(limit)
});

/// Without libFuzzer, the program repeats the inputs that `cargo fuzz` has saved in these files.
#[cfg(not(any(test, fuzzing)))]
fn main() -> std::io::Result<()> {
    let mut files = std::env::args_os().skip(1);
    files.try_for_each(|file| std::fs::read(file).map(|bytes| guided::run(TARGETS, &bytes)))
}
