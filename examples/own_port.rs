//! Adds a kind of port, `numbers:`, and forwards through it.
//!
//! ```text
//! cargo run --release --example own_port -- --workers 3 --ordered --json
//! cargo run --release --example own_port -- numbers:a,bytes=1000 emu:82599,tx_pcap=out.pcap --duration 1
//! ```
#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ixy_nf::{Arrivals, CustomPort, Pool, Port, PortConfig, PortName, Result, cli, handler_fn};

/// To everyone, from a local address, with the EtherType that is set aside for experiments.
const HEADER: [u8; 14] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 1, 0x88, 0xb5];

static OUT_OF_ORDER: AtomicU64 = AtomicU64::new(0);

/// Receives numbered frames without end, and checks the order of those that it is given to send.
struct Numbers {
    frame_len: usize,
    next_received: AtomicU64,
    highest_sent: AtomicU64,
}

impl CustomPort for Numbers {
    fn receive(&self, arrivals: &mut Arrivals<'_>, _timeout: Duration) -> Result<()> {
        let mut frame = HEADER.to_vec();
        for _ in 0..arrivals.room() {
            frame.truncate(HEADER.len());
            frame.extend(self.next_received.fetch_add(1, Relaxed).to_be_bytes());
            frame.resize(self.frame_len, 0);
            arrivals.push(&frame);
        }
        Ok(())
    }

    fn send(&self, frames: &[&[u8]]) -> Result<usize> {
        for number in frames.iter().filter_map(|frame| frame.strip_prefix(&HEADER)?.first_chunk()) {
            let number = u64::from_be_bytes(*number);
            if self.highest_sent.fetch_max(number, Relaxed) > number {
                OUT_OF_ORDER.fetch_add(1, Relaxed);
            }
        }
        Ok(frames.len())
    }
}

/// Opens `numbers:NAME[,bytes=N]`.
fn open_numbers(mut name: PortName, pool: &Pool, config: &PortConfig) -> Result<Port> {
    let frame_len = name.take("bytes", "a length from 60 to 9230", |text| {
        text.to_str()?.parse().ok().filter(|len| (60..=9230).contains(len))
    })?;
    name.finish(&["bytes"])?;
    let frame_len = frame_len.unwrap_or(60);
    let numbers = Numbers { frame_len, next_received: 0.into(), highest_sent: 0.into() };
    ixy_nf::open_custom(&name.label, numbers, pool, config)
}

fn main() -> ExitCode {
    cli::main(|mut args: cli::Args| {
        ixy_nf::add_port_kind("numbers", open_numbers)?;
        if args.ports.is_empty() {
            args.ports.push("numbers:demo".into());
            args.duration.get_or_insert(Duration::from_secs(3));
        }
        args.watch(args.builder().open()?.start(|_worker| {
            handler_fn(|batch, cx| {
                cx.send(cx.paired_port(), batch);
                Ok(())
            })
        })?)?;
        eprintln!("{} frames left out of order", OUT_OF_ORDER.load(Relaxed));
        Ok(())
    })
}
