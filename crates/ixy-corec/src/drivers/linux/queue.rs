//! A shared receive queue over the kernel's rings.
//!
//! Those do not have one frame in each slot: a block holds many, a coalesced frame stands for many,
//! and several rings may feed one queue. So one worker at a time, whom nobody waits for, lists what
//! has arrived in a ring of our own, much as a NIC writes descriptors. That is the ring which the
//! workers share, and in which each frame gets an id. The copying happens after the claim.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::cause;
use super::state::{Watched, lock};
use super::sys::Socket;
use crate::buffer::{Entry, Received};
use crate::port::RxBackend;
use crate::ring::{Ring, Slots};
use crate::{Batch, Error, ErrorKind, PortConfig, Result};

/// How long a stop waits for claims in flight, and for the kernel to close a block.
const STOP_DEADLINE: Duration = Duration::from_secs(2);

/// The kernel's rings behind one queue.
pub(super) trait Source: Send + Sync + 'static {
    /// How far the rings have been listed.
    type Reader: Send;
    /// Where to find one frame.
    type Item: Copy + Default + Send;
    /// Whether `take` needs an ordinary buffer from the batch's cache.
    const COPIES: bool;

    /// The next frame that has arrived.
    fn next(&self, reader: &mut Self::Reader, batch: &mut Batch) -> Option<Self::Item>;

    /// Follows each round of `next`, also one that found nothing.
    fn tend(&self, reader: &mut Self::Reader, batch: &mut Batch, listed: usize);

    /// About how many frames `next` has yet to return, counting up to `limit`.
    fn backlog(&self, reader: &Self::Reader, limit: usize) -> usize;

    /// Whether the kernel is holding frames back that it will hand over shortly.
    fn is_filling(&self, _reader: &Self::Reader) -> bool {
        false
    }

    /// Whether no frame can arrive until `tend` has run.
    fn is_starved(&self) -> bool {
        false
    }

    /// Adds the frame to the batch, which has room, or counts it as dropped.
    ///
    /// # Safety
    ///
    /// Each item from `next` is taken once, before it is released, into a batch of the port's pool.
    unsafe fn take(&self, item: Self::Item, notes: Received, batch: &mut Batch);

    /// Gives an item's place back to the kernel. Calls come one at a time, in the order of `next`.
    fn release(&self, item: Self::Item);

    /// Their descriptors are readable while an item has not been released.
    fn sockets(&self) -> impl Iterator<Item = &Socket>;
}

#[derive(Default)]
struct Slot<T> {
    /// Set when the item has been written, and cleared when the slot is handed back.
    ready: AtomicBool,
    item: UnsafeCell<T>,
}

// SAFETY: the lister writes an item only while `ready` is clear, and others read it only while set.
unsafe impl<T: Send> Sync for Slot<T> {}

struct Lister<R> {
    reader: R,
    next_id: u64,
}

pub(super) struct KernelQueue<S: Source> {
    pub source: S,
    state: Arc<Watched>,
    number: usize,
    timestamps: bool,
    ring: Ring,
    slots: Box<[Slot<S::Item>]>,
    lister: Mutex<Lister<S::Reader>>,
    epoll: Epoll,
    /// The sockets join `epoll` on the first `arm`, since that costs the kernel time on each frame.
    watching: AtomicBool,
    notices_seen: AtomicU64,
}

impl<S: Source> KernelQueue<S> {
    pub fn new(
        state: &Arc<Watched>,
        number: usize,
        config: &PortConfig,
        (source, reader): (S, S::Reader),
    ) -> Result<Arc<Self>> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .and_then(|epoll| epoll.add(&state.failure, readable()).map(|()| epoll))
            .map_err(|errno| state.interface.error("make a descriptor to wait on", errno))?;
        Ok(Arc::new(Self {
            source,
            state: state.clone(),
            number,
            timestamps: config.timestamps,
            ring: Ring::new(config.rx_ring_size, 1, config.first_id),
            slots: (0..config.rx_ring_size).map(|_| Slot::default()).collect(),
            lister: Mutex::new(Lister { reader, next_id: config.first_id }),
            epoll,
            watching: AtomicBool::new(false),
            notices_seen: AtomicU64::new(0),
        }))
    }

    fn slot(&self, id: u64) -> &Slot<S::Item> {
        &self.slots[self.ring.index(id)]
    }

    /// Lists enough for this batch and no more, so that the worker finds the frames in its cache.
    fn list(&self, lister: &mut Lister<S::Reader>, batch: &mut Batch) {
        let unclaimed = lister.next_id.wrapping_sub(self.ring.window().0);
        let wanted = (batch.wanted() as u64).saturating_sub(unclaimed) as usize;
        let mut listed = 0;
        while listed < wanted && !self.slot(lister.next_id).ready.load(Acquire) {
            let Some(item) = self.source.next(&mut lister.reader, batch) else { break };
            let slot = self.slot(lister.next_id);
            // SAFETY: the slot is not ready, and we are the only lister.
            unsafe { *slot.item.get() = item };
            slot.ready.store(true, Release);
            (lister.next_id, listed) = (lister.next_id.wrapping_add(1), listed + 1);
        }
        self.source.tend(&mut lister.reader, batch, listed);
    }

    /// Drops everything that has arrived. The port must have stopped receiving.
    pub fn drain(&self) -> Result<()> {
        let mut lister = lock(&self.lister);
        let closed = self.ring.close();
        let deadline = Instant::now() + STOP_DEADLINE;
        let pause = || {
            thread::sleep(Duration::from_micros(100));
            Instant::now() < deadline
        };
        while !self.ring.is_idle(closed) {
            if !pause() {
                self.ring.resume(closed);
                let cause = "a thread has been inside a receive for two seconds";
                return Err(Error::new(ErrorKind::TimedOut, &self.state.interface.label, cause)
                    .with_remedy("let it run, and try again"));
            }
        }
        let mut batch = self.state.pool.batch(1);
        let mut id = closed.0.start;
        loop {
            let item = if self.slot(id).ready.swap(false, Acquire) {
                // SAFETY: the ring is closed and idle, and we are the only lister.
                let item = unsafe { *self.slot(id).item.get() };
                id = id.wrapping_add(1);
                item
            } else if let Some(item) = self.source.next(&mut lister.reader, &mut batch) {
                item
            } else if self.source.is_filling(&lister.reader) && pause() {
                continue;
            } else {
                break;
            };
            // SAFETY: nobody has claimed the item, and it is released only now.
            unsafe { self.source.take(item, Received::default(), &mut batch) };
            self.source.release(item);
            self.state.drop_rx(cause::RX_STOPPED, batch.len() as u64);
            batch.clear();
        }
        lister.next_id = closed.0.end;
        self.ring.restart(closed);
        Ok(())
    }
}

