//! The real drivers on the software NIC, which needs no card and no root.
//!
//! [`open`](crate::open) and the [`Runner`](crate::Runner) take `emu:` names. A [`SoftNic`] is for
//! tests and benchmarks that step the model themselves or look inside it.

mod device;
mod options;
mod stepper;

use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

#[doc(no_inline)]
pub use atfn_emu::*;

use self::device::Adapter;
pub(crate) use self::options::{Options, build_all};
use crate::{Device, Error, FlowDirector, Pool, Port, PortConfig, PortName, Result};

/// A software NIC that a driver can open. Clones refer to the same one.
///
/// Until [`run_in_background`](Self::run_in_background) it has no thread and reads no clock:
/// nothing happens between calls of [`step`](Self::step).
///
/// ```
/// use ixy_nf::{Pool, PortConfig, emu::SoftNic};
///
/// let pool = Pool::builder().build()?;
/// let nic = SoftNic::from_name("emu:82599")?;
/// let mut port = nic.open(&pool, &PortConfig::default())?;
///
/// nic.model().inject(&[0xff; 64]);
/// nic.step();
/// let mut batch = pool.batch(32);
/// port.rx_queue(0)?.recv(&mut batch)?;
/// assert_eq!(batch.len(), 1);
/// # Ok::<(), ixy_nf::Error>(())
/// ```
#[derive(Clone)]
pub struct SoftNic {
    adapter: Arc<Adapter>,
    /// Its name asked for Flow Director, which the driver has to turn on.
    pub(crate) follows_transmit: bool,
}

impl SoftNic {
    /// Wraps a model, which messages will call `name`.
    pub fn new(name: &str, model: Nic) -> Self {
        Self { adapter: Arc::new(Adapter::new(name, model)), follows_transmit: false }
    }

    /// Builds the NIC that a port name such as `emu:x710,gen=64` describes.
    ///
    /// # Errors
    ///
    /// The name is malformed, or a file or TAP interface in it cannot be opened.
    pub fn from_name(name: impl AsRef<OsStr>) -> Result<Self> {
        let options = Options::parse(PortName::parse(name.as_ref())?)?;
        Ok(build_all(&[&options])?.remove(0))
    }

    /// The NIC of a bare name, which keeps what it sends.
    pub(crate) fn collecting(name: &PortName, index: usize) -> Result<Self> {
        let chip = options::chip_of(&name.label)?;
        name.finish(&[])?;
        Self::build(&name.label, Nic::builder(chip).collect(), index)
    }

    /// Gives the NICs of one run the addresses 02:00:00:00:00:01 and up.
    fn build(name: &str, model: NicBuilder, index: usize) -> Result<Self> {
        let model = model.mac_address([2, 0, 0, 0, 0, index as u8 + 1]).build();
        Ok(Self::new(name, model.map_err(|error| Error::os(name, "build the NIC", error))?))
    }

    /// Starts the chip's driver on it.
    ///
    /// # Errors
    ///
    /// It is open already, the settings are out of range, the pool is too small, or the model
    /// misbehaves.
    pub fn open(&self, pool: &Pool, config: &PortConfig) -> Result<Port> {
        self.model().set_source_mtu(pool.mtu());
        let mut config = config.clone();
        if self.follows_transmit && config.flow_director == FlowDirector::Off {
            config.flow_director = FlowDirector::FollowTransmit;
        }
        ixy_corec::open_device(self.device(), pool, &config)
    }

    /// The NIC as a driver sees it, to be wrapped in another [`Device`]. While a port is open on
    /// it, only that port's driver can program it.
    pub fn device(&self) -> Arc<dyn Device> {
        self.adapter.clone()
    }

    /// The model: its wire, its counts and its faults. While a port is open, its registers can be
    /// read, and writes to them are ignored: see [`Nic::reserve`].
    pub fn model(&self) -> &Nic {
        &self.adapter.model
    }

    pub(crate) fn now(&self) -> Duration {
        self.adapter.now()
    }

    /// Lets the NIC transmit and receive once. Returns whether any frame moved.
    pub fn step(&self) -> bool {
        self.advance(Duration::ZERO)
    }

    /// Moves the NIC's clock on by `time`, and steps.
    pub fn advance(&self, time: Duration) -> bool {
        self.adapter.step_to(self.adapter.now().saturating_add(time))
    }

    /// Has the NIC stepped in real time from now on, by a thread that all of them share.
    ///
    /// # Errors
    ///
    /// The thread cannot be started.
    pub fn run_in_background(&self) -> Result<()> {
        if self.adapter.in_background.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        stepper::add(&self.adapter)
            .inspect_err(|_| self.adapter.in_background.store(false, Ordering::Relaxed))
    }

    /// Writes out the capture file, if there is one, and reports whatever has gone wrong so far.
    ///
    /// # Errors
    ///
    /// The driver has broken a rule of the chip, or the source or the sink has failed.
    pub fn check(&self) -> Result<()> {
        self.model().flush();
        self.adapter.check().and(self.adapter.check_wires())
    }
}

impl fmt::Debug for SoftNic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SoftNic").field(&self.adapter.name).finish()
    }
}
