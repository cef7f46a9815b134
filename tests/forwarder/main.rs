//! The runner, the command line and the forwarder, on the software NIC.
#![cfg(all(feature = "cli", feature = "emu", feature = "metrics"))]

mod asynchronous;
mod bad_input;
mod bystanders;
mod control;
mod handlers;
mod metrics;
mod ordered;
mod own_port;
mod program;
mod released_files;
mod replay;
#[path = "../support/mod.rs"]
mod support;
mod threads;

use std::path::Path;
use std::process::Command;

use ixy_nf::{Handler, handler_fn};

const CHIPS: [&str; 2] = ["emu:82599", "emu:x710"];

/// The forwarder with `--json`, in `folder`, with arguments that spaces separate.
fn forwarder(folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = support::example("forwarder");
    command.current_dir(folder).arg("--json").args(arguments.split_whitespace());
    command
}

/// The forwarder's handler.
fn wire(_worker: usize) -> impl Handler {
    handler_fn(|batch, cx| {
        cx.send(cx.paired_port(), batch);
        Ok(())
    })
}

/// A frame that bears a number where the generator's frames do.
fn numbered(number: u64) -> Vec<u8> {
    let mut frame = vec![number as u8; 60 + number as usize % 7];
    frame[..14].copy_from_slice(&[2, 0, 0, 0, 0, 9, 2, 0, 0, 0, 0, 8, 0x88, 0xb5]);
    frame[42..50].copy_from_slice(&number.to_be_bytes());
    frame
}

fn number_of(frame: &[u8]) -> u64 {
    u64::from_be_bytes(frame[42..50].try_into().unwrap())
}
