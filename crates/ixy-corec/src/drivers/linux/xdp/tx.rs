//! Sends through AF_XDP sockets. Queues share a socket if the interface has too few.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ixy_packet::Segments;
use nix::errno::Errno;

use super::shared::Shared;
use super::socket::XdpSocket;
use crate::buffer::ETHERNET_HEADER;
use crate::drivers::linux::cause;
use crate::drivers::linux::sys::lock;
use crate::port::TxBackend;
use crate::{Batch, Result};

/// How long a stop waits for queued frames to leave.
const FLUSH_DEADLINE: Duration = Duration::from_millis(100);

/// The state of one socket's transmit ring.
#[derive(Default)]
struct Ledger {
    /// The next entry to write.
    position: u32,
    /// Frames that were taken and are counted neither as sent nor as dropped.
    unsettled: usize,
    /// Those of them that the kernel has dropped. It completes them like frames that have left.
    refused: usize,
}

/// A socket's transmit and completion rings, while their lock is held.
struct Transmitter<'a> {
    port: &'a Shared,
    socket: &'a XdpSocket,
    ledger: &'a mut Ledger,
    /// The transmit queue that is credited.
    queue: usize,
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

    fn descriptors(&self, start: u32, len: usize) -> usize {
        self.port.loans.pieces(start as usize..start as usize + len).count()
    }

    /// Queues the frame of `len` bytes at the offset `start`, for which there is room.
    ///
    /// # Safety
    ///
    /// It lies in `buffer`, an ordinary one of the pool, which the caller owns and gives up.
    unsafe fn post(&mut self, buffer: u32, start: u32, len: usize) {
        let (first, end) = (self.ledger.position, start as usize + len);
        for piece in self.port.loans.pieces(start as usize..end) {
            self.socket.tx.set_address(self.ledger.position, piece.start);
            self.socket.tx.set_len(self.ledger.position, piece.len(), piece.end < end);
            self.ledger.position = self.ledger.position.wrapping_add(1);
        }
        let descriptors = self.ledger.position.wrapping_sub(first) as usize;
        // SAFETY: the caller's promise.
        unsafe { self.port.loans.lend(buffer, descriptors, len) };
        self.ledger.unsettled += 1;
    }

    fn send(&mut self, batch: &mut Batch) -> usize {
        if self.room() < batch.len() {
            self.reclaim(batch);
        }
        let mut taken = 0;
        while taken < batch.len() {
            let entry = batch.columns().get(taken);
            let outcome = self.queue_frame(batch, taken);
            match outcome {
                Ok(_) => {}
                Err(Refusal::Drop(cause)) => self.port.state.drop_tx(cause, 1),
                Err(Refusal::NoRoom) => break,
            }
            // SAFETY: the batch owns the buffer, and forgets the row below.
            unsafe {
                match outcome {
                    Ok(Queued::Itself) => self.post(entry.buffer, entry.start, entry.length()),
                    _ => batch.cache().give_one(entry.buffer),
                }
            }
            taken += 1;
        }
        batch.forget_rows(0, taken);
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
            self.port.state.fill_checksums(&mut frame);
        }
        let descriptors = self.descriptors(entry.start, frame.len());
        let is_out_of_reach = self.port.state.pool.store().is_large(entry.buffer)
            || (descriptors > 1 && !self.port.loans.needs_multi_buffer());
        if segment_size.is_some() || is_out_of_reach {
            return self.queue_copies(batch, row, segment_size);
        }
        self.admit(&frame, descriptors).map(|()| Queued::Itself)
    }

    /// Checks frames that take `count` descriptors, and of which `first` is the longest.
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
        // Every buffer has its frames at the same place in a page, if that matters.
        let headroom = self.port.state.pool.store().headroom() as u32;
        self.admit(&frame[..len(0)], count * self.descriptors(headroom, len(0)))?;

        let buffers: Vec<_> = (0..count).map_while(|_| batch.cache().take_one(0)).collect();
        if buffers.len() < count {
            // SAFETY: the cache has just handed them over.
            buffers.into_iter().for_each(|buffer| unsafe { batch.cache().give_one(buffer) });
            return Err(Refusal::NoRoom);
        }
        for (index, buffer) in buffers.into_iter().enumerate() {
            // SAFETY: the buffer is ours, and holds any frame within the MTU.
            let out =
                unsafe { std::slice::from_raw_parts_mut(base.add(buffer as usize), len(index)) };
            match segments {
                Some(segments) => _ = segments.write(index, out),
                None => out.copy_from_slice(frame),
            }
            // SAFETY: the buffer is an ordinary one, and is not used again.
            unsafe { self.post(buffer, buffer, len(index)) };
        }
        self.port.state.add_extra_segments(count - 1);
        Ok(Queued::Copies)
    }

    /// Has the kernel work through the ring, and returns how many entries are still in flight.
    fn reclaim(&mut self, batch: &mut Batch) -> usize {
        let (tx, completion) = (&self.socket.tx, &self.socket.completion);
        // When the kernel copies, it takes a few frames for each call and stops at one that it
        // drops. Older versions then leave the transmit ring's consumer index as it was.
        let progress = || (tx.consumed(), completion.produced());
        while tx.consumed() != self.ledger.position && tx.needs_wakeup() {
            let before = progress();
            let result = self.socket.wake_transmitter();
            if progress() == before {
                break;
            }
            if result == Err(Errno::EBUSY) {
                self.ledger.refused += 1;
                self.settle(batch);
            }
        }
        self.settle(batch);
        self.in_flight()
    }

    /// Frees and counts the completed frames. One that the kernel has just dropped is the last.
    fn settle(&mut self, batch: &mut Batch) {
        let (Shared { state, loans, .. }, completion) = (self.port, &self.socket.completion);
        let (start, end) = (completion.consumed(), completion.produced());
        if start == end {
            return;
        }
        let (mut frames, mut bytes, mut last_len) = (0, 0, 0);
        for position in (0..end.wrapping_sub(start)).map(|offset| start.wrapping_add(offset)) {
            let Some(buffer) = loans.recall(completion.address(position)) else { continue };
            // A stop has counted the frames that were in flight then.
            if frames < self.ledger.unsettled {
                last_len = loans.sent_len(buffer);
                (frames, bytes) = (frames + 1, bytes + last_len);
            }
            // SAFETY: its loan has ended, so it is ours.
            unsafe { batch.cache().give_one(buffer) };
        }
        completion.set_consumed(end);
        let dropped = self.ledger.refused.min(frames);
        self.ledger.unsettled -= frames;
        if dropped > 0 {
            self.ledger.refused -= dropped;
            bytes -= last_len;
            state.drop_tx(cause::TX_KERNEL, dropped as u64);
        }
        state.tx[self.queue].add(frames - dropped, bytes);
    }
}

