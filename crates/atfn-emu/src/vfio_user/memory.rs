//! The guest's memory, which arrives as file descriptors.
#![allow(unsafe_code)]

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use memmap2::MmapRaw;

use crate::Nic;
use crate::dma::Window;

/// The files behind a NIC's DMA windows. An IOMMU asks for one window per page, so each file is
/// mapped once, whole, and stays until the client has gone.
pub struct GuestMemory {
    nic: Nic,
    /// By device, inode and length.
    files: HashMap<(u64, u64, u64), MmapRaw>,
}

impl GuestMemory {
    pub fn new(nic: Nic) -> Self {
        Self { nic, files: HashMap::new() }
    }

    /// Puts `len` bytes of a file at `address`, in place of whatever was there.
    pub fn map(
        &mut self,
        file: OwnedFd,
        offset: u64,
        address: u64,
        len: u64,
        writable: bool,
    ) -> io::Result<()> {
        let file = File::from(file);
        let metadata = file.metadata()?;
        let memory = match self.files.entry((metadata.dev(), metadata.ino(), metadata.len())) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(MmapRaw::map_raw(&file)?),
        };
        if offset.checked_add(len).is_none_or(|end| end > memory.len() as u64) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let host = memory.as_mut_ptr().wrapping_add(offset as usize);
        // SAFETY: the range lies within a shared, writable mapping, to which this process holds no
        // reference, and `drop` takes the window away before the mapping goes.
        let window = unsafe { Window::new(address, len, host, writable) };
        let mut machine = self.nic.program()?;
        let dma = &mut machine.function().core.dma;
        dma.unmap(address, len);
        dma.map(window)
    }

    pub fn unmap(&self, address: u64, len: u64) {
        self.nic.unmap_dma(address, len as usize);
    }
}

impl Drop for GuestMemory {
    fn drop(&mut self) {
        self.unmap(0, u64::MAX);
    }
}
