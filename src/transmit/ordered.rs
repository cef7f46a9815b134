//! Ordered transmit for programs that run their own threads.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::{Parcel, PatientTx, Resequencer, Turn};
use crate::{Batch, Claim, Destination, Error, ErrorKind, QueueId, Result, TxQueue, lock};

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
    /// The receive queue of the first claim. Ids of different queues have no order.
    source: OnceLock<QueueId>,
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
    /// How often frames were held back for the whole timeout by a claim that did not come. Each
    /// time is also logged as a warning.
    pub gaps: u64,
}

impl OrderedTx {
    /// `first_id` is where the receive queue's next claim starts: on a new port, its
    /// [`first_id`](crate::PortConfig::first_id). `timeout` is how long a missing claim, or a full
    /// ring, holds the rest back.
    pub fn new(queue: TxQueue, first_id: u64, timeout: Duration) -> Self {
        let output = Mutex::new((PatientTx::new(queue, timeout), OrderedCounters::default()));
        Self(Arc::new(Inner {
            order: Resequencer::new(first_id, timeout),
            source: OnceLock::new(),
            output,
        }))
    }

    /// Takes all frames of `batch`, and hands in all its [`claims`](Batch::claims), so a batch may
    /// have been topped up. Call it exactly once for each claim, also if no frame of it is left, or
    /// later ones will wait for it until the timeout. A batch that has no claim is sent at once.
    ///
    /// # Errors
    ///
    /// The port has failed or stopped, or the batch belongs to another pool. Or a claim is from
    /// another receive queue than the first one was, and the frames then stay in the batch.
    pub fn send(&self, batch: &mut Batch) -> Result<()> {
        batch.claims().try_for_each(|claim| self.check_source(claim))?;
        let mut result = Ok(());
        let mut emit = |batch: &mut Batch, turn| self.0.emit(batch, turn, &mut result);
        let ids = |claim: Claim| (claim.start(), claim.end());
        let Some(newest) = batch.claims().last() else {
            emit(batch, Turn::InOrder);
            return result;
        };
        let earlier: Vec<_> = batch.claims().take_while(|&claim| claim != newest).collect();
        for claim in earlier {
            self.0.order.submit(ids(claim), &mut split_off(batch, claim)?, &mut emit);
        }
        self.0.order.submit(ids(newest), batch, emit);
        result
    }

    fn check_source(&self, claim: Claim) -> Result<()> {
        if *self.0.source.get_or_init(|| claim.queue()) == claim.queue() {
            return Ok(());
        }
        let cause = "the batch is from another receive queue than earlier ones";
        Err(Error::new(ErrorKind::InvalidInput, "ordered transmit queue", cause)
            .with_remedy("give each receive queue an `OrderedTx` of its own"))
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
        let parked = self.0.order.expire(|batch, turn| self.0.emit(batch, turn, &mut result));
        result?;
        Ok(lock(&self.0.output).0.reclaim(batch)? > 0 || parked)
    }

    /// The totals so far.
    pub fn counters(&self) -> OrderedCounters {
        OrderedCounters { gaps: self.0.order.gaps(), ..lock(&self.0.output).1 }
    }
}

impl Inner {
    fn emit(&self, batch: &mut Batch, turn: Turn, result: &mut Result<()>) {
        let frames = batch.len() as u64;
        if frames == 0 {
            return;
        }
        let (queue, counters) = &mut *lock(&self.output);
        if let Err(error) = queue.send(batch, || ()) {
            *result = Err(error);
        }
        counters.sent += frames - batch.len() as u64;
        counters.dropped += batch.len() as u64;
        counters.late += if turn == Turn::Late { frames } else { 0 };
        batch.clear();
    }
}

/// No missing claim can come any more, so what waited for one is sent now.
impl Drop for Inner {
    fn drop(&mut self) {
        let (parked, mut result) = (self.order.take_parked(), Ok(()));
        let frames: usize = parked.iter().map(Batch::len).sum();
        if frames > 0 {
            tracing::warn!(
                "ordered output ends while {frames} frames wait for a claim, and sends them now"
            );
        }
        parked.into_iter().for_each(|mut batch| self.emit(&mut batch, Turn::InOrder, &mut result));
        result.unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

/// Takes the frames of `claim` out of `batch`. One that has no id goes with the frame before it.
fn split_off(batch: &mut Batch, claim: Claim) -> Result<Batch> {
    let mut part = [batch.pool().batch(batch.burst())];
    let mut belongs = true;
    batch.distribute(&mut part, |frame| {
        belongs = frame.id().map_or(belongs, |id| id.wrapping_sub(claim.start()) < claim.slots());
        if belongs { Destination::Batch(0) } else { Destination::Keep }
    })?;
    let [part] = part;
    Ok(part)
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
