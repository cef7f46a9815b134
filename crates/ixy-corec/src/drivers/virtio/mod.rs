//! virtio-net 1.x with split rings, behind PCI or a vhost-user socket.
//!
//! Section numbers are those of the OASIS specification, version 1.2.

mod features;
mod net;
mod vhost_user;
mod virtqueue;

pub(super) use vhost_user::open as open_user;
