//! A receive queue that outlives the rings behind it. Its ids count frames.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use arrayvec::ArrayVec;
use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::filter::AddressFilter;
use super::rings::{Inbound, Listed};
use crate::buffer::{ETHERNET_HEADER, Entry, Received};
use crate::port::{Bell, PortState, RxBackend, cause};
use crate::ring::{Cursor, HandBack, Ids, Lister, Listing, Purpose};
use crate::{Batch, Error, PortConfig, Result};

/// The cursor's one word is a mark: a ring's generation, above a position in that ring.
const MARK: usize = 0;
const POSITION_BITS: u32 = 16;
/// In `Attached::end`, while frames are let in.
const OPEN: u32 = u32::MAX;
/// Interrupts stay on for this many receives after an `arm`. A lone frame then costs no masking.
const RECEIVES_WHILE_ARMED: u8 = 2;
/// How long the removal of a ring waits for a worker that is held up inside a claim.
const DISCARD_DEADLINE: Duration = Duration::from_secs(2);

pub(super) struct Attached<I> {
    ring: I,
    interrupt: OwnedFd,
    /// Higher for each later ring of the queue.
    generation: u64,
    /// The position from which nothing more is received.
    end: AtomicU32,
}

impl<I: Inbound> Attached<I> {
    /// `None` if the queue has gone on to a later ring.
    #[inline]
    fn position(&self, cursor: &Cursor) -> Option<u16> {
        let mark = cursor.get(MARK);
        let generation = mark >> POSITION_BITS;
        (generation <= self.generation).then_some(if generation == self.generation {
            mark as u16
        } else {
            0
        })
    }

    fn mark(&self, position: u16) -> u64 {
        self.generation << POSITION_BITS | u64::from(position)
    }

    /// The filled slots from `position` on. `None` if the index is impossible, which it may also
    /// seem to a thread whose position is out of date.
    #[inline]
    fn filled(&self, position: u16) -> Option<u16> {
        let end = match self.end.load(Relaxed) {
            OPEN => self.ring.published(),
            end => end as u16,
        };
        Some(end.wrapping_sub(position)).filter(|&slots| usize::from(slots) <= self.ring.size())
    }

    #[inline]
    fn waiting(&self, cursor: &Cursor) -> Option<u16> {
        self.filled(self.position(cursor)?)
    }
}

pub(super) struct Receiver<I> {
    port: Arc<PortState>,
    number: usize,
    timestamps: bool,
    filter: Arc<AddressFilter>,
    attached: ArcSwapOption<Attached<I>>,
    lister: Lister,
    /// For the last id of each claim in flight, the mark after it. The release orders these.
    receipts: Box<[AtomicU64]>,
    /// Holds the queue's bell and the ring's interrupt.
    epoll: Epoll,
    /// How many more receives leave interrupts on.
    armed: AtomicU8,
}

impl<I: Inbound> Receiver<I> {
    pub fn new(
        port: &Arc<PortState>,
        number: usize,
        config: &PortConfig,
        filter: &Arc<AddressFilter>,
    ) -> Result<Self> {
        let readable = EpollEvent::new(EpollFlags::EPOLLIN, 0);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .and_then(|epoll| epoll.add(&port.bells[number], readable).map(|()| epoll))
            .map_err(|errno| Error::os(&port.name, "make a descriptor to wait on", errno))?;
        Ok(Self {
            port: port.clone(),
            number,
            timestamps: config.timestamps,
            filter: filter.clone(),
            attached: ArcSwapOption::empty(),
            lister: Lister::new(config.rx_ring_size, Ids::none_at(config.first_id), 1),
            receipts: (0..config.rx_ring_size).map(|_| AtomicU64::new(0)).collect(),
            epoll,
            armed: AtomicU8::new(0),
        })
    }

    /// Receives from `ring` from now on. The last ring must have been removed.
    pub fn attach(&self, ring: I, interrupt: OwnedFd, generation: u64, open: bool) -> Result<()> {
        // Only edges count, so the eventfd is never read. A peer could make a read block.
        let edges = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        (self.epoll.add(&interrupt, edges))
            .map_err(|errno| Error::os(&self.port.name, "watch an interrupt", errno))?;
        let end = AtomicU32::new(if open { OPEN } else { 0 });
        self.attached.store(Some(Arc::new(Attached { ring, interrupt, generation, end })));
        // Those who are asleep have not armed this ring.
        self.port.bells[self.number].ring();
        Ok(())
    }

