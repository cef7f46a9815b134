//! Queues for tasks of the tokio runtime.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::{coop, yield_now};

use crate::{Batch, Error, ErrorKind, Result, RxQueue, TxQueue};

const OBJECT: &str = "receive queue";

/// A receive queue of any port, whose frames a tokio task can await. Tasks that share a queue each
/// make one from a clone of it.
///
/// ```
/// use ixy_nf::{AsyncRxQueue, AsyncTxQueue, Pool, PortConfig};
///
/// async fn echo(name: &str, mut frames: usize) -> ixy_nf::Result<()> {
///     let pool = Pool::builder().build()?;
///     let mut port = ixy_nf::open(name, &pool, &PortConfig::default())?;
///     let rx = AsyncRxQueue::new(port.rx_queue(0)?)?;
///     let mut tx = AsyncTxQueue::new(port.tx_queue(0)?);
///     let mut batch = pool.batch(32);
///     while frames > 0 {
///         frames -= rx.recv(&mut batch).await?;
///         tx.send(&mut batch).await?;
///     }
///     tx.flush(&mut batch).await
/// }
///
/// let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
/// runtime.block_on(echo("emu:82599,gen=64,count=1000", 1000))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct AsyncRxQueue {
    queue: RxQueue,
    /// A duplicate of the queue's descriptor, since a runtime takes each number only once.
    signal: AsyncFd<OwnedFd>,
}

impl AsyncRxQueue {
    /// Registers `queue` with the current runtime, which must have I/O and time enabled.
    ///
    /// # Errors
    ///
    /// There is no current runtime, or the process is out of descriptors.
    ///
    /// # Panics
    ///
    /// The runtime has no I/O driver.
    #[allow(unsafe_code)]
    pub fn new(queue: RxQueue) -> Result<Self> {
        tokio::runtime::Handle::try_current().map_err(|_| {
            Error::new(ErrorKind::InvalidInput, OBJECT, "there is no tokio runtime to await it on")
                .with_remedy("make it inside a task, or inside `block_on`")
        })?;
        let failed = |error| Error::os(OBJECT, "register it with the runtime", error);
        let descriptor = queue.as_fd().try_clone_to_owned().map_err(failed)?;
        // SAFETY: the registration owns the descriptor, and nothing reaches it to close or replace
        // it, so it stays open and the same until the registration is dropped.
        let signal = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        Ok(Self { queue, signal: signal.map_err(|error| failed(error.into()))? })
    }

    /// Waits for a claim, and then does as [`RxQueue::recv`] does. It returns 0 if the claim has
    /// yielded no frame, or the batch was full. Cancelling it loses no frame.
    ///
    /// # Errors
    ///
    /// As for [`RxQueue::recv`].
    pub async fn recv(&self, batch: &mut Batch) -> Result<usize> {
        // Under steady traffic nothing else here would let other tasks run.
        coop::consume_budget().await;
        let mut retry = Retry::default();
        loop {
            let frames = self.queue.recv(batch)?;
            if batch.claim().is_some() || batch.len() >= batch.burst() {
                return Ok(frames);
            }
            batch.release_cache();
            // A frame that waits and cannot be received is waiting for a free buffer.
            if !self.sleep().await? {
                retry.pause().await;
            }
        }
    }

    /// Sleeps until a frame may be waiting. Returns false, at once, if one is waiting already.
    pub(crate) async fn sleep(&self) -> Result<bool> {
        if !self.queue.arm()? {
            return Ok(false);
        }
        let ready = self.signal.readable().await;
        ready.map_err(|error| Error::os(OBJECT, "wait for frames", error))?.clear_ready();
        Ok(true)
    }
}

/// A transmit queue of any port, whose room a tokio task can await.
///
/// No port signals room in its ring, so a task that finds it full first lets others run, and then
/// looks again each millisecond. The runtime must have time enabled.
#[derive(Debug)]
pub struct AsyncTxQueue(TxQueue);

impl AsyncTxQueue {
    /// Takes the queue over.
    pub fn new(queue: TxQueue) -> Self {
        Self(queue)
    }

    /// Sends all frames of `batch`. If it is cancelled, those not yet sent stay in the batch.
    ///
    /// # Errors
    ///
    /// As for [`TxQueue::send`].
    pub async fn send(&mut self, batch: &mut Batch) -> Result<()> {
        coop::consume_budget().await;
        let mut retry = Retry::default();
        while !batch.is_empty() {
            if self.0.send(batch)? == 0 {
                retry.pause().await;
            }
        }
        Ok(())
    }

    /// Waits until all frames have left, and frees their buffers into the cache of `batch`.
    ///
    /// # Errors
    ///
    /// As for [`TxQueue::reclaim`].
    pub async fn flush(&mut self, batch: &mut Batch) -> Result<()> {
        let mut retry = Retry::default();
        while self.0.reclaim(batch)? > 0 {
            retry.pause().await;
        }
        Ok(())
    }
}

/// Waiting for something that gives no signal.
#[derive(Default)]
struct Retry {
    attempts: u32,
}

impl Retry {
    const EAGER_ATTEMPTS: u32 = 32;
    /// The resolution of tokio's timer.
    const NAP: Duration = Duration::from_millis(1);

    async fn pause(&mut self) {
        if self.attempts < Self::EAGER_ATTEMPTS {
            self.attempts += 1;
            yield_now().await;
        } else {
            tokio::time::sleep(Self::NAP).await;
        }
    }
}
