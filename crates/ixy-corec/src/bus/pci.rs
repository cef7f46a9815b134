//! PCI functions as sysfs shows them, and what keeps a user-space driver from one.
//!
//! ```
//! for function in ixy_corec::pci::Bus::default().functions().unwrap_or_default() {
//!     if let Some(chip) = function.chip() {
//!         println!("{} is an {chip}", function.address);
//!     }
//! }
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Error, ErrorKind, Result};

const VFIO_DRIVER: &str = "vfio-pci";
const CLASS_NETWORK: u8 = 0x02;
const CLASS_BRIDGE: u8 = 0x06;

/// The machine's PCI functions. The default reads `/sys`.
#[derive(Debug, Clone)]
pub struct Bus {
    devices: PathBuf,
}

/// One PCI function, as it was when it was looked up.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Function {
    /// The full address, such as `0000:03:00.0`.
    pub address: String,
    /// Its directory in sysfs.
    pub path: PathBuf,
    /// The vendor id.
    pub vendor: u16,
    /// The device id.
    pub device: u16,
    /// The kernel driver that it is bound to.
    pub driver: Option<String>,
    /// Its IOMMU group, if an IOMMU protects it.
    pub iommu_group: Option<u32>,
    /// The NUMA node that it hangs on.
    pub numa_node: Option<u32>,
    class: u8,
}

impl Default for Bus {
    fn default() -> Self {
        Self::new("/sys")
    }
}

impl Bus {
    /// The bus that a sysfs mounted at `sysfs` shows.
    pub fn new(sysfs: impl AsRef<Path>) -> Self {
        Self { devices: sysfs.as_ref().join("bus/pci/devices") }
    }

    /// Every function, in order of address.
    pub fn functions(&self) -> Result<Vec<Function>> {
        functions_in(&self.devices)
    }

    /// The function at `address`, which is written `0000:03:00.0` or `03:00.0`.
    pub fn function(&self, address: &str) -> Result<Function> {
        let remedy = "`ixyctl devices` lists the network cards";
        let Some(address) = full_address(address) else {
            let cause = "not a PCI address, which looks like 0000:03:00.0";
            return Err(Error::new(ErrorKind::InvalidInput, address, cause).with_remedy(remedy));
        };
        let path = self.devices.join(&address);
        if !path.exists() {
            let cause = "no such PCI device";
            return Err(Error::new(ErrorKind::NotFound, address, cause).with_remedy(remedy));
        }
        Function::read(address, path)
    }
}

impl Function {
    fn read(address: String, path: PathBuf) -> Result<Self> {
        let text = |name| fs::read_to_string(path.join(name));
        let hex = |name| {
            let parse = |text: String| {
                u32::from_str_radix(text.trim().trim_start_matches("0x"), 16)
                    .map_err(io::Error::other)
            };
            (text(name).and_then(parse))
                .map_err(|error| Error::os(&address, &format!("read its {name} in sysfs"), error))
        };
        let link = |name| Some(fs::read_link(path.join(name)).ok()?.file_name()?.to_str()?.into());
        // VFIO's no-IOMMU mode makes up a group, which protects nothing.
        let made_up = text("iommu_group/name").is_ok_and(|name| name.trim() == "vfio-noiommu");
        Ok(Self {
            vendor: hex("vendor")? as u16,
            device: hex("device")? as u16,
            class: (hex("class")? >> 16) as u8,
            driver: link("driver"),
            iommu_group: link("iommu_group")
                .filter(|_| !made_up)
                .and_then(|n: String| n.parse().ok()),
            numa_node: text("numa_node").ok().and_then(|node| node.trim().parse().ok()),
            address,
            path,
        })
    }

    /// Whether it is a network controller of any make.
    pub fn is_network(&self) -> bool {
        self.class == CLASS_NETWORK
    }

    /// The IOMMU group, or an error if there is no IOMMU.
    pub fn require_iommu(&self) -> Result<u32> {
        self.iommu_group.ok_or_else(|| {
            self.error(ErrorKind::NotSetUp, "no IOMMU is active for it").with_remedy(
                "turn on VT-d or AMD-Vi in the firmware and, on Intel, boot with intel_iommu=on",
            )
        })
    }

