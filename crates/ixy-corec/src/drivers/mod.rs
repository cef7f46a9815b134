//! The drivers, and the table of which one opens what.

mod intel;
mod linux;

use std::sync::Arc;

pub use intel::open_device;
pub(crate) use intel::{Format, I40e, Ixgbe};
pub use linux::{AfPacketConfig, AfXdpConfig, Batching, Flow, open_af_packet, open_af_xdp};

use crate::bus::{VfioDevice, pci};
use crate::{ErrorKind, Pool, Port, PortConfig, Result};

impl pci::Function {
    /// The name of its chip, if this crate has a driver for it.
    pub fn chip(&self) -> Option<&'static str> {
        intel::identify(self.vendor, self.device)
    }

    /// The chip's name, or an error if there is no driver for it.
    pub fn require_chip(&self) -> Result<&'static str> {
        self.chip().ok_or_else(|| {
            let Self { vendor, device, .. } = self;
            let cause =
                format!("device {vendor:04x}:{device:04x} is not a supported 82599 or X710");
            self.error(ErrorKind::Unsupported, cause)
                .with_remedy("leave it to Linux's driver and open af_xdp:NAME or af_packet:NAME")
        })
    }
}

/// Opens the 82599 or X710 at `address`, written `0000:03:00.0` or `03:00.0`.
///
/// The device must be bound to vfio-pci and its IOMMU group open to the user; `ixyctl bind` does
/// both. All ports of a process share one I/O address space, so a pool is pinned once however many
/// ports use it.
///
/// ```no_run
/// use ixy_corec::{Pool, PortConfig, open_pci};
///
/// let pool = Pool::builder().build()?;
/// let port = open_pci("03:00.0", &pool, &PortConfig::default())?;
/// # Ok::<(), ixy_corec::Error>(())
/// ```
pub fn open_pci(address: &str, pool: &Pool, config: &PortConfig) -> Result<Port> {
    let function = pci::Bus::default().function(address)?;
    function.require_chip()?;
    open_device(Arc::new(VfioDevice::open(function)?), pool, config)
}
