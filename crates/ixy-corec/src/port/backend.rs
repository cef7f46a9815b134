//! What each kind of port supplies. The public types check the batch's pool before they call it.

use std::os::fd::BorrowedFd;

use crate::{Batch, Counters, Error, ErrorKind, FlowRule, Link, MacAddress, Result, Rss};

pub(crate) trait RxBackend: Send + Sync {
    /// Adds up to `batch.wanted()` frames and sets the claim. Returns how many it added.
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

pub(crate) trait ControlBackend: Send + Sync {
    fn name(&self) -> &str;
    fn describe(&self) -> String;
    fn mac_address(&self) -> MacAddress;
    fn link(&self) -> Result<Link>;

    /// Also works on a failed or stopped port.
    fn counters(&self) -> Counters;

    fn set_promiscuous(&self, on: bool) -> Result<()>;

    /// Starts or stops accepting frames for `address`.
    fn set_accepted(&self, address: MacAddress, accepted: bool) -> Result<()>;

    fn check(&self) -> Result<()>;
    fn stop_receiving(&self) -> Result<()>;
    fn stop(&self) -> Result<()>;
    fn reset(&self) -> Result<()>;

    fn set_rss(&self, _rss: &Rss) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, self.name(), "its RSS belongs to the kernel")
            .with_remedy("set it with `ethtool -X`"))
    }

    fn set_flow_rules(&self, _rules: &[FlowRule]) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, self.name(), "its flow rules belong to the kernel")
            .with_remedy("set them with `ethtool -N`"))
    }

    fn registers(&self) -> Vec<(String, u32)> {
        Vec::new()
    }

    fn numa_node(&self) -> Option<u32> {
        None
    }
}
