//! `ixyctl selftest`: what only silicon can settle, tried through the chip's own loopback.

mod circuit;
mod contents;
mod load;
mod report;
mod stream;
#[cfg(all(test, feature = "emu"))]
mod tests;
mod waking;

use std::time::{Duration, Instant};

use ixy_corec::{Batch, Pool, PortConfig, Result, Rss};

use self::circuit::{BURST, Circuit};
use self::report::Report;
use self::stream::Stream;

/// How long the link, an interrupt or the next frame may take.
const PATIENCE: Duration = Duration::from_secs(10);
const JUMBO_MTU: usize = 9000;

pub fn run(name: &str, frames: u64, mtu: usize) -> Result<Report> {
    let start = Instant::now();
    let mut circuit = open(name, mtu, PortConfig::default())?;
    let mut report = Report::new(&circuit);
    if check_plain_port(&mut report, &mut circuit, frames) {
        drop(circuit);
        match open(name, JUMBO_MTU, jumbo_config()) {
            Ok(mut circuit) => check_jumbo_port(&mut report, &mut circuit),
            Err(error) => report.add("reopening", Err(error.into()), None),
        }
    }
    report.seconds = start.elapsed().as_secs_f64();
    Ok(report)
}

/// Its rings are short, so that the pool fits the usual memlock limit of 8 MiB.
fn jumbo_config() -> PortConfig {
    let mut config = PortConfig::default();
    (config.rx_ring_size, config.tx_ring_size) = (64, 64);
    (config.rx_queues, config.rss) = (2, Some(Rss::default()));
    config
}

fn open(name: &str, mtu: usize, mut config: PortConfig) -> Result<Circuit> {
    config.loopback = true;
    let buffers = config.buffers() + 2 * Batch::buffers(BURST);
    let pool = Pool::builder().mtu(mtu).buffers(buffers).build()?;
    Circuit::new(ixy_nf::open(name, &pool, &config)?, &pool, PATIENCE)
}

/// Returns false if numbered frames do not come back, since no other check can pass then.
fn check_plain_port(report: &mut Report, circuit: &mut Circuit, frames: u64) -> bool {
    let mut stream = Stream::new(circuit);
    report.check("frames", circuit, |circuit| stream.exchange(circuit, frames));
    (report.sent, report.received) = (stream.sent, stream.received);
    if !report.passed {
        return false;
    }
    report.check("polling", circuit, waking::by_polling);
    report.check("interrupts", circuit, waking::by_interrupt);
    report.check("tags", circuit, contents::tags);
    report.check("counters", circuit, contents::counters);
    let (mut rate, mut doorbell) = (None, None);
    report.check("rate", circuit, |circuit| load::rate(circuit, &mut rate));
    report.check("doorbell", circuit, |circuit| load::doorbell(circuit, &mut doorbell));
    (report.frames_per_second, report.doorbell_ns) = (rate, doorbell);
    report.check("reset", circuit, load::reset);
    report.note_state(circuit);
    true
}

fn check_jumbo_port(report: &mut Report, circuit: &mut Circuit) {
    report.check("jumbo", circuit, contents::jumbo);
    report.check("rss", circuit, contents::rss);
    report.check("checksums", circuit, contents::checksums);
}