fn readable() -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, 0)
}

impl<S: Source> Drop for KernelQueue<S> {
    /// Listed items may hold buffers.
    fn drop(&mut self) {
        let mut batch = self.state.pool.batch(1);
        for slot in self.slots.iter_mut().filter(|slot| slot.ready.load(Relaxed)) {
            // SAFETY: no claim is in flight, so a ready slot has been neither taken nor released.
            unsafe { self.source.take(*slot.item.get_mut(), Received::default(), &mut batch) };
            batch.clear();
        }
    }
}

/// One receive.
struct Visit<'a, S: Source> {
    queue: &'a KernelQueue<S>,
    batch: &'a mut Batch,
}

impl<S: Source> Slots for Visit<'_, S> {
    fn ready(&mut self, index: usize, limit: usize) -> usize {
        let slots = self.queue.slots[index..][..limit].iter();
        let ready = slots.take_while(|slot| slot.ready.load(Acquire)).count();
        let in_hand = if S::COPIES { self.batch.cache().reserve(ready) } else { ready };
        if in_hand == 0 && ready > 0 {
            self.queue.state.pool_empty.fetch_add(1, Relaxed);
        }
        in_hand
    }

    fn take(&mut self, first_id: u64, index: usize, count: usize) {
        let arrival = self.queue.timestamps.then(Entry::now);
        for (offset, slot) in self.queue.slots[index..][..count].iter().enumerate() {
            let id = first_id.wrapping_add(offset as u64);
            let notes = Received { id, arrival, ..Received::default() };
            // SAFETY: the claim makes this ready slot ours until it is handed back, and `RxQueue`
            // has checked the batch's pool.
            unsafe { self.queue.source.take(*slot.item.get(), notes, self.batch) };
        }
    }

    fn hand_back(&mut self, from: u64, to: u64) {
        for offset in 0..to.wrapping_sub(from) {
            let slot = self.queue.slot(from.wrapping_add(offset));
            // SAFETY: the slot is still ready, so the lister leaves it alone.
            self.queue.source.release(unsafe { *slot.item.get() });
            slot.ready.store(false, Release);
        }
    }
}

impl<S: Source> RxBackend for KernelQueue<S> {
    fn recv(&self, batch: &mut Batch) -> Result<usize> {
        if let Ok(mut lister) = self.lister.try_lock() {
            self.list(&mut lister, batch);
        }
        let before = batch.len();
        let Some(ids) = self.ring.receive(batch.wanted(), &mut Visit { queue: self, batch }) else {
            return self.state.health.check().map(|()| 0);
        };
        batch.claim_mut().set(ids);
        self.state.give_advice();
        let bytes = batch.iter().skip(before).map(|frame| frame.len()).sum();
        self.state.rx[self.number].add(batch.len() - before, bytes);
        Ok(batch.len() - before)
    }

    fn ring_size(&self) -> usize {
        self.ring.size()
    }

    fn backlog(&self) -> usize {
        let (claimed, room) = self.ring.window();
        let is_ready = |&offset: &u64| self.slot(claimed.wrapping_add(offset)).ready.load(Relaxed);
        let listed = (0..room as u64).take_while(is_ready).count();
        let limit = self.ring.size() - listed;
        listed
            + self.lister.try_lock().map_or(0, |lister| self.source.backlog(&lister.reader, limit))
    }

    fn arm(&self) -> Result<bool> {
        self.state.health.check()?;
        if !self.watching.load(Acquire) {
            for socket in self.source.sockets() {
                match self.epoll.add(socket, readable()) {
                    Ok(()) | Err(Errno::EEXIST) => {}
                    Err(errno) => return Err(self.state.interface.error("watch a socket", errno)),
                }
            }
            self.watching.store(true, Release);
        }
        let notices = self.state.notices.load(Relaxed);
        if self.notices_seen.swap(notices, Relaxed) != notices || !self.state.is_link_up() {
            self.source.sockets().for_each(Socket::clear_error);
        }
        Ok(self.backlog() == 0 && !self.source.is_starved())
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
