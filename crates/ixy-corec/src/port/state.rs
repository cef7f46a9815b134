//! What a port's queues, its driver and its control handle share. None of it takes a lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use once_cell::race::OnceBox;

use super::bell::Bell;
use super::config::PortConfig;
use super::counting::{DropCounters, Traffic};
use super::health::Health;
use super::status::{Counters, Link, MacAddress};
use crate::{Error, Pool, Result};

// The bits of `PortState::link`, above the speed.
const LINK_HAS_SPEED: u64 = 1 << 32;
const LINK_UP: u64 = 1 << 33;
const LINK_KNOWN: u64 = 1 << 34;

pub(crate) struct PortState {
    /// What messages call the port.
    pub name: String,
    pub pool: Pool,
    pub health: Health,
    /// One for each receive queue. It rings when the port fails, stops or is reset.
    pub bells: Box<[Bell]>,
    /// Has the port's thread call [`Driver::inspect`](super::Driver::inspect) soon.
    pub attention: Bell,
    pub rx: Box<[CachePadded<Traffic>]>,
    pub tx: Box<[CachePadded<Traffic>]>,
    pub pool_empty: CachePadded<AtomicU64>,
    pub(super) checksums_skipped: AtomicU64,
    extra_segments: AtomicU64,
    rx_dropped: DropCounters,
    tx_dropped: DropCounters,
    mac_address: AtomicU64,
    mtu: AtomicUsize,
    link: AtomicU64,
    link_changes: AtomicU64,
    advice: OnceBox<String>,
    advised: AtomicBool,
}

impl PortState {
    /// For a port whose device rings no bell itself. `config` has been validated.
    pub fn new(name: &str, pool: &Pool, config: &PortConfig) -> Result<Self> {
        let bells = (0..config.rx_queues).map(|_| Bell::new(name)).collect::<Result<_>>()?;
        Self::with_bells(name, pool, config, bells)
    }

    /// For a port whose bells are its queues' interrupts.
    pub fn with_bells(
        name: &str,
        pool: &Pool,
        config: &PortConfig,
        bells: Box<[Bell]>,
    ) -> Result<Self> {
        let traffic = |queues| (0..queues).map(|_| CachePadded::default()).collect();
        Ok(Self {
            name: name.to_owned(),
            pool: pool.clone(),
            health: Health::default(),
            bells,
            attention: Bell::new(name)?,
            rx: traffic(config.rx_queues),
            tx: traffic(config.tx_queues),
            pool_empty: CachePadded::default(),
            checksums_skipped: AtomicU64::new(0),
            extra_segments: AtomicU64::new(0),
            rx_dropped: DropCounters::default(),
            tx_dropped: DropCounters::default(),
            mac_address: AtomicU64::new(0),
            mtu: AtomicUsize::new(pool.mtu()),
            link: AtomicU64::new(0),
            link_changes: AtomicU64::new(0),
            advice: OnceBox::new(),
            advised: AtomicBool::new(false),
        })
    }

    /// Fails the port, unless it has failed already, and wakes those who sleep on its queues.
    pub fn fail(&self, error: Error) {
        if self.health.fail(error) {
            self.wake_sleepers();
        }
    }

    /// Ends a failure or a stop, and wakes the sleepers, whose queues are no longer armed.
    pub fn recover(&self) {
        self.health.clear();
        self.wake_sleepers();
    }

    fn wake_sleepers(&self) {
        self.bells.iter().for_each(Bell::ring);
    }

    /// The first step of arming a queue, in which `silence` quietens its bell.
    pub fn prepare_to_sleep(&self, queue: usize, silence: impl FnOnce(&Bell)) -> Result<()> {
        self.health.check()?;
        silence(&self.bells[queue]);
        // We may just have silenced the news of a failure, which other sleepers need too.
        self.health.check().inspect_err(|_| self.bells[queue].ring())
    }

    pub fn drop_rx(&self, cause: &'static str, frames: u64) {
        self.rx_dropped.add(cause, frames);
    }

