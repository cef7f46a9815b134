//! The flow-to-core table, and its ageing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::{Config, Flow, Slot};

#[derive(Debug)]
pub(super) struct Entry {
    /// In the receive direction.
    pub flow: Flow,
    pub last_seen: Duration,
    pub place: Place,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    /// Packets go straight to `core`. The last one went to `last`, which may be on an earlier core.
    Settled { core: u8, last: Slot },
    /// The index of the flow's transition.
    Moving(usize),
}

#[derive(Debug)]
pub(super) struct Table {
    config: Config,
    chains: Box<[Vec<Entry>]>,
    /// Each flow once, with a time at or before its `last_seen`. Packets do not touch this: a time
    /// is brought up to date only when it comes due.
    by_age: BinaryHeap<Reverse<(Duration, Flow)>>,
}

impl Table {
    pub fn new(config: &Config) -> Self {
        let chains = (0..config.buckets.max(1)).map(|_| Vec::new()).collect();
        Self { config: config.clone(), chains, by_age: BinaryHeap::new() }
    }

    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    pub fn get(&self, flow: &Flow) -> Option<&Entry> {
        self.chains[self.bucket(flow)].iter().find(|entry| entry.flow == *flow)
    }

    pub fn get_mut(&mut self, flow: &Flow) -> Option<&mut Entry> {
        self.chains[self.bucket(flow)].iter_mut().find(|entry| entry.flow == *flow)
    }

    /// Adds a flow that has no entry, if the table and its chain have room.
    pub fn insert(&mut self, entry: Entry) -> bool {
        let chain = &mut self.chains[self.bucket(&entry.flow)];
        let fits = self.by_age.len() < self.config.max_flows && chain.len() < self.config.max_chain;
        if fits {
            self.by_age.push(Reverse((entry.last_seen, entry.flow)));
            chain.push(entry);
        }
        fits
    }

    /// Removes the flows that have been silent for too long, and says how many. One in transition
    /// stays until its held packets are out.
    pub fn expire(&mut self, now: Duration) -> u64 {
        let before = self.len();
        let mut moving = Vec::new();
        while let Some(&Reverse((noted, flow))) = self.by_age.peek()
            && now.saturating_sub(noted) > self.idle_timeout(self.len() + moving.len())
        {
            self.by_age.pop();
            let chain = &mut self.chains[self.bucket(&flow)];
            let Some(index) = chain.iter().position(|entry| entry.flow == flow) else { continue };
            match chain[index] {
                Entry { last_seen, .. } if last_seen > noted => {
                    self.by_age.push(Reverse((last_seen, flow)));
                }
                Entry { place: Place::Moving(_), .. } => moving.push(Reverse((noted, flow))),
                Entry { .. } => _ = chain.swap_remove(index),
            }
        }
        self.by_age.extend(moving);
        (before - self.len()) as u64
    }

    fn idle_timeout(&self, flows: usize) -> Duration {
        let Config { idle_timeout, idle_timeout_when_full, max_flows, .. } = self.config;
        let past_half = (2 * flows).saturating_sub(max_flows);
        let per_flow = idle_timeout.saturating_sub(idle_timeout_when_full).as_nanos()
            / max_flows.max(1) as u128;
        idle_timeout - Duration::from_nanos_u128(per_flow * past_half as u128)
    }

    fn bucket(&self, flow: &Flow) -> usize {
        flow.bucket(self.config.seed, self.chains.len())
    }
}
