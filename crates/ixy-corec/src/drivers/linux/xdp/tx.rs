//! Sends through AF_XDP sockets. Queues share a socket if the interface has too few.
#![allow(unsafe_code)]

use std::sync::Arc;

use nix::errno::Errno;

use super::Xdp;
use super::socket::XdpSocket;
use crate::buffer::ETHERNET_HEADER;
use crate::drivers::linux::cause;
use crate::drivers::linux::sys::lock;
use crate::offload::{Segments, finish_checksums};
use crate::port::TxBackend;
use crate::{Batch, Result};

/// The books of one socket's transmit ring.
#[derive(Default)]
pub(super) struct Ledger {
    /// The next entry to write.
    position: u32,
    /// Frames that were taken and are counted neither as sent nor as dropped.
    pub unsettled: usize,
}

/// A socket's transmit and completion rings, while their lock is held.
pub(super) struct Transmitter<'a> {
    pub port: &'a Xdp,
    pub socket: &'a XdpSocket,
    pub ledger: &'a mut Ledger,
    /// The transmit queue that is credited.
    pub queue: usize,
}

/// Why a frame was not queued.
#[derive(Clone, Copy)]
enum Refusal {
    /// It stays with the caller.
    NoRoom,
    Drop(&'static str),
}

impl Transmitter<'_> {
    fn in_flight(&self) -> usize {
        self.ledger.position.wrapping_sub(self.socket.completion.consumed()) as usize
    }

    fn room(&self) -> usize {
        self.socket.tx.size as usize - self.in_flight()
    }

    fn post(&mut self, address: u32, len: usize) {
        self.socket.tx.set_address(self.ledger.position, address as usize);
        self.socket.tx.set_len(self.ledger.position, len);
        self.ledger.position = self.ledger.position.wrapping_add(1);
    }

    fn send(&mut self, batch: &mut Batch) -> usize {
        if self.room() < batch.len() {
            self.reclaim(batch);
        }
        let (mut taken, mut bytes) = (0, 0);
        while taken < batch.len() {
            let entry = batch.columns().get(taken);
            let outcome = self.queue_frame(batch, taken);
            match outcome {
                Ok(_) => {
                    (self.ledger.unsettled, bytes) =
                        (self.ledger.unsettled + 1, bytes + entry.length())
                }
                Err(Refusal::Drop(cause)) => self.port.state.drop_tx(cause, 1),
                Err(Refusal::NoRoom) => break,
            }
            // SAFETY: the batch owns the buffer, and forgets the row below.
            unsafe {
                match outcome {
                    Ok(Queued::Itself) => self.port.loans.lend(entry.buffer),
                    _ => batch.cache().give_one(entry.buffer),
                }
            }
            taken += 1;
        }
        batch.forget_rows(0, taken);
        self.port.state.tx[self.queue].add(0, bytes);
        self.socket.tx.set_produced(self.ledger.position);
        self.reclaim(batch);
        taken
    }

    fn queue_frame(&mut self, batch: &mut Batch, row: usize) -> Result<Queued, Refusal> {
        let entry = batch.columns().get(row);
        let mut frame = batch.get_mut(row).expect("the row is live");
        let segment_size = frame.segment_size();
        if frame.len() < ETHERNET_HEADER {
            return Err(Refusal::Drop(cause::TX_MALFORMED));
        }
        if frame.checksums_requested() && segment_size.is_none() {
            finish_checksums(&mut frame);
        }
        if segment_size.is_some() || !self.port.loans.is_lendable(entry.buffer) {
            return self.queue_copies(batch, row, segment_size);
        }
        self.admit(&frame, 1)?;
        self.post(entry.start, frame.len());
        Ok(Queued::Itself)
    }

    /// Checks `count` frames, of which `first` is the longest.
    fn admit(&self, first: &[u8], count: usize) -> Result<(), Refusal> {
        if !self.port.state.pool.store().within_mtu(first) || count > self.socket.tx.size as usize {
            return Err(Refusal::Drop(cause::TX_OVERSIZE));
        }
        if count > self.room() { Err(Refusal::NoRoom) } else { Ok(()) }
    }

