//! How a driver reaches a device: registers, DMA memory, PCI and VFIO.

pub(crate) mod barrier;
mod device;
mod dma;
pub mod pci;
mod vfio;

pub use device::Device;
pub(crate) use dma::{DmaMemory, Mapping};
pub(crate) use vfio::VfioDevice;
