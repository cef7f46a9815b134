//! The handle that manages a port while traffic flows.

use std::fmt;
use std::sync::Arc;

use super::ControlBackend;
use crate::{Counters, FlowRule, Link, MacAddress, Result, Rss};

/// Reads and changes a port's settings, from any thread. Clones lead to the same port.
///
/// Its calls fail if the device does, or does not answer within a deadline.
#[derive(Clone)]
pub struct PortControl(pub(super) Arc<dyn ControlBackend>);

impl PortControl {
    /// What messages call the port.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The device and the way it is driven, in a line for people.
    pub fn describe(&self) -> String {
        self.0.describe()
    }

    /// The port's own address.
    pub fn mac_address(&self) -> MacAddress {
        self.0.mac_address()
    }

    /// The NUMA node that the device hangs on, where that is known.
    pub fn numa_node(&self) -> Option<u32> {
        self.0.numa_node()
    }

    /// The state of the link now.
    pub fn link(&self) -> Result<Link> {
        self.0.link()
    }

    /// The totals so far. Those of a failed port are the last that could be read.
    pub fn counters(&self) -> Counters {
        self.0.counters()
    }

    /// Receives frames for every address, or only for the port's own and the added ones.
    pub fn set_promiscuous(&self, on: bool) -> Result<()> {
        self.0.set_promiscuous(on)
    }

    /// Also receives frames for this unicast or multicast address.
    pub fn add_address(&self, address: MacAddress) -> Result<()> {
        self.0.set_accepted(address, true)
    }

    /// Undoes [`add_address`](Self::add_address).
    pub fn remove_address(&self, address: MacAddress) -> Result<()> {
        self.0.set_accepted(address, false)
    }

    /// Changes how flows are spread over the receive queues.
    pub fn set_rss(&self, rss: &Rss) -> Result<()> {
        self.0.set_rss(rss)
    }

    /// Replaces the flow rules, up to 2046, of an 82599 that was opened with
    /// [`FlowDirector::Rules`](crate::FlowDirector::Rules). Of two for one flow, the later holds.
    pub fn set_flow_rules(&self, rules: &[FlowRule]) -> Result<()> {
        self.0.set_flow_rules(rules)
    }

    /// Looks for faults now, and returns the port's failure if it has one.
    ///
    /// A NIC does this by itself ten times a second, unless it is a model that is stepped by hand.
    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    /// Lets no more frames in, until a reset. Those that have arrived can still be received.
    pub fn stop_receiving(&self) -> Result<()> {
        self.0.stop_receiving()
    }

    /// Gives queued frames a moment to leave, then stops the port. What is left in its rings is
    /// counted as dropped, and its queues report [`ErrorKind::Stopped`](crate::ErrorKind::Stopped).
    pub fn stop(&self) -> Result<()> {
        self.0.stop()
    }

    /// Stops the port and starts it again with the same settings, which clears a failure.
    ///
    /// Its queues stay valid, and their ids go on growing. Threads may go on calling them.
    pub fn reset(&self) -> Result<()> {
        self.0.reset()
    }

    /// The names and values of a NIC's main registers, for a fault report.
    pub fn registers(&self) -> Vec<(String, u32)> {
        self.0.registers()
    }
}

impl fmt::Debug for PortControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PortControl").field(&self.name()).finish()
    }
}
