//! The process's one VFIO container: its groups, and the memory that their devices can reach.
#![allow(unsafe_code)]

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{iova, sys};
use crate::bus::pci::Function;
use crate::memory::page_size;
use crate::{Error, ErrorKind, Result};

const CONTAINER_PATH: &str = "/dev/vfio/vfio";

/// There while a device is open. The kernel forgets a container's IOMMU with its last group.
static CONTAINER: Mutex<Option<Container>> = Mutex::new(None);

/// A container with its IOMMU type set, which takes a group and must come before any mapping.
struct Container {
    file: File,
    /// By number. The kernel lets a group be opened only once.
    groups: BTreeMap<u32, Group>,
    /// By I/O address.
    mappings: BTreeMap<u64, Mapping>,
}

struct Group {
    file: File,
    open_devices: Vec<String>,
}

struct Mapping {
    start: usize,
    len: usize,
    users: usize,
}

/// A device's place in the container, which exists as long as this does.
pub struct Membership {
    address: String,
    group: u32,
}

impl Membership {
    /// Attaches the function's group unless a sibling already has.
    pub fn join(function: &Function) -> Result<Self> {
        let number = function.require_iommu()?;
        function.require_vfio()?;
        let mut slot = lock();
        let container = match &mut *slot {
            Some(container) => container,
            None => slot.insert(Container::new(function, number)?),
        };
        let group = match container.groups.entry(number) {
            Entry::Occupied(group) => group.into_mut(),
            Entry::Vacant(place) => place.insert(Group::attach(function, number, &container.file)?),
        };
        if group.open_devices.contains(&function.address) {
            return Err(function
                .error(ErrorKind::InUse, "already open in this process")
                .with_remedy("name each port once, and drop its queues and handles to close it"));
        }
        group.open_devices.push(function.address.clone());
        Ok(Self { address: function.address.clone(), group: number })
    }

    /// Opens the device, which the kernel resets.
    pub fn open_device(&self) -> Result<File> {
        self.with(|container| sys::open_device(&container.groups[&self.group].file, &self.address))
            .map_err(|errno| Error::os(&self.address, "open it through VFIO", errno))
    }

    /// Maps `memory` in one piece, or shares the mapping that another device has made of it.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until the matching [`unmap`](Self::unmap).
    pub unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<u64> {
        let (start, len) = (memory.addr().get(), memory.len());
        self.with(|container| {
            let mut mappings = container.mappings.iter_mut();
            if let Some((&iova, shared)) = mappings.find(|(_, m)| (m.start, m.len) == (start, len))
            {
                shared.users += 1;
                return Ok(iova);
            }
            let iova = container.free_address(&self.address, len)?;
            // SAFETY: the caller keeps the memory for the devices.
            unsafe { sys::map_dma(&container.file, memory, iova) }
                .map_err(|errno| container.explain_map_failure(&self.address, len, errno))?;
            container.mappings.insert(iova, Mapping { start, len, users: 1 });
            Ok(iova)
        })
    }

    pub fn unmap(&self, iova: u64) {
        self.with(|container| {
            let Entry::Occupied(mut mapping) = container.mappings.entry(iova) else { return };
            mapping.get_mut().users -= 1;
            if mapping.get().users == 0 {
                let len = mapping.remove().len as u64;
                // Pages that stay mapped also stay pinned, so nobody else is given them.
                if let Err(errno) = sys::unmap_dma(&container.file, iova, len) {
                    tracing::warn!("{}: cannot unmap {len} bytes: {errno}", self.address);
                }
            }
        });
    }

    fn with<T>(&self, action: impl FnOnce(&mut Container) -> T) -> T {
        action(lock().as_mut().expect("a member keeps the container"))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut slot = lock();
        let Some(container) = &mut *slot else { return };
        container.groups.retain(|_, group| {
            group.open_devices.retain(|address| *address != self.address);
            !group.open_devices.is_empty()
        });
        if container.groups.is_empty() {
            *slot = None;
        }
    }
}

