//! The ioctls of `linux/vfio.h`.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::{Result, request_code_none};
use vfio_bindings::bindings::vfio::*;

/// Requests, as offsets from `VFIO_BASE`.
#[derive(Clone, Copy)]
enum Request {
    SetIommu = 2,
    GroupGetStatus = 3,
    GroupSetContainer = 4,
    GroupGetDeviceFd = 6,
    DeviceGetRegionInfo = 8,
    DeviceGetIrqInfo = 9,
    DeviceSetIrqs = 10,
    DeviceReset = 11,
    IommuGetInfo = 12,
    IommuMapDma = 13,
    IommuUnmapDma = 14,
}

/// # Safety
///
/// `argument` must be what the request takes: a number, or a pointer to its whole structure.
unsafe fn ioctl<T>(file: &File, request: Request, argument: *mut T) -> Result<c_int> {
    let code = request_code_none!(VFIO_TYPE, VFIO_BASE + request as u32);
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), code, argument) })
}

fn size<T>() -> u32 {
    size_of::<T>() as u32
}

pub fn set_iommu(container: &File) -> Result<()> {
    let kind = ptr::without_provenance_mut::<u8>(VFIO_TYPE1v2_IOMMU as usize);
    // SAFETY: the request takes a number.
    unsafe { ioctl(container, Request::SetIommu, kind) }.map(drop)
}

/// The I/O addresses that all of the container's devices can use, unless the kernel is too old to say.
pub fn iova_ranges(container: &File) -> Result<Option<Vec<RangeInclusive<u64>>>> {
    let mut info =
        vfio_iommu_type1_info { argsz: size::<vfio_iommu_type1_info>(), ..Default::default() };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(container, Request::IommuGetInfo, &mut info) }?;
    // The kernel has put in the size with capabilities.
    let mut answer = vec![0; size_of_val(&info).max(info.argsz as usize)];
    answer[..4].copy_from_slice(&info.argsz.to_ne_bytes());
    // SAFETY: the kernel writes at most `argsz` bytes, at any alignment.
    unsafe { ioctl(container, Request::IommuGetInfo, answer.as_mut_ptr()) }?;
    Ok(parse_iova_ranges(&answer))
}

/// Follows the chain of capabilities behind a `vfio_iommu_type1_info`.
fn parse_iova_ranges(answer: &[u8]) -> Option<Vec<RangeInclusive<u64>>> {
    use std::mem::offset_of;
    type Capability = vfio_iommu_type1_info_cap_iova_range;
    let u16_at = |at: usize| Some(u16::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    let u32_at = |at: usize| Some(u32::from_ne_bytes(*answer.get(at..)?.first_chunk()?) as usize);
    let u64_at = |at: usize| Some(u64::from_ne_bytes(*answer.get(at..)?.first_chunk()?));

    let next = |&at: &usize| u32_at(at + offset_of!(vfio_info_cap_header, next));
    let first = u32_at(offset_of!(vfio_iommu_type1_info, cap_offset));
    let capability = std::iter::successors(first, next)
        .take_while(|&at| at != 0)
        .find(|&at| u16_at(at) == Some(VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE as u16))?;
    (0..u32_at(capability + offset_of!(Capability, nr_iovas))?)
        .map(|index| capability + size_of::<Capability>() + index * size_of::<vfio_iova_range>())
        .map(|at| Some(u64_at(at)?..=u64_at(at + 8)?))
        .collect()
}

/// # Safety
///
/// The container's devices may write to `memory` until [`unmap_dma`].
pub unsafe fn map_dma(container: &File, memory: NonNull<[u8]>, iova: u64) -> Result<()> {
    let mut map = vfio_iommu_type1_dma_map {
        argsz: size::<vfio_iommu_type1_dma_map>(),
        flags: VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
        vaddr: memory.cast::<u8>().expose_provenance().get() as u64,
        iova,
        size: memory.len() as u64,
    };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(container, Request::IommuMapDma, &mut map) }.map(drop)
}

pub fn unmap_dma(container: &File, iova: u64, len: u64) -> Result<()> {
    let argsz = size::<vfio_iommu_type1_dma_unmap>();
    let mut unmap = vfio_iommu_type1_dma_unmap { argsz, iova, size: len, ..Default::default() };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(container, Request::IommuUnmapDma, &mut unmap) }.map(drop)
}

