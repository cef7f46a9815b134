//! AF_XDP ports: the kernel or the NIC puts the chosen frames straight into the pool.
#![allow(unsafe_code)]

mod bpf;
mod loans;
mod program;
mod rx;
mod setup;
mod socket;
mod tx;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use self::bpf::{Hook, Link, Program};
use self::loans::Loans;
use self::rx::XdpSource;
use self::setup::ReleaseProbes;
use self::socket::XdpSocket;
use self::tx::{Ledger, XdpTx};
use super::attachment::Attachment;
use super::control::{self, Sockets};
use super::sys::lock;
use super::waiter::Waiter;
use super::{Flow, cause, flows};
use crate::port::TxBackend;
use crate::{Capabilities, Error, ErrorKind, Pool, Port, PortConfig, Result};

/// The fewest buffers that one of the interface's queues is lent.
const SMALLEST_SHARE: usize = 64;
/// How long a stop waits for queued frames to leave.
const FLUSH_DEADLINE: Duration = Duration::from_millis(100);

/// The settings that only an AF_XDP port has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AfXdpConfig {
    /// What the port takes from the kernel. Default empty, which is everything, also SSH and ARP.
    pub flows: Vec<Flow>,
    /// Copy frames even where the driver could do without. Default off.
    pub copy: bool,
    /// Run the program in the kernel's stack even where the driver could run it. Default off.
    pub generic: bool,
}

/// Opens a Linux interface through AF_XDP. The frames that it takes bypass the kernel's stack.
///
/// All of the interface's queues are bound, and are shared out among the port's receive queues.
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
/// the pool cannot be locked in memory, or if the pool's frames do not fit in a page.
pub fn open_af_xdp(
    interface: &str,
    pool: &Pool,
    config: &PortConfig,
    options: &AfXdpConfig,
) -> Result<Port> {
    let state = Attachment::open("af_xdp", interface, pool, config)?;
    let (port, name) = (&state.interface.label, &state.interface.device);
    flows::check(port, &options.flows)?;
    let (queues, tx_queues) = state.interface.queues();
    let wanted = config.rx_queues;
    if wanted > queues {
        let cause = format!("{wanted} receive queues are more than the interface's {queues}");
        return Err(Error::new(ErrorKind::Unsupported, port, cause).with_remedy(format_args!(
            "ask for fewer, or run `ethtool -L {name} combined {wanted}`"
        )));
    }
    let loans = Loans::new(port, pool)?;
    if options.flows.is_empty() && state.interface.has_ipv4_address() {
        tracing::warn!(
            "{port}: taking all traffic, also for the interface's own address; choose flows, as \
             with `udp=PORT`, to leave the rest to the kernel"
        );
    }
    let (program, link, hook) = setup::attach(&state.interface, options, queues)?;
    let may_zero_copy = hook == Hook::Native && !options.copy && pool.has_hugepages();
    let sockets = setup::bind_all(&state.interface, loans.umem(), config, queues, may_zero_copy)?;
    let zero_copy = sockets[0].is_zero_copy();
    let device_queues = if zero_copy { queues } else { 0 };
    let xdp = Arc::new(Xdp {
        probes: ReleaseProbes::new(&state.interface, loans.umem(), device_queues)?,
        state: state.clone(),
        zero_copy,
        ledgers: (0..queues.min(tx_queues).min(config.tx_queues))
            .map(|_| Mutex::default())
            .collect(),
        counted: Mutex::default(),
        sockets,
        loans,
        program,
        link: Some(link),
        hook,
    });

    let source = |number: usize| {
        let feeding = number * queues / wanted..(number + 1) * queues / wanted;
        let share = (config.rx_ring_size / feeding.len()).max(SMALLEST_SHARE);
        XdpSource::new(&xdp, feeding, share, Waiter::new(&state, number)?).ok_or_else(|| {
            let cause = format!("the pool cannot lend {share} buffers to each of {queues} queues");
            Error::new(ErrorKind::Exhausted, port, cause).with_remedy(format_args!(
                "give it more buffers, or run `ethtool -L {name} combined {wanted}`"
            ))
        })
    };
    let sources = (0..wanted).map(source).collect::<Result<_>>()?;
    let tx = |queue| Box::new(XdpTx { port: xdp.clone(), queue }) as Box<dyn TxBackend>;
    let tx = (0..config.tx_queues).map(tx).collect();
    control::start(state.clone(), config, xdp, sources, tx)
}

struct Xdp {
    state: Arc<Attachment>,
    /// One for each of the interface's queues.
    sockets: Vec<XdpSocket>,
    /// One for each socket that sends.
    ledgers: Box<[Mutex<Ledger>]>,
    loans: Loans,
    /// One for each queue whose device reaches the buffers itself.
    probes: ReleaseProbes,
    program: Program,
    link: Option<Link>,
    hook: Hook,
    zero_copy: bool,
    /// The kernel's drops that are in the port's counters: for lack of room, and all.
    counted: Mutex<(u64, u64)>,
}

impl Sockets for Xdp {
    type Source = XdpSource;

    fn describe(&self) -> String {
        let mode = match (self.hook, self.zero_copy) {
            (Hook::Generic, _) => "generic XDP, copy mode",
            (Hook::Native, true) => "native XDP, zero-copy",
            (Hook::Native, false) if self.state.pool.has_hugepages() => "native XDP, copy mode",
            (Hook::Native, false) => "native XDP, copy mode (zero-copy needs hugepages)",
        };
        format!("{mode}, queues bound: {}", self.sockets.len())
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { zero_copy: self.zero_copy, ..Capabilities::default() }
    }

    fn set_receiving(&self, on: bool) -> Result<()> {
        (0..).zip(&self.sockets).try_for_each(|(queue, rings)| {
            let result = self.program.set_socket(queue, on.then_some(&rings.socket));
            result.map_err(|errno| self.state.interface.error("steer a queue", errno))
        })
    }

    fn count(&self) {
        let mut counted = lock(&self.counted);
        let (mut no_room, mut all) = (0, 0);
        for kernel in self.sockets.iter().map(XdpSocket::statistics) {
            // `rx_dropped` has the frames that found no buffer, and those that were too long.
            no_room += kernel.rx_ring_full + kernel.rx_dropped.min(kernel.rx_fill_ring_empty_descs);
            all += kernel.rx_ring_full + kernel.rx_dropped;
        }
        let new = all.saturating_sub(counted.1);
        let new_no_room = no_room.saturating_sub(counted.0).min(new);
        self.state.drop_rx(cause::RX_RING_FULL, new_no_room);
        self.state.drop_rx(cause::RX_OVERSIZE, new - new_no_room);
        *counted = (counted.0 + new_no_room, counted.1 + new);
    }

    fn flush(&self) {
        let (mut batch, deadline) = (self.state.pool.batch(1), Instant::now() + FLUSH_DEADLINE);
        for queue in 0..self.ledgers.len() {
            self.transmit(queue, |transmitter| {
                while transmitter.reclaim(&mut batch) > 0 && Instant::now() < deadline {
                    thread::sleep(Duration::from_micros(100));
                }
                let left = std::mem::take(&mut transmitter.ledger.unsettled);
                self.state.drop_tx(cause::TX_STOPPED, left as u64);
            });
        }
    }
}

impl Drop for Xdp {
    fn drop(&mut self) {
        self.link = None;
        self.sockets.clear();
        // If the driver never lets go, the buffers stay lent for ever.
        if self.probes.wait(&self.state.interface) {
            // SAFETY: the sockets are closed, and no device has the buffers.
            unsafe { self.loans.free_all() };
        }
    }
}
