//! Starting and stopping a NIC under the feet of the threads that use its queues.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chip::{Chip, Setup};
use super::gate::Keeper;
use super::positions::Positions;
use super::rx::RxRing;
use super::tx::TxRing;
use crate::port::{PortState, cause};
use crate::ring::Closed;
use crate::{Device, Error, ErrorKind, Result};

/// How long a thread may take to leave `recv` or `send`.
const WORKER_DEADLINE: Duration = Duration::from_secs(5);
/// How long queued frames get to leave before a stop.
const DRAIN_STEP: Duration = Duration::from_micros(500);
const DRAIN_STEPS: usize = 200;

const PCI_COMMAND: u16 = 4;
const PCI_MEMORY: u8 = 1 << 1;
const PCI_BUS_MASTER: u8 = 1 << 2;

/// The rings, which own the buffers in their slots.
pub(super) struct Rings {
    pub rx: Vec<Arc<RxRing>>,
    pub tx: Vec<Keeper<TxRing>>,
    /// Whether the device may be reading or writing those buffers.
    pub has_dma: bool,
}

impl Drop for Rings {
    /// The rule is kept here, and not by whoever stops the chip, so that it holds in a panic too.
    fn drop(&mut self) {
        if self.has_dma {
            // The device may still use these buffers, so nobody else ever may.
            std::mem::forget((std::mem::take(&mut self.rx), std::mem::take(&mut self.tx)));
        }
    }
}

/// A chip and its rings.
pub(super) struct Hardware {
    pub device: Arc<dyn Device>,
    pub chip: Box<dyn Chip>,
    pub setup: Setup,
    pub port: Arc<PortState>,
    pub rings: Rings,
    pub positions: Positions,
    /// The chip's mark on a sent descriptor.
    pub tx_done: u64,
    /// Set while the queues are kept out of the rings.
    pub closed: Option<Vec<Closed>>,
    /// Whether the rings have been filled before, so that a start begins a new epoch.
    pub has_run: bool,
}

impl Hardware {
    pub fn is_running(&self) -> bool {
        self.closed.is_none()
    }

    /// Brings the chip up from any state, and lets the queues in.
    pub fn start(&mut self) -> Result<()> {
        let stopped = self.stop(false);
        if self.rings.has_dma || self.is_running() {
            return stopped;
        }
        // A device that the kernel wants back is not started again.
        self.device.check()?;
        self.rings.has_dma = true;
        self.set_bus_master(true)?;
        self.chip.start(&self.setup)?;
        self.device.check()?;
        for (queue, closed) in self.closed.take().into_iter().flatten().enumerate() {
            if self.has_run {
                self.rings.rx[queue].ring.restart(closed);
                self.positions.skip(queue, closed.0.len());
            } else {
                self.rings.rx[queue].ring.resume(closed);
            }
        }
        self.has_run = true;
        self.rings.tx.iter_mut().for_each(Keeper::open);
        Ok(())
    }

    /// Shuts the queues out, ends DMA, and counts what was left in the rings.
    pub fn stop(&mut self, drain: bool) -> Result<()> {
        self.stop_counting_as(cause::TX_STOPPED, drain)
    }

    /// Like [`stop`](Self::stop), with another cause for the frames that were not sent.
    pub fn stop_counting_as(&mut self, tx_cause: &'static str, drain: bool) -> Result<()> {
        let was_running = self.is_running() && self.rings.has_dma;
        let closed = self.shut_queues_out()?;
        if was_running && drain {
            self.drain();
        }
        let heads: Vec<_> = (0..self.rings.tx.len())
            .map(|queue| was_running.then(|| self.chip.tx_head(queue)).flatten())
            .collect();
        let outcome = if self.rings.has_dma { self.end_dma() } else { Ok(()) };
        if self.rings.has_dma {
            return outcome;
        }
        for (ring, closed) in self.rings.rx.iter().zip(closed) {
            // SAFETY: DMA has ended.
            self.port.drop_rx(cause::RX_STOPPED, unsafe { ring.clear(closed) });
        }
        for (gate, head) in self.rings.tx.iter_mut().zip(heads) {
            // A worker that is turned away is inside for a moment.
            let cleared = wait_for(|| {
                // SAFETY: DMA has ended.
                gate.try_seize().map(|ring| unsafe { ring.clear(head, self.tx_done) })
            });
            let Some(unsent) = cleared else {
                self.rings.has_dma = true;
                return Err(self.stuck_worker());
            };
            self.port.drop_tx(tx_cause, unsent);
        }
        self.positions.note_empty_rings();
        outcome
    }

