//! All queues of a port, as its control plane sees them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::filter::AddressFilter;
use super::rings::{Inbound, Outbound, Rings};
use super::rx::{Attached, Receiver};
use super::tx::{Lanes, Sender};
use crate::port::{Filters, PortState, RxBackend, TxBackend, cause};
use crate::{Counters, Error, ErrorKind, PortConfig, Result};

/// How long a stop waits for the other side to take the frames that are queued.
const FLUSH_DEADLINE: Duration = Duration::from_millis(500);

pub(crate) struct Queues<I, O> {
    pub port: Arc<PortState>,
    rx: Vec<Arc<Receiver<I>>>,
    tx: Arc<Lanes<O>>,
    filter: Arc<AddressFilter>,
    /// Held for each change of the receive rings.
    changes: Mutex<Changes<I>>,
}

struct Changes<I> {
    generation: u64,
    is_receiving: bool,
    /// Rings that a worker may still be looking at. They are kept so that it never unmaps one.
    retired: Vec<Arc<Attached<I>>>,
}

impl<I> Changes<I> {
    fn free_retired(&mut self) {
        self.retired.retain(|ring| Arc::strong_count(ring) > 1);
    }
}

impl<I: Inbound, O: Outbound> Queues<I, O> {
    /// Queues without rings. `config` has been validated.
    pub fn new(port: &Arc<PortState>, config: &PortConfig) -> Result<Self> {
        let filter = Arc::new(AddressFilter::default());
        let receiver = |number| Receiver::new(port, number, config, &filter).map(Arc::new);
        Ok(Self {
            port: port.clone(),
            rx: (0..config.rx_queues).map(receiver).collect::<Result<_>>()?,
            tx: Arc::new(Lanes::new(port)),
            filter,
            changes: Mutex::new(Changes { generation: 0, is_receiving: true, retired: Vec::new() }),
        })
    }

    pub fn rx_backends(&self) -> Vec<Arc<dyn RxBackend>> {
        self.rx.iter().map(|queue| queue.clone() as _).collect()
    }

    pub fn tx_backends(&self) -> Vec<Box<dyn TxBackend>> {
        let sender = |number| Box::new(Sender { lanes: self.tx.clone(), number }) as _;
        (0..self.port.tx.len() as u16).map(sender).collect()
    }

    fn changes(&self) -> MutexGuard<'_, Changes<I>> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Puts new rings behind the queues. Frames that wait in the old ones are counted as dropped.
    ///
    /// Transmit is ready, and then `on_ready` is called, before the first frame can be received. So
    /// the answer to that frame has a way out.
    pub fn attach(&self, rings: Rings<I, O>, on_ready: impl FnOnce()) -> Result<()> {
        self.discard_received();
        let mut changes = self.changes();
        changes.generation += 1;
        self.tx.attach(rings.outbound);
        on_ready();
        for (queue, (ring, interrupt)) in self.rx.iter().zip(rings.inbound) {
            queue.attach(ring, interrupt, changes.generation, changes.is_receiving)?;
        }
        Ok(())
    }

    /// Follows the other side's leaving. The frames that it has sent can still be received.
    pub fn detach(&self) {
        let _changes = self.changes();
        self.rx.iter().for_each(|queue| queue.shut());
        let is_running = self.port.health.check().is_ok();
        self.tx.remove(if is_running { cause::TX_LINK_DOWN } else { cause::TX_STOPPED });
    }

    /// Lets no more frames in, also not on later rings, until `resume_receiving`.
    pub fn stop_receiving(&self) {
        let mut changes = self.changes();
        if std::mem::take(&mut changes.is_receiving) {
            self.rx.iter().for_each(|queue| queue.shut());
        }
    }

    /// Applies to the rings that are attached from now on.
    pub fn resume_receiving(&self) {
        self.changes().is_receiving = true;
    }

    /// Takes the receive rings away, and counts the frames in them as dropped.
    pub fn discard_received(&self) {
        let mut changes = self.changes();
        changes.retired.extend(self.rx.iter().filter_map(|queue| queue.remove()));
        changes.free_retired();
    }

    /// Gives queued frames a moment to leave.
    pub fn flush(&self) {
        let deadline = Instant::now() + FLUSH_DEADLINE;
        while self.tx.refresh() > Some(0) && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(200));
        }
    }

    /// To be called several times a second. An error means that the rings cannot be used further.
    pub fn audit(&self) -> Result<()> {
        let mut changes = self.changes();
        changes.free_retired();
        let ring = if !self.rx.iter().all(|queue| queue.audit()) {
            "receive"
        } else if self.tx.refresh().is_none() {
            "transmit"
        } else {
            // DPDK's vhost back end claims every queue, also those that its program does not poll.
            if let Some(queue) = self.tx.ignored() {
                let remedy =
                    format!("let it poll at least {} queues, as testpmd's `--rxq` does", queue + 1);
                self.port.advise(|| {
                    format!("the other side takes nothing from transmit queue {queue}; {remedy}")
                });
            }
            return Ok(());
        };
        let cause = format!("the other side has put an impossible index in a {ring} ring");
        Err(Error::new(ErrorKind::DeviceFault, &self.port.name, cause))
    }

    pub fn counters(&self) -> Counters {
        // Wait for a removal, whose frames are neither sent nor dropped while it lasts.
        let _changes = self.changes();
        self.tx.refresh();
        self.port.counters()
    }

    pub fn set_filters(&self, filters: &Filters) {
        self.filter.set(filters);
    }
}