fn lock() -> MutexGuard<'static, Option<Container>> {
    CONTAINER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Container {
    fn new(function: &Function, first_group: u32) -> Result<Self> {
        let file = open(CONTAINER_PATH).map_err(|error| {
            Error::os(&function.address, &format!("open {CONTAINER_PATH}"), error)
                .with_remedy("it must exist with mode 0666; in a container, pass in /dev/vfio")
        })?;
        let group = Group::attach(function, first_group, &file)?;
        sys::set_iommu(&file).map_err(|errno| explain_attach_failure(function, errno))?;
        Ok(Self { file, groups: [(first_group, group)].into(), mappings: BTreeMap::new() })
    }

    /// Asks for the valid ranges each time, because each group that joins can narrow them.
    fn free_address(&self, device: &str, len: usize) -> Result<u64> {
        let valid = sys::iova_ranges(&self.file)
            .map_err(|errno| Error::os(device, "ask the IOMMU for its address ranges", errno))?
            .unwrap_or_else(|| vec![0..=u64::MAX]);
        let taken = self.mappings.iter().map(|(&iova, mapping)| iova..iova + mapping.len as u64);
        iova::choose(len as u64, page_size() as u64, &valid, taken).ok_or_else(|| {
            let cause = format!("the IOMMU has no free address range of {len} bytes");
            Error::new(ErrorKind::Exhausted, device, cause).with_remedy("use a smaller pool")
        })
    }

    fn explain_map_failure(&self, device: &str, len: usize, errno: Errno) -> Error {
        let needed = (len + self.mappings.values().map(|m| m.len).sum::<usize>()).div_ceil(1024);
        match (errno, getrlimit(Resource::RLIMIT_MEMLOCK)) {
            (Errno::ENOMEM, Ok((limit, _))) if limit != RLIM_INFINITY => {
                let limit = limit / 1024;
                let cause = format!(
                    "DMA needs at least {needed} KiB of locked memory, and the limit is {limit} KiB"
                );
                Error::new(ErrorKind::Exhausted, device, cause).with_remedy(
                    "raise it with `ulimit -l`, memlock in /etc/security/limits.conf, \
                     or LimitMEMLOCK= in a systemd unit",
                )
            }
            _ => Error::os(device, &format!("map {len} bytes for DMA"), errno)
                .with_remedy("`dmesg` may say why"),
        }
    }
}

impl Group {
    fn attach(function: &Function, number: u32, container: &File) -> Result<Self> {
        let path = format!("/dev/vfio/{number}");
        let file = open(&path).map_err(|error| explain_open_failure(function, &path, error))?;
        let viable = sys::group_is_viable(&file)
            .map_err(|errno| Error::os(&function.address, &format!("query {path}"), errno))?;
        if !viable {
            function.require_viable_group()?;
            let cause = format!("a kernel driver holds a member of IOMMU group {number}");
            let remedy = format!("unbind those in /sys/kernel/iommu_groups/{number}/devices");
            return Err(function.error(ErrorKind::NotSetUp, cause).with_remedy(remedy));
        }
        sys::set_container(&file, container)
            .map_err(|errno| explain_attach_failure(function, errno))?;
        Ok(Self { file, open_devices: Vec::new() })
    }
}

fn open(path: &str) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

fn explain_open_failure(function: &Function, path: &str, error: io::Error) -> Error {
    let address = &function.address;
    match error.kind() {
        io::ErrorKind::ResourceBusy => function
            .error(
                ErrorKind::InUse,
                format!("in use: another process holds its IOMMU group, {path}"),
            )
            .with_remedy(format!("stop that process, which `fuser -v {path}` names")),
        io::ErrorKind::PermissionDenied => function
            .error(ErrorKind::PermissionDenied, format!("no permission to open {path}"))
            .with_remedy(format!("run `sudo ixyctl bind {address} --user $USER`")),
        _ => Error::os(address, &format!("open {path}"), error)
            .with_remedy("in a container, pass in /dev/vfio"),
    }
}

fn explain_attach_failure(function: &Function, errno: Errno) -> Error {
    let remedy = match errno {
        Errno::EPERM => {
            "interrupt remapping is probably off (`dmesg` says): turn it on in the firmware and \
             boot without intremap=off"
        }
        Errno::EINVAL => {
            "the firmware may demand a 1:1 mapping for this slot, as on some HPE servers (`dmesg` \
             says): turn off its shared-memory or RMRR feature for the slot"
        }
        Errno::ENODEV => "run `modprobe vfio_iommu_type1`",
        _ => "`dmesg` may say why",
    };
    let cause = format!("the kernel will not attach it to the IOMMU: {}", errno.desc());
    function.error(ErrorKind::NotSetUp, cause).with_remedy(remedy)
}
