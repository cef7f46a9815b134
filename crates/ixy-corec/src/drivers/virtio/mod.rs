//! virtio-net 1.x with split rings, behind PCI or a vhost-user socket.
//!
//! Section numbers are those of the OASIS specification, version 1.2.

mod control_queue;
mod features;
#[cfg(all(test, not(loom)))]
mod guest_tests;
mod net;
mod nic;
mod pci;
mod vhost_user;
mod virtqueue;

pub(super) use nic::{identify, open as open_pci, require_setup};
pub(super) use vhost_user::open as open_user;