    /// If a thread is stuck inside a queue, the receive queues go on as before.
    fn shut_queues_out(&mut self) -> Result<Vec<Closed>> {
        if let Some(closed) = &self.closed {
            return Ok(closed.clone());
        }
        let closed: Vec<_> = self.rings.rx.iter().map(|rx| rx.ring.close()).collect();
        let mut rings = self.rings.rx.iter().zip(&closed);
        let idle = rings.all(|(rx, &at)| wait_for(|| rx.ring.is_idle(at).then_some(())).is_some())
            && self
                .rings
                .tx
                .iter_mut()
                .all(|gate| wait_for(|| gate.try_seize().map(drop)).is_some());
        if !idle {
            self.rings.rx.iter().zip(closed).for_each(|(rx, at)| rx.ring.resume(at));
            return Err(self.stuck_worker());
        }
        Ok(self.closed.insert(closed).clone())
    }

    fn stuck_worker(&self) -> Error {
        let cause = format!("a thread has been inside a queue for {WORKER_DEADLINE:?}");
        Error::new(ErrorKind::TimedOut, self.device.name(), cause)
            .with_remedy("let it run, and reset the port again")
    }

    fn drain(&mut self) {
        for _ in 0..DRAIN_STEPS {
            let mut queues = 0..self.rings.tx.len();
            if !queues.any(|queue| self.positions.has_unsent(queue, &mut *self.chip)) {
                return;
            }
            self.device.delay(DRAIN_STEP);
        }
    }

    /// Tries the chip's own stop, then a reset from outside, and takes it off the bus.
    fn end_dma(&mut self) -> Result<()> {
        let stopped = self.chip.stop();
        let quiet = stopped.is_ok() || self.device.reset().is_ok();
        let off_the_bus = self.set_bus_master(false).is_ok();
        self.rings.has_dma = !(quiet || off_the_bus);
        stopped
    }

    fn set_bus_master(&self, on: bool) -> Result<()> {
        let mut command = [0; 2];
        self.device.read_config(PCI_COMMAND, &mut command)?;
        // A device that has vanished reads as all ones, and has no DMA to turn off.
        if command == [0xff; 2] && !on {
            return Ok(());
        }
        command[0] =
            command[0] & !PCI_BUS_MASTER | PCI_MEMORY | if on { PCI_BUS_MASTER } else { 0 };
        self.device.write_config(PCI_COMMAND, &command)?;
        // The answer to a read arrives behind the device's last writes.
        self.device.read_config(PCI_COMMAND, &mut command)
    }
}

impl Drop for Hardware {
    /// A device that panics once is given a second chance to stop, so that no buffer is lost.
    fn drop(&mut self) {
        let mut stop = |drain| {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.stop(drain)))?;
            outcome.unwrap_or_else(|error| tracing::warn!("{error}"));
            Ok(())
        };
        if let Err(panic) = stop(true) {
            let _ = stop(false);
            if !std::thread::panicking() {
                resume_unwind(panic);
            }
        }
    }
}

/// Tries again and again, for as long as a worker may take.
pub(super) fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + WORKER_DEADLINE;
    loop {
        let late = Instant::now() >= deadline;
        match attempt() {
            None if !late => std::thread::sleep(Duration::from_micros(20)),
            outcome => return outcome,
        }
    }
}
