//! A BAR of a PCI function: mapped where the kernel allows that, and otherwise read and written
//! through the device's file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};
use vfio_bindings::bindings::vfio::{VFIO_REGION_INFO_FLAG_MMAP, vfio_region_info};

use crate::bus::barrier;

pub struct Bar {
    map: Option<MmapRaw>,
    /// Where it lies in the device's file.
    start: u64,
    len: u64,
}

impl Bar {
    pub fn new(file: &File, region: &vfio_region_info) -> io::Result<Self> {
        let map = (region.flags & VFIO_REGION_INFO_FLAG_MMAP != 0).then(|| {
            MmapOptions::new().offset(region.offset).len(region.size as usize).map_raw(file)
        });
        Ok(Self { map: map.transpose()?, start: region.offset, len: region.size })
    }

    /// A BAR that is reached through the file alone.
    pub fn unmapped(region: &vfio_region_info) -> Self {
        Self { map: None, start: region.offset, len: region.size }
    }

    /// Where the device's file has a register, if that is aligned and inside the BAR.
    pub fn position(&self, offset: u32, len: usize) -> Option<u64> {
        let (offset, len) = (u64::from(offset), len as u64);
        (matches!(len, 1 | 2 | 4 | 8) && offset.is_multiple_of(len) && offset + len <= self.len)
            .then(|| self.start + offset)
    }

    /// The mapped register at `offset`, if it is aligned and inside the BAR.
    pub fn register<T: Word>(&self, offset: u32) -> Option<*mut T> {
        self.position(offset, size_of::<T>())?;
        Some(self.map.as_ref()?.as_mut_ptr().wrapping_add(offset as usize).cast())
    }

    pub fn read<T: Word>(&self, offset: u32) -> Option<T> {
        // SAFETY: `register` is aligned and inside the mapping, and `T` is an integer.
        let value = self.register::<T>(offset).map(|register| unsafe { register.read_volatile() });
        barrier::after_device_write();
        value
    }

    pub fn write<T: Word>(&self, offset: u32, value: T) -> Option<()> {
        let register = self.register::<T>(offset)?;
        barrier::before_register_write();
        // SAFETY: `register` is aligned and inside the mapping.
        unsafe { register.write_volatile(value) };
        Some(())
    }

    /// Reads a mapped register that is as wide as `bytes`.
    pub fn read_bytes(&self, offset: u32, bytes: &mut [u8]) -> Option<()> {
        match bytes.len() {
            1 => bytes.copy_from_slice(&self.read::<u8>(offset)?.to_ne_bytes()),
            2 => bytes.copy_from_slice(&self.read::<u16>(offset)?.to_ne_bytes()),
            4 => bytes.copy_from_slice(&self.read::<u32>(offset)?.to_ne_bytes()),
            8 => bytes.copy_from_slice(&self.read::<u64>(offset)?.to_ne_bytes()),
            _ => return None,
        }
        Some(())
    }

    /// Writes a mapped register that is as wide as `bytes`.
    pub fn write_bytes(&self, offset: u32, bytes: &[u8]) -> Option<()> {
        match *bytes {
            [byte] => self.write(offset, byte),
            [a, b] => self.write(offset, u16::from_ne_bytes([a, b])),
            [a, b, c, d] => self.write(offset, u32::from_ne_bytes([a, b, c, d])),
            _ => self.write(offset, u64::from_ne_bytes(bytes.try_into().ok()?)),
        }
    }
}

/// An integer that one access moves.
pub trait Word: Copy {}
impl Word for u8 {}
impl Word for u16 {}
impl Word for u32 {}
impl Word for u64 {}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    #[test]
    fn each_width_reaches_its_own_bytes_and_nothing_outside() {
        let file = File::from(memfd_create("bar", MFdFlags::empty()).unwrap());
        file.set_len(16).unwrap();
        let flags = VFIO_REGION_INFO_FLAG_MMAP;
        let bar = Bar::new(&file, &vfio_region_info { flags, size: 16, ..Default::default() });
        let bar = bar.unwrap();
        for len in [8, 4, 2, 1] {
            bar.write_bytes(len.into(), &vec![len; len.into()]).unwrap();
            let mut bytes = vec![0; len.into()];
            bar.read_bytes(len.into(), &mut bytes).unwrap();
            assert_eq!(bytes, vec![len; len.into()]);
        }
        for (offset, len) in [(1, 2), (16, 1), (0, 3), (0, 0), (u32::MAX - 7, 8)] {
            assert_eq!(bar.write_bytes(offset, &vec![9; len]), None);
            assert_eq!(bar.position(offset, len), None);
        }
        let mut all = [0; 16];
        file.read_exact_at(&mut all, 0).unwrap();
        assert_eq!(all, [0, 1, 2, 2, 4, 4, 4, 4, 8, 8, 8, 8, 8, 8, 8, 8]);
    }
}
