//! The operating system as `ixyctl` uses it, so that tests can put a fake in its place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use ixy_corec::pci::{Bus, Function};

pub trait Machine {
    /// Where `/sys`, `/proc`, `/dev` and `/run` are.
    fn root(&self) -> &Path;

    /// Writes to a file of sysfs.
    fn store(&self, path: &Path, text: &str) -> io::Result<()>;

    fn load_module(&self, name: &str) -> io::Result<()>;

    /// The IP addresses of all interfaces, each with its interface's label.
    fn addresses(&self) -> io::Result<Vec<(String, IpAddr)>>;

    /// Whether a process has this IOMMU group open.
    fn group_is_busy(&self, group: u32) -> bool;

    fn bus(&self) -> Bus {
        Bus::new(self.root().join("sys"))
    }

    fn driver_directory(&self, driver: &str) -> PathBuf {
        self.root().join("sys/bus/pci/drivers").join(driver)
    }

    fn group_device(&self, group: u32) -> PathBuf {
        self.root().join(format!("dev/vfio/{group}"))
    }

    /// The text of a file under the root, or none if it is not there.
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap_or_default()
    }
}

pub struct ThisMachine;

impl Machine for ThisMachine {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn store(&self, path: &Path, text: &str) -> io::Result<()> {
        File::options().write(true).open(path)?.write_all(format!("{text}\n").as_bytes())
    }

    fn load_module(&self, name: &str) -> io::Result<()> {
        let output = Command::new("modprobe").args(["--", name]).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        if output.status.success() { Ok(()) } else { Err(io::Error::other(complaint.trim())) }
    }

    fn addresses(&self) -> io::Result<Vec<(String, IpAddr)>> {
        let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
            let address = entry.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            Some((entry.interface_name, v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?))
        });
        Ok(addresses.collect())
    }

    fn group_is_busy(&self, group: u32) -> bool {
        let opened = File::open(self.group_device(group));
        opened.is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
    }
}

/// The names in a directory, sorted; none if it is not there.
pub fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

/// Where sysfs lists a function's Linux interfaces. For virtio that is one level down.
pub fn interface_directory(function: &Function) -> PathBuf {
    let virtio = names_in(&function.path).into_iter().find(|name| name.starts_with("virtio"));
    function.path.join(virtio.unwrap_or_default()).join("net")
}

/// The Linux interfaces of a function, in this network namespace.
pub fn interfaces(function: &Function) -> Vec<String> {
    names_in(&interface_directory(function))
}
