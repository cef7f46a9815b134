//! Where a worker records what becomes of its frames.

use std::sync::Arc;

use super::books::{Books, Tally, cause};
use super::capture::{Camera, Direction, Sighting};
use super::measures::OwnMeasures;
use super::shared::Shared;
use crate::transmit::PatientTx;
use crate::{Batch, Result};

/// A worker's counters and captures, and the run that it reports failures to.
pub(super) struct Ledger {
    pub shared: Arc<Shared>,
    pub books: Arc<Books>,
    pub dropped: Tally,
    pub counters: Tally,
    pub measures: OwnMeasures,
    pub camera: Camera,
    /// During a capture, the port of the last batch, where a handler's drops are shown.
    arrival_port: usize,
}

impl Ledger {
    pub fn new(shared: &Arc<Shared>, worker: usize) -> Self {
        let books = shared.seats[worker].books.clone();
        Self {
            shared: shared.clone(),
            dropped: Tally::new(&books.dropped),
            counters: Tally::new(&books.counters),
            books,
            measures: OwnMeasures::default(),
            camera: Camera::default(),
            arrival_port: 0,
        }
    }

    pub fn capture_arrival(&mut self, port: usize, batch: &Batch) {
        self.arrival_port = port;
        self.camera.record_batch(Sighting { port, direction: Direction::In, cause: None }, batch);
    }

    /// Shows a frame to the captures. The caller counts it.
    #[inline]
    pub fn capture_drop(&self, frame: &[u8], cause: &'static str) {
        if self.camera.is_on() {
            self.camera.record(self.handler_drop(cause), &mut std::iter::once(frame));
        }
    }

    fn handler_drop(&self, cause: &'static str) -> Sighting {
        Sighting { port: self.arrival_port, direction: Direction::In, cause: Some(cause) }
    }

    /// Counts the new frames of a batch that the handler hands over.
    #[inline]
    pub fn count_created(&self, batch: &mut Batch) {
        if let created @ 1.. = batch.take_created() {
            self.books.created.add(created);
        }
    }

    pub fn discard(&mut self, batch: &mut Batch, cause: &'static str) {
        self.count_created(batch);
        self.camera.record_batch(self.handler_drop(cause), batch);
        self.dropped.add(cause, batch.len() as u64);
        batch.clear();
    }

    /// Empties the batch: what the queue does not take is counted as dropped.
    pub fn transmit(&mut self, queue: &mut PatientTx, port: usize, batch: &mut Batch) {
        let frames = batch.len();
        let departure = Sighting { port, direction: Direction::Out, cause: None };
        // Frames that the queue has taken can no longer be read.
        let copies = self
            .camera
            .wants(departure)
            .then(|| batch.iter().map(|frame| frame.to_vec()).collect::<Vec<_>>());
        let result = queue.send(batch, || self.shared.give_turn(port));
        let sent = frames - batch.len();
        self.books.sent.add(sent as u64);
        match copies {
            Some(copies) => {
                self.camera.record(departure, &mut copies[..sent].iter().map(Vec::as_slice))
            }
            None => self.camera.miss(departure, sent),
        }
        if !batch.is_empty() {
            let cause = if result.is_ok() { cause::TX_RING_FULL } else { cause::TX_FAILED };
            self.camera.record_batch(Sighting { cause: Some(cause), ..departure }, batch);
            self.dropped.add(cause, batch.len() as u64);
            batch.clear();
        }
        self.note(result);
    }

    /// Passes a queue's error on to the run.
    #[inline]
    pub fn note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.shared.note_port_error(error)).ok()
    }
}
