//! AF_PACKET ports: copies of an interface's frames, through memory-mapped rings.

mod ladder;
mod mapped;
mod rx;
mod steering;
mod tx;
mod virtio;

use std::sync::Arc;
use std::time::Duration;

use self::mapped::{MappedRing, Unit};
use self::rx::PacketSource;
use self::steering::Steering;
use self::tx::PacketTx;
use super::attachment::Attachment;
use super::control::{self, Sockets};
use super::{Flow, cause, flows, sys};
use crate::port::TxBackend;
use crate::{Capabilities, Error, ErrorKind, Pool, Port, PortConfig, Result};

const LARGEST_BLOCK: usize = 4 << 20;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The settings that only an AF_PACKET port has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AfPacketConfig {
    /// What the port receives. Default empty, which is everything.
    pub flows: Vec<Flow>,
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
        /// 128 KiB holds any.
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
    let state = Attachment::open("af_packet", interface, pool, config)?;
    let interface = &state.interface;
    flows::check(&interface.label, &options.flows)?;
    let units = units(&interface.label, options.batching, config.rx_queues)?;
    let open = |&unit| MappedRing::open(interface, unit, config.rx_ring_size).map(Arc::new);
    let rings = units.iter().map(open).collect::<Result<Vec<_>>>()?;
    let is_adaptive = options.batching == Batching::Adaptive;
    let steering =
        is_adaptive.then(|| Steering::new(interface, &rings).map(Arc::new)).transpose()?;
    if !is_adaptive {
        steering::spread_flows(interface, &rings)?;
    }
    let source = |(queue, rings)| PacketSource::new(&state, queue, rings, config, steering.clone());
    let sources = rings.chunks(rings.len() / config.rx_queues).enumerate().map(source);
    let sources = sources.collect::<Result<_>>()?;
    let tx = |number| Ok(Box::new(PacketTx::open(&state, number)?) as Box<dyn TxBackend>);
    let tx = (0..config.tx_queues).map(tx).collect::<Result<_>>()?;
    let driver = Packet { state: state.clone(), rings, steering, options: options.clone() };
    control::start(state, config, Arc::new(driver), sources, tx)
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
    state: Arc<Attachment>,
    rings: Vec<Arc<MappedRing>>,
    steering: Option<Arc<Steering>>,
    options: AfPacketConfig,
}

impl Sockets for Packet {
    type Source = PacketSource;

    fn describe(&self) -> String {
        match self.options.batching {
            Batching::Immediate => "TPACKET_V2".into(),
            Batching::Blocks { size, timeout } => {
                format!("TPACKET_V3, blocks of {} KiB or {timeout:?}", size >> 10)
            }
            Batching::Adaptive => "TPACKET_V3, adaptive".into(),
        }
    }

    fn capabilities(&self) -> Capabilities {
        let none = Capabilities::default();
        Capabilities { rx_checksums: true, tx_checksums: true, segmentation: true, ..none }
    }

    fn attend(&self) {
        if let Some(steering) = &self.steering {
            steering.update();
        }
    }

    fn set_receiving(&self, on: bool) -> Result<()> {
        let filter =
            if on { flows::socket_filter(&self.options.flows) } else { vec![flows::IGNORE] };
        self.rings.iter().try_for_each(|ring| {
            let result = ring.socket.set_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &filter);
            result.map_err(|errno| self.state.interface.error("set the filter", errno))
        })
    }

    fn count(&self) {
        self.state
            .drop_rx(cause::RX_RING_FULL, self.rings.iter().map(|ring| ring.take_drops()).sum());
    }
}
