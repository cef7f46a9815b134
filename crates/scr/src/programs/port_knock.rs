//! A firewall that opens to a secret sequence of ports.

use std::time::Duration;

use super::{Action, DEFAULT_CAPACITY};
use crate::packet::{Address, Headers, TCP};
use crate::{FlowTable, Program, Stamp};

/// Settings of [`PortKnock`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortKnockConfig {
    /// The TCP ports to knock on, in order. With none, nobody gets in. Default 100, 101, 102.
    pub ports: Vec<u16>,
    /// The longest pause between two knocks. Default 60 s.
    pub knock_timeout: Duration,
    /// How long a silent source stays admitted. Default 1 h.
    pub idle_timeout: Duration,
    /// The most sources admitted, and also the most that are halfway. Default 65,536.
    pub capacity: usize,
}

impl Default for PortKnockConfig {
    fn default() -> Self {
        Self {
            ports: vec![100, 101, 102],
            knock_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(3600),
            capacity: DEFAULT_CAPACITY,
        }
    }
}

/// A port-knocking firewall: passes a source's TCP packets from the one that completes the knock
/// onwards. Before that, any port but the next of the sequence sends the source back to the start.
///
/// Only TCP has events. The control event shuts a source out again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PortKnock {
    ports: Vec<u16>,
    /// Apart from `admitted`, so that a flood of first knocks shuts nobody out.
    knocking: FlowTable<Address, usize>,
    admitted: FlowTable<Address, ()>,
}

impl PortKnock {
    /// A firewall that is closed to everybody.
    pub fn new(config: &PortKnockConfig) -> Self {
        Self {
            ports: config.ports.clone(),
            knocking: FlowTable::new(config.capacity, config.knock_timeout),
            admitted: FlowTable::new(config.capacity, config.idle_timeout),
        }
    }

    /// The sources that have completed the knock.
    pub fn admitted(&self) -> impl Iterator<Item = Address> {
        self.admitted.iter().map(|(&source, ())| source)
    }

    /// The number of sources remembered, admitted or halfway.
    pub fn tracked(&self) -> usize {
        self.knocking.iter().count() + self.admitted.iter().count()
    }

    fn knock(&mut self, source: Address, port: u16, now: u64) -> Action {
        let done = self.knocking.touch(&source, now).map_or(0, |done| *done);
        let right = self.ports.get(done) == Some(&port);
        let complete = right && done + 1 == self.ports.len();
        if right && !complete {
            *self.knocking.entry(source, now, || 0) = done + 1;
        } else if done > 0 {
            self.knocking.remove(&source);
        }
        if complete {
            self.admitted.entry(source, now, || ());
        }
        Action::pass_if(complete)
    }
}

impl Default for PortKnock {
    fn default() -> Self {
        Self::new(&PortKnockConfig::default())
    }
}

impl Program for PortKnock {
    /// The source, and the destination port unless the packet is a later fragment.
    type Event = (Address, Option<u16>);
    type Verdict = Action;
    type Control = Address;

    #[inline(always)]
    fn event(frame: &[u8], _port: usize) -> Option<Self::Event> {
        let Headers { flow, transport, .. } = Headers::parse(frame)?;
        (flow.protocol == TCP).then(|| (flow.source, transport.map(|_| flow.destination_port)))
    }

    #[inline]
    fn prefetch(&self, events: &[Self::Event]) {
        self.admitted.prefetch(events.iter().map(|(source, _)| source));
        self.knocking.prefetch(events.iter().map(|(source, _)| source));
    }

    #[inline(always)]
    fn apply(&mut self, &(source, port): &Self::Event, stamp: Stamp) -> Action {
        if self.admitted.touch(&source, stamp.time()).is_some() {
            return Action::Pass;
        }
        port.map_or(Action::Drop, |port| self.knock(source, port, stamp.time()))
    }

    fn tick(&mut self, stamp: Stamp) {
        self.knocking.expire(stamp.time());
        self.admitted.expire(stamp.time());
    }

    fn control(&mut self, banned: &Address, _stamp: Stamp) {
        self.knocking.remove(banned);
        self.admitted.remove(banned);
    }
}
