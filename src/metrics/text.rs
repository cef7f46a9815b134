//! A report in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::{
    CounterReport, MetronomeQueueReport, MetronomeReport, PortReport, Report, WorkerReport,
};

/// A metric's name and help text, and how to read it from a `T`.
type Metric<T, V> = (&'static str, &'static str, fn(&T) -> V);

const TOTALS: &[Metric<Report, u64>] = &[
    ("rx_packets_total", "Frames that reached the ports.", |report| report.rx_packets),
    ("tx_packets_total", "Frames that left the ports.", |report| report.tx_packets),
    ("created_packets_total", "Frames that handlers made.", |report| report.created),
    ("consumed_packets_total", "Frames that ended in a handler.", |report| report.consumed),
    ("buffers", "Buffers in the pool.", |report| report.buffers),
    ("free_buffers", "Buffers that no ring or worker holds.", |report| report.free_buffers),
];

const PORT: &[Metric<PortReport, u64>] = &[
    ("port_link_up", "Whether the link is up.", |port| port.link_up.into()),
    ("port_failed", "Whether the port has failed.", |port| port.error.is_some().into()),
    ("port_rx_packets_total", "Frames that reached the port.", |port| port.rx_packets),
    ("port_rx_bytes_total", "Bytes that the port received.", |port| port.rx_bytes),
    ("port_tx_packets_total", "Frames that left the port.", |port| port.tx_packets),
    ("port_tx_bytes_total", "Bytes that left the port.", |port| port.tx_bytes),
    ("port_pool_empty_total", "Polls that found no free buffer.", |port| port.pool_empty),
    ("port_recoveries_total", "Resets that the port made by itself.", |port| port.recoveries),
    ("port_warnings_total", "Troubles that needed no reset.", |port| port.device_warnings),
];

const WORKER: &[Metric<WorkerReport, f64>] = &[
    ("worker_active", "Whether the worker serves the queues.", |worker| worker.active.into()),
    ("worker_hung", "Whether its handler does not return.", |worker| worker.hung.into()),
    ("worker_packets_total", "Frames that the worker received.", |worker| worker.packets as f64),
    ("worker_batches_total", "Claims that the worker made.", |worker| worker.batches as f64),
    ("worker_sleeps_total", "Times that the worker slept.", |worker| worker.sleeps as f64),
    ("worker_cpu_seconds_total", "The worker's processor time.", |worker| worker.cpu_seconds),
];

const METRONOME_QUEUE: &[Metric<MetronomeQueueReport, f64>] = &[
    ("metronome_load", "The share of time in which the queue is served.", |queue| queue.load),
    ("metronome_short_timeout_seconds", "The primary's sleep.", |queue| {
        queue.short_timeout_seconds
    }),
    ("metronome_cycles_total", "Vacations that have ended.", |queue| queue.cycles as f64),
    ("metronome_vacation_seconds_total", "Their total length.", |queue| {
        queue.mean_vacation_seconds * queue.cycles as f64
    }),
    ("metronome_busy_seconds_total", "The total of the busy periods after them.", |queue| {
        queue.mean_busy_seconds * queue.cycles as f64
    }),
    ("metronome_won_races_total", "Visits that found no worker.", |queue| queue.won_races as f64),
    ("metronome_lost_races_total", "Visits that found a worker.", |queue| queue.lost_races as f64),
    ("metronome_joins_total", "Lost races whose loser joined in.", |queue| queue.joins as f64),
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
    report.labelled_counters.iter().for_each(|counter| render_counter(&mut page, counter));
    page.family("handler_value", "The handlers' own gauges.");
    report.gauges.iter().for_each(|(name, value)| page.sample(&[("name", name)], value));
    render_ports(&mut page, &report.ports);
    for (name, help, read) in WORKER {
        page.family(name, help);
        for (index, worker) in report.workers.iter().enumerate() {
            page.sample(&[("worker", &index)], read(worker));
        }
    }
    if let Some(metronome) = &report.metronome {
        render_metronome(&mut page, metronome);
    }
    page.text
}

fn render_counter(page: &mut Page, counter: &CounterReport) {
    let mut labels: BTreeMap<String, &dyn Display> = [("name".into(), &counter.name as _)].into();
    for (label, value) in &counter.labels {
        // One bad label would make Prometheus refuse the whole page.
        let mut label = label.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        while !label.starts_with(|c: char| c.is_ascii_alphabetic()) || labels.contains_key(&label) {
            label.insert_str(0, "label_");
        }
        labels.insert(label, value);
    }
    let labels: Vec<_> = labels.iter().map(|(label, value)| (label.as_str(), *value)).collect();
    page.sample(&labels, counter.count);
}

fn render_metronome(page: &mut Page, metronome: &MetronomeReport) {
    page.family("metronome_info", "How workers sleep.")
        .sample(&[("sleeper", &metronome.sleeper)], 1);
    page.family("metronome_target_vacation_seconds", "The mean vacation that was asked for.")
        .sample(&[], metronome.target_vacation_seconds);
    page.family("metronome_parks_total", "Waits on idle ports.").sample(&[], metronome.parks);
    for (name, help, read) in METRONOME_QUEUE {
        page.family(name, help);
        for queue in &metronome.queues {
            page.sample(&[("port", &queue.port), ("queue", &queue.queue)], read(queue));
        }
    }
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
    page.family("queue_backlog_slots", "Slots of the receive queue that wait for a worker.");
    for (index, port) in ports.iter().enumerate() {
        for (queue, slots) in port.rx_queue_backlog.iter().enumerate() {
            page.sample(&[("port", &index), ("queue", &queue)], slots);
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
    fn any_label_becomes_a_valid_one() {
        let labels = ["name", "back end", "back-end", "4"].map(|label| (label, "x".to_owned()));
        let counter = CounterReport { name: "hits", labels: labels.into(), count: 7 };
        let page = render(&Report { labelled_counters: vec![counter], ..Report::default() });
        let labels = r#"back_end="x",label_4="x",label_back_end="x",label_name="x",name="hits""#;
        assert!(page.contains(&format!("\nixy_handler_count_total{{{labels}}} 7\n")), "{page}");
    }

    #[test]
    fn label_values_are_escaped() {
        let report = Report { dropped: [("a\"b\\c\nd", 3)].into(), ..Report::default() };
        let line = r#"ixy_dropped_packets_total{cause="a\"b\\c\nd"} 3"#;
        assert!(render(&report).lines().any(|other| other == line));
    }
}
