//! Which driver opens what.

use std::ffi::OsStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[cfg(feature = "memif")]
use super::memif;
use super::name::{PortName, invalid};
#[cfg(feature = "virtio")]
use super::virtio;
use super::{intel, linux};
use crate::bus::{Exclusive, VfioDevice, pci};
use crate::{Device, Error, ErrorKind, Pool, Port, PortConfig, Result};

const DRIVERS: &[Opens] = &[
    Opens::Pci { identify: intel::identify, require_setup: |_| Ok(()), open: intel::open },
    #[cfg(feature = "virtio")]
    Opens::Pci {
        identify: virtio::identify,
        require_setup: virtio::require_setup,
        open: virtio::open_pci,
    },
    Opens::Named { usage: "af_packet:INTERFACE", open: linux::open_af_packet_by_name },
    Opens::Named { usage: "af_xdp:INTERFACE", open: linux::open_af_xdp_by_name },
    #[cfg(feature = "memif")]
    Opens::Named { usage: "memif:SOCKET", open: memif::open },
    #[cfg(feature = "virtio")]
    Opens::Named { usage: "virtio_user:SOCKET", open: virtio::open_user },
    Opens::Named { usage: "tap:NAME", open: linux::open_tap_by_name },
    Opens::Named { usage: "emu:82599 or emu:x710", open: refuse_software_nic },
];

enum Opens {
    /// PCI functions. `identify` names the chip for a vendor and device id that the driver supports.
    Pci {
        identify: fn(u16, u16) -> Option<&'static str>,
        /// Refuses what sysfs shows to be set up wrongly for this driver.
        require_setup: fn(&pci::Function) -> Result<()>,
        open: fn(Arc<dyn Device>, u16, &Pool, &PortConfig) -> Result<Port>,
    },
    /// Names that begin as `usage` does, up to its first colon.
    Named { usage: &'static str, open: fn(PortName, &Pool, &PortConfig) -> Result<Port> },
}

type Opener = Arc<dyn Fn(PortName, &Pool, &PortConfig) -> Result<Port> + Send + Sync>;

/// The kinds that the program has added, each with its usage.
static ADDED: Mutex<Vec<(String, Opener)>> = Mutex::new(Vec::new());

fn added() -> MutexGuard<'static, Vec<(String, Opener)>> {
    ADDED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The usage and the opener of every kind of port that has a prefix. The program's own come first,
/// so that a later version's new driver does not take their names.
fn named_kinds() -> Vec<(String, Opener)> {
    let built_in = DRIVERS.iter().filter_map(|driver| match *driver {
        Opens::Named { usage, open } => Some((usage.to_owned(), Arc::new(open) as Opener)),
        Opens::Pci { .. } => None,
    });
    added().iter().cloned().chain(built_in).collect()
}

fn prefix_of(name: &str) -> Option<&str> {
    name.split_once(':').map(|(prefix, _)| prefix)
}

/// Has `open` open the ports whose names begin with `prefix` and a colon, everywhere in this
/// process, its command line included. It usually ends in [`open_custom`](crate::open_custom).
///
/// # Errors
///
/// If the prefix has been added before, is `emu`, could begin a PCI address, or is not made of
/// letters, digits, `_` and `-`.
pub fn add_port_kind(
    prefix: &str,
    open: impl Fn(PortName, &Pool, &PortConfig) -> Result<Port> + Send + Sync + 'static,
) -> Result<()> {
    let is_word = prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_word || prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(invalid(format_args!("`{prefix}`"), "this cannot begin the name of a port")
            .with_remedy("use letters, digits, `_` and `-`, and not only hexadecimal digits"));
    }
    let mut added = added();
    if prefix == "emu" || added.iter().any(|(usage, _)| prefix_of(usage) == Some(prefix)) {
        let cause = "there is such a kind of port already";
        return Err(Error::new(ErrorKind::InUse, format_args!("`{prefix}`"), cause)
            .with_remedy("choose another prefix"));
    }
    added.push((format!("{prefix}:NAME"), Arc::new(open)));
    Ok(())
}

impl PortName {
    /// Splits a name up.
    ///
    /// # Errors
    ///
    /// If it is malformed, or of no known kind.
    pub fn parse(name: &OsStr) -> Result<Self> {
        let name = Self::split(name)?;
        name.opener().map(|_| name)
    }

