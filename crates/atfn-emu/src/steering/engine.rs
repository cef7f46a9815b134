//! Routing, and the transition of a flow from one core to another.

use std::collections::VecDeque;
use std::time::Duration;

use super::handshakes::Handshakes;
use super::packet::Role;
use super::table::{Entry, Place, Table};
use super::{Config, Flow, Packet, Release, Slot};

/// Where an arriving packet belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Put it into this queue, and call [`Steering::delivered`] if it fits.
    Queue(u8),
    /// Its flow is moving: give it to [`Steering::hold`].
    Hold,
}

/// What became of a held packet that [`Steering::advance`] offered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// It is in the queue.
    Queued {
        /// Its id there.
        id: u64,
    },
    /// The caller has dropped it, and counted that.
    Dropped,
    /// The queue has no room. The packet stays held, ahead of the rest of its flow.
    Later,
}

/// The engine's state and totals.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Flows that have an entry now.
    pub flows: usize,
    /// Packets that are held now.
    pub held: usize,
    /// Handshakes that earned an entry.
    pub admitted: u64,
    /// Handshakes that found the table or their chain full.
    pub refused: u64,
    /// Entries removed for silence.
    pub expired: u64,
    /// Times that a flow's sender changed cores.
    pub moves: u64,
    /// Packets that were held and have been handed over.
    pub released: u64,
    /// The sum of the times for which they were held.
    pub hold_time: Duration,
}

#[derive(Debug)]
struct Transition<P> {
    flow: Flow,
    to: u8,
    /// The packet that those held must not overtake.
    last: Slot,
    deadline: Duration,
    /// Each with its arrival time.
    held: VecDeque<(Duration, P)>,
}

/// For each queue, the id before which all packets have been handled. Stays empty under a timer.
#[derive(Debug)]
struct Progress([Option<u64>; 256]);

impl Progress {
    fn lets_go<P>(&self, transition: &Transition<P>, now: Duration) -> bool {
        let Slot { queue, id } = transition.last;
        let drained = self.0[usize::from(queue)].is_some_and(|next| is_after(next, id));
        queue == transition.to || drained || now >= transition.deadline
    }
}

fn is_after(id: u64, other: u64) -> bool {
    id.wrapping_sub(other).cast_signed() > 0
}

/// The steering engine; the [module's page](super) shows how to drive it.
///
/// `P` is what you store for a held packet, such as its bytes. Times count from any fixed moment.
#[derive(Debug)]
pub struct Steering<P> {
    config: Config,
    table: Table,
    handshakes: Handshakes,
    transitions: Vec<Transition<P>>,
    progress: Box<Progress>,
    stats: Stats,
}

