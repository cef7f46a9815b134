//! What the software NIC itself costs per frame.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use ixy_experiments::{Table, median};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Pool, PortConfig, Rss};

const BURST: usize = 128;

/// Times the software NIC as it receives and transmits, with the driver's work left out.
#[derive(Parser)]
struct Arguments {
    /// How many bursts of 128 frames each row's median is taken over.
    #[arg(long, default_value_t = 4000)]
    bursts: usize,
    /// Only this row, from 0, as for a profile.
    #[arg(long)]
    row: Option<usize>,
}

/// Nanoseconds per frame to receive, generating it included, and to transmit.
fn measure(chip: &str, bytes: usize, rss: bool, bursts: usize) -> Result<[f64; 2]> {
    let pool = Pool::builder().build()?;
    let nic = SoftNic::from_name(format!("emu:{chip},gen={bytes}"))?;
    let mut config = PortConfig::default();
    config.rss = rss.then(Rss::default);
    let mut port = nic.open(&pool, &config)?;
    let (rx, mut tx, mut batch) = (port.rx_queue(0)?, port.tx_queue(0)?, pool.batch(BURST));
    nic.model().skip(Duration::from_secs(1));

    let mut times = Vec::new();
    for _ in 0..bursts {
        let start = Instant::now();
        let received = nic.model().receive_now(BURST);
        let receiving = start.elapsed();
        rx.recv(&mut batch)?;
        tx.send(&mut batch)?;
        let start = Instant::now();
        let sent = nic.model().transmit_now();
        times.push([receiving, start.elapsed()]);
        ensure!([received, sent] == [BURST; 2], "{chip} received {received} and sent {sent}");
    }
    nic.check()?;
    Ok([0, 1]
        .map(|side| median(times.iter().map(|time| time[side].as_nanos() as f64)) / BURST as f64))
}

fn main() -> Result<()> {
    let Arguments { bursts, row } = Arguments::parse();
    let mut table = Table::new(["Chip", "Frames", "Receive, ns", "Transmit, ns"]);
    let kinds = [(60, false), (60, true), (1514, false)];
    let rows = ["82599", "x710"].into_iter().flat_map(|chip| kinds.map(|kind| (chip, kind)));
    for (_, (chip, (bytes, rss))) in
        rows.enumerate().filter(|&(at, _)| row.is_none_or(|row| row == at))
    {
        let [receive, transmit] = measure(chip, bytes, rss, bursts)?.map(|ns| format!("{ns:.0}"));
        let frames = format!("{bytes} bytes{}", if rss { ", RSS" } else { "" });
        table.row([chip.into(), frames, receive, transmit]);
    }
    println!("{table}");
    Ok(())
}
