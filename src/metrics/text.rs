//! A report in Prometheus's text format.

use std::fmt::{Display, Write};

use crate::{PortReport, Report, WorkerReport};

/// A metric's name and help text, and how to read it from a `T`.
type Metric<T, V> = (&'static str, &'static str, fn(&T) -> V);

const TOTALS: &[Metric<Report, u64>] = &[
    ("rx_packets_total", "Frames that reached the ports.", |report| report.rx_packets),
    ("tx_packets_total", "Frames that left the ports.", |report| report.tx_packets),
    ("created_packets_total", "Frames that handlers made.", |report| report.created),
    ("consumed_packets_total", "Frames that ended in a handler.", |report| report.consumed),
];

const PORT: &[Metric<PortReport, u64>] = &[
    ("port_link_up", "Whether the link is up.", |port| port.link_up.into()),
    ("port_rx_packets_total", "Frames that reached the port.", |port| port.rx_packets),
    ("port_rx_bytes_total", "Bytes that the port received.", |port| port.rx_bytes),
    ("port_tx_packets_total", "Frames that left the port.", |port| port.tx_packets),
    ("port_tx_bytes_total", "Bytes that left the port.", |port| port.tx_bytes),
    ("port_pool_empty_total", "Polls that found no free buffer.", |port| port.pool_empty),
];

const WORKER: &[Metric<WorkerReport, f64>] = &[
    ("worker_packets_total", "Frames that the worker received.", |worker| worker.packets as f64),
    ("worker_batches_total", "Claims that the worker made.", |worker| worker.batches as f64),
    ("worker_sleeps_total", "Times that the worker slept.", |worker| worker.sleeps as f64),
    ("worker_cpu_seconds_total", "The worker's processor time.", |worker| worker.cpu_seconds),
];

pub(super) fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.family("uptime_seconds", "The time since the start.").sample(&[], report.seconds);
    for (name, help, read) in TOTALS {
        page.family(name, help).sample(&[], read(report));
    }
    page.family("dropped_packets_total", "Frames dropped anywhere.");
    report.dropped.iter().for_each(|(cause, frames)| page.sample(&[("cause", cause)], frames));
    page.family("handler_count_total", "The handlers' own counters.");
    report.counters.iter().for_each(|(name, count)| page.sample(&[("name", name)], count));
    render_ports(&mut page, &report.ports);
    for (name, help, read) in WORKER {
        page.family(name, help);
        for (index, worker) in report.workers.iter().enumerate() {
            page.sample(&[("worker", &index)], read(worker));
        }
    }
    page.text
}

fn render_ports(page: &mut Page, ports: &[PortReport]) {
    for (name, help, read) in PORT {
        page.family(name, help);
        for (index, port) in ports.iter().enumerate() {
            page.sample(&[("port", &index), ("name", &port.name)], read(port));
        }
    }
    page.family("port_dropped_packets_total", "Frames that the port dropped.");
    for (index, port) in ports.iter().enumerate() {
        for (cause, frames) in &port.dropped {
            page.sample(&[("port", &index), ("name", &port.name), ("cause", cause)], frames);
        }
    }
    page.family("queue_packets_total", "Frames that went through the queue.");
    for (index, port) in ports.iter().enumerate() {
        for (way, queues) in [("rx", &port.rx_queue_packets), ("tx", &port.tx_queue_packets)] {
            for (queue, frames) in queues.iter().enumerate() {
                page.sample(&[("port", &index), ("direction", &way), ("queue", &queue)], frames);
            }
        }
    }
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    /// Starts a metric. One whose name ends in `_total` is a counter, and any other a gauge.
    fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.text, "# HELP ixy_{name} {help}\n# TYPE ixy_{name} {kind}");
        self.family = name;
        self
    }

    fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        let labels = labels.iter().map(|(name, value)| {
            let value = value.to_string().replace('\\', r"\\").replace('\n', r"\n");
            format!("{name}=\"{}\"", value.replace('"', r#"\""#))
        });
        let labels = labels.collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        let _ = writeln!(self.text, "ixy_{}{labels} {value}", self.family);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_are_escaped() {
        let report = Report { dropped: [("a\"b\\c\nd", 3)].into(), ..Report::default() };
        let line = r#"ixy_dropped_packets_total{cause="a\"b\\c\nd"} 3"#;
        assert!(render(&report).lines().any(|other| other == line));
    }
}