#[derive(Clone, Copy)]
enum Queued {
    /// There is room for it, and the caller is to post it.
    Itself,
    Copies,
}

/// The sockets that send, which are the first of the bound ones.
pub(super) struct Senders {
    port: Arc<Shared>,
    ledgers: Box<[Mutex<Ledger>]>,
}

impl Senders {
    pub fn new(port: &Arc<Shared>, sockets: usize) -> Arc<Self> {
        Arc::new(Self {
            port: port.clone(),
            ledgers: (0..sockets).map(|_| Mutex::default()).collect(),
        })
    }

    pub fn queue(self: &Arc<Self>, queue: usize) -> Box<dyn TxBackend> {
        Box::new(XdpTx { senders: self.clone(), queue })
    }

    fn transmit<T>(&self, queue: usize, work: impl FnOnce(&mut Transmitter) -> T) -> T {
        let (port, index) = (&*self.port, queue % self.ledgers.len());
        let (socket, ledger) = (&port.queues.get(index).rings, &mut *lock(&self.ledgers[index]));
        work(&mut Transmitter { port, socket, ledger, queue })
    }

    /// Lets queued frames leave, and counts those that do not.
    pub fn flush(&self) {
        let state = &self.port.state;
        let (mut batch, deadline) = (state.pool.batch(1), Instant::now() + FLUSH_DEADLINE);
        for queue in 0..self.ledgers.len() {
            self.transmit(queue, |transmitter| {
                while transmitter.reclaim(&mut batch) > 0 && Instant::now() < deadline {
                    thread::sleep(Duration::from_micros(100));
                }
                transmitter.ledger.refused = 0;
                let left = std::mem::take(&mut transmitter.ledger.unsettled);
                state.drop_tx(cause::TX_STOPPED, left as u64);
            });
        }
    }
}

struct XdpTx {
    senders: Arc<Senders>,
    queue: usize,
}

impl TxBackend for XdpTx {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        let state = &self.senders.port.state;
        self.senders.transmit(self.queue, |transmitter| {
            // Asked under the lock, so that nothing is queued after a stop has counted what is left.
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
        self.senders.port.state.health.check()?;
        Ok(self.senders.transmit(self.queue, |transmitter| transmitter.reclaim(batch)))
    }
}
