//! AF_PACKET ports: copies of an interface's frames, through memory-mapped rings.

mod ladder;
mod mapped;
mod rings;
mod rx;
mod steering;
mod tx;

use std::sync::Arc;
use std::time::Duration;

use self::mapped::Unit;
use self::rings::Rings;
use self::rx::PacketSource;
use super::attachment::Attachment;
use super::control::{self, Sockets};
use super::flows::{Flow, Selection};
use super::lasting::{self, Binding};
use super::site::Site;
use super::{filter, sys, vnet};
use crate::{Capabilities, Error, ErrorKind, Pool, Port, PortConfig, Result};

const LARGEST_BLOCK: usize = 4 << 20;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The settings that only an AF_PACKET port has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AfPacketConfig {
    /// What the port receives. Default empty, which is everything.
    pub flows: Vec<Flow>,
    /// What it does not receive, even if `flows` has it. Default empty.
    pub except: Vec<Flow>,
    /// When the kernel hands frames over.
    pub batching: Batching,
}

/// When the kernel hands an AF_PACKET port its frames.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Batching {
    /// Each frame at once (TPACKET_V2).
    #[default]
    Immediate,
    /// A block at a time (TPACKET_V3), which saves wake-ups and costs latency.
    Blocks {
        /// The bytes in a block: a power of two from a page to 4 MiB. Longer frames are dropped;
        /// 128 KiB holds any but those of BIG TCP.
        size: usize,
        /// When a block is handed over unfilled: whole milliseconds, from 1 to 1000.
        timeout: Duration,
    },
    /// At once or in blocks, whose size follows the arrival rate. For one receive queue.
    Adaptive,
}

/// Opens a Linux interface through AF_PACKET. The kernel's stack and `tcpdump` still see every frame.
///
/// ```no_run
/// use ixy_corec::{AfPacketConfig, Flow, Pool, PortConfig};
///
/// let pool = Pool::builder().build()?;
/// let mut only_dns = AfPacketConfig::default();
/// only_dns.flows.push(Flow::Udp(53..=53));
/// let port = ixy_corec::open_af_packet("eth0", &pool, &PortConfig::default(), &only_dns)?;
/// # Ok::<(), ixy_corec::Error>(())
/// ```
///
/// # Errors
///
/// If there is no such Ethernet interface, CAP_NET_RAW is missing or a setting is out of range.
pub fn open_af_packet(
    interface: &str,
    pool: &Pool,
    config: &PortConfig,
    options: &AfPacketConfig,
) -> Result<Port> {
    let options = options.clone();
    lasting::open(Site::new("af_packet", interface, pool, config)?, move |site| {
        bind(site, &options)
    })
}

fn bind(site: &Site, options: &AfPacketConfig) -> Result<Binding<PacketSource>> {
    let (state, config) = (Attachment::open(site)?, &site.config);
    let selection = Selection { flows: &options.flows, except: &options.except };
    selection.check(&state.name)?;
    let units = units(&state.name, options.batching, config.rx_queues)?;
    let rings = Arc::new(Rings::open(&state, &units, config, filter::for_socket(selection))?);
    let sources = (0..config.rx_queues).map(|queue| PacketSource::new(&rings, queue, site));
    let sources = sources.collect();
    let tx = (0..config.tx_queues).map(|queue| tx::open(&state, queue)).collect::<Result<_>>()?;
    let takes_everything = selection.is_everything();
    let sockets = Packet { rings, batching: options.batching, takes_everything };
    control::start(site, state, Arc::new(sockets), sources, tx)
}

/// The kind of each ring that the port needs.
fn units(port: &str, batching: Batching, queues: usize) -> Result<Vec<Unit>> {
    let refuse = |cause: String, remedy: String| {
        Err(Error::new(ErrorKind::InvalidInput, port, cause).with_remedy(remedy))
    };
    let page = sys::page_size();
    match batching {
        Batching::Immediate => Ok(vec![Unit::Frame; queues]),
        Batching::Blocks { size, timeout } => {
            if !size.is_power_of_two() || !(page..=LARGEST_BLOCK).contains(&size) {
                let remedy = format!("choose a power of two from {page} to {LARGEST_BLOCK}");
                return refuse(format!("a block cannot have {size} bytes"), remedy);
            }
            let whole = timeout.subsec_nanos().is_multiple_of(1_000_000);
            if !whole || timeout.is_zero() || timeout > LONGEST_TIMEOUT {
                let remedy = "choose whole milliseconds, from 1 to 1000".into();
                return refuse(format!("a block cannot time out after {timeout:?}"), remedy);
            }
            Ok(vec![Unit::Block { size, timeout_ms: timeout.as_millis() as u32 }; queues])
        }
        Batching::Adaptive if queues > 1 => {
            let cause = format!("adaptive batching cannot serve {queues} receive queues");
            refuse(cause, "let the workers share one".into())
        }
        Batching::Adaptive => {
            let block = |&size: &usize| Unit::Block { size: size.max(page), timeout_ms: 1 };
            Ok([Unit::Frame].into_iter().chain(ladder::RUNGS[1..].iter().map(block)).collect())
        }
    }
}

struct Packet {
    rings: Arc<Rings>,
    batching: Batching,
    takes_everything: bool,
}

impl Sockets for Packet {
    type Source = PacketSource;

    fn describe(&self) -> String {
        match self.batching {
            _ if self.rings.are_replaced() => "TPACKET_V3, in place of a V2 ring that stuck".into(),
            Batching::Immediate => "TPACKET_V2".into(),
            Batching::Blocks { size, timeout } => {
                format!("TPACKET_V3, blocks of {} KiB or {timeout:?}", size >> 10)
            }
            Batching::Adaptive => "TPACKET_V3, adaptive".into(),
        }
    }

    fn capabilities(&self) -> Capabilities {
        vnet::capabilities()
    }

    fn set_receiving(&self, on: bool) -> Result<()> {
        self.rings.set_receiving(on)
    }

    fn count(&self) {
        self.rings.count();
    }

    fn answers_for_the_nic(&self) -> bool {
        self.takes_everything
    }

    fn attend(&self) -> Result<()> {
        self.rings.attend()
    }
}
