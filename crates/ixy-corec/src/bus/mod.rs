//! How a driver reaches a device: registers, DMA memory, PCI and VFIO.

pub(crate) mod barrier;
mod caller;
mod device;
mod dma;
mod exclusive;
pub mod pci;
mod vfio;

pub use caller::Caller;
pub use device::Device;
pub(crate) use dma::{DmaMemory, Mapping};
pub(crate) use exclusive::Exclusive;
pub(crate) use vfio::VfioDevice;
