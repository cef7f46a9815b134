//! Ports whose other side is a process: memif and virtio_user.
#![cfg(all(feature = "memif", feature = "virtio"))]

mod back_end;
mod both;
mod memif;
mod memif_client;
mod rig;
mod socket;
mod sockets;
#[path = "../support/mod.rs"]
mod support;
mod testpmd;
mod virtio_user;
