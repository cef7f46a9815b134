//! The control handle of a Linux port.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::queue::{KernelQueue, Source};
use super::state::{Watched, lock};
use crate::port::{ControlBackend, RxBackend, TxBackend};
use crate::{Counters, Link, MacAddress, Port, PortConfig, Result};

/// What differs between the two kinds of port.
pub(super) trait Driver: Send + Sync + 'static {
    type Source: Source;

    /// The way that the interface is driven.
    fn describe(&self) -> String;

    fn set_receiving(&self, on: bool) -> Result<()>;

    /// Brings the port's counters up to date with the kernel's.
    fn count(&self);

    /// Lets queued frames leave, and counts those that do not.
    fn flush(&self) {}
}

struct Control<D: Driver> {
    queues: Vec<Arc<KernelQueue<D::Source>>>,
    driver: Arc<D>,
    state: Arc<Watched>,
    /// The addresses that we have asked for; `None` is all. The lock also serialises stops.
    memberships: Mutex<BTreeSet<Option<MacAddress>>>,
}

/// Makes a port of its parts, and lets frames in.
pub(super) fn start<D: Driver>(
    state: Arc<Watched>,
    config: &PortConfig,
    driver: Arc<D>,
    sources: Vec<(D::Source, <D::Source as Source>::Reader)>,
    tx: Vec<Box<dyn TxBackend>>,
) -> Result<Port> {
    let (interface, pool) = (&state.interface, state.pool.clone());
    let mtu = interface.mtu()?;
    if mtu > pool.mtu() {
        let (port, ours) = (&interface.label, pool.mtu());
        tracing::warn!(
            "{port}: its MTU is {mtu}, and frames over the pool's {ours} will be dropped"
        );
    }
    let queue = |(number, source)| KernelQueue::new(&state, number, config, source);
    let queues = sources.into_iter().enumerate().map(queue).collect::<Result<Vec<_>>>()?;
    let rx = queues.iter().map(|queue| queue.clone() as Arc<dyn RxBackend>).collect();
    let control = Control { queues, driver, state, memberships: Mutex::default() };
    control.set_promiscuous(config.promiscuous)?;
    control.driver.set_receiving(true)?;
    Ok(Port::new(&pool, Arc::new(control), rx, tx))
}

impl<D: Driver> Control<D> {
    fn set_membership(&self, address: Option<MacAddress>, member: bool) -> Result<()> {
        let mut memberships = lock(&self.memberships);
        // The kernel counts repeated requests.
        if memberships.contains(&address) != member {
            self.state.interface.set_membership(address, member)?;
            if member {
                memberships.insert(address);
            } else {
                memberships.remove(&address);
            }
        }
        Ok(())
    }

    fn empty_rings(&self) -> Result<()> {
        self.driver.set_receiving(false)?;
        self.driver.flush();
        self.queues.iter().try_for_each(|queue| queue.drain())
    }
}

impl<D: Driver> ControlBackend for Control<D> {
    fn name(&self) -> &str {
        &self.state.interface.label
    }

    fn describe(&self) -> String {
        let driver = self.state.interface.driver();
        format!("{}, {}", driver.as_deref().unwrap_or("Linux interface"), self.driver.describe())
    }

    fn mac_address(&self) -> MacAddress {
        self.state.interface.mac_address().unwrap_or_default()
    }

    fn link(&self) -> Result<Link> {
        let link = self.state.interface.link();
        // The queues and counters must not lag behind what the caller is told.
        self.state.refresh();
        link
    }

    fn counters(&self) -> Counters {
        self.driver.count();
        self.state.counters()
    }

    fn set_promiscuous(&self, on: bool) -> Result<()> {
        self.set_membership(None, on)
    }

    fn set_accepted(&self, address: MacAddress, accepted: bool) -> Result<()> {
        self.set_membership(Some(address), accepted)
    }

    fn check(&self) -> Result<()> {
        self.state.refresh();
        self.state.health.check()
    }

    fn stop_receiving(&self) -> Result<()> {
        self.driver.set_receiving(false)
    }

    fn stop(&self) -> Result<()> {
        let _alone = lock(&self.memberships);
        self.state.health.stop(self.name());
        let _ = self.state.failure.write(1);
        self.empty_rings()
    }

    fn reset(&self) -> Result<()> {
        let _alone = lock(&self.memberships);
        self.empty_rings()?;
        self.state.interface.is_running()?;
        self.driver.set_receiving(true)?;
        let _ = self.state.failure.read();
        self.state.health.clear();
        self.check()
    }
}
