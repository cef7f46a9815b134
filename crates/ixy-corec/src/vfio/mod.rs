//! Real PCI devices, through Linux's VFIO.

mod container;
mod device;
mod iova;
mod sys;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::{Pool, Port, PortConfig, Result, pci};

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
    crate::open_device(Arc::new(device::VfioDevice::open(function)?), pool, config)
}
