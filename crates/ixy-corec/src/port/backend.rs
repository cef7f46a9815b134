//! What each kind of port supplies. The public types check the batch's pool before they call it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use super::config::Rss;
use super::flow_rules::FlowRule;
use super::state::PortState;
use super::status::{Capabilities, Counters, MacAddress};
use crate::{Batch, Result};

/// All that a driver hands over to make a [`Port`](super::Port).
pub(crate) struct PortParts {
    pub state: Arc<PortState>,
    pub traits: Traits,
    pub driver: Box<dyn Driver>,
    /// What the driver has set up so far.
    pub filters: Filters,
    /// `None` for a port without a thread, such as a model that is stepped by hand.
    pub watch: Option<Watch>,
    pub rx: Vec<Arc<dyn RxBackend>>,
    pub tx: Vec<Box<dyn TxBackend>>,
}

/// What never changes about a port.
#[derive(Default)]
pub(crate) struct Traits {
    pub capabilities: Capabilities,
    pub numa_node: Option<u32>,
    /// The device runs on while the port is stopped, so it still has a link and takes settings.
    pub outlives_stop: bool,
}

/// When the port's thread calls [`Driver::inspect`], besides when it is asked for attention.
pub(crate) struct Watch {
    /// While this is readable.
    pub events: OwnedFd,
    /// After this long without a call.
    pub interval: Option<Duration>,
}

/// Which frames a port accepts besides those for its own address.
#[derive(Debug, Clone, Default)]
pub(crate) struct Filters {
    pub promiscuous: bool,
    pub addresses: Vec<MacAddress>,
}

pub(crate) trait RxBackend: Send + Sync {
    /// Adds up to `batch.wanted()` frames and sets the claim. Returns how many it added. Takes no
    /// lock, and neither does any other method here.
    fn recv(&self, batch: &mut Batch) -> Result<usize>;

    /// The number of slots, a power of two.
    fn ring_size(&self) -> usize;

    /// About how many slots are ready and unclaimed.
    fn backlog(&self) -> usize;

    /// Makes the next frame, or a failure, turn `fd` readable. False if one is already waiting.
    fn arm(&self) -> Result<bool>;

    fn fd(&self) -> BorrowedFd<'_>;
}

pub(crate) trait TxBackend: Send {
    /// Removes the frames that fit from the batch's front, and returns their number. Each ends up
    /// in the port's counters, as sent or as dropped.
    fn send(&mut self, batch: &mut Batch) -> Result<usize>;

    /// Frees the buffers of all finished transmits, and returns how many slots are still in use.
    fn reclaim(&mut self, batch: &mut Batch) -> Result<usize>;
}

/// The control plane of one kind of port. It is called by one thread at a time, never by a queue.
///
/// It is dropped after the port's last queue, and must end all DMA then.
pub(crate) trait Driver: Send {
    /// The device and the way it is driven, in a line.
    fn describe(&self) -> String;

    /// Consumes the [`Watch`]'s events, looks for faults, and brings the state's link, address and
    /// MTU up to date. It is also called on a failed port. An error fails the port.
    fn inspect(&mut self) -> Result<()>;

    /// Brings the state's link up to date, for a port without a thread.
    fn read_link(&mut self) -> Result<()> {
        Ok(())
    }

    /// The state's counters, with what only the device knows. Also works on a failed port.
    fn counters(&mut self) -> Counters;

    fn set_filters(&mut self, filters: &Filters) -> Result<()>;

    /// Lets no more frames in, until a restart.
    fn stop_receiving(&mut self) -> Result<()>;

    /// Follows a failure, for a driver whose transmit queues do not look at the port's health.
    fn on_failure(&mut self) {}

    /// Ends all traffic, and counts what is left in the rings. With `drain`, queued frames first
    /// get a moment to leave.
    fn stop(&mut self, drain: bool) -> Result<()>;

    /// Brings the port up again from any state, with the settings that it had, and ends with
    /// [`PortState::recover`].
    fn restart(&mut self) -> Result<()>;

    /// `None` if this kind of port has no RSS.
    fn set_rss(&mut self, _rss: &Rss) -> Option<Result<()>> {
        None
    }

    /// `None` if this kind of port has no flow rules.
    fn set_flow_rules(&mut self, _rules: &[FlowRule]) -> Option<Result<()>> {
        None
    }

    fn registers(&mut self) -> Vec<(String, u32)> {
        Vec::new()
    }
}