    /// Opens the port. The software NIC is not to be had this way, but through `ixy_nf::open`.
    ///
    /// # Errors
    ///
    /// If an option is malformed, or the port cannot be opened with these settings.
    pub fn open(self, pool: &Pool, config: &PortConfig) -> Result<Port> {
        self.opener()?(self, pool, config)
    }

    fn opener(&self) -> Result<Opener> {
        let (kinds, prefix) = (named_kinds(), prefix_of(&self.label));
        if let Some((_, open)) = kinds.iter().find(|(usage, _)| prefix_of(usage) == prefix) {
            return Ok(open.clone());
        }
        let is_bus = |prefix| u32::from_str_radix(prefix, 16).is_ok();
        if prefix.is_some_and(is_bus) && self.target().contains('.') {
            return Ok(Arc::new(open_pci_by_name));
        }
        let usages: Vec<_> = kinds.into_iter().map(|(usage, _)| usage).collect();
        let remedy = format!("name a PCI address such as 0000:03:00.0, {}", usages.join(", "));
        Err(invalid(format_args!("`{}`", self.label), "unknown port").with_remedy(remedy))
    }
}

fn open_pci_by_name(name: PortName, pool: &Pool, config: &PortConfig) -> Result<Port> {
    name.finish(&[])?;
    open_pci(&name.label, pool, config)
}

/// `ixy-nf` opens these names itself, if it is built with the software NIC.
fn refuse_software_nic(name: PortName, _: &Pool, _: &PortConfig) -> Result<Port> {
    Err(Error::new(ErrorKind::Unsupported, name.label, "this build has no software NIC")
        .with_remedy("turn on the `emu` feature of ixy-nf"))
}

/// Drives an 82599, an X710 or a virtio-net device behind any [`Device`]. Does not wait for the link.
///
/// # Errors
///
/// If the device is none of those, is open already, cannot do what `config` asks, or does not come up; or
/// if the pool has too few buffers for the receive rings.
pub fn open_device(device: Arc<dyn Device>, pool: &Pool, config: &PortConfig) -> Result<Port> {
    config.validate(device.name())?;
    let device = Exclusive::claim(device)?;
    let mut ids = [0; 4];
    device.read_config(0, &mut ids)?;
    let (vendor, id) = (u16::from_le_bytes([ids[0], ids[1]]), u16::from_le_bytes([ids[2], ids[3]]));
    if vendor == u16::MAX {
        return Err(Error::new(ErrorKind::DeviceGone, device.name(), "the device does not answer")
            .with_remedy("check that the card is seated and powered"));
    }
    for driver in DRIVERS {
        if let Opens::Pci { identify, open, .. } = driver
            && identify(vendor, id).is_some()
        {
            return open(device, id, pool, config);
        }
    }
    let cause = format!("no driver supports the device {vendor:04x}:{id:04x}");
    Err(Error::new(ErrorKind::Unsupported, device.name(), cause).with_remedy(
        "use an 82599, an X710 or virtio-net, or open its Linux interface as af_xdp:NAME",
    ))
}

impl pci::Function {
    /// The name of its chip, if this crate has a driver for it.
    pub fn chip(&self) -> Option<&'static str> {
        DRIVERS.iter().find_map(|driver| match driver {
            Opens::Pci { identify, .. } => identify(self.vendor, self.device),
            Opens::Named { .. } => None,
        })
    }

    /// The chip's name, or an error if there is no driver for it or the driver cannot use it.
    pub fn require_chip(&self) -> Result<&'static str> {
        for driver in DRIVERS {
            if let Opens::Pci { identify, require_setup, .. } = driver
                && identify(self.vendor, self.device).is_some()
            {
                require_setup(self)?;
            }
        }
        self.chip().ok_or_else(|| {
            let Self { vendor, device, .. } = self;
            let cause = format!(
                "device {vendor:04x}:{device:04x} is not a supported 82599, X710 or virtio-net"
            );
            self.error(ErrorKind::Unsupported, cause)
                .with_remedy("leave it to Linux's driver and open af_xdp:NAME or af_packet:NAME")
        })
    }
}

/// Opens the 82599, X710 or virtio-net device at `address`, written `0000:03:00.0` or `03:00.0`.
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
