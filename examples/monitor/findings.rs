//! The flows at the end: as a summary, as JSON and as CSV.

use std::fmt;
use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use ixy_nf::scr::packet::{Flow, TCP, UDP};

use super::flows::{Census, Oddities, Totals};

/// Times are in seconds, and `first` and `last` since the Unix epoch.
#[derive(serde::Serialize)]
struct Row {
    protocol: u8,
    source: IpAddr,
    source_port: u16,
    destination: IpAddr,
    destination_port: u16,
    packets: u64,
    bytes: u64,
    first: f64,
    last: f64,
    duration: f64,
}

#[derive(serde::Serialize)]
pub struct Findings {
    /// Pairs of endpoints with ports, whichever way their packets went.
    tcp_conversations: usize,
    udp_conversations: usize,
    #[serde(flatten)]
    oddities: Oddities,
    /// The most bytes first.
    flows: Vec<Row>,
    #[serde(skip)]
    top: Vec<(Flow, Totals)>,
}

fn seconds(nanoseconds: u64) -> f64 {
    Duration::from_nanos(nanoseconds).as_secs_f64()
}

impl Findings {
    pub fn new(mut census: Census, top: usize) -> Self {
        census.settle();
        let conversations = |protocol| {
            let has_ports = |flow: &&Flow| (flow.source_port, flow.destination_port) != (0, 0);
            let stands_for_both = |flow: &&Flow| {
                (flow.source.ip(), flow.source_port)
                    <= (flow.destination.ip(), flow.destination_port)
                    || !census.has(&flow.reversed())
            };
            let flows =
                census.flows().map(|(flow, _)| flow).filter(|flow| flow.protocol == protocol);
            flows.filter(has_ports).filter(stands_for_both).count()
        };
        let flows = census.busiest(usize::MAX);
        let rows = flows.iter().map(|(flow, totals)| Row {
            protocol: flow.protocol,
            source: flow.source.ip(),
            source_port: flow.source_port,
            destination: flow.destination.ip(),
            destination_port: flow.destination_port,
            packets: totals.packets,
            bytes: totals.bytes,
            first: seconds(totals.first),
            last: seconds(totals.last),
            duration: seconds(totals.last - totals.first),
        });
        Self {
            tcp_conversations: conversations(TCP),
            udp_conversations: conversations(UDP),
            oddities: census.oddities,
            flows: rows.collect(),
            top: flows.iter().take(top).map(|&(&flow, &totals)| (flow, totals)).collect(),
        }
    }

    pub fn write_csv(&self, mut file: impl Write) -> io::Result<()> {
        write!(file, "protocol,source,source_port,destination,destination_port,")?;
        writeln!(file, "packets,bytes,first,last,duration")?;
        for row in &self.flows {
            let Row { protocol, source, source_port, destination, destination_port, .. } = row;
            let Row { packets, bytes, first, last, duration, .. } = row;
            write!(file, "{protocol},{source},{source_port},{destination},{destination_port},")?;
            writeln!(file, "{packets},{bytes},{first:.6},{last:.6},{duration:.6}")?;
        }
        file.flush()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flows, tcp, udp) = (self.flows.len(), self.tcp_conversations, self.udp_conversations);
        writeln!(f, "flows: {flows}; conversations: {tcp} TCP, {udp} UDP")?;
        if !self.top.is_empty() {
            writeln!(f, "{:>12} {:>14} {:>10}", "packets", "bytes", "seconds")?;
        }
        for (flow, Totals { packets, bytes, first, last }) in &self.top {
            writeln!(f, "{packets:12} {bytes:14} {:10.3}  {flow}", seconds(last - first))?;
        }
        let Oddities { not_ip, malformed, truncated, untracked, skipped } = self.oddities;
        let oddities = [
            (not_ip, "not IP"),
            (malformed, "malformed"),
            (truncated, "truncated"),
            (untracked, "untracked; raise --max-flows"),
            (skipped, "skipped, for their link type"),
        ];
        let mut oddities = oddities.into_iter().filter(|&(frames, _)| frames > 0);
        oddities.try_for_each(|(frames, what)| writeln!(f, "{frames:12} {what}"))
    }
}
