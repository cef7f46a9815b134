//! What the integration tests share. Include it with
//! `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod example;
mod freeze;
mod needs;
pub mod netns;
mod pcap;
mod process;

pub use example::example;
pub use freeze::while_frozen;
pub use needs::{captures, isolated, isolated_as_root, odd_captures, skip, tool};
pub use netns::{DEADLINE, wait_until};
pub use pcap::{padded, read_pcap, write_pcap};
pub use process::{Finished, Process, run, spawn};
