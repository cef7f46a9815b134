//! The packets that wait for the neighbours of one link.
//!
//! They are queued by a hash of their sender. When the room runs out, the longest queue gives way,
//! so a host that scans dead addresses pushes out its own packets and nobody else's.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

const QUEUES: usize = 64;
const ROOM: usize = 1 << 20;
/// What a packet counts for besides its bytes, which keeps their number to about 2,000.
const OVERHEAD: usize = 512;
/// A live neighbour answers within this time. Until then a packet does not give way to another of
/// a queue as long as its own, which limits how many questions a flood can cause.
const FAIR_CHANCE: Duration = Duration::from_millis(100);

/// A frame that waits for its Ethernet addresses.
#[derive(Debug)]
pub(super) struct Held {
    pub frame: Vec<u8>,
    pub next_hop: IpAddr,
    /// If its sender is to hear of a failure: the port that it came from, and its start as it came.
    pub origin: Option<(usize, Vec<u8>)>,
    pub since: Duration,
}

impl Held {
    fn cost(&self) -> usize {
        OVERHEAD + self.frame.len() + self.origin.as_ref().map_or(0, |(_, start)| start.len())
    }
}

#[derive(Debug, Default)]
struct Queue {
    packets: VecDeque<Held>,
    cost: usize,
}

#[derive(Debug)]
pub(super) struct Waiting {
    queues: [Queue; QUEUES],
    cost: usize,
}

impl Default for Waiting {
    fn default() -> Self {
        Self { queues: std::array::from_fn(|_| Queue::default()), cost: 0 }
    }
}

impl Waiting {
    /// Adds a packet, and gives those that make room for it to `evict`. False if none may.
    pub fn push(&mut self, held: Held, sender_hash: u64, mut evict: impl FnMut(Held)) -> bool {
        let own = sender_hash as usize % QUEUES;
        while self.cost + held.cost() > ROOM {
            let fair_share = 2 * (self.queues[own].cost + held.cost());
            let longest = self.queues.iter_mut().max_by_key(|queue| queue.cost);
            let longest = longest.expect("there are queues");
            let is_greedy = longest.cost > fair_share;
            let gives_way = |old: &mut Held| is_greedy || held.since >= old.since + FAIR_CHANCE;
            let Some(old) = longest.packets.pop_front_if(gives_way) else { return false };
            longest.cost -= old.cost();
            self.cost -= old.cost();
            evict(old);
        }
        self.cost += held.cost();
        self.queues[own].cost += held.cost();
        self.queues[own].packets.push_back(held);
        true
    }

    /// Takes out the packets whose next hop is `wanted`. Each sender's stay in order.
    pub fn take(&mut self, wanted: impl Fn(IpAddr) -> bool) -> Vec<Held> {
        let mut taken = Vec::new();
        for queue in &mut self.queues {
            if queue.packets.iter().any(|held| wanted(held.next_hop)) {
                let packets = std::mem::take(&mut queue.packets).into_iter();
                let (leaving, staying) = packets.partition(|held| wanted(held.next_hop));
                let freed: usize = VecDeque::iter(&leaving).map(Held::cost).sum();
                (queue.packets, queue.cost, self.cost) =
                    (staying, queue.cost - freed, self.cost - freed);
                taken.extend(leaving);
            }
        }
        taken
    }
}
