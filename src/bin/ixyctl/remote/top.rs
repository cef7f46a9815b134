//! `ixyctl top`: what has changed between two reports, once a second.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write, stdout};
use std::thread;
use std::time::Duration;

use ixy_corec::{Error, Result};
use serde_json::Value;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub fn watch(report: impl Fn() -> Result<Value>, count: Option<u64>) -> Result<()> {
    let start = if stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    let mut before = report()?;
    for _ in 0..count.unwrap_or(u64::MAX) {
        thread::sleep(Duration::from_secs(1));
        let now = report()?;
        match writeln!(stdout(), "{start}{}", view(&before, &now)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| Error::os("standard output", "write", error))?,
        }
        before = now;
    }
    Ok(())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn view(before: &Value, now: &Value) -> String {
    let seconds = (number(&now["seconds"]) - number(&before["seconds"])).max(f64::EPSILON);
    let rate = |before: &Value, now: &Value, field: &str| {
        (number(&now[field]) - number(&before[field])) / seconds
    };
    let [received, sent] = ["rx_packets", "tx_packets"].map(|field| rate(before, now, field));
    let mut text = format!(
        "up {:.0} s, receiving {received:.0} pps, sending {sent:.0} pps, {} of {} buffers free\n",
        number(&now["seconds"]),
        now["free_buffers"],
        now["buffers"],
    );

    text += "\nPORT  LINK        RX PPS  RX MBIT/S      TX PPS  TX MBIT/S  BACKLOG  NAME\n";
    for (index, (old, port)) in items(&before["ports"]).zip(items(&now["ports"])).enumerate() {
        let link = match port["link_up"] == true {
            _ if port["error"].is_string() => "failed",
            true => "up",
            false => "down",
        };
        let _ = writeln!(
            text,
            "{index:>4}  {link:<6}{:>12.0}{:>11.1}{:>12.0}{:>11.1}{:>9}  {}",
            rate(old, port, "rx_packets"),
            rate(old, port, "rx_bytes") * 8e-6,
            rate(old, port, "tx_packets"),
            rate(old, port, "tx_bytes") * 8e-6,
            items(&port["rx_queue_backlog"]).filter_map(Value::as_u64).sum::<u64>(),
            port["name"].as_str().unwrap_or_default(),
        );
    }

    text += "\nWORKER  STATE    CORE         PPS  PER BATCH  CPU %\n";
    for (index, (old, worker)) in items(&before["workers"]).zip(items(&now["workers"])).enumerate()
    {
        let state = match worker["active"] == true {
            _ if worker["hung"] == true => "hung",
            true => "active",
            false => "resting",
        };
        let core = worker["core"].as_u64().map_or("any".to_owned(), |core| core.to_string());
        let [packets, batches, cpu] =
            ["packets", "batches", "cpu_seconds"].map(|field| rate(old, worker, field));
        let per_batch = if batches > 0.0 { packets / batches } else { 0.0 };
        let _ = writeln!(
            text,
            "{index:>6}  {state:<8}{core:>5}{packets:>12.0}{per_batch:>11.1}{:>7.0}",
            cpu * 100.0
        );
    }

    text += "\n DROPPED PPS         TOTAL  CAUSE\n";
    for (cause, total) in now["dropped"].as_object().into_iter().flatten() {
        let pps = rate(&before["dropped"], &now["dropped"], cause);
        let _ = writeln!(text, "{pps:>12.0}{:>14}  {cause}", total.as_u64().unwrap_or_default());
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn rates_are_differences_over_the_time_between_reports() {
        let report = |seconds: u64, dropped| {
            let frames = 1000 * seconds;
            json!({
                "seconds": seconds, "rx_packets": frames, "dropped": dropped,
                "ports": [{"name": "a", "link_up": true, "rx_packets": frames, "rx_bytes": 125 * frames, "rx_queue_backlog": [3, 4]}],
                "workers": [{"active": true, "packets": frames, "batches": frames / 8, "cpu_seconds": seconds as f64 / 4.0}],
            })
        };
        let view = super::view(&report(3, json!({})), &report(5, json!({"no_route": 60})));
        let lines: Vec<_> = view
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        for expected in ["0 up 1000 1.0 0 0.0 7 a", "0 active any 1000 8.0 25", "30 60 no_route"] {
            assert!(lines.iter().any(|line| line == expected), "{expected}: {view}");
        }
    }
}
