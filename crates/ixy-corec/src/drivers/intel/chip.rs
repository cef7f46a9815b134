//! What a chip's driver does for the port that is built on it.

use std::time::Duration;

use crate::port::{TxBackend, cause};
use crate::{Drops, FlowRule, Link, MacAddress, PortConfig, Result, Rss};

pub(super) const CRC_LEN: usize = 4;
/// The least time between two interrupts of a vector. On the X710 it also bounds how long a frame
/// that does not fill a cache line of descriptors stays invisible.
pub(super) const INTERRUPT_INTERVAL_MICROS: u32 = 20;

/// A descriptor ring in DMA memory, of 16-byte descriptors.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RingLayout {
    /// Where the device sees it; page-aligned.
    pub address: u64,
    pub size: usize,
}

/// Everything that a start programs. The port keeps it current, so a reset loses no setting.
#[derive(Debug, Clone)]
pub(crate) struct Setup {
    pub config: PortConfig,
    /// Every receive descriptor holds a buffer.
    pub rx_rings: Vec<RingLayout>,
    pub tx_rings: Vec<RingLayout>,
    /// What the device may write into each buffer: a multiple of 1024, and at least `max_frame`
    /// plus the CRC.
    pub buffer_len: usize,
    /// The MTU, an Ethernet header and two VLAN tags; no CRC.
    pub max_frame: usize,
    /// Unicast and multicast addresses to accept besides the port's own.
    pub addresses: Vec<MacAddress>,
    pub flow_rules: Vec<FlowRule>,
}

impl Setup {
    /// The RSS settings in force, if frames are hashed at all.
    pub fn rss(&self) -> Option<Rss> {
        self.config.rss.clone().or_else(|| (self.config.rx_queues > 1).then(Rss::default))
    }
}

/// What only the chip can count, since it was opened. The queues count the frames themselves.
#[derive(Debug, Clone, Default)]
pub(crate) struct ChipCounters {
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    /// Frames that never reached a descriptor.
    pub rx_dropped: Drops,
    /// Frames whose descriptor was completed although they did not leave.
    pub tx_dropped: Drops,
}

/// A vector's register, and what to store in it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct VectorControl {
    pub register: u32,
    /// Reads as set while the vector is enabled.
    pub enabled_bit: u32,
    pub enable: u32,
    /// Also makes the vector fire, so that a lost event does no harm.
    pub enable_and_fire: u32,
}

/// How a receive queue's next write-back is made to raise its vector, once. An earlier write-back
/// may do so too.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Arm {
    /// By a store of this value in this register, at any time.
    Store { register: u32, value: u32 },
    /// By keeping the vector enabled, which a queue that is polled needs as well.
    Vector(VectorControl),
}

/// [`ChipCounters`] as a driver adds them up.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    pub rx_ring_full: u64,
    pub rx_missed: u64,
    pub rx_oversize: u64,
    pub rx_error: u64,
    pub rx_filtered: u64,
    pub tx_link_down: u64,
}

impl Tally {
    /// Brings `total` up to date. `frames` was read after `bytes`, and so may be ahead of it.
    pub fn raise_without_crc(total: &mut u64, bytes: u64, frames: u64) {
        *total = bytes.saturating_sub(frames * CRC_LEN as u64).max(*total);
    }

    pub fn report(&self) -> ChipCounters {
        let (rx_bytes, tx_bytes) = (self.rx_bytes, self.tx_bytes);
        let mut counters = ChipCounters { rx_bytes, tx_bytes, ..ChipCounters::default() };
        counters.rx_dropped.add(cause::RX_RING_FULL, self.rx_ring_full);
        counters.rx_dropped.add(cause::RX_MISSED, self.rx_missed);
        counters.rx_dropped.add(cause::RX_OVERSIZE, self.rx_oversize);
        counters.rx_dropped.add(cause::RX_ERROR, self.rx_error);
        counters.rx_dropped.add(cause::RX_FILTERED, self.rx_filtered);
        counters.tx_dropped.add(cause::TX_LINK_DOWN, self.tx_link_down);
        counters
    }
}

/// The control plane of one chip. The port serialises all calls.
///
/// MSI-X vector 0 reports link changes and other events; receive queue `n` has vector `n + 1`.
pub(crate) trait Chip: Send {
    /// Resets the chip from any state and brings it up: each receive tail at its ring's last slot,
    /// each transmit head and tail at 0, vector 0 enabled. Does not wait for the link.
    fn start(&mut self, setup: &Setup) -> Result<()>;

    /// Lets no more frames in. Those already inside the chip reach their descriptors.
    fn stop_receiving(&mut self) -> Result<()>;

    /// Ends all queue DMA, after a last reading of the counters. May be called in any state.
    fn stop(&mut self) -> Result<()>;

    /// The offsets of a queue's tail registers.
    fn rx_tail(&self, queue: usize) -> u32;
    fn tx_tail(&self, queue: usize) -> u32;

    /// The index of the first descriptor that the chip has not sent, if it has a register for that
    /// which Intel's drivers trust.
    fn tx_head(&mut self, queue: usize) -> Option<usize>;

    /// Whether frames that are queued when the link goes down can stay there for good.
    fn strands_frames(&self) -> bool;

    fn arm(&self, queue: usize) -> Arm;

    /// Handles pending events, tries again what has failed, and enables vector 0 again. It also
    /// reads the counters, and is called often enough to catch every wrap. An error asks for a reset.
    fn service(&mut self, now: Duration) -> Result<()>;

    /// How many troubles the driver has got by without a reset.
    fn warnings(&self) -> u64;

    /// Known once the chip has been started.
    fn mac_address(&self) -> MacAddress;
    fn link(&mut self) -> Result<Link>;

    /// Also works on a stopped chip.
    fn counters(&mut self) -> Result<ChipCounters>;

    fn set_filters(&mut self, promiscuous: bool, addresses: &[MacAddress]) -> Result<()>;
    fn set_rss(&mut self, rss: &Rss) -> Result<()>;
    fn set_flow_rules(&mut self, rules: &[FlowRule]) -> Result<()>;

    /// Lets a chip that has to see each sent frame wrap a transmit queue. That outlasts resets.
    fn wrap_tx_queue(&self, _number: usize, queue: Box<dyn TxBackend>) -> Box<dyn TxBackend> {
        queue
    }

    /// Whether [`set_flow_rules`](Self::set_flow_rules) can work on this kind of chip.
    fn has_flow_rules(&self) -> bool {
        false
    }

    /// Names and values of the registers that help with a fault; reading them changes nothing.
    fn registers(&mut self) -> Vec<(String, u32)>;

    /// The chip, its firmware and its medium, in a line.
    fn describe(&self) -> String;
}