pub fn group_is_viable(group: &File) -> Result<bool> {
    let mut status = vfio_group_status { argsz: size::<vfio_group_status>(), flags: 0 };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(group, Request::GroupGetStatus, &mut status) }?;
    Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
}

pub fn set_container(group: &File, container: &File) -> Result<()> {
    // SAFETY: the request takes a pointer to a descriptor.
    unsafe { ioctl(group, Request::GroupSetContainer, &mut container.as_raw_fd()) }.map(drop)
}

pub fn open_device(group: &File, address: &str) -> Result<File> {
    let name = CString::new(address).map_err(|_| Errno::EINVAL)?;
    // SAFETY: the request reads a C string.
    let device = unsafe { ioctl(group, Request::GroupGetDeviceFd, name.as_ptr().cast_mut()) }?;
    // SAFETY: the descriptor is new, and nobody else's.
    Ok(unsafe { File::from_raw_fd(device) })
}

pub fn region(device: &File, index: u32) -> Result<vfio_region_info> {
    let mut info =
        vfio_region_info { argsz: size::<vfio_region_info>(), index, ..Default::default() };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(device, Request::DeviceGetRegionInfo, &mut info) }?;
    Ok(info)
}

/// How many interrupts the device has of the kind that `index` names, such as MSI-X vectors.
pub fn interrupt_count(device: &File, index: u32) -> Result<u32> {
    let argsz = size::<vfio_irq_info>();
    let mut info = vfio_irq_info { argsz, index, ..Default::default() };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(device, Request::DeviceGetIrqInfo, &mut info) }?;
    Ok(info.count)
}

/// Connects one kind's interrupts from 0 on to `events`. With none, turns that kind off.
pub fn set_interrupts(device: &File, index: u32, events: &[BorrowedFd<'_>]) -> Result<()> {
    let data = if events.is_empty() { VFIO_IRQ_SET_DATA_NONE } else { VFIO_IRQ_SET_DATA_EVENTFD };
    let count = events.len() as u32;
    let argsz = size::<vfio_irq_set>() + count * size::<c_int>();
    let (flags, start) = (data | VFIO_IRQ_SET_ACTION_TRIGGER, 0);
    let mut set = vec![argsz, flags, index, start, count];
    set.extend(events.iter().map(|event| event.as_raw_fd() as u32));
    // SAFETY: the words are a `vfio_irq_set` and its descriptors, `argsz` bytes in all.
    let result = unsafe { ioctl(device, Request::DeviceSetIrqs, set.as_mut_ptr()) }?;
    // A positive result is the smaller number of vectors that the kernel could have given.
    if result == 0 { Ok(()) } else { Err(Errno::ENOSPC) }
}

/// Has the kernel signal the first interrupt of a kind, as the device would.
#[cfg(test)]
pub fn trigger(device: &File, index: u32) -> Result<()> {
    let flags = VFIO_IRQ_SET_DATA_NONE | VFIO_IRQ_SET_ACTION_TRIGGER;
    let argsz = size::<vfio_irq_set>();
    let mut set = vfio_irq_set { argsz, flags, index, count: 1, ..Default::default() };
    // SAFETY: the request's own structure, with its size.
    unsafe { ioctl(device, Request::DeviceSetIrqs, &mut set) }.map(drop)
}

pub fn reset(device: &File) -> Result<()> {
    // SAFETY: the request takes no argument.
    unsafe { ioctl(device, Request::DeviceReset, ptr::null_mut::<u8>()) }.map(drop)
}

#[cfg(test)]
mod tests {
    use super::parse_iova_ranges;

    #[test]
    #[cfg(target_endian = "little")]
    fn ranges_are_found_behind_another_capability() {
        let info = [88, 0, 24];
        let available_mappings = [40 << 32 | 3, 65535];
        let ranges = [1, 2, 0, 0xfedf_ffff, 0xfef0_0000, (1 << 39) - 1];
        let words = [&info[..], &available_mappings, &ranges].concat();
        let answer: Vec<u8> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        let expected = vec![0..=0xfedf_ffff, 0xfef0_0000..=(1 << 39) - 1];
        assert_eq!(parse_iova_ranges(&answer), Some(expected));
        assert_eq!(parse_iova_ranges(&answer[..16]), None);
    }
}