    /// Lets in no frame beyond those that are in the ring now.
    pub fn shut(&self) {
        if let Some(attached) = &*self.attached.load() {
            // Both fail if the ring has been shut before.
            let end = attached.ring.published().into();
            let _ = attached.end.compare_exchange(OPEN, end, Relaxed, Relaxed);
            let _ = self.epoll.delete(&attached.interrupt);
        }
    }

    /// Counts what is left in the ring as dropped, and takes the ring away from the queue.
    pub fn remove(&self) -> Option<Arc<Attached<I>>> {
        self.shut();
        let (attached, mut batch) = (self.attached.load_full()?, self.port.pool.batch(32));
        // What has come since the ring was shut has reached the port too.
        attached.end.store(attached.ring.published().into(), Relaxed);
        let deadline = Instant::now() + DISCARD_DEADLINE;
        while self.lister.look(|cursor| attached.waiting(cursor)) > Some(0) {
            // An unfinished claim stops the others after a lap of ids, and the ring may hold more.
            if self.receive(&attached, &mut batch, Purpose::Discard).is_none() {
                if Instant::now() > deadline {
                    break;
                }
                thread::sleep(Duration::from_micros(100));
            }
        }
        self.attached.swap(None)
    }

    /// Whether the ring's index is possible. It also wakes sleepers whose interrupt was lost: DPDK's
    /// memif reads the mask without a barrier after publishing a frame.
    pub fn audit(&self) -> bool {
        let Some(attached) = &*self.attached.load() else { return true };
        let waiting = self.lister.look(|cursor| attached.waiting(cursor));
        if waiting > Some(0) && self.armed.load(Relaxed) > 0 {
            self.port.bells[self.number].ring();
        }
        waiting.is_some() || attached.end.load(Relaxed) != OPEN
    }

    fn receipt(&self, id: u64) -> &AtomicU64 {
        &self.receipts[id as usize & (self.receipts.len() - 1)]
    }

    /// Returns the claim, and the bytes that it added.
    #[inline]
    fn receive(
        &self,
        attached: &Attached<I>,
        batch: &mut Batch,
        purpose: Purpose,
    ) -> Option<(Ids, usize)> {
        let wanted = batch.wanted();
        let frames = &mut ArrayVec::new();
        let mut visit = Visit { queue: self, attached, batch, purpose, frames, bytes: 0 };
        let ids = self.lister.receive(wanted, purpose, &mut visit)?;
        Some((ids, visit.bytes))
    }

    /// Turns interrupts off once workers keep finding frames without sleeping.
    #[cold]
    fn wind_down_interrupts(&self, ring: &I) {
        if self.armed.fetch_update(AcqRel, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            ring.set_interrupts(false);
            // Another worker may be asleep, and must arm again.
            self.port.bells[self.number].ring();
        }
    }
}

/// One receive, into a batch of the port's pool.
struct Visit<'a, I> {
    queue: &'a Receiver<I>,
    attached: &'a Attached<I>,
    batch: &'a mut Batch,
    purpose: Purpose,
    frames: &'a mut ArrayVec<Listed, { Batch::CAPACITY }>,
    bytes: usize,
}

impl<I: Inbound> Visit<'_, I> {
    /// Takes a frame that is not simply within the MTU, or that is not to be delivered.
    #[cold]
    fn take_unusual(&mut self, frame: Listed, notes: Received) -> Result<(), &'static str> {
        let store = self.queue.port.pool.store();
        match frame.len as usize {
            _ if self.purpose == Purpose::Discard => return Err(cause::RX_STOPPED),
            ..ETHERNET_HEADER => return Err(cause::RX_BAD_DESCRIPTOR),
            len if len > store.max_frame() => return Err(cause::RX_OVERSIZE),
            _ => self.attached.ring.take(frame, notes, self.batch)?,
        }
        let fits = self.batch.iter().next_back().is_some_and(|frame| store.within_mtu(&frame));
        if fits { Ok(()) } else { Err(cause::RX_OVERSIZE) }
    }
}