    /// Queues the frame's segments, or without a size one copy of it: all or none.
    #[inline(never)]
    fn queue_copies(
        &mut self,
        batch: &mut Batch,
        row: usize,
        segment_size: Option<usize>,
    ) -> Result<Queued, Refusal> {
        let (entry, base) =
            (batch.columns().get(row), self.port.state.pool.store().base().as_ptr());
        // SAFETY: the batch owns the row, and only its cache is used while the slice lives.
        let frame =
            unsafe { std::slice::from_raw_parts(base.add(entry.start as usize), entry.length()) };
        let cut = |size| Segments::new(frame, size).ok_or(Refusal::Drop(cause::TX_MALFORMED));
        let segments = segment_size.map(cut).transpose()?;
        let count = segments.map_or(1, |segments| segments.count());
        let len = |index| segments.map_or(frame.len(), |segments| segments.frame_len(index));
        self.admit(&frame[..len(0)], count)?;

        let loans = &self.port.loans;
        let buffers: Vec<_> = (0..count).map_while(|_| loans.lend_free(batch.cache())).collect();
        if buffers.len() < count {
            buffers.iter().for_each(|&buffer| self.free(buffer as usize, batch));
            return Err(Refusal::NoRoom);
        }
        for (index, buffer) in buffers.into_iter().enumerate() {
            // SAFETY: the buffer is not posted yet, and holds any frame within the MTU.
            let out =
                unsafe { std::slice::from_raw_parts_mut(base.add(buffer as usize), len(index)) };
            match segments {
                Some(segments) => _ = segments.write(index, out),
                None => out.copy_from_slice(frame),
            }
            self.post(buffer, len(index));
        }
        Ok(Queued::Copies)
    }

    fn free(&self, address: usize, batch: &mut Batch) {
        if let Some(buffer) = self.port.loans.recall(address) {
            // SAFETY: its loan has ended, so it is ours.
            unsafe { batch.cache().give_one(buffer) };
        }
    }

    /// Has the kernel work through the ring. When it copies, it takes a few frames for each call.
    fn wake(&mut self) {
        let tx = &self.socket.tx;
        while tx.consumed() != self.ledger.position && tx.needs_wakeup() {
            let before = tx.consumed();
            let result = self.socket.wake_transmitter();
            if tx.consumed() == before {
                return;
            }
            // The frame is completed like one that has left.
            if result == Err(Errno::EBUSY) && self.ledger.unsettled > 0 {
                self.ledger.unsettled -= 1;
                self.port.state.drop_tx(cause::TX_KERNEL, 1);
            }
        }
    }

    /// Returns how many entries are still in flight.
    pub fn reclaim(&mut self, batch: &mut Batch) -> usize {
        self.wake();
        let completion = &self.socket.completion;
        let (start, end) = (completion.consumed(), completion.produced());
        if start != end {
            let positions = (0..end.wrapping_sub(start)).map(|offset| start.wrapping_add(offset));
            positions.for_each(|position| self.free(completion.address(position), batch));
            completion.set_consumed(end);
            let sent = self.ledger.unsettled.saturating_sub(self.in_flight());
            self.ledger.unsettled -= sent;
            self.port.state.tx[self.queue].add(sent, 0);
        }
        self.in_flight()
    }
}

#[derive(Clone, Copy)]
enum Queued {
    Itself,
    Copies,
}

pub(super) struct XdpTx {
    pub port: Arc<Xdp>,
    pub queue: usize,
}

impl Xdp {
    pub(super) fn transmit<T>(&self, queue: usize, work: impl FnOnce(&mut Transmitter) -> T) -> T {
        let index = queue % self.ledgers.len();
        let (socket, ledger) = (&self.sockets[index], &mut *lock(&self.ledgers[index]));
        work(&mut Transmitter { port: self, socket, ledger, queue })
    }
}

impl TxBackend for XdpTx {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        let state = &self.port.state;
        self.port.transmit(self.queue, |transmitter| {
            // Asked under the lock, so that nothing is queued after a stop has settled the books.
            if state.can_send()? {
                return Ok(transmitter.send(batch));
            }
            let taken = batch.len();
            state.drop_tx(cause::TX_LINK_DOWN, taken as u64);
            batch.clear();
            Ok(taken)
        })
    }

    fn reclaim(&mut self, batch: &mut Batch) -> Result<usize> {
        self.port.state.health.check()?;
        Ok(self.port.transmit(self.queue, |transmitter| transmitter.reclaim(batch)))
    }
}
