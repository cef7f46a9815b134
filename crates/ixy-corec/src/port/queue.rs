//! Receive and transmit queues.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::backend::{RxBackend, TxBackend};
use super::control::PortControl;
use crate::{Batch, Error, Pool, QueueId, Result};

/// A receive queue, which any number of threads share without locks. Give each a clone.
///
/// Its descriptor ([`AsFd`]) goes into `poll` or `epoll`; see [`arm`](Self::arm).
#[derive(Clone)]
pub struct RxQueue {
    backend: Arc<dyn RxBackend>,
    pool: Pool,
    id: QueueId,
    /// Keeps the port open until the back end has been dropped.
    _port: PortControl,
}

impl RxQueue {
    pub(super) fn new(backend: Arc<dyn RxBackend>, port: &PortControl) -> Self {
        let id = QueueId::new(backend.ring_size());
        Self { backend, pool: port.pool().clone(), id, _port: port.clone() }
    }

    /// Adds waiting frames to `batch`, up to its burst, and returns how many. Never blocks.
    ///
    /// The batch's [`claim`](Batch::claim) then names the slots that were taken. One call stops at
    /// the end of the ring, so a short batch does not mean an empty queue; a further call tops it
    /// up, and [`claims`](Batch::claims) has the slots of both. While the pool is empty the frames
    /// stay in the ring. A claim whose frames were all dropped adds none, though more may wait.
    ///
    /// # Errors
    ///
    /// If the batch belongs to another pool, or the port has failed or stopped and no frame is left.
    #[inline]
    pub fn recv(&self, batch: &mut Batch) -> Result<usize> {
        self.pool.expect_own(batch)?;
        batch.begin_claim(self.id);
        self.backend.recv(batch)
    }

    /// What [`Claim::queue`](crate::Claim::queue) says for this queue's claims.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// The number of slots in the ring.
    pub fn ring_size(&self) -> usize {
        self.id.ring_size()
    }

    /// About how many slots are waiting to be claimed.
    pub fn backlog(&self) -> usize {
        self.backend.backlog()
    }

    /// Prepares to sleep on the queue's descriptor, and says whether it is safe to.
    ///
    /// After `true`, the next frame or a failure of the port makes the descriptor readable. After
    /// `false`, a frame is already waiting. Arm again before each sleep.
    ///
    /// # Errors
    ///
    /// If the port has failed or stopped.
    pub fn arm(&self) -> Result<bool> {
        self.backend.arm()
    }

    /// Sleeps until a frame may be waiting, for at most `timeout`. Returns false if the time ran
    /// out or a signal came.
    ///
    /// # Errors
    ///
    /// As for [`arm`](Self::arm).
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);
        if !self.arm()? {
            return Ok(true);
        }
        let descriptor = PollFd::new(self.as_fd(), PollFlags::POLLIN);
        match ppoll(&mut [descriptor], Some(timeout.min(LONGEST).into()), None) {
            Ok(ready) => Ok(ready > 0),
            Err(Errno::EINTR) => Ok(false),
            Err(error) => Err(Error::os("receive queue", "wait for frames", error)),
        }
    }
}

impl AsFd for RxQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.backend.fd()
    }
}

impl fmt::Debug for RxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RxQueue").field("id", &self.id).finish_non_exhaustive()
    }
}

/// A transmit queue, which belongs to one thread at a time.
pub struct TxQueue {
    backend: Box<dyn TxBackend>,
    pool: Pool,
    /// Keeps the port open until the back end has been dropped.
    _port: PortControl,
}

impl TxQueue {
    pub(super) fn new(backend: Box<dyn TxBackend>, port: &PortControl) -> Self {
        Self { backend, pool: port.pool().clone(), _port: port.clone() }
    }

    /// Takes as many frames from the front of `batch` as fit, and returns how many. The rest stay
    /// in the batch. Never blocks.
    ///
    /// A frame that can never be sent, such as one over the MTU, is taken too, and counted in
    /// [`Counters::tx_dropped`](crate::Counters::tx_dropped).
    ///
    /// # Errors
    ///
    /// If the batch belongs to another pool, or the port has failed or stopped. No frame was taken.
    #[inline]
    pub fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        self.pool.expect_own(batch)?;
        self.backend.send(batch)
    }

    /// Frees the buffers of the frames that have left, into the cache of `batch`, and returns how
    /// many slots are still in use: 0 once everything has left.
    ///
    /// [`send`](Self::send) does this only as it needs to. Call it before sleeping and when the
    /// pool has run empty.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub fn reclaim(&mut self, batch: &mut Batch) -> Result<usize> {
        self.pool.expect_own(batch)?;
        self.backend.reclaim(batch)
    }
}

impl fmt::Debug for TxQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TxQueue").finish_non_exhaustive()
    }
}
