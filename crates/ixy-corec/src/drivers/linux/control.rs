//! The control plane that AF_PACKET and AF_XDP ports have in common.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

use super::attachment::Attachment;
use crate::drivers::listed::{ListedQueue, Source};
use crate::port::{Driver, Filters, PortParts, RxBackend, Traits, TxBackend, Watch};
use crate::{
    Capabilities, Counters, Error, ErrorKind, FlowRule, MacAddress, Port, PortConfig, Result, Rss,
};

/// What differs between the two kinds of port.
pub(super) trait Sockets: Send + Sync + 'static {
    type Source: Source;

    /// The way that the interface is driven.
    fn describe(&self) -> String;

    fn capabilities(&self) -> Capabilities;

    fn set_receiving(&self, on: bool) -> Result<()>;

    /// Brings the port's counters up to date with the kernel's.
    fn count(&self);

    /// Does, on the port's thread, what a queue has asked for.
    fn attend(&self) {}

    /// Lets queued frames leave, and counts those that do not.
    fn flush(&self) {}
}

struct Control<S: Sockets> {
    queues: Vec<Arc<ListedQueue<S::Source>>>,
    sockets: Arc<S>,
    state: Arc<Attachment>,
    notices: OwnedFd,
    /// The addresses that we have asked for; `None` is all. The kernel counts repeated requests.
    memberships: BTreeSet<Option<MacAddress>>,
}

/// Makes a port of its parts, and lets frames in.
pub(super) fn start<S: Sockets>(
    state: Arc<Attachment>,
    config: &PortConfig,
    sockets: Arc<S>,
    sources: Vec<S::Source>,
    tx: Vec<Box<dyn TxBackend>>,
) -> Result<Port> {
    let (port, mtu, ours) = (state.port.clone(), state.interface.mtu()?, state.pool.mtu());
    if mtu > ours {
        let name = &port.name;
        tracing::warn!(
            "{name}: its MTU is {mtu}, and frames over the pool's {ours} will be dropped"
        );
    }
    let cannot_watch = |error| Error::os(&port.name, "watch the link", error);
    let notices = link_notices().map_err(cannot_watch)?;
    let watch = Watch { events: notices.try_clone().map_err(cannot_watch)?, interval: None };

    let queue = |(number, source)| ListedQueue::new(&port, number, config, source);
    let queues: Vec<_> = sources.into_iter().enumerate().map(queue).collect();
    let rx = queues.iter().map(|queue| queue.clone() as Arc<dyn RxBackend>).collect();
    let capabilities = sockets.capabilities();
    let traits = Traits { capabilities, numa_node: None, outlives_stop: true };
    let filters = Filters { promiscuous: config.promiscuous, addresses: Vec::new() };
    let mut control = Control { queues, sockets, state, notices, memberships: BTreeSet::new() };
    control.set_filters(&filters)?;
    control.sockets.set_receiving(true)?;
    let driver = Box::new(control);
    Port::new(PortParts { state: port, traits, driver, filters, watch: Some(watch), rx, tx })
}

fn link_notices() -> std::io::Result<OwnedFd> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let notices = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    socket::bind(notices.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
    Ok(notices)
}

impl<S: Sockets> Control<S> {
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
        // Asking afresh is simpler than reading the notices, and survives their loss.
        let discard = || socket::recv(self.notices.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
        while matches!(discard(), Ok(_) | Err(Errno::ENOBUFS)) {
            self.state.notices.fetch_add(1, Relaxed);
        }
        self.sockets.attend();
        self.state.refresh()
    }

    fn counters(&mut self) -> Counters {
        self.sockets.count();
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
        self.sockets.set_receiving(false)
    }

    fn stop(&mut self, _drain: bool) -> Result<()> {
        self.stop_receiving()?;
        self.sockets.flush();
        self.queues.iter().try_for_each(|queue| queue.drain())
    }

    fn restart(&mut self) -> Result<()> {
        self.stop(true)?;
        self.state.refresh()?;
        self.sockets.set_receiving(true)?;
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
