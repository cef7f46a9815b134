//! AF_XDP ports: the kernel or the NIC puts the chosen frames straight into the pool.

mod bpf;
mod checksums;
mod control;
mod loans;
mod program;
mod queues;
mod rx;
mod setup;
mod shared;
mod socket;
mod tx;

use std::sync::{Arc, Mutex};

use nix::time::ClockId;

use self::bpf::{Hook, MOST_QUEUES};
use self::control::Xdp;
use self::loans::Loans;
use self::program::STAMP_LEN;
use self::queues::Queues;
use self::rx::XdpSource;
use self::shared::Shared;
use self::tx::Senders;
use super::attachment::Attachment;
use super::filter;
use super::flows::{Flow, Selection};
use super::interface::Interface;
use super::lasting::{self, Binding};
use super::site::Site;
use super::sys::clock_origin;
use crate::drivers::name::invalid;
use crate::{Error, ErrorKind, Pool, Port, PortConfig, Result};

/// A bond does not say how many queues it has. This is its default.
const BOND_QUEUES: usize = 16;

/// The settings that only an AF_XDP port has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AfXdpConfig {
    /// What the port takes from the kernel. Default empty, which is everything, also SSH and ARP.
    pub flows: Vec<Flow>,
    /// What it leaves to the kernel, even if `flows` has it. Default empty.
    pub except: Vec<Flow>,
    /// The interface's queues that it takes frames from. Default empty, which is all, also those
    /// that are added later.
    pub queues: Vec<usize>,
    /// Copy frames even where the driver could do without. Default off.
    pub copy: bool,
    /// Run the program in the kernel's stack even where the driver could run it. Default off.
    pub generic: bool,
}

/// Opens a Linux interface through AF_XDP. The frames that it takes bypass the kernel's stack.
///
/// The interface's queues are shared out among the port's receive queues. Zero-copy needs a driver
/// that has it, and a [page-aligned](crate::PoolBuilder::page_aligned) pool.
/// [`PortControl::describe`](crate::PortControl::describe) tells the mode in use.
///
/// ```no_run
/// use ixy_corec::{AfXdpConfig, Flow, Pool, PortConfig};
///
/// let pool = Pool::builder().build()?;
/// let mut only_dns = AfXdpConfig::default();
/// only_dns.flows.push(Flow::Udp(53..=53));
/// let port = ixy_corec::open_af_xdp("eth0", &pool, &PortConfig::default(), &only_dns)?;
/// println!("{}", port.control().describe());
/// # Ok::<(), ixy_corec::Error>(())
/// ```
///
/// # Errors
///
/// If there is no such Ethernet interface or another XDP user has it, if a capability is missing or
/// the pool is too small or cannot be locked in memory, or if its frames do not fit in a page and
/// Linux is older than 6.6.
pub fn open_af_xdp(
    interface: &str,
    pool: &Pool,
    config: &PortConfig,
    options: &AfXdpConfig,
) -> Result<Port> {
    let options = options.clone();
    lasting::open(Site::new("af_xdp", interface, pool, config)?, move |site| bind(site, &options))
}

