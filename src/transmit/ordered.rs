//! Ordered transmit for programs that run their own threads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Parcel, PatientTx, Resequencer, Turn};
use crate::{Batch, Result, TxQueue, lock};

/// A transmit queue that the workers of one receive queue share, and from which frames leave in
/// the order of their claims. Give each worker a clone.
///
/// Whoever hands in the oldest claim sends it, and all finished ones that follow it. The others
/// leave their frames behind and go on. Once 64 batches wait, a worker sleeps until some have
/// left, so allow the pool 64 bursts. With the [`Runner`](crate::Runner), use
/// [`ordered`](crate::RunnerBuilder::ordered) instead.
///
/// ```
/// use std::time::Duration;
/// use ixy_nf::{OrderedTx, Pool, PortConfig, emu::SoftNic};
///
/// let (pool, config) = (Pool::builder().build()?, PortConfig::default());
/// let nic = SoftNic::from_name("emu:82599,gen=64")?;
/// let mut port = nic.open(&pool, &config)?;
/// let rx = port.rx_queue(0)?;
/// let tx = OrderedTx::new(port.tx_queue(0)?, config.first_id, Duration::from_secs(5));
///
/// nic.step();
/// let (mut first, mut second) = (pool.batch(8), pool.batch(8));
/// rx.recv(&mut first)?;
/// rx.recv(&mut second)?;
/// tx.send(&mut second)?;
/// assert_eq!(tx.counters().sent, 0);
/// tx.send(&mut first)?;
/// assert_eq!(tx.counters().sent, 16);
/// # Ok::<(), ixy_nf::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct OrderedTx(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    order: Resequencer<Batch>,
    output: Mutex<(PatientTx, OrderedCounters)>,
}

/// What has become of the frames given to an [`OrderedTx`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OrderedCounters {
    /// Frames that the transmit queue has taken.
    pub sent: u64,
    /// Frames that came after later ones had stopped waiting for them.
    pub late: u64,
    /// Frames dropped because the port had failed, or its ring stayed full for the timeout.
    pub dropped: u64,
}

impl OrderedTx {
    /// `first_id` is where the receive queue's next claim starts: on a new port, its
    /// [`first_id`](crate::PortConfig::first_id). `timeout` is how long a missing claim, or a full
    /// ring, holds the rest back.
    pub fn new(queue: TxQueue, first_id: u64, timeout: Duration) -> Self {
        let output = Mutex::new((PatientTx::new(queue, timeout), OrderedCounters::default()));
        Self(Arc::new(Inner { order: Resequencer::new(first_id, timeout), output }))
    }

    /// Takes all frames of `batch`. Call it exactly once for each claim, also if no frame of it is
    /// left, or later ones will wait for it. A batch that has no claim is sent at once.
    ///
    /// # Errors
    ///
    /// The port has failed or stopped, or the batch belongs to another pool.
    pub fn send(&self, batch: &mut Batch) -> Result<()> {
        let mut result = Ok(());
        let mut emit = |batch: &mut Batch, turn| self.emit(batch, turn, &mut result);
        match batch.claim() {
            Some(claim) => self.0.order.submit((claim.start(), claim.end()), batch, emit),
            None => emit(batch, Turn::InOrder),
        }
        result
    }

    /// Sends what has waited past the timeout, and frees the buffers of what has left into the
    /// cache of `batch`. Call it when idle; it returns whether frames are still on their way, and
    /// so whether to call it again soon.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send).
    pub fn reclaim(&self, batch: &mut Batch) -> Result<bool> {
        let mut result = Ok(());
        let parked = self.0.order.expire(|batch, turn| self.emit(batch, turn, &mut result));
        result?;
        Ok(lock(&self.0.output).0.reclaim(batch)? > 0 || parked)
    }

    /// The totals so far.
    pub fn counters(&self) -> OrderedCounters {
        lock(&self.0.output).1
    }

    fn emit(&self, batch: &mut Batch, turn: Turn, result: &mut Result<()>) {
        let frames = batch.len() as u64;
        if frames == 0 {
            return;
        }
        let (queue, counters) = &mut *lock(&self.0.output);
        if let Err(error) = queue.send(batch, || ()) {
            *result = Err(error);
        }
        counters.sent += frames - batch.len() as u64;
        counters.dropped += batch.len() as u64;
        counters.late += if turn == Turn::Late { frames } else { 0 };
        batch.clear();
    }
}

impl Parcel for Batch {
    fn detach(&mut self, spare: Option<Self>) -> Self {
        let spare = spare.filter(|spare| spare.pool() == self.pool());
        let mut parked = spare.unwrap_or_else(|| self.pool().batch(self.burst()));
        parked.append(self).expect("both are of one pool");
        parked
    }

    fn retire(&mut self) {
        self.release_cache();
    }
}
