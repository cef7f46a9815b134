//! TAP ports: the way to and from the kernel's own network stack.

mod device;
mod namespace;
mod queues;

use std::sync::Arc;

use nix::poll::PollFlags;

use self::device::Device;
use self::namespace::Namespace;
use self::queues::{TapOutlet, TapSource};
use super::cause;
use super::lasting::{self, Binding};
use super::news::KnownMtu;
use super::request::{Command, Request};
use super::site::Site;
use super::vnet::{self, Transmitter};
use crate::drivers::listed::ListedQueue;
use crate::drivers::name::invalid;
use crate::port::{Driver, Filters, PortState};
use crate::{Counters, Error, Link, MacAddress, Pool, Port, PortConfig, Result};

/// Opens the TAP interface `name`. What the port sends, the kernel receives, and the reverse.
///
/// If there is no such interface, one is made that lasts as long as the port. It is up, and has the
/// pool's MTU and no address.
///
/// ```no_run
/// use ixy_corec::{Pool, PortConfig};
///
/// let pool = Pool::builder().build()?;
/// let port = ixy_corec::open_tap("control0", &pool, &PortConfig::default())?;
/// # Ok::<(), ixy_corec::Error>(())
/// ```
///
/// # Errors
///
/// If the name belongs to another kind of interface or to a TAP interface that is in use, or if
/// CAP_NET_ADMIN is missing and the interface has not been made for this user.
pub fn open_tap(name: &str, pool: &Pool, config: &PortConfig) -> Result<Port> {
    lasting::open(Site::new("tap", name, pool, config)?, bind)
}

fn bind(site: &Site) -> Result<Binding<TapSource>> {
    let Site { port: state, name, config, .. } = site;
    let label = &state.name;
    // The kernel would take a name with `%` as a pattern.
    let request = Request::named(name).filter(|_| !name.contains('%')).ok_or_else(|| {
        invalid(label, "no interface can have this name")
            .with_remedy("use 1 to 15 bytes, and no `%`")
    })?;
    let home = Namespace::current().map_err(|error| Error::os(label, "read /proc", error))?;
    let existing = home.submit(request, Command::GetHardwareAddress).ok();
    let device = Arc::new(Device::open(label, request, existing, config.rx_queues)?);
    if existing.is_none() {
        (home.submit(request.with_number(state.pool.mtu()), Command::SetMtu))
            .and_then(|_| home.submit(request, Command::GetFlags))
            .and_then(|it| home.submit(it.with_flags(it.flags() | libc::IFF_UP), Command::SetFlags))
            .map_err(|errno| Error::os(label, "bring the interface up", errno))?;
    }
    // The port is the kernel's neighbour, and so needs an address of its own.
    let MacAddress([first, b, c, d, e, last]) = device.mac_address()?;
    state.set_mac_address(MacAddress([first | 2, b, c, d, e, last ^ 1]));

    let sources = (0..config.rx_queues).map(|queue| TapSource::new(site, &device, queue));
    let rx = site.queues(sources.collect::<Result<_>>()?);
    let outlet = |queue| TapOutlet { port: state.clone(), device: device.clone(), queue };
    let tx = (0..config.tx_queues).map(|it| Transmitter::boxed(state, it, outlet(it))).collect();
    let (state, queues, mtu) = (state.clone(), rx.clone(), KnownMtu::default());
    let mut tap = Tap { state, device, queues, home, mtu, drops: None };
    tap.start_receiving()?;
    Ok(Binding { driver: Box::new(tap), capabilities: vnet::capabilities(), rx, tx })
}

struct Tap {
    state: Arc<PortState>,
    device: Arc<Device>,
    queues: Vec<Arc<ListedQueue<TapSource>>>,
    /// Where the interface was when the port was opened.
    home: Namespace,
    mtu: KnownMtu,
    /// The interface's count of drops when it was last read; `None` while we do not receive.
    drops: Option<u64>,
}

impl Tap {
    fn read_drops(&self) -> Option<u64> {
        let name = self.device.name().ok()?.name();
        self.home.or_other(self.device.namespace(), |namespace| namespace.drops(&name))
    }

    fn count(&mut self) {
        if let Some(before) = self.drops
            && let Some(now) = self.read_drops()
        {
            self.state.drop_rx(cause::RX_RING_FULL, now.saturating_sub(before));
            self.drops = Some(now);
        }
    }

    fn start_receiving(&mut self) -> Result<()> {
        self.device.set_receiving(true)?;
        self.drops = Some(self.read_drops().unwrap_or(0));
        Ok(())
    }
}

impl Driver for Tap {
    fn describe(&self) -> String {
        format!("TAP interface with offloads, queues: {}", self.queues.len())
    }

    fn inspect(&mut self) -> Result<()> {
        let name = self.device.name()?;
        let mtu = |namespace: &Namespace| namespace.submit(name, Command::GetMtu).ok();
        if let Some(mtu) = self.home.or_other(self.device.namespace(), mtu) {
            self.mtu.note(&self.state, mtu.number());
        }
        self.state.set_link(Link { up: self.device.is_ready(0, PollFlags::POLLOUT), speed: None });
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        self.count();
        self.state.counters()
    }

    /// All that the kernel sends is meant for the port.
    fn set_filters(&mut self, _: &Filters) -> Result<()> {
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.count();
        self.drops = None;
        self.device.set_receiving(false)
    }

    fn stop(&mut self, _drain: bool) -> Result<()> {
        let stopped = self.stop_receiving();
        self.queues.iter().try_for_each(|queue| queue.drain()).and(stopped)
    }

    fn restart(&mut self) -> Result<()> {
        self.stop(true)?;
        self.start_receiving()?;
        self.state.recover();
        Ok(())
    }
}
