//! A worker's way out: its transmit queues, or its share in the ordered ones.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::books::cause;
use super::ledger::Ledger;
use super::shared::Shared;
use crate::transmit::{Parcel, PatientTx, Resequencer, Turn};
use crate::{Batch, Claim, Result, invalid, lock};

/// The counter of frames that a stalled worker has sent out of order.
const SENT_LATE: &str = "sent_late";

/// What the workers of an ordered run share. A NIC keeps no order between transmit queues, so each
/// port has only one.
pub(super) struct Order {
    /// One for each receive queue.
    pub sequences: Vec<Resequencer<Shipment>>,
    /// One for each port.
    pub queues: Vec<Mutex<PatientTx>>,
}

/// The frames that one claim has led to, with the port of each batch.
#[derive(Default)]
pub(super) struct Shipment {
    batches: Vec<(usize, Batch)>,
    used: usize,
}

impl Shipment {
    fn add(&mut self, port: usize, batch: &mut Batch) -> Result<()> {
        let mut used = self.batches[..self.used].iter_mut();
        if let Some((_, last)) = used.rfind(|(other, _)| *other == port) {
            last.append(batch)?;
        }
        if !batch.is_empty() {
            if self.used == self.batches.len() {
                self.batches.push((port, batch.pool().batch(batch.burst())));
            }
            let next = &mut self.batches[self.used];
            next.1.append(batch)?;
            next.0 = port;
            self.used += 1;
        }
        Ok(())
    }
}

impl Parcel for Shipment {
    fn detach(&mut self, spare: Option<Self>) -> Self {
        self.retire();
        std::mem::replace(self, spare.unwrap_or_default())
    }

    fn retire(&mut self) {
        self.batches.iter_mut().for_each(|(_, batch)| batch.release_cache());
    }
}

fn ship(ledger: &mut Ledger, order: &Order, shipment: &mut Shipment, turn: Turn) {
    for (port, batch) in &mut shipment.batches[..std::mem::take(&mut shipment.used)] {
        if turn == Turn::Late {
            ledger.counters.add(SENT_LATE, batch.len() as u64);
        }
        ledger.transmit(&mut lock(&order.queues[*port]), *port, batch);
    }
}

pub(super) struct Output {
    pub ledger: Ledger,
    /// One for each port, or none in an ordered run and during a capture.
    queues: Vec<PatientTx>,
    /// The queues during a capture. Frames then miss the fast path, which so needs no test for one.
    captured_queues: Vec<PatientTx>,
    order: Option<Arc<Order>>,
    /// In an ordered run, the claim in hand and its queue's index.
    claim: Option<(usize, Claim)>,
    shipment: Shipment,
}

impl Output {
    pub fn new(
        shared: &Arc<Shared>,
        worker: usize,
        queues: Vec<PatientTx>,
        order: Option<Arc<Order>>,
    ) -> Self {
        let ledger = Ledger::new(shared, worker);
        Self {
            ledger,
            queues,
            captured_queues: Vec::new(),
            order,
            claim: None,
            shipment: Shipment::default(),
        }
    }

    /// Whether batches need neither ordering nor copying.
    pub fn is_plain(&self) -> bool {
        self.order.is_none() && !self.ledger.camera.is_on()
    }

    /// Notices captures that have started or ended. Returns whether there were any.
    pub fn follow_captures(&mut self) -> bool {
        let Ledger { camera, shared, .. } = &mut self.ledger;
        let has_changed = camera.follow(&shared.captures);
        if has_changed && camera.is_on() {
            self.captured_queues.append(&mut self.queues);
        } else if has_changed {
            self.queues.append(&mut self.captured_queues);
        }
        has_changed
    }

    #[inline]
    pub fn send(&mut self, port: usize, batch: &mut Batch) {
        self.ledger.count_created(batch);
        if let Some(queue) = self.queues.get_mut(port)
            && let Some(sent) = self.ledger.note(queue.try_send(batch))
        {
            self.ledger.books.sent.add(sent as u64);
        }
        if !batch.is_empty() {
            std::hint::cold_path();
            self.send_rest(port, batch);
        }
    }

    #[inline(never)]
    fn send_rest(&mut self, port: usize, batch: &mut Batch) {
        let ledger = &mut self.ledger;
        match &self.order {
            _ if port >= ledger.shared.ports.len() => {
                ledger.discard(batch, cause::TX_FAILED);
                self.refuse_port(port);
            }
            None if ledger.camera.is_on() => {
                ledger.transmit(&mut self.captured_queues[port], port, batch)
            }
            None => ledger.transmit(&mut self.queues[port], port, batch),
            Some(_) if self.claim.is_some() && *batch.pool() == ledger.shared.pool => {
                ledger.note(self.shipment.add(port, batch));
            }
            Some(order) => ledger.transmit(&mut lock(&order.queues[port]), port, batch),
        }
    }

    #[cold]
    pub fn refuse_port(&self, port: usize) {
        let shared = &self.ledger.shared;
        let cause = format!("it sent to port {port}, but the last is {}", shared.ports.len() - 1);
        shared.fail(invalid("handler", cause).with_remedy("give the program more ports"));
    }

    /// In an ordered run, holds back what is sent from now on.
    pub fn open_claim(&mut self, queue: usize, claim: Option<Claim>) {
        self.claim = claim.map(|claim| (queue, claim));
    }

    /// Sends what was held back, when its turn comes.
    pub fn close_claim(&mut self) {
        let (Some(order), Some((queue, claim))) = (&self.order, self.claim.take()) else { return };
        let ids = (claim.start(), claim.end());
        let emit = |shipment: &mut Shipment, turn| ship(&mut self.ledger, order, shipment, turn);
        order.sequences[queue].submit(ids, &mut self.shipment, emit);
    }

    /// Sends what has waited too long for its turn. Returns whether anything still waits.
    pub fn expire(&mut self) -> bool {
        let Some(order) = &self.order else { return false };
        let mut waits = false;
        for sequence in &order.sequences {
            waits |=
                sequence.expire(|shipment, turn| ship(&mut self.ledger, order, shipment, turn));
        }
        waits
    }

    /// Frees what has left, into the cache of `batch`. Returns whether frames are still on their way.
    pub fn reclaim(&mut self, batch: &mut Batch) -> bool {
        let mut on_their_way = self.expire();
        self.shipment.retire();
        self.for_each_queue(|ledger, _, queue| {
            on_their_way |= ledger.note(queue.reclaim(batch)).is_some_and(|slots| slots > 0);
        });
        on_their_way
    }

    /// Waits for the last frames to leave, which a stalled worker may delay by the timeout.
    pub fn flush(&mut self, batch: &mut Batch) {
        while self.expire() {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.for_each_queue(|ledger, port, queue| {
            ledger.note(queue.flush(batch, || ledger.shared.give_turn(port)));
        });
    }

    fn for_each_queue(&mut self, mut visit: impl FnMut(&Ledger, usize, &mut PatientTx)) {
        for (port, queue) in self.queues.iter_mut().chain(&mut self.captured_queues).enumerate() {
            visit(&self.ledger, port, queue);
        }
        for (port, queue) in self.order.iter().flat_map(|order| &order.queues).enumerate() {
            visit(&self.ledger, port, &mut lock(queue));
        }
    }
}
