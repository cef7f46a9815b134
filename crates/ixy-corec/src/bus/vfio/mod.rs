//! Real PCI devices, through Linux's VFIO.

mod bar;
mod container;
mod device;
mod iova;
mod notices;
mod sys;
#[cfg(test)]
mod tests;

pub(crate) use device::VfioDevice;
