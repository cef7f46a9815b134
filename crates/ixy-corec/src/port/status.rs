//! What a port reports about itself.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// An Ethernet address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MacAddress(pub [u8; 6]);

impl From<MacAddress> for [u8; 6] {
    #[inline]
    fn from(address: MacAddress) -> Self {
        address.0
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// Six hexadecimal bytes, between colons or hyphens.
///
/// ```
/// use ixy_corec::MacAddress;
///
/// assert_eq!("02:00:00:00:00:1F".parse().ok(), Some(MacAddress([2, 0, 0, 0, 0, 31])));
/// assert!("02:00:00:00:00".parse::<MacAddress>().is_err());
/// ```
impl FromStr for MacAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = text.split([':', '-']).map(|byte| u8::from_str_radix(byte, 16).ok());
        let bytes = bytes.collect::<Option<Vec<_>>>().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, text, "this is not an Ethernet address")
                .with_remedy("write it like 02:00:00:00:00:01")
        })
    }
}

/// The state of a port's link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Whether frames can pass.
    pub up: bool,
    /// The speed in Mbit/s, where it is known.
    pub speed: Option<u32>,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.up, self.speed) {
            (false, _) => f.write_str("down"),
            (true, None) => f.write_str("up"),
            (true, Some(speed)) => write!(f, "up at {speed} Mbit/s"),
        }
    }
}

/// What the device behind a port does by itself. Every port takes every frame: checksums and
/// segmentation that the device cannot do are done in software.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// It tells whether the checksums of received frames are right.
    pub rx_checksums: bool,
    /// It fills in the checksums that a frame requests.
    pub tx_checksums: bool,
    /// It cuts coalesced frames into segments.
    pub segmentation: bool,
    /// It takes [`set_rss`](crate::PortControl::set_rss).
    pub rss: bool,
    /// It takes [`set_flow_rules`](crate::PortControl::set_flow_rules).
    pub flow_rules: bool,
    /// It reads and writes the pool's buffers, so that no frame is copied.
    pub zero_copy: bool,
}

/// A port's totals since it was opened. They only grow, also over a reset. Bytes exclude the CRC.
///
/// Once a port has stopped, each frame that reached it is in `rx_packets` or in `rx_dropped`, and
/// each frame that a `send` took is in `tx_packets` or in `tx_dropped`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Frames that `recv` has delivered.
    pub rx_packets: u64,
    /// Bytes that the port has received.
    pub rx_bytes: u64,
    /// Frames that the port has sent.
    pub tx_packets: u64,
    /// Bytes that the port has sent.
    pub tx_bytes: u64,
    /// Frames that reached the port and were not delivered, by cause.
    pub rx_dropped: Drops,
    /// Frames that `send` took and that did not leave, by cause.
    pub tx_dropped: Drops,
    /// `rx_packets` for each receive queue.
    pub rx_queue_packets: Vec<u64>,
    /// `tx_packets` for each transmit queue.
    pub tx_queue_packets: Vec<u64>,
    /// A coalesced frame that the port cuts up is in `tx_packets` or `tx_dropped` once for each
    /// segment. This is the number of segments, less that of the frames which they came from.
    pub tx_extra_segments: u64,
    /// Polls that left frames waiting because the pool had no buffer.
    pub pool_empty: u64,
    /// Frames that asked for checksums, and were sent with one that could not be computed: they were
    /// damaged, the first fragment of TCP or UDP, or still on an IPv6 source route.
    pub tx_checksums_skipped: u64,
    /// How often the link has gone up or down.
    pub link_changes: u64,
    /// How often the port has reset its device by itself, to get over a fault.
    pub recoveries: u64,
    /// Troubles that the port has got by without a reset, such as a refusal by the firmware.
    pub device_warnings: u64,
}

/// Dropped frames by cause, such as `rx_oversize`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Drops(BTreeMap<&'static str, u64>);

impl Drops {
    pub(crate) fn add(&mut self, cause: &'static str, frames: u64) {
        if frames > 0 {
            *self.0.entry(cause).or_default() += frames;
        }
    }

    /// The frames dropped for one cause.
    pub fn get(&self, cause: &str) -> u64 {
        self.0.get(cause).copied().unwrap_or(0)
    }

    /// The frames dropped for any cause.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Each cause that has occurred, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        self.0.iter().map(|(&cause, &frames)| (cause, frames))
    }
}

/// The names of drop causes, shared by all kinds of port.
pub(crate) mod cause {
    /// The receive ring had no free slot.
    pub const RX_RING_FULL: &str = "rx_ring_full";
    /// The NIC's own packet buffer overflowed.
    pub const RX_MISSED: &str = "rx_missed";
    /// Longer than the MTU allows.
    pub const RX_OVERSIZE: &str = "rx_oversize";
    /// A bad CRC, or another error on the wire.
    pub const RX_ERROR: &str = "rx_error";
    /// Refused by an address filter or a flow rule.
    pub const RX_FILTERED: &str = "rx_filtered";
    /// The descriptor had an error bit, an impossible length or no end-of-packet mark.
    pub const RX_BAD_DESCRIPTOR: &str = "rx_bad_descriptor";
    /// Still in the ring when the port was stopped or reset.
    pub const RX_STOPPED: &str = "rx_stopped";
    /// Longer than the MTU allows.
    pub const TX_OVERSIZE: &str = "tx_oversize";
    /// Shorter than an Ethernet header, or coalesced and neither TCP nor UDP.
    pub const TX_MALFORMED: &str = "tx_malformed";
    /// The port took only some of a coalesced frame's segments.
    pub const TX_PARTIAL: &str = "tx_partial";
    /// Discarded by the port because its link was down.
    pub const TX_LINK_DOWN: &str = "tx_link_down";
    /// Still in the ring when the port was stopped or reset.
    pub const TX_STOPPED: &str = "tx_stopped";
}
