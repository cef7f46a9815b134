//! What a program says while it runs, and its hints afterwards.

use std::fmt::Write;
use std::time::Duration;

use crate::console::say;
use crate::runner::Rate;
use crate::{Report, RunHandle};

/// Says what runs where.
pub(super) fn introduce(report: &Report) {
    for (index, port) in report.ports.iter().enumerate() {
        say(format_args!("port {index} ({}): {}", port.name, port.mode));
    }
    let names: Vec<_> = report.ports.iter().map(|port| port.name.as_str()).collect();
    let workers = report.workers.iter().filter(|worker| worker.active).count();
    let plural = if workers == 1 { "" } else { "s" };
    say(format_args!("running {workers} worker{plural} on {}", names.join(" and ")));
}

/// Prints a line each second, until the run has ended.
pub(super) fn show(run: &RunHandle) {
    let mut last = run.report();
    // Lines fall on whole seconds of the run.
    while !run.wait(Duration::from_secs_f64((last.seconds + 1.0).round() - last.seconds)) {
        let now = run.report();
        say(line(&last, &now));
        last = now;
    }
}

fn line(before: &Report, now: &Report) -> String {
    let seconds = now.seconds - before.seconds;
    let rate = |count: fn(&Report) -> u64| {
        Rate(count(now).saturating_sub(count(before)) as f64 / seconds).to_string()
    };
    let bytes = |report: &Report| report.ports.iter().map(|port| port.tx_bytes).sum::<u64>();
    let mut line = format!(
        "{:5.0} s  rx {:>10}  tx {:>10} {:6.2} Gbit/s  dropped {:>10}  cpu {:3.0}%",
        now.seconds,
        rate(|report| report.rx_packets),
        rate(|report| report.tx_packets),
        bytes(now).saturating_sub(bytes(before)) as f64 * 8e-9 / seconds,
        rate(Report::total_dropped),
        (now.cpu_seconds - before.cpu_seconds) * 100.0 / seconds,
    );
    let shares = now.ports.iter().filter_map(|port| port.progress);
    if let Some(share) = shares.reduce(f64::min) {
        let _ = write!(line, "  {:.0}% of the input", (share * 100.0).floor());
    }
    line
}

/// What the user can do about the drops of a run.
pub(super) fn hints(report: &Report) -> impl Iterator<Item = String> {
    let remedies = [
        ("rx_oversize", "were longer than the MTU allows; raise it with --mtu, up to 9216"),
        ("tx_oversize", "were longer than the MTU of the port that they were sent to; raise that"),
        ("rx_ring_full", "found the receive ring full; try more --workers or --ring-size"),
    ];
    remedies.into_iter().filter_map(|(cause, remedy)| {
        report.dropped.get(cause).map(|frames| format!("hint: {frames} frames {remedy}"))
    })
}
