//! The handle that manages a port while traffic flows.

use std::fmt;
use std::sync::Arc;

use super::backend::Watch;
use super::config::Rss;
use super::flow_rules::FlowRule;
use super::status::{Capabilities, Counters, Link, MacAddress};
use super::supervisor::Supervisor;
use super::watcher::Watcher;
use crate::{Error, ErrorKind, Pool, Result};

/// Reads and changes a port's settings, from any thread. Clones lead to the same port.
///
/// Its calls fail if the device does, or does not answer within a deadline.
#[derive(Clone)]
pub struct PortControl {
    /// Dropped first, so that the driver is never dropped by the watching thread.
    _watcher: Option<Arc<Watcher>>,
    port: Arc<Supervisor>,
}

impl PortControl {
    pub(super) fn new(port: Supervisor, watch: Option<Watch>) -> Result<Self> {
        let port = Arc::new(port);
        let watcher = watch.map(|watch| Watcher::start(&port, watch)).transpose()?;
        Ok(Self { _watcher: watcher.map(Arc::new), port })
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.port.state.pool
    }

    /// What messages call the port.
    pub fn name(&self) -> &str {
        &self.port.state.name
    }

    /// The device and the way it is driven, in a line for people.
    pub fn describe(&self) -> String {
        self.port.lock().driver.describe()
    }

    /// The port's own address. Reading it takes no lock and no system call.
    #[inline]
    pub fn mac_address(&self) -> MacAddress {
        self.port.state.mac_address()
    }

    /// The longest payload that the port sends: the pool's MTU, or the interface's if that is
    /// lower. Reading it takes no lock and no system call.
    #[inline]
    pub fn mtu(&self) -> usize {
        self.port.state.mtu()
    }

    /// What the device on which the port was opened can do.
    pub fn capabilities(&self) -> Capabilities {
        self.port.traits.capabilities
    }

    /// The NUMA node that the device hangs on, where that is known.
    pub fn numa_node(&self) -> Option<u32> {
        self.port.traits.numa_node
    }

    /// The state of the link. Reading it takes no lock and no system call.
    ///
    /// The port's thread keeps it current, as it does the address and the MTU, so it can lag a
    /// moment behind a change; [`check`](Self::check) asks the device at once. A model that is
    /// stepped by hand has no thread, and is asked on each call.
    #[inline]
    pub fn link(&self) -> Result<Link> {
        self.port.link()
    }

    /// The totals so far. Those of a failed port are the last that could be read.
    pub fn counters(&self) -> Counters {
        self.port.lock().driver.counters()
    }

    /// Receives frames for every address, or only for the port's own and the added ones.
    pub fn set_promiscuous(&self, on: bool) -> Result<()> {
        self.port.change_filters(|filters| filters.promiscuous = on)
    }

    /// Also receives frames for this unicast or multicast address.
    pub fn add_address(&self, address: MacAddress) -> Result<()> {
        self.port.change_filters(|filters| {
            if !filters.addresses.contains(&address) {
                filters.addresses.push(address);
            }
        })
    }

    /// Undoes [`add_address`](Self::add_address).
    pub fn remove_address(&self, address: MacAddress) -> Result<()> {
        self.port.change_filters(|filters| filters.addresses.retain(|&other| other != address))
    }

    /// Changes how flows are spread over the receive queues.
    pub fn set_rss(&self, rss: &Rss) -> Result<()> {
        self.port.operate(|control| control.driver.set_rss(rss).ok_or_else(|| self.lacks("RSS"))?)
    }

    /// Replaces the flow rules, up to 2046, of an 82599 that was opened with
    /// [`FlowDirector::Rules`](crate::FlowDirector::Rules). Of two for one flow, the later holds.
    pub fn set_flow_rules(&self, rules: &[FlowRule]) -> Result<()> {
        self.port.operate(|control| {
            control.driver.set_flow_rules(rules).ok_or_else(|| self.lacks("flow rules"))?
        })
    }

    /// Looks for faults now, and returns the port's failure if it has one.
    ///
    /// A NIC does this by itself ten times a second, unless it is a model that is stepped by hand.
    pub fn check(&self) -> Result<()> {
        self.port.inspect()
    }

    /// Lets no more frames in, until a reset. Those that have arrived can still be received.
    pub fn stop_receiving(&self) -> Result<()> {
        self.port.operate(|control| control.driver.stop_receiving())
    }

    /// Gives queued frames a moment to leave, then stops the port. What is left in its rings is
    /// counted as dropped, and its queues report [`ErrorKind::Stopped`](crate::ErrorKind::Stopped).
    pub fn stop(&self) -> Result<()> {
        self.port.stop()
    }

    /// Stops the port and starts it again with the same settings, which clears a failure.
    ///
    /// Its queues stay valid, and their ids go on growing. Threads may go on calling them.
    pub fn reset(&self) -> Result<()> {
        self.port.reset()
    }

    /// The names and values of a NIC's main registers, for a fault report.
    pub fn registers(&self) -> Vec<(String, u32)> {
        self.port.lock().driver.registers()
    }

    fn lacks(&self, what: &str) -> Error {
        Error::new(ErrorKind::Unsupported, self.name(), format!("this kind of port has no {what}"))
            .with_remedy("let the workers share its queue")
    }
}

impl fmt::Debug for PortControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PortControl").field(&self.name()).finish()
    }
}
