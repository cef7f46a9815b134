//! A machine in a temporary directory, whose sysfs answers writes as Linux's does.

use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::machine::Machine;

pub const BRIDGE: &str = "0000:00:1c.0";
pub const LEFT: &str = "0000:03:00.0";
pub const RIGHT: &str = "0000:03:00.1";
pub const OTHER_MAKE: &str = "0000:04:00.0";

pub struct Fake {
    root: TempDir,
    pub addresses: Vec<(String, IpAddr)>,
    pub busy_group: Option<u32>,
    pub refusing_driver: Option<&'static str>,
}

impl Fake {
    /// A two-port 82599 in one group with its bridge, and an 82574.
    pub fn server() -> Self {
        let root = TempDir::new().unwrap();
        let fake = Self { root, addresses: Vec::new(), busy_group: None, refusing_driver: None };
        for (address, device, class, driver, group, node, interface) in [
            (BRIDGE, "0x3420", "0x060400", "pcieport", 12, "1", None),
            (LEFT, "0x10fb", "0x020000", "ixgbe", 12, "1", Some("eth0")),
            (RIGHT, "0x10fb", "0x020000", "ixgbe", 12, "1", Some("eth1")),
            (OTHER_MAKE, "0x10d3", "0x020000", "e1000e", 13, "-1", Some("eth2")),
        ] {
            let files =
                [("vendor", "0x8086"), ("device", device), ("class", class), ("numa_node", node)];
            for (name, text) in files {
                fake.write_in(address, name, &format!("{text}\n"));
            }
            fake.set_driver(address, Some(driver));
            if let Some(interface) = interface {
                fake.write_in(address, &format!("net/{interface}/mtu"), "1500\n");
            }
            let group = fake.root().join(format!("sys/kernel/iommu_groups/{group}"));
            fs::create_dir_all(group.join("devices")).unwrap();
            symlink(fake.device(address), group.join("devices").join(address)).unwrap();
            symlink(group, fake.device(address).join("iommu_group")).unwrap();
        }
        fake
    }

    pub fn device(&self, address: &str) -> PathBuf {
        self.root().join("sys/bus/pci/devices").join(address)
    }

    pub fn write(&self, path: impl AsRef<Path>, text: &str) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn write_in(&self, address: &str, name: &str, text: &str) {
        self.write(self.device(address).join(name), text);
    }

    pub fn driver(&self, address: &str) -> Option<String> {
        self.bus().function(address).unwrap().driver
    }

    pub fn set_driver(&self, address: &str, driver: Option<&str>) {
        let link = self.device(address).join("driver");
        let _ = fs::remove_file(&link);
        if let Some(driver) = driver {
            self.load_module(driver).unwrap();
            symlink(self.driver_directory(driver), link).unwrap();
        }
    }

    fn attach(&self, address: &str, driver: &str) -> io::Result<()> {
        let wanted = fs::read_to_string(self.device(address).join("driver_override"));
        let matches = match wanted.as_deref().unwrap_or("") {
            "" => driver != "vfio-pci",
            wanted => driver == wanted,
        };
        let willing =
            self.driver_directory(driver).exists() && self.refusing_driver != Some(driver);
        if !matches || !willing || self.driver(address).is_some() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.set_driver(address, Some(driver));
        Ok(())
    }
}

impl Machine for Fake {
    fn root(&self) -> &Path {
        self.root.path()
    }

    fn store(&self, path: &Path, text: &str) -> io::Result<()> {
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        match name(path).as_str() {
            "bind" => self.attach(text, &name(path.parent().unwrap())),
            "drivers_probe" => self.attach(text, "ixgbe"),
            "unbind" => fs::remove_file(self.device(text).join("driver")),
            _ => fs::write(path, text),
        }
    }

    fn load_module(&self, name: &str) -> io::Result<()> {
        fs::create_dir_all(self.driver_directory(name))
    }

    fn addresses(&self) -> io::Result<Vec<(String, IpAddr)>> {
        Ok(self.addresses.clone())
    }

    fn group_is_busy(&self, group: u32) -> bool {
        self.busy_group == Some(group)
    }
}
