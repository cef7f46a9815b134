//! The firewall, the generator, the IPsec gateway and the flow monitor. Their modules are included
//! here, with their unit tests.
#![cfg(all(feature = "cli", feature = "emu"))]

mod filtering;
mod generating;
#[path = "../../examples/generator/mod.rs"]
#[allow(dead_code, reason = "the program uses the rest")]
mod generator;
#[path = "../../examples/ipsec/mod.rs"]
#[allow(dead_code, reason = "the program uses the rest")]
mod ipsec;
mod monitoring;
#[path = "../support/mod.rs"]
mod support;
mod tunnel_paths;
mod tunnelling;

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use etherparse::PacketBuilder;

/// An example with `--json`, in `folder`, with arguments that spaces separate.
fn example(name: &str, folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = support::example(name);
    command.current_dir(folder).arg("--json").args(arguments.split_whitespace());
    command
}

/// A datagram to `port`, in a frame with or without a VLAN tag.
fn udp(source: &str, destination: &str, port: u16, payload: &[u8], tagged: bool) -> Vec<u8> {
    let link = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 8], [2, 0, 0, 0, 0, 9]);
    let network = match (source.parse().unwrap(), destination.parse().unwrap()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => link.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("the addresses are of two families"),
    };
    let mut frame = Vec::new();
    network.udp(5000, port).write(&mut frame, payload).unwrap();
    if tagged {
        frame.splice(12..12, [0x81, 0, 0, 7]);
    }
    frame
}

/// Each sample cut at every length, and `count` copies of it with damaged headers.
fn mutations(samples: &[Vec<u8>], count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(10);
    let mut frames = Vec::new();
    for sample in samples {
        frames.extend((14..sample.len()).map(|len| sample[..len].to_vec()));
        for _ in 0..count {
            let mut frame = sample.clone();
            for _ in 0..random.usize(1..4) {
                // Zero, the largest length, and the numbers of extension headers and ESP.
                let values = [0, 0xff, 43, 44, 50, 51, 60, random.u8(..), random.u8(..)];
                let at = random.usize(12..frame.len().min(90));
                frame[at] = random.choice(values).unwrap();
            }
            frames.push(frame);
        }
    }
    frames
}
