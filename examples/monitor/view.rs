//! The thread that adds up the workers' tables, and shows the busiest flows.

use std::io::{Write, stderr};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::flows::Census;

const INTERVAL: Duration = Duration::from_secs(1);

/// Returns the totals once the last worker has gone.
pub fn collect(parts: &Receiver<Census>, max_flows: usize, top: usize) -> Census {
    let (mut all, mut recent) = (Census::new(max_flows), Census::new(max_flows));
    let mut since = Instant::now();
    for part in parts {
        all.merge(&part);
        if top == 0 {
            continue;
        }
        recent.merge(&part);
        if since.elapsed() >= INTERVAL {
            let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let lines = recent.busiest(top).into_iter().map(|(flow, totals)| {
                let (packets, bits) = (totals.packets as f64, totals.bytes as f64 * 8.0);
                format!(
                    "{:12.0} pps {:10.3} Mbit/s  {flow}\n",
                    packets / seconds,
                    bits / seconds / 1e6
                )
            });
            // Counting goes on if nobody watches.
            let _ = stderr().write_all(lines.collect::<String>().as_bytes());
            recent = Census::new(max_flows);
        }
    }
    all
}
