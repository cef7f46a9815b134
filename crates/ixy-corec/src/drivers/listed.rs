//! A receive queue for any source of frames that the [`Lister`] can walk.
#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;

use crate::buffer::{Entry, Received};
use crate::port::{Bell, PortState, RxBackend, cause};
use crate::ring::{Cursor, HandBack, Ids, Lister, Listing, Purpose};
use crate::{Batch, Error, ErrorKind, PortConfig, Result};

/// How long a stop waits for claims in flight, and for frames that the source is holding back.
const STOP_DEADLINE: Duration = Duration::from_secs(2);

/// The rings behind one queue. Any number of threads call it at once, so it takes no lock.
///
/// The methods that get a [`Cursor`] run before the claim; see there for what they may do.
pub(super) trait Source: Send + Sync + 'static {
    /// Where to find one frame.
    type Item;
    /// Whether `take` needs an ordinary buffer from the batch's cache.
    const COPIES: bool;

    /// The length of its cursors.
    fn cursor_words(&self) -> usize;

    /// About how many frames lie behind the cursor, counting up to `limit`. Zero only if none does.
    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize;

    /// Whether frames are being held back that will be handed over shortly.
    fn is_filling(&self, _cursor: &Cursor) -> bool {
        false
    }

    /// The frame at the cursor, which it moves on.
    fn next(&self, cursor: &Cursor, batch: &mut Batch) -> Option<Self::Item>;

    /// Frees what an item holds whose claim another worker has won.
    ///
    /// # Safety
    ///
    /// The item is from `next`, and the batch of the port's pool.
    unsafe fn forget(&self, _item: Self::Item, _batch: &mut Batch) {}

    /// Adds the frame to the batch, which has room, or counts it as dropped. Returns what `release`
    /// needs to know. It must not block, log or panic.
    ///
    /// # Safety
    ///
    /// The item is from `next`, under a claim that the caller has won and not yet finished, and the
    /// batch is of the port's pool.
    unsafe fn take(&self, item: Self::Item, notes: Received, batch: &mut Batch) -> u32;

    /// Gives a taken item's place back. Calls come one at a time, in the order of `next`.
    fn release(&self, receipt: u32);

    /// Follows each poll, outside any claim.
    fn tend(&self, _batch: &mut Batch, _found_frames: bool) {}

    /// Makes the next frame turn `fd` readable. False if none can arrive until `tend` has run.
    fn arm(&self) -> Result<bool>;

    /// It must also be readable while the queue's bell in the [`PortState`] is.
    fn fd(&self) -> BorrowedFd<'_>;
}

pub(super) struct ListedQueue<S> {
    pub source: S,
    port: Arc<PortState>,
    number: usize,
    timestamps: bool,
    lister: Lister,
    /// For each id in flight, what `take` returned. The ring's release orders these accesses.
    receipts: Box<[AtomicU32]>,
}

impl<S: Source> ListedQueue<S> {
    pub fn new(port: &Arc<PortState>, number: usize, config: &PortConfig, source: S) -> Arc<Self> {
        Self::resume(port, number, config, source, Ids::none_at(config.first_id))
    }

    /// A queue that takes the place of another, with that one's [`untold`](Self::untold) ids.
    pub fn resume(
        port: &Arc<PortState>,
        number: usize,
        config: &PortConfig,
        source: S,
        untold: Ids,
    ) -> Arc<Self> {
        Arc::new(Self {
            port: port.clone(),
            number,
            timestamps: config.timestamps,
            lister: Lister::new(config.rx_ring_size, untold, source.cursor_words()),
            receipts: (0..config.rx_ring_size).map(|_| AtomicU32::new(0)).collect(),
            source,
        })
    }

    /// The ids of the frames that were dropped since the last claim.
    pub fn untold(&self) -> Ids {
        self.lister.untold()
    }

    fn receipt(&self, id: u64) -> &AtomicU32 {
        &self.receipts[id as usize & (self.receipts.len() - 1)]
    }

    /// `batch` must be of the port's pool.
    #[inline]
    fn receive(&self, batch: &mut Batch, purpose: Purpose) -> Option<Ids> {
        let wanted = batch.wanted();
        let mut items = ArrayVec::new();
        self.lister.receive(
            wanted,
            purpose,
            &mut Visit { queue: self, batch, purpose, items: &mut items },
        )
    }

