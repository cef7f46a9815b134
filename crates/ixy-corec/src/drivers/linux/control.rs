//! The control plane that AF_PACKET and AF_XDP ports have in common.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attachment::Attachment;
use super::cause;
use super::lasting::Binding;
use super::news::KnownMtu;
use super::site::Site;
use crate::drivers::listed::{ListedQueue, Source};
use crate::port::{Driver, Filters, TxBackend};
use crate::{Capabilities, Counters, Error, ErrorKind, FlowRule, MacAddress, Result, Rss};

/// What differs between the two kinds of port.
pub(super) trait Sockets: Send + Sync + 'static {
    type Source: Source;

    /// The way that the interface is driven.
    fn describe(&self) -> String;

    fn capabilities(&self) -> Capabilities;

    fn set_receiving(&self, on: bool) -> Result<()>;

    /// Brings the port's counters up to date with the kernel's.
    fn count(&self);

    /// Whether the frames that the NIC has had no room for count as the port's.
    fn answers_for_the_nic(&self) -> bool;

    /// Looks after the sockets, on the port's thread. It also takes the error that a link leaves
    /// on them when it goes down, which would keep workers awake.
    fn attend(&self) -> Result<()>;

    /// Lets queued frames leave, and counts those that do not.
    fn flush(&self) {}
}

struct Control<S: Sockets> {
    queues: Vec<Arc<ListedQueue<S::Source>>>,
    sockets: Arc<S>,
    state: Arc<Attachment>,
    mtu: KnownMtu,
    /// The NIC's count of missed frames when it was last read, if that is the port's business.
    missed: Option<u64>,
    is_receiving: bool,
    /// The addresses that we have asked for; `None` is all. The kernel counts repeated requests.
    memberships: BTreeSet<Option<MacAddress>>,
}

/// Puts the parts together, and lets frames in.
pub(super) fn start<S: Sockets>(
    site: &Site,
    state: Arc<Attachment>,
    sockets: Arc<S>,
    sources: Vec<S::Source>,
    tx: Vec<Box<dyn TxBackend>>,
) -> Result<Binding<S::Source>> {
    let (rx, capabilities) = (site.queues(sources), sockets.capabilities());
    let (queues, (mtu, missed, is_receiving, memberships)) = (rx.clone(), Default::default());
    let mut control = Control { queues, sockets, state, mtu, missed, is_receiving, memberships };
    control.set_filters(&site.filters)?;
    control.start_receiving()?;
    Ok(Binding { driver: Box::new(control), capabilities, rx, tx })
}

impl<S: Sockets> Control<S> {
    fn start_receiving(&mut self) -> Result<()> {
        self.sockets.set_receiving(true)?;
        let interface = &self.state.interface;
        self.missed = self.sockets.answers_for_the_nic().then(|| interface.missed()).flatten();
        self.is_receiving = true;
        Ok(())
    }

    fn count(&mut self) {
        self.sockets.count();
        if let Some(before) = self.missed.filter(|_| self.is_receiving)
            && let Some(now) = self.state.interface.missed()
        {
            self.state.drop_rx(cause::RX_MISSED, now.saturating_sub(before));
            self.missed = Some(now);
        }
    }

    fn refresh(&mut self) -> Result<()> {
        let interface = &self.state.interface;
        self.state.set_mac_address(interface.mac_address()?);
        self.mtu.note(&self.state, interface.mtu()?);
        self.state.set_link(interface.link()?);
        Ok(())
    }

    fn belongs_to_the_kernel(&self, what: &str, option: &str) -> Error {
        Error::new(ErrorKind::Unsupported, &self.state.name, format!("the kernel sets its {what}"))
            .with_remedy(format_args!("use `ethtool {option}`"))
    }
}

impl<S: Sockets> Driver for Control<S> {
    fn describe(&self) -> String {
        let driver = self.state.interface.driver();
        format!("{}, {}", driver.as_deref().unwrap_or("Linux interface"), self.sockets.describe())
    }

    fn inspect(&mut self) -> Result<()> {
        self.refresh()?;
        self.sockets.attend()
    }

    fn counters(&mut self) -> Counters {
        self.count();
        self.state.counters()
    }

    fn set_filters(&mut self, filters: &Filters) -> Result<()> {
        let addresses = filters.addresses.iter().copied().map(Some);
        let wanted: BTreeSet<_> = addresses.chain(filters.promiscuous.then_some(None)).collect();
        for address in &wanted ^ &self.memberships {
            self.state.interface.set_membership(address, wanted.contains(&address))?;
            if !self.memberships.remove(&address) {
                self.memberships.insert(address);
            }
        }
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.count();
        self.is_receiving = false;
        self.sockets.set_receiving(false)
    }

    fn stop(&mut self, _drain: bool) -> Result<()> {
        let stopped = self.stop_receiving();
        self.sockets.flush();
        self.queues.iter().try_for_each(|queue| queue.drain()).and(stopped)
    }

    fn restart(&mut self) -> Result<()> {
        self.stop(true)?;
        self.refresh()?;
        self.start_receiving()?;
        self.state.recover();
        Ok(())
    }

    fn set_rss(&mut self, _: &Rss) -> Option<Result<()>> {
        Some(Err(self.belongs_to_the_kernel("RSS", "-X")))
    }

    fn set_flow_rules(&mut self, _: &[FlowRule]) -> Option<Result<()>> {
        Some(Err(self.belongs_to_the_kernel("flow rules", "-N")))
    }
}
