//! What the engine keeps as a stage of the software NIC, between its filters and its queues.

use std::time::Duration;

use super::{Config, Packet, Stats, Steering};
use crate::DropCause;
use crate::route::Route;

/// A held frame, with the hash that RSS gave it.
type Held = (Box<[u8]>, Route);

pub(crate) struct Stage {
    config: Config,
    pub engine: Steering<Held>,
    pub queues: Queues,
}

/// The receive queues that run, from 0 up.
pub(crate) struct Queues(pub Vec<Ids>);

/// The stage numbers a queue's descriptors from 0; the driver's ids may start anywhere.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ids {
    pub filled: u64,
    /// How far the driver's are ahead, once a report has shown it.
    pub offset: Option<u64>,
}

impl Stage {
    pub fn new(config: &Config) -> Box<Self> {
        let (engine, queues) = (Steering::new(config), Queues(Vec::new()));
        Box::new(Self { config: config.clone(), engine, queues })
    }

    /// Forgets every flow, and loses what is held.
    pub fn reset(&mut self, nic: &mut crate::Stats) {
        (0..self.stats().held).for_each(|_| nic.count_drop(DropCause::ReceiverOff));
        *self = *Self::new(&self.config);
    }

    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.engine.next_deadline()
    }

    /// The transmit queue stands for the sender's core.
    pub fn transmitted(&mut self, now: Duration, frame: &[u8], queue: u16) {
        let core = usize::from(queue).checked_rem(self.queues.0.len());
        if let Some((packet, core)) = Packet::parse(frame).zip(core) {
            self.engine.transmitted(now, &packet, core as u8);
        }
    }
}
