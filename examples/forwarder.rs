//! Forwards frames unchanged between pairs of ports.
//!
//! ```text
//! cargo run --release --example forwarder
//! cargo run --release --example forwarder -- emu:82599,rx_pcap=in.pcap emu:82599,tx_pcap=out.pcap
//! cargo run --release --example forwarder -- 03:00.0 03:00.1 --cores 2,3
//! ```
#![forbid(unsafe_code)]

use std::process::ExitCode;

use ixy_nf::cli::{self, clap};
use ixy_nf::{Batch, Context, Handler, HandlerResult};

/// Forwards frames unchanged: what arrives on one port of a pair leaves by the other, and a lone
/// port sends back what it gets.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,
}

struct Forwarder;

impl Handler for Forwarder {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        cx.send(cx.paired_port(), batch);
        Ok(())
    }
}

fn main() -> ExitCode {
    cli::main(|Options { common }| {
        // A wire does not look inside frames, so Linux need not cut up those that it has coalesced.
        let runner = common.builder().coalesced(true).open()?;
        common.watch(runner.start(|_worker| Forwarder)?)
    })
}
