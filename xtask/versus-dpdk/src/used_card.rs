//! DPDK's drivers on difficult cards, and ours on the cards that they leave behind.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ixy_nf::emu::{Chip, Nic, Quirk, SoftNic};
use ixy_nf::{Pool, PortConfig};

use crate::bench::{self, Case, Driver};
use crate::dpdk::Dpdk;

const SEEDS: u64 = 12;
/// Longer than the slowest link takes, and than the port needs to notice it.
const SECONDS_TO_SETTLE: usize = 5;

pub fn check(chip: Chip, core: usize) -> Result<()> {
    let case = Case::new(chip, 32);
    for seed in 0..SEEDS {
        let forward = || {
            let mut dpdk = Dpdk::open(&case, case.nic()?.quirks(Quirk::all(), seed), core)?;
            (0..SECONDS_TO_SETTLE).for_each(|_| dpdk.settle());
            bench::time(&mut dpdk, &case, 20)
        };
        forward().with_context(|| format!("DPDK on the {chip}, with the quirks of seed {seed}"))?;
    }
    // No leftovers but DPDK's own, and then with every other quirk too.
    for has_quirks in [false, true] {
        let quirks = Quirk::all().filter(|&quirk| has_quirks && quirk != Quirk::Leftovers);
        let dpdk = Dpdk::open(&case, Nic::builder(chip).collect().quirks(quirks, 0), core)?;
        (0..SECONDS_TO_SETTLE).for_each(|_| dpdk.settle());
        let model = dpdk.nic().clone();
        drop(dpdk);
        carry_long_frames(model)
            .with_context(|| format!("our driver after DPDK's on the {chip}"))?;
    }
    println!(
        "{chip}: DPDK forwards with all quirks, and we carry jumbo and tagged frames after it"
    );
    Ok(())
}

fn carry_long_frames(model: Nic) -> Result<()> {
    let (nic, pool) =
        (SoftNic::new("ours", model), Pool::builder().mtu(9000).buffers(2048).build()?);
    let mut port = nic.open(&pool, &PortConfig::default())?;
    for _ in 0..SECONDS_TO_SETTLE {
        nic.advance(Duration::from_secs(1));
        port.control().check()?;
    }
    let tags: [&[u8]; 3] = [&[], &[0x81, 0, 0xc0, 7], &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 8]];
    let frame = |tags, len| [&[2; 12][..], tags, &[0x88, 0xb5], &vec![0x5a; len][..]].concat();
    let frames = [46, 1500, 9000].map(|len| tags.map(|tags| frame(tags, len))).concat();
    frames.iter().for_each(|frame| nic.model().inject(frame));

    let (rx, mut tx, mut batch) = (port.rx_queue(0)?, port.tx_queue(0)?, pool.batch(32));
    for _ in 0..5 {
        nic.advance(Duration::from_micros(100));
        rx.recv(&mut batch)?;
        tx.send(&mut batch)?;
    }
    let sent = nic.model().take_transmitted();
    ensure!(sent == frames, "frames were lost or changed: {:?}", port.control().counters());
    Ok(nic.check()?)
}
