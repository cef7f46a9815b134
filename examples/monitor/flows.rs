//! From frames to the totals of their flows.

use std::time::Duration;

use ixy_nf::FlowTable;
use ixy_nf::packet::{Error, Packet};
use ixy_nf::scr::packet::Flow;

/// So many packets wait to be added, so that the table can fetch their flows together.
const BATCH: usize = 32;
/// No flow expires, so the table's clock stands still.
const NOW: u64 = 0;

/// One flow's totals. Times are nanoseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Totals {
    pub packets: u64,
    /// As the IP headers state them, so that padding, tags and a snap length change nothing.
    pub bytes: u64,
    pub first: u64,
    pub last: u64,
}

/// Frames that are in no flow, or are suspect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Oddities {
    pub not_ip: u64,
    /// Their headers are broken or cut off, up to and including the ports.
    pub malformed: u64,
    /// Shorter than their IP header says. They also count in their flow.
    pub truncated: u64,
    /// Of flows that found the table full.
    pub untracked: u64,
    /// Records of a capture whose link type is not understood.
    pub skipped: u64,
}

#[derive(Debug, Clone)]
pub struct Census {
    flows: FlowTable<Flow, Totals>,
    waiting: Vec<(Flow, Totals)>,
    capacity: usize,
    pub oddities: Oddities,
}

impl Census {
    pub fn new(capacity: usize) -> Self {
        let flows = FlowTable::new(capacity, Duration::MAX);
        Self { flows, waiting: Vec::with_capacity(BATCH), capacity, oddities: Oddities::default() }
    }

    /// Counts a frame, which had `original_len` bytes before any snap length cut it. It shows in its
    /// flow after the next [`settle`](Self::settle).
    pub fn count(&mut self, frame: &[u8], original_len: usize, time: Duration) {
        let packet = match Packet::parse_lax(frame) {
            Ok(packet) => packet,
            Err(Error::NotIp) => return self.oddities.not_ip += 1,
            Err(_) => return self.oddities.malformed += 1,
        };
        let Some(flow) = Flow::of(&packet) else { return self.oddities.malformed += 1 };
        let (mut bytes, cut) = (packet.ip_len(), original_len.saturating_sub(frame.len()));
        // Segmentation offload leaves the length field zero, and then only the frame's length tells.
        let is_offloaded = || Packet::parse(frame).map(|strict| strict.ip_len()) != Ok(bytes);
        if cut > 0 && packet.is_whole() && is_offloaded() {
            bytes += cut;
        }
        self.oddities.truncated += u64::from(bytes > packet.ip_bytes().len());
        let time = time.as_nanos().try_into().unwrap_or(u64::MAX);
        self.add(flow, Totals { packets: 1, bytes: bytes as u64, first: time, last: time });
    }

    pub fn merge(&mut self, other: &Self) {
        other.flows().for_each(|(&flow, &totals)| self.add(flow, totals));
        self.settle();
        let Oddities { not_ip, malformed, truncated, untracked, skipped } = other.oddities;
        self.oddities.not_ip += not_ip;
        self.oddities.malformed += malformed;
        self.oddities.truncated += truncated;
        self.oddities.untracked += untracked;
        self.oddities.skipped += skipped;
    }

    /// Adds what is waiting to the table.
    pub fn settle(&mut self) {
        self.flows.prefetch(self.waiting.iter().map(|(flow, _)| flow));
        for (flow, more) in self.waiting.drain(..) {
            if let Some(totals) = self.flows.touch(&flow, NOW) {
                totals.packets += more.packets;
                totals.bytes += more.bytes;
                totals.first = totals.first.min(more.first);
                totals.last = totals.last.max(more.last);
            } else if self.flows.len() < self.capacity {
                self.flows.entry(flow, NOW, || more);
            } else {
                self.oddities.untracked += more.packets;
            }
        }
    }

    pub fn flows(&self) -> impl Iterator<Item = (&Flow, &Totals)> {
        self.flows.iter()
    }

    pub fn flow_count(&self) -> usize {
        self.flows.len()
    }

    pub fn has(&self, flow: &Flow) -> bool {
        self.flows.peek(flow, NOW).is_some()
    }

    /// The flows with the most bytes first.
    pub fn busiest(&self, count: usize) -> Vec<(&Flow, &Totals)> {
        let rank = |&(flow, totals): &(&Flow, &Totals)| {
            let ends = (flow.source.ip(), flow.source_port, flow.destination.ip());
            (u64::MAX - totals.bytes, ends, flow.destination_port, flow.protocol)
        };
        let mut flows: Vec<_> = self.flows().collect();
        if count < flows.len() {
            flows.select_nth_unstable_by_key(count, rank);
            flows.truncate(count);
        }
        flows.sort_by_cached_key(rank);
        flows
    }

    fn add(&mut self, flow: Flow, more: Totals) {
        self.waiting.push((flow, more));
        if self.waiting.len() == BATCH {
            self.settle();
        }
    }
}