    /// An error unless it is bound to vfio-pci, in a kernel that has VFIO's groups and container.
    pub fn require_vfio(&self) -> Result<()> {
        let driver = self.driver.as_deref().unwrap_or("no driver");
        if driver == VFIO_DRIVER {
            return self.require_container();
        }
        Err(self
            .error(ErrorKind::NotSetUp, format!("bound to {driver}, not to {VFIO_DRIVER}"))
            .with_remedy(format!("run `ixyctl bind {}`", self.address)))
    }

    /// From Linux 6.6 on, VFIO can be built with only a character device for each function.
    fn require_container(&self) -> Result<()> {
        let mut devices = fs::read_dir(self.path.join("vfio-dev")).into_iter().flatten().flatten();
        let has_own_device = devices.any(|device| device.path().join("dev").exists());
        // The path is SYSFS/bus/pci/devices/ADDRESS.
        let sysfs = self.path.ancestors().nth(4).unwrap_or(&self.path);
        if !has_own_device || sysfs.join("class/misc/vfio").exists() {
            return Ok(());
        }
        let cause = "this kernel has only VFIO's newer interface, iommufd, and no /dev/vfio/vfio";
        Err(self.error(ErrorKind::Unsupported, cause).with_remedy(
            "boot one with CONFIG_VFIO_GROUP and CONFIG_VFIO_CONTAINER or \
             CONFIG_IOMMUFD_VFIO_CONTAINER, or use an af_xdp: port",
        ))
    }

    /// An error if a kernel driver holds another member of its IOMMU group.
    pub fn require_viable_group(&self) -> Result<()> {
        let group = self.require_iommu()?;
        let mut blockers = functions_in(&self.path.join("iommu_group/devices"))?;
        blockers.retain(|member| member.address != self.address && member.blocks_its_group());
        if blockers.is_empty() {
            return Ok(());
        }
        let describe = |Self { address, driver, .. }: &Self| {
            format!("{address}, which is bound to {}", driver.as_deref().unwrap_or_default())
        };
        let members = blockers.iter().map(describe).collect::<Vec<_>>().join(", and ");
        let addresses: Vec<_> = blockers.iter().map(|member| member.address.as_str()).collect();
        let remedy = if blockers.iter().all(|member| member.chip().is_some()) {
            format!("run `ixyctl bind {}`", addresses.join(" "))
        } else {
            "move the card to another slot, or unbind those devices from their drivers".into()
        };
        let cause = format!("shares IOMMU group {group} with {members}");
        Err(self.error(ErrorKind::NotSetUp, cause).with_remedy(remedy))
    }

    /// Bridges and stubs do no DMA of their own.
    fn blocks_its_group(&self) -> bool {
        let does_dma = |driver: &str| !driver.contains("vfio") && driver != "pci-stub";
        self.class != CLASS_BRIDGE && self.driver.as_deref().is_some_and(does_dma)
    }

    pub(crate) fn error(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
        Error::new(kind, &self.address, cause)
    }
}

fn functions_in(directory: &Path) -> Result<Vec<Function>> {
    let entries = fs::read_dir(directory)
        .map_err(|error| Error::os(directory.display(), "list PCI devices", error))?;
    let mut addresses: Vec<_> =
        entries.filter_map(|entry| full_address(entry.ok()?.file_name().to_str()?)).collect();
    addresses.sort();
    let read = |address: String| Function::read(address.clone(), directory.join(address));
    addresses.into_iter().map(read).collect()
}

/// An address as sysfs spells it.
fn full_address(text: &str) -> Option<String> {
    let number = |digits: &str, most: u32| {
        let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u32::from_str_radix(digits, 16).ok().filter(|&number| is_plain && number <= most)
    };
    let (rest, function) = text.split_once('.')?;
    let (rest, slot) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (domain, bus) = (number(domain, u32::MAX)?, number(bus, 0xff)?);
    Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", number(slot, 0x1f)?, number(function, 7)?))
}

#[cfg(test)]
mod tests {
    use super::full_address;

    #[test]
    fn addresses_are_completed() {
        assert_eq!(full_address("3:0.1").unwrap(), "0000:03:00.1");
        assert_eq!(full_address("0000:AF:1f.7").unwrap(), "0000:af:1f.7");
        assert_eq!(full_address("10000:01:00.0").unwrap(), "10000:01:00.0");
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in ["", "eth0", "03:00", "03:20.0", "03:00.8", "100:00.0", "+3:00.0", "../03:00.0"]
        {
            assert_eq!(full_address(text), None, "{text}");
        }
    }
}