    pub fn drop_tx(&self, cause: &'static str, frames: u64) {
        self.tx_dropped.add(cause, frames);
    }

    /// Cutting up a coalesced frame has made this many more frames to be sent or dropped.
    pub fn add_extra_segments(&self, frames: usize) {
        self.extra_segments.fetch_add(frames as u64, Relaxed);
    }

    /// What has been counted here.
    pub fn counters(&self) -> Counters {
        let packets = |queues: &[CachePadded<Traffic>]| -> Vec<u64> {
            queues.iter().map(|queue| queue.packets()).collect()
        };
        let (rx_queue_packets, tx_queue_packets) = (packets(&self.rx), packets(&self.tx));
        Counters {
            rx_packets: rx_queue_packets.iter().sum(),
            rx_bytes: self.rx.iter().map(|queue| queue.bytes()).sum(),
            tx_packets: tx_queue_packets.iter().sum(),
            tx_bytes: self.tx.iter().map(|queue| queue.bytes()).sum(),
            rx_dropped: self.rx_dropped.read(),
            tx_dropped: self.tx_dropped.read(),
            rx_queue_packets,
            tx_queue_packets,
            pool_empty: self.pool_empty.load(Relaxed),
            tx_extra_segments: self.extra_segments.load(Relaxed),
            tx_checksums_skipped: self.checksums_skipped.load(Relaxed),
            link_changes: self.link_changes.load(Relaxed),
            ..Counters::default()
        }
    }

    #[inline]
    pub fn mac_address(&self) -> MacAddress {
        let [address @ .., _, _] = self.mac_address.load(Relaxed).to_le_bytes();
        MacAddress(address)
    }

    pub fn set_mac_address(&self, MacAddress([a, b, c, d, e, f]): MacAddress) {
        self.mac_address.store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Relaxed);
    }

    #[inline]
    pub fn mtu(&self) -> usize {
        self.mtu.load(Relaxed)
    }

    /// Notes the device's MTU. The port's is never above the pool's, and a lower one is warned of.
    pub fn set_mtu(&self, mtu: usize) {
        let (name, pool) = (&self.name, self.pool.mtu());
        if self.mtu.swap(mtu.min(pool), Relaxed) != mtu && mtu < pool {
            tracing::warn!(
                "{name}: its MTU of {mtu} is below the pool's {pool}, so longer frames cannot leave by it"
            );
        }
    }

    #[inline]
    pub fn link(&self) -> Link {
        let bits = self.link.load(Acquire);
        Link { up: bits & LINK_UP != 0, speed: (bits & LINK_HAS_SPEED != 0).then_some(bits as u32) }
    }

    /// One thread at a time may call this. The first call counts as no change.
    pub fn set_link(&self, link: Link) {
        let speed = link.speed.map_or(0, |speed| LINK_HAS_SPEED | u64::from(speed));
        let bits = LINK_KNOWN | speed | if link.up { LINK_UP } else { 0 };
        let has_changed = (self.link.load(Relaxed) ^ bits) & (LINK_KNOWN | LINK_UP) == LINK_UP;
        // Counted first, for whoever sees the new state and then reads the counters.
        self.link_changes.fetch_add(has_changed.into(), Relaxed);
        self.link.store(bits, Release);
        match (has_changed, link.up) {
            (true, true) => tracing::info!("{}: the link is {link}", self.name),
            (true, false) => tracing::warn!("{}: the link is {link}", self.name),
            (false, _) => {}
        }
    }

    /// Has the port's thread log one warning, the first that is asked for. A queue must not log
    /// by itself, since a subscriber may block.
    pub fn advise(&self, advice: impl FnOnce() -> String) {
        if self.advice.get().is_none() {
            self.advice.get_or_init(|| Box::new(advice()));
            self.attention.ring();
        }
    }

    pub(super) fn log_advice(&self) {
        if let Some(advice) = self.advice.get()
            && !self.advised.swap(true, Relaxed)
        {
            tracing::warn!("{}: {advice}", self.name);
        }
    }
}
