//! A worker's way out: its transmit queues, or its share in the ordered ones.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::books::{Books, Tally, cause};
use super::shared::Shared;
use crate::port::invalid;
use crate::transmit::{Parcel, PatientTx, Resequencer, Turn};
use crate::{Batch, Claim, Error, ErrorKind, Result, lock};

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

/// A worker's books, and the run that it reports failures to.
pub(super) struct Ledger {
    pub shared: Arc<Shared>,
    pub books: Arc<Books>,
    pub dropped: Tally,
    pub counters: Tally,
}

impl Ledger {
    pub fn discard(&mut self, batch: &mut Batch, cause: &'static str) {
        self.dropped.add(cause, batch.len() as u64);
        batch.clear();
    }

    /// Empties the batch, into the queue or into the books.
    fn transmit(&mut self, queue: &mut PatientTx, port: usize, batch: &mut Batch) {
        let frames = batch.len();
        let result = queue.send(batch, || self.shared.give_turn(port));
        self.books.sent.add((frames - batch.len()) as u64);
        if !batch.is_empty() {
            self.discard(
                batch,
                if result.is_ok() { cause::TX_RING_FULL } else { cause::TX_FAILED },
            );
        }
        self.note(result);
    }

    fn ship(&mut self, order: &Order, shipment: &mut Shipment, turn: Turn) {
        for (port, batch) in &mut shipment.batches[..std::mem::take(&mut shipment.used)] {
            if turn == Turn::Late {
                self.counters.add(SENT_LATE, batch.len() as u64);
            }
            self.transmit(&mut lock(&order.queues[*port]), *port, batch);
        }
    }

    /// A port's failure ends the run. One that its owner has stopped is merely out of use.
    #[inline]
    pub fn note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.note_error(error)).ok()
    }

    #[cold]
    fn note_error(&self, error: Error) {
        if error.kind() != ErrorKind::Stopped {
            self.shared.fail(error);
        }
    }
}

pub(super) struct Output {
    pub ledger: Ledger,
    /// One for each port, or none in an ordered run.
    queues: Vec<PatientTx>,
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
        let books = shared.seats[worker].books.clone();
        let (dropped, counters) = (Tally::new(&books.dropped), Tally::new(&books.counters));
        let ledger = Ledger { shared: shared.clone(), books, dropped, counters };
        Self { ledger, queues, order, claim: None, shipment: Shipment::default() }
    }

    #[inline]
    pub fn is_ordered(&self) -> bool {
        self.order.is_some()
    }

    #[inline]
    pub fn send(&mut self, port: usize, batch: &mut Batch) {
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
        let ship = |shipment: &mut Shipment, turn| self.ledger.ship(order, shipment, turn);
        order.sequences[queue].submit(ids, &mut self.shipment, ship);
    }

    /// Sends what has waited too long for its turn. Returns whether anything still waits.
    pub fn expire(&mut self) -> bool {
        let Some(order) = &self.order else { return false };
        let mut waits = false;
        for sequence in &order.sequences {
            waits |= sequence.expire(|shipment, turn| self.ledger.ship(order, shipment, turn));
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
        for (port, queue) in self.queues.iter_mut().enumerate() {
            visit(&self.ledger, port, queue);
        }
        for (port, queue) in self.order.iter().flat_map(|order| &order.queues).enumerate() {
            visit(&self.ledger, port, &mut lock(queue));
        }
    }
}
