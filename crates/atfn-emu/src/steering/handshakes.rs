//! Handshakes under way. Their table has a fixed size, and is all that a SYN flood can reach.

use super::packet::Role;
use super::{Config, Flow, Slot};

/// Handshakes in a bucket, of which a new one overwrites the oldest.
const WAYS: usize = 8;

#[derive(Debug, Clone, Copy)]
struct Handshake {
    /// In the receive direction.
    flow: Flow,
    opened_from_outside: bool,
    /// The opener's sequence number after its SYN, and the other side's once it has answered.
    opener_next: u32,
    answerer_next: Option<u32>,
    last_received: Option<Slot>,
}

#[derive(Debug)]
pub(super) struct Handshakes {
    seed: u64,
    /// Each is sorted from newest to oldest, with its free places last.
    buckets: Box<[[Option<Handshake>; WAYS]]>,
}

impl Handshakes {
    pub fn new(config: &Config) -> Self {
        let buckets = config.max_handshakes.div_ceil(WAYS).max(1);
        Self { seed: config.seed, buckets: vec![[None; WAYS]; buckets].into() }
    }

    /// Notes a packet of a flow without an entry: one received into a slot, or else one sent.
    /// If it completes a handshake, returns the slot of the flow's last received packet.
    pub fn observe(&mut self, flow: Flow, role: Role, received: Option<Slot>) -> Option<Slot> {
        let bucket = &mut self.buckets[flow.bucket(self.seed, self.buckets.len())];
        let found = bucket.iter().position(|way| way.is_some_and(|known| known.flow == flow));
        let opening = match role {
            Role::Syn { sequence } => Some(sequence.wrapping_add(1)),
            _ if flow.is_udp && found.is_none() => Some(0),
            _ => None,
        };
        if let Some(opener_next) = opening {
            let former = found.and_then(|way| bucket[way]);
            // A repeated SYN leaves the answer to the first one standing.
            let repeated = former.filter(|former| former.opener_next == opener_next);
            bucket[..=found.unwrap_or(WAYS - 1)].rotate_right(1);
            bucket[0] = Some(Handshake {
                flow,
                opened_from_outside: received.is_some(),
                opener_next,
                answerer_next: repeated.and_then(|former| former.answerer_next),
                last_received: received.or(former.and_then(|former| former.last_received)),
            });
            return None;
        }

        let way = found?;
        let handshake = bucket[way].as_mut()?;
        handshake.last_received = received.or(handshake.last_received);
        if !handshake.is_completed_by(role, received.is_some()) {
            return None;
        }
        bucket[way..].rotate_left(1);
        bucket[WAYS - 1].take()?.last_received
    }
}

impl Handshake {
    fn is_completed_by(&mut self, role: Role, from_outside: bool) -> bool {
        let from_opener = from_outside == self.opened_from_outside;
        match role {
            _ if self.flow.is_udp => !from_opener,
            Role::SynAck { sequence, acknowledged } => {
                if !from_opener && acknowledged == self.opener_next {
                    self.answerer_next = Some(sequence.wrapping_add(1));
                }
                false
            }
            Role::Data { acknowledged } => from_opener && Some(acknowledged) == self.answerer_next,
            Role::Syn { .. } | Role::Other => false,
        }
    }
}
