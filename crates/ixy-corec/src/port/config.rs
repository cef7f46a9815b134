//! How a port is set up.

use super::flow_rules::FlowDirector;
use crate::{Error, ErrorKind, Result};

/// Settings for opening a port. The MTU is the pool's.
///
/// ```
/// let mut config = ixy_corec::PortConfig::default();
/// config.tx_queues = 4;
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortConfig {
    /// Receive queues, over which [`rss`](Self::rss) spreads flows. Default 1.
    pub rx_queues: usize,
    /// Transmit queues; each sending thread needs its own. Default 1.
    pub tx_queues: usize,
    /// Slots in each receive ring: a power of two from 64 to 4096 (8192 on the 82599). Default 512.
    pub rx_ring_size: usize,
    /// Slots in each transmit ring, within the same limits. Default 512.
    pub tx_ring_size: usize,
    /// Receive frames for every address. Default on.
    pub promiscuous: bool,
    /// Deliver the coalesced frames and unfinished checksums of Linux interfaces as they are,
    /// instead of as wire-sized frames. Default off.
    pub coalesced: bool,
    /// Note when each frame arrived, which costs a clock read per batch. AF_PACKET and AF_XDP ports
    /// have the kernel's time for each frame, and other ports that of the receive. Default off.
    pub timestamps: bool,
    /// Hash each frame, and spread flows over the queues. With several queues, `None` stands for
    /// [`Rss::default`].
    pub rss: Option<Rss>,
    /// Steering of single flows, on the 82599. Default off.
    pub flow_director: FlowDirector,
    /// Turn transmitted frames round inside the NIC instead of sending them. Default off.
    pub loopback: bool,
    /// The widest vector instructions that the data path may use.
    pub simd: Simd,
    /// The id of each receive queue's first slot, a multiple of the ring size. Default 0; a value
    /// near `u64::MAX` tests a program against the wrap.
    pub first_id: u64,
}

impl PortConfig {
    /// The buffers to allow in a pool for a port with these settings: one for each ring slot.
    pub fn buffers(&self) -> usize {
        let rx = self.rx_queues.saturating_mul(self.rx_ring_size);
        rx.saturating_add(self.tx_queues.saturating_mul(self.tx_ring_size))
    }

    /// Refuses what only a card can do.
    pub(crate) fn refuse_card_features(&self, port: &str) -> Result<()> {
        let setting = match self {
            Self { loopback: true, .. } => "only a NIC has a loopback mode",
            Self { flow_director: FlowDirector::Off, .. } => return Ok(()),
            _ => "only an 82599 has Flow Director",
        };
        Err(Error::new(ErrorKind::Unsupported, port, setting).with_remedy("turn it off"))
    }

    /// Refuses what no kind of port can do.
    pub(crate) fn validate(&self, port: &str) -> Result<()> {
        let refuse = |cause: String, remedy: &str| {
            Err(Error::new(ErrorKind::InvalidInput, port, cause).with_remedy(remedy))
        };
        for (name, count) in [("rx_queues", self.rx_queues), ("tx_queues", self.tx_queues)] {
            if !(1..=1024).contains(&count) {
                return refuse(format!("`{name}` is {count}"), "ask for 1 to 1024 queues");
            }
        }
        for size in [self.rx_ring_size, self.tx_ring_size] {
            if !size.is_power_of_two() || !(64..=8192).contains(&size) {
                let cause = format!("a ring cannot have {size} slots");
                return refuse(cause, "choose a power of two from 64 to 8192");
            }
        }
        if !self.first_id.is_multiple_of(self.rx_ring_size as u64) {
            let cause = format!("`first_id` is {}", self.first_id);
            return refuse(cause, "choose a multiple of the receive ring's size");
        }
        Ok(())
    }
}

impl Default for PortConfig {
    fn default() -> Self {
        Self {
            rx_queues: 1,
            tx_queues: 1,
            rx_ring_size: 512,
            tx_ring_size: 512,
            promiscuous: true,
            coalesced: false,
            timestamps: false,
            rss: None,
            flow_director: FlowDirector::Off,
            loopback: false,
            simd: Simd::default(),
            first_id: 0,
        }
    }
}

/// A ceiling on vector instructions. Every data path gives the same results.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Simd {
    /// None.
    Portable,
    /// AVX2, if the processor has it.
    Avx2,
    /// The fastest that the processor has.
    #[default]
    Best,
}

/// Receive-side scaling: a Toeplitz hash of each frame's flow picks its queue.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rss {
    /// The hash key. No hashed input reaches past 40 bytes of key.
    pub key: [u8; 40],
    /// What is hashed.
    pub fields: RssFields,
    /// The queue for each value of the hash's low bits, repeated to fill the chip's table. Empty
    /// means all queues in turn.
    pub table: Vec<u16>,
}

impl Rss {
    /// A key under which both directions of a connection reach the same queue.
    pub fn symmetric() -> Self {
        Self { key: std::array::from_fn(|index| [0x6d, 0x5a][index % 2]), ..Self::default() }
    }
}

impl Default for Rss {
    /// Addresses and ports, under the key of the RSS specification's test vectors.
    fn default() -> Self {
        let key = [
            0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
            0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
            0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
        ];
        Self { key, fields: RssFields::AddressesAndPorts, table: Vec::new() }
    }
}

/// The parts of an IPv4 or IPv6 packet that RSS hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RssFields {
    /// Source and destination address.
    Addresses,
    /// Those, and the ports of TCP.
    AddressesAndTcpPorts,
    /// Those, and the ports of TCP and UDP.
    AddressesAndPorts,
}