impl<P> Steering<P> {
    /// An engine that knows no flow.
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            table: Table::new(config),
            handshakes: Handshakes::new(config),
            transitions: Vec::new(),
            progress: Box::new(Progress([None; 256])),
            stats: Stats::default(),
        }
    }

    /// Where an arriving packet belongs, given the queue that RSS would choose.
    pub fn route(&self, packet: &Packet, rss_queue: u8) -> Route {
        match self.table.get(&packet.flow).map(|entry| entry.place) {
            None => Route::Queue(rss_queue),
            Some(Place::Settled { core, .. }) => Route::Queue(core),
            Some(Place::Moving(_)) => Route::Hold,
        }
    }

    /// Notes that an arriving packet has gone into the queue of its [`Route`], under `id`.
    pub fn delivered(&mut self, now: Duration, packet: &Packet, queue: u8, id: u64) {
        let slot = Slot { queue, id };
        let Some(entry) = self.table.get_mut(&packet.flow) else {
            self.observe_handshake(now, packet.flow, packet.role, Some(slot));
            return;
        };
        entry.last_seen = now;
        if let Place::Settled { last, .. } = &mut entry.place {
            *last = slot;
        }
    }

    /// Keeps an arriving packet whose route is [`Route::Hold`].
    ///
    /// # Errors
    ///
    /// Gives `payload` back if that is not its route, or [`Config::max_held`] packets are held.
    /// Drop and count it, or route it again later; to deliver it now would reorder the flow.
    pub fn hold(&mut self, now: Duration, packet: &Packet, payload: P) -> Result<(), P> {
        match self.table.get_mut(&packet.flow) {
            Some(Entry { place: Place::Moving(index), last_seen, .. })
                if self.stats.held < self.config.max_held =>
            {
                *last_seen = now;
                self.transitions[*index].held.push_back((now, payload));
                self.stats.held += 1;
                Ok(())
            }
            _ => Err(payload),
        }
    }

    /// Notes that `core` has sent a packet. If another core sent the flow's last one, it moves.
    pub fn transmitted(&mut self, now: Duration, packet: &Packet, core: u8) {
        let flow = packet.flow.reversed();
        let entry = match self.table.get_mut(&flow) {
            Some(entry) => entry,
            None => {
                if self.observe_handshake(now, flow, packet.role, None) {
                    self.transmitted(now, packet, core);
                }
                return;
            }
        };
        entry.last_seen = now;
        let deadline = now.saturating_add(self.config.release.longest_wait());
        match entry.place {
            Place::Settled { core: former, last } if former != core => {
                let transition =
                    Transition { flow, to: core, last, deadline, held: VecDeque::new() };
                if self.progress.lets_go(&transition, now) {
                    entry.place = Place::Settled { core, last };
                } else {
                    entry.place = Place::Moving(self.transitions.len());
                    self.transitions.push(transition);
                }
            }
            Place::Moving(index) if self.transitions[index].to != core => {
                let transition = &mut self.transitions[index];
                // The wait starts again only if the core that is now passed over has packets.
                if transition.last.queue == transition.to {
                    transition.deadline = deadline;
                }
                transition.to = core;
            }
            _ => return,
        }
        self.stats.moves += 1;
    }

    /// Notes that the queue's core has handled every packet whose id comes before `next_id`.
    ///
    /// Taking a packet from the ring is not handling it, so a ring's tail will not do. Reports that
    /// go backwards are ignored, and so are all under [`Release::Timer`].
    pub fn finished(&mut self, queue: u8, next_id: u64) {
        let known = &mut self.progress.0[usize::from(queue)];
        if matches!(self.config.release, Release::OnDrain { .. })
            && known.is_none_or(|known| is_after(next_id, known))
        {
            *known = Some(next_id);
        }
    }

    /// Offers `deliver` each held packet that may go on, in order and with its queue, and removes
    /// the entries of silent flows.
    pub fn advance(&mut self, now: Duration, mut deliver: impl FnMut(u8, &P) -> Delivery) {
        let mut index = 0;
        while let Some(transition) = self.transitions.get_mut(index) {
            if self.progress.lets_go(transition, now)
                && transition.release(now, &mut self.stats, &mut deliver)
            {
                self.settle(index, now);
            } else {
                index += 1;
            }
        }
        self.stats.expired += self.table.expire(now);
    }

    /// When the next transition ends if nothing else happens. It is in the past while packets wait
    /// only for [`advance`](Self::advance), or for room in their queue.
    pub fn next_deadline(&self) -> Option<Duration> {
        let due = |transition: &Transition<P>| {
            let free = self.progress.lets_go(transition, Duration::ZERO);
            if free { Duration::ZERO } else { transition.deadline }
        };
        self.transitions.iter().map(due).min()
    }

    /// The figures so far.
    pub fn stats(&self) -> Stats {
        Stats { flows: self.table.len(), ..self.stats }
    }

    /// Returns whether the flow has just earned an entry. It starts on the core that RSS chose,
    /// since that is where its packets are.
    fn observe_handshake(
        &mut self,
        now: Duration,
        flow: Flow,
        role: Role,
        received: Option<Slot>,
    ) -> bool {
        if flow.is_udp && !self.config.udp {
            return false;
        }
        let Some(last) = self.handshakes.observe(flow, role, received) else { return false };
        let place = Place::Settled { core: last.queue, last };
        let admitted = self.table.insert(Entry { flow, last_seen: now, place });
        *if admitted { &mut self.stats.admitted } else { &mut self.stats.refused } += 1;
        admitted
    }

    fn settle(&mut self, index: usize, now: Duration) {
        const KEPT: &str = "a moving flow keeps its entry";
        let Transition { flow, to, last, .. } = self.transitions.swap_remove(index);
        // Its packets have only now reached a queue, so its silence starts now.
        *self.table.get_mut(&flow).expect(KEPT) =
            Entry { flow, last_seen: now, place: Place::Settled { core: to, last } };
        if let Some(swapped) = self.transitions.get(index) {
            self.table.get_mut(&swapped.flow).expect(KEPT).place = Place::Moving(index);
        }
    }
}

impl<P> Transition<P> {
    /// Returns whether all held packets are out.
    fn release(
        &mut self,
        now: Duration,
        stats: &mut Stats,
        deliver: &mut impl FnMut(u8, &P) -> Delivery,
    ) -> bool {
        while let Some((arrival, payload)) = self.held.front() {
            match deliver(self.to, payload) {
                Delivery::Queued { id } => self.last = Slot { queue: self.to, id },
                Delivery::Dropped => {}
                Delivery::Later => return false,
            }
            stats.hold_time += now.saturating_sub(*arrival);
            stats.released += 1;
            stats.held -= 1;
            self.held.pop_front();
        }
        true
    }
}
