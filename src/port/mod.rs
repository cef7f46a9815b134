//! Ports by name.

mod simulation;

use std::ffi::OsStr;

pub(crate) use self::simulation::{Simulation, Supply};
#[cfg(feature = "emu")]
use crate::emu;
use crate::{Pool, Port, PortConfig, PortName, Result};

/// Opens a port of any kind by its name.
///
/// | Name | Port |
/// |---|---|
/// | `0000:03:00.0`, `03:00.0` | An 82599 or X710 through VFIO |
/// | `af_packet:eth0`, `af_xdp:eth0` | A Linux interface |
/// | `tap:NAME` | A TAP interface: the way to and from the kernel's stack |
/// | `emu:82599`, `emu:x710` | The real driver on the software NIC, stepped by a shared thread |
/// | `PREFIX:...` | A kind that the program has added with [`add_port_kind`](crate::add_port_kind) |
///
/// Options follow after commas, as in `emu:82599,rx_pcap=in.pcap,loop=10`; `docs/ports.md` lists
/// them.
///
/// ```
/// use ixy_nf::{Pool, PortConfig};
///
/// let pool = Pool::builder().mtu(1500).build()?;
/// let mut left = ixy_nf::open("emu:82599,gen=64", &pool, &PortConfig::default())?;
/// let mut right = ixy_nf::open("emu:82599", &pool, &PortConfig::default())?;
///
/// let rx = left.rx_queue(0)?;
/// let mut tx = right.tx_queue(0)?;
/// let mut batch = pool.batch(32);
/// rx.recv(&mut batch)?;
/// tx.send(&mut batch)?;
/// # Ok::<(), ixy_nf::Error>(())
/// ```
///
/// # Errors
///
/// The name or an option is malformed, or the port cannot be opened with these settings.
pub fn open(name: impl AsRef<OsStr>, pool: &Pool, config: &PortConfig) -> Result<Port> {
    let target = Target::parse(name.as_ref())?;
    let (port, simulation) = Target::open_all(vec![target], pool, config)?.remove(0);
    simulation.inspect(|simulation| simulation.start_supply());
    Ok(port)
}

/// What a name stands for.
pub(crate) enum Target {
    /// Anything but a software NIC.
    Live(PortName),
    #[cfg(feature = "emu")]
    Emu(Box<emu::Options>),
    /// A software NIC that exists already.
    #[cfg(feature = "emu")]
    Built(emu::SoftNic),
    /// The same, which its owner steps.
    #[cfg(feature = "emu")]
    ByHand(emu::SoftNic),
}

/// A port, and the software NIC behind it.
pub(crate) type Opened = (Port, Option<Box<dyn Simulation>>);

impl Target {
    pub fn parse(name: &OsStr) -> Result<Self> {
        let name = PortName::parse(name)?;
        #[cfg(feature = "emu")]
        if name.label.starts_with("emu:") {
            return Ok(Self::Emu(Box::new(emu::Options::parse(name)?)));
        }
        Ok(Self::Live(name))
    }

    pub fn receives_coalesced_frames(&self) -> bool {
        let is_kernel = |label: &str| label.starts_with("af_packet:") || label.starts_with("tap:");
        matches!(self, Self::Live(name) if is_kernel(&name.label))
    }

    /// The buffers that it needs besides those of its rings, and whether they should start pages.
    pub fn pool_needs(&self, config: &PortConfig) -> (usize, bool) {
        match self {
            Self::Live(name) => name.pool_needs(config),
            #[cfg(feature = "emu")]
            _ => (0, false),
        }
    }

    #[cfg(feature = "cli")]
    pub fn writes_to_stdout(&self) -> bool {
        match self {
            #[cfg(feature = "emu")]
            Self::Emu(options) => options.writes_to_stdout(),
            _ => false,
        }
    }

    /// Opens ports that will run together. Software NICs that run in real time wait for `start_supply`.
    pub fn open_all(targets: Vec<Self>, pool: &Pool, config: &PortConfig) -> Result<Vec<Opened>> {
        #[cfg(feature = "emu")]
        let mut nics = {
            let options = targets.iter().filter_map(|target| match target {
                Self::Emu(options) => Some(&**options),
                _ => None,
            });
            emu::build_all(&options.collect::<Vec<_>>())?.into_iter()
        };
        #[cfg(feature = "emu")]
        let by_hand = |nic: emu::SoftNic| Ok((nic.open(pool, config)?, Some(Box::new(nic) as _)));
        #[cfg(feature = "emu")]
        let simulated = |nic: emu::SoftNic| {
            nic.model().pause_source(true);
            nic.run_in_background()?;
            by_hand(nic)
        };
        let ports = targets.into_iter().map(|target| match target {
            Self::Live(name) => Ok((name.open(pool, config)?, None)),
            #[cfg(feature = "emu")]
            Self::Emu(_) => simulated(nics.next().expect("one was built for each")),
            #[cfg(feature = "emu")]
            Self::Built(nic) => simulated(nic),
            #[cfg(feature = "emu")]
            Self::ByHand(nic) => by_hand(nic),
        });
        ports.collect()
    }
}
