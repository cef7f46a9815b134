//! A port as a device of the `smoltcp` TCP/IP stack.

use std::time::Duration;

use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

use crate::{Batch, Error, Pool, Result, RxQueue, TxQueue};

const BURST: usize = 32;
const ETHERNET_HEADER_LEN: usize = 14;
/// No port signals room in its transmit ring, so frames that wait for it cut a sleep this short.
const TX_RETRY: Duration = Duration::from_micros(100);

/// A receive and a transmit queue of any port, as a [`smoltcp::phy::Device`].
///
/// The stack reads and writes frames in the pool's buffers. They leave in batches: call
/// [`flush`](Self::flush) or [`wait`](Self::wait) after each poll of the interface.
///
/// ```
/// use ixy_nf::smoltcp::iface::{Config, Interface, SocketSet};
/// use ixy_nf::smoltcp::{time::Instant, wire::EthernetAddress};
/// use ixy_nf::{Pool, PortConfig, SmoltcpDevice};
///
/// let pool = Pool::builder().build()?;
/// let mut port = ixy_nf::open("emu:82599", &pool, &PortConfig::default())?;
/// let mut device = SmoltcpDevice::new(port.rx_queue(0)?, port.tx_queue(0)?, &pool);
/// let config = Config::new(EthernetAddress(port.control().mac_address().0).into());
/// let mut interface = Interface::new(config, &mut device, Instant::now());
/// let mut sockets = SocketSet::new(Vec::new());
///
/// interface.poll(Instant::now(), &mut device, &mut sockets);
/// device.wait(std::time::Duration::from_millis(1))?;
/// # Ok::<(), ixy_nf::Error>(())
/// ```
#[derive(Debug)]
pub struct SmoltcpDevice {
    rx: RxQueue,
    tx: TxQueue,
    received: Batch,
    /// How many of `received` the stack has had.
    delivered: usize,
    outgoing: Outgoing,
    /// What went wrong during a poll, which has no way to say so.
    error: Option<Error>,
    /// `rx` again, from the first `wait_async` on.
    #[cfg(feature = "tokio")]
    awaited: Option<crate::AsyncRxQueue>,
}

#[derive(Debug)]
struct Outgoing {
    batch: Batch,
    dropped: u64,
}

impl SmoltcpDevice {
    /// `pool` is the port's, and sets the MTU. The port must not have been opened with
    /// [`coalesced`](crate::PortConfig::coalesced), since the stack checks checksums.
    pub fn new(rx: RxQueue, tx: TxQueue, pool: &Pool) -> Self {
        let outgoing = Outgoing { batch: pool.batch(BURST), dropped: 0 };
        Self {
            rx,
            tx,
            received: pool.batch(BURST),
            delivered: 0,
            outgoing,
            error: None,
            #[cfg(feature = "tokio")]
            awaited: None,
        }
    }

    /// Hands what the stack has written to the port, as far as its ring has room. Never blocks.
    ///
    /// # Errors
    ///
    /// The port has failed or stopped, now or during a poll.
    pub fn flush(&mut self) -> Result<()> {
        self.send();
        self.error.take().map_or(Ok(()), Err)
    }

    /// Flushes, and sleeps until there may be work for a poll, for at most `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`flush`](Self::flush).
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        match self.prepare_sleep(timeout)? {
            Some(timeout) => self.rx.wait(timeout).map(drop),
            None => Ok(()),
        }
    }

    /// Like [`wait`](Self::wait), for a task of a tokio runtime that has I/O and time enabled. The
    /// device then stays with that runtime. Cancelling it loses no frame.
    ///
    /// # Errors
    ///
    /// As for [`flush`](Self::flush) and [`AsyncRxQueue::new`](crate::AsyncRxQueue::new).
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&mut self, timeout: Duration) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        let Some(timeout) = self.prepare_sleep(timeout)? else { return Ok(()) };
        let rx = match &mut self.awaited {
            Some(rx) => rx,
            none => none.insert(crate::AsyncRxQueue::new(self.rx.clone())?),
        };
        tokio::time::timeout(timeout, rx.sleep()).await.map_or(Ok(()), |slept| slept.map(drop))
    }

    /// Flushes, and returns how long a sleep may last, or none if there is work for a poll.
    fn prepare_sleep(&mut self, timeout: Duration) -> Result<Option<Duration>> {
        self.flush()?;
        self.tx.reclaim(&mut self.outgoing.batch)?;
        let is_blocked = !self.outgoing.batch.is_empty();
        if self.delivered < self.received.len() && !is_blocked || timeout.is_zero() {
            return Ok(None);
        }
        self.received.release_cache();
        self.outgoing.batch.release_cache();
        Ok(Some(if is_blocked { timeout.min(TX_RETRY) } else { timeout }))
    }

    /// The frames of the stack for which the pool had no buffer. The port counts all other drops.
    pub fn dropped(&self) -> u64 {
        self.outgoing.dropped
    }

    fn send(&mut self) {
        if !self.outgoing.batch.is_empty()
            && let Err(error) = self.tx.send(&mut self.outgoing.batch)
        {
            self.error = Some(error);
        }
    }

    fn has_room(&mut self) -> bool {
        if self.outgoing.batch.len() >= BURST {
            self.send();
        }
        self.outgoing.batch.len() < BURST
    }
}

impl phy::Device for SmoltcpDevice {
    type RxToken<'a> = RxToken<'a>;
    type TxToken<'a> = TxToken<'a>;

    fn receive(&mut self, _: Instant) -> Option<(RxToken<'_>, TxToken<'_>)> {
        if self.delivered == self.received.len() {
            self.send();
            self.received.clear();
            self.delivered = 0;
            if let Err(error) = self.rx.recv(&mut self.received) {
                self.error = Some(error);
            }
        }
        if !self.has_room() {
            return None;
        }
        let frame = self.received.get(self.delivered)?;
        self.delivered += 1;
        Some((RxToken(frame.bytes()), TxToken(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<TxToken<'_>> {
        self.has_room().then_some(TxToken(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = self.received.pool().mtu() + ETHERNET_HEADER_LEN;
        capabilities
    }
}

/// A received frame.
#[derive(Debug)]
pub struct RxToken<'a>(&'a [u8]);

impl phy::RxToken for RxToken<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

/// Room for a frame.
#[derive(Debug)]
pub struct TxToken<'a>(&'a mut Outgoing);

impl phy::TxToken for TxToken<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        match self.0.batch.push_zeroed(len) {
            Ok(mut frame) => write(&mut frame),
            Err(_) => {
                self.0.dropped += 1;
                write(&mut vec![0; len])
            }
        }
    }
}