impl<I: Inbound> Listing for Visit<'_, I> {
    #[inline]
    fn has_arrivals(&mut self, cursor: &Cursor) -> bool {
        self.attached.waiting(cursor) > Some(0)
    }

    #[inline]
    fn list(&mut self, cursor: &Cursor, limit: usize) -> usize {
        let Some(mut position) = self.attached.position(cursor) else { return 0 };
        let mut filled = self.attached.filled(position).unwrap_or(0);
        let mut limit = limit.min(filled.into());
        if self.purpose == Purpose::Deliver && limit > 0 {
            limit = self.batch.cache().reserve(limit);
            if limit == 0 {
                self.queue.port.pool_empty.fetch_add(1, Relaxed);
            }
        }
        while self.frames.len() < limit && filled > 0 {
            let frame = self.attached.ring.list(position, filled);
            (position, filled) = (position.wrapping_add(frame.slots), filled - frame.slots);
            self.frames.push(frame);
        }
        cursor.set(MARK, self.attached.mark(position));
        self.frames.len()
    }

    fn forget(&mut self) {
        self.frames.clear();
    }

    #[inline]
    fn take(&mut self, first_id: u64) {
        let (port, ring) = (&*self.queue.port, &self.attached.ring);
        let arrival = self.queue.timestamps.then(Entry::now);
        let longest = match self.purpose {
            Purpose::Deliver => port.pool.mtu() + ETHERNET_HEADER,
            Purpose::Discard => 0,
        };
        let (mut id, mut end, mut bytes) = (first_id, 0, 0);
        for index in 0..self.frames.len() {
            let (frame, row) = (self.frames[index], self.batch.len());
            let notes = Received { id, arrival, ..Received::default() };
            let outcome = if (ETHERNET_HEADER..=longest).contains(&(frame.len as usize)) {
                ring.take(frame, notes, self.batch)
            } else {
                self.take_unusual(frame, notes)
            };
            match outcome {
                Ok(()) => bytes += frame.len as usize,
                Err(cause) => {
                    std::hint::cold_path();
                    self.batch.truncate(row);
                    port.drop_rx(cause, 1);
                }
            }
            ring.recycle(frame);
            (id, end) = (id.wrapping_add(1), frame.position.wrapping_add(frame.slots));
        }
        self.bytes = bytes;
        self.queue.receipt(id.wrapping_sub(1)).store(self.attached.mark(end), Relaxed);
    }
}

impl<I: Inbound> HandBack for Visit<'_, I> {
    #[inline]
    fn hand_back(&mut self, _from: u64, to: u64) {
        let mark = self.queue.receipt(to.wrapping_sub(1)).load(Relaxed);
        let (generation, position) = (mark >> POSITION_BITS, mark as u16);
        if generation == self.attached.generation {
            self.attached.ring.hand_back(position);
        } else if let Some(later) = &*self.queue.attached.load()
            && generation == later.generation
        {
            // We finish the claim of a worker who came after the ring was replaced.
            later.ring.hand_back(position);
            later.ring.announce_room();
        }
    }
}

impl<I: Inbound> RxBackend for Receiver<I> {
    fn recv(&self, batch: &mut Batch) -> Result<usize> {
        let (attached, before) = (self.attached.load(), batch.len());
        if let Some(attached) = &*attached
            && let Some((ids, bytes)) = self.receive(attached, batch, Purpose::Deliver)
        {
            attached.ring.announce_room();
            if self.armed.load(Relaxed) > 0 {
                self.wind_down_interrupts(&attached.ring);
            }
            batch.set_claim(ids);
            let bytes = bytes - self.filter.apply(&self.port, batch, before);
            self.port.rx[self.number].add(batch.len() - before, bytes);
            return Ok(batch.len() - before);
        }
        self.port.health.check().map(|()| 0)
    }

    fn ring_size(&self) -> usize {
        self.receipts.len()
    }

    fn backlog(&self) -> usize {
        let Some(attached) = &*self.attached.load() else { return 0 };
        let waiting = self.lister.look(|cursor| attached.waiting(cursor));
        self.ring_size().min(waiting.unwrap_or(0).into())
    }

    fn arm(&self) -> Result<bool> {
        self.port.prepare_to_sleep(self.number, Bell::silence_if_rung)?;
        // This uses up the edge of the last interrupt.
        let _ = self.epoll.wait(&mut [EpollEvent::empty(); 2], PollTimeout::ZERO);
        if let Some(attached) = &*self.attached.load() {
            attached.ring.set_interrupts(true);
            self.armed.store(RECEIVES_WHILE_ARMED, Release);
        }
        // Either we see the other side's frame, or it sees that we want an interrupt.
        fence(SeqCst);
        Ok(self.backlog() == 0)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