    /// Drops and counts everything that has arrived. The port must have stopped receiving.
    pub fn drain(&self) -> Result<()> {
        let (mut batch, deadline) = (self.port.pool.batch(1), Instant::now() + STOP_DEADLINE);
        loop {
            while self.receive(&mut batch, Purpose::Discard).is_some() {
                self.port.drop_rx(cause::RX_STOPPED, batch.len() as u64);
                batch.clear();
            }
            let (is_idle, is_late) = (self.lister.is_idle(), Instant::now() >= deadline);
            let has_more = |cursor: &Cursor| {
                (!is_late && self.source.is_filling(cursor)) || self.source.backlog(cursor, 1) > 0
            };
            if is_idle && !self.lister.look(has_more) {
                return Ok(());
            } else if is_late {
                let cause = "a thread has been inside a receive for two seconds";
                return Err(Error::new(ErrorKind::TimedOut, &self.port.name, cause)
                    .with_remedy("let it run, and try again"));
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}

/// One receive, into a batch of the port's pool.
struct Visit<'a, S: Source> {
    queue: &'a ListedQueue<S>,
    batch: &'a mut Batch,
    purpose: Purpose,
    items: &'a mut ArrayVec<S::Item, { Batch::CAPACITY }>,
}

impl<S: Source> Listing for Visit<'_, S> {
    #[inline]
    fn has_arrivals(&mut self, cursor: &Cursor) -> bool {
        self.queue.source.backlog(cursor, 1) > 0
    }

    fn list(&mut self, cursor: &Cursor, limit: usize) -> usize {
        // A stop goes on without buffers, and the source counts the frames that get none.
        let needs_buffers = S::COPIES && self.purpose == Purpose::Deliver;
        while self.items.len() < limit {
            let wanted = self.items.len() + 1;
            if needs_buffers && self.batch.cache().reserve(wanted) < wanted {
                self.queue.port.pool_empty.fetch_add(self.items.is_empty().into(), Relaxed);
                break;
            }
            let Some(item) = self.queue.source.next(cursor, self.batch) else { break };
            self.items.push(item);
        }
        self.items.len()
    }

    fn forget(&mut self) {
        for item in self.items.drain(..) {
            // SAFETY: `list` got the item from `next`, and the batch is of the port's pool.
            unsafe { self.queue.source.forget(item, self.batch) };
        }
    }

    fn take(&mut self, first_id: u64) {
        let arrival = self.queue.timestamps.then(Entry::now);
        for (offset, item) in (0..).zip(self.items.drain(..)) {
            let id = first_id.wrapping_add(offset);
            let notes = Received { id, arrival, ..Received::default() };
            // SAFETY: the lister calls this between the claim of these items and its release, and
            // the batch is of the port's pool.
            let receipt = unsafe { self.queue.source.take(item, notes, self.batch) };
            self.queue.receipt(id).store(receipt, Relaxed);
        }
    }
}

impl<S: Source> HandBack for Visit<'_, S> {
    fn hand_back(&mut self, from: u64, to: u64) {
        for offset in 0..to.wrapping_sub(from) {
            self.queue.source.release(self.queue.receipt(from.wrapping_add(offset)).load(Relaxed));
        }
    }
}

impl<S: Source> RxBackend for ListedQueue<S> {
    fn recv(&self, batch: &mut Batch) -> Result<usize> {
        let before = batch.len();
        let claim = self.receive(batch, Purpose::Deliver);
        self.source.tend(batch, claim.is_some());
        let Some(ids) = claim else { return self.port.health.check().map(|()| 0) };
        batch.set_claim(ids);
        let bytes = batch.iter().skip(before).map(|frame| frame.len()).sum();
        self.port.rx[self.number].add(batch.len() - before, bytes);
        Ok(batch.len() - before)
    }

    fn ring_size(&self) -> usize {
        self.receipts.len()
    }

    fn backlog(&self) -> usize {
        self.lister.look(|cursor| self.source.backlog(cursor, self.ring_size()))
    }

    fn arm(&self) -> Result<bool> {
        self.port.prepare_to_sleep(self.number, Bell::silence_if_rung)?;
        Ok(self.source.arm()? && self.lister.look(|cursor| self.source.backlog(cursor, 1)) == 0)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.source.fd()
    }
}