fn bind(site: &Site, options: &AfXdpConfig) -> Result<Binding<XdpSource>> {
    let (state, pool, config) = (Attachment::open(site)?, &site.port.pool, &site.config);
    let interface = &state.interface;
    let selection = Selection { flows: &options.flows, except: &options.except };
    selection.check(&state.name)?;
    let mut chosen = options.queues.clone();
    chosen.sort_unstable();
    chosen.dedup();
    if let Some(last) = chosen.last().filter(|&&last| last >= MOST_QUEUES) {
        return Err(invalid(&state.name, format_args!("queue {last} is out of range"))
            .with_remedy(format_args!("choose queues below {MOST_QUEUES}")));
    }
    if selection.is_everything() && chosen.is_empty() && interface.has_ipv4_address() {
        tracing::warn!(
            "{}: taking all traffic, also for the interface's own address; leave some to the \
             kernel, as with `except_tcp=22,except_ethertype=0x0806`",
            state.name
        );
    }
    let loans = Loans::new(pool);
    let load = |stamps| setup::load(interface, &loans, &filter::program(selection), stamps);
    // A kernel may not let XDP programs write metadata. Frames are then dated by the receive.
    let can_stamp = config.timestamps && pool.store().headroom() >= STAMP_LEN;
    let stamping = can_stamp.then(|| load(true).ok()).flatten();
    let stamps = stamping.is_some();
    let program = stamping.map_or_else(|| load(false), Ok)?;
    // Attaching comes first, since it gives some interfaces more queues.
    let (link, hook) = setup::attach(interface, &program, options.generic)?;
    let may_zero_copy = hook == Hook::Native && !options.copy && pool.store().is_page_aligned();
    let bind = |zero_copy| Queues::bind(interface, &loans, config, &chosen, zero_copy);
    let queues = match bind(may_zero_copy) {
        // The kernel falls back by itself only for the first queue.
        Err(error) if may_zero_copy && error.kind() != ErrorKind::InUse => bind(false),
        bound => bound,
    }?;
    let clock_origin = stamps.then(|| clock_origin(ClockId::CLOCK_MONOTONIC));
    let link = Some(link);
    let port = Shared { state: state.clone(), queues, loans, program, link, hook, clock_origin };
    let port = Arc::new(port);
    lend_buffers(&port, config)?;

    let senders = Senders::new(&port, sending_sockets(&port)?.min(config.tx_queues));
    let sources = (0..config.rx_queues).map(|queue| XdpSource::new(&port, queue, site));
    let sources = sources.collect();
    let tx = (0..config.tx_queues).map(|queue| senders.queue(queue)).collect();
    let (takes_all_queues, takes_all_flows) = (chosen.is_empty(), selection.is_everything());
    let lacks_stamps = config.timestamps && !stamps;
    let xdp = Xdp {
        port,
        senders,
        lacks_stamps,
        takes_all_queues,
        takes_all_flows,
        counted: Mutex::default(),
    };
    super::control::start(site, state, Arc::new(xdp), sources, tx)
}

/// Gives each bound queue its first buffers.
fn lend_buffers(port: &Shared, config: &PortConfig) -> Result<()> {
    let (bound, wanted, share) = (port.queues.len(), config.rx_queues, port.queues.share());
    let mut batch = port.state.pool.batch(1);
    let (kind, cause, remedy) = if wanted > bound {
        let cause = format!("{wanted} receive queues are more than the {bound} that are bound");
        (ErrorKind::Unsupported, cause, "ask for fewer")
    } else if !port.queues.iter().all(|queue| port.refill(queue, &mut batch)) {
        let cause = format!("the pool cannot lend {share} buffers to each of {bound} queues");
        (ErrorKind::Exhausted, cause, "give it more buffers")
    } else {
        // A driver that found the fill ring empty when it was bound does not look again by itself.
        port.queues.iter().for_each(|queue| queue.rings.wake_receiver());
        return Ok(());
    };
    let name = &port.state.interface.device;
    Err(Error::new(kind, &port.state.name, cause)
        .with_remedy(format_args!("{remedy}, or run `ethtool -L {name} combined {wanted}`")))
}

/// How many of the bound queues also transmit.
fn sending_sockets(port: &Shared) -> Result<usize> {
    let transmitting = port.state.interface.channels().map_or(1, |channels| channels.tx);
    match port.queues.iter().filter(|queue| queue.number < transmitting).count() {
        0 => Err(invalid(&port.state.name, "none of the chosen queues can transmit")
            .with_remedy(format_args!("choose one below {transmitting} too"))),
        sockets => Ok(sockets),
    }
}

/// See [`PortName::pool_needs`](crate::PortName::pool_needs).
pub(super) fn pool_needs(
    interface: &str,
    config: &PortConfig,
    options: &AfXdpConfig,
) -> Option<(usize, bool)> {
    config.validate(interface).ok()?;
    let interface = Interface::open(String::new(), interface).ok()?;
    let bound = match options.queues.len() {
        0 => interface.channels().map_or(BOND_QUEUES, |channels| channels.rx),
        chosen => chosen.min(MOST_QUEUES),
    };
    let on_device = if options.copy || options.generic { 0 } else { interface.device_ring_size() };
    let lent = bound * (queues::share(config, bound) + on_device);
    Some((lent.saturating_sub(config.rx_queues * config.rx_ring_size), on_device > 0))
}
