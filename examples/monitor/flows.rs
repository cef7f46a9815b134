//! From frames to the totals of their flows.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use etherparse::{EtherType, LaxSlicedPacket};
use ixy_nf::scr::packet::{Flow, Headers};

/// One flow's totals. Times are since the Unix epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Totals {
    pub packets: u64,
    /// As the IP headers state them, so that padding, tags and a snap length change nothing.
    pub bytes: u64,
    pub first: Duration,
    pub last: Duration,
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
}

#[derive(Debug, Clone)]
pub struct FlowTable {
    pub flows: HashMap<Flow, Totals>,
    pub oddities: Oddities,
    capacity: usize,
}

impl FlowTable {
    pub fn new(capacity: usize) -> Self {
        Self { flows: HashMap::new(), oddities: Oddities::default(), capacity }
    }

    pub fn count(&mut self, frame: &[u8], time: Duration) {
        if let Some(headers) = Headers::parse(frame) {
            self.oddities.truncated += u64::from(headers.end > frame.len());
            let bytes = (headers.end - headers.network) as u64;
            return self.add(headers.flow, Totals { packets: 1, bytes, first: time, last: time });
        }
        let packet = LaxSlicedPacket::from_ethernet(frame).ok();
        match packet.and_then(|packet| Some(packet.ether_payload()?.ether_type)) {
            None | Some(EtherType::IPV4 | EtherType::IPV6) => self.oddities.malformed += 1,
            Some(_) => self.oddities.not_ip += 1,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.flows.iter().for_each(|(&flow, &totals)| self.add(flow, totals));
        let Oddities { not_ip, malformed, truncated, untracked } = other.oddities;
        self.oddities.not_ip += not_ip;
        self.oddities.malformed += malformed;
        self.oddities.truncated += truncated;
        self.oddities.untracked += untracked;
    }

    /// The flows with the most bytes first.
    pub fn busiest(&self, count: usize) -> Vec<(&Flow, &Totals)> {
        let rank = |&(flow, totals): &(&Flow, &Totals)| {
            let ends = (flow.source.ip(), flow.source_port, flow.destination.ip());
            (u64::MAX - totals.bytes, ends, flow.destination_port, flow.protocol)
        };
        let mut flows: Vec<_> = self.flows.iter().collect();
        if count < flows.len() {
            flows.select_nth_unstable_by_key(count, rank);
            flows.truncate(count);
        }
        flows.sort_by_cached_key(rank);
        flows
    }

    fn add(&mut self, flow: Flow, more: Totals) {
        let has_room = self.flows.len() < self.capacity;
        match self.flows.entry(flow) {
            Entry::Occupied(entry) => {
                let totals = entry.into_mut();
                totals.packets += more.packets;
                totals.bytes += more.bytes;
                totals.first = totals.first.min(more.first);
                totals.last = totals.last.max(more.last);
            }
            Entry::Vacant(entry) if has_room => drop(entry.insert(more)),
            Entry::Vacant(_) => self.oddities.untracked += more.packets,
        }
    }
}
