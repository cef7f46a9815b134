//! The suite that every kind of port must pass. A new kind needs a [`kinds::Wiring`] and a line here.
#![cfg(all(feature = "emu", feature = "memif", feature = "virtio"))]

/// Makes a test for each kind of port out of each function `fn(&dyn Wiring)`.
macro_rules! on_every_kind {
    ($($body:ident),* $(,)?) => {$(
        mod $body {
            use ixy_nf::emu::Chip;

            use crate::kinds::*;
            use crate::rig::Rig;
            use crate::support::{isolated, isolated_as_root};

            on_every_kind! { @ $body:
                i82599: anywhere, Card::new(Chip::I82599);
                x710: anywhere, Card::new(Chip::X710);
                af_packet: isolated, Veth::new("af_packet:eth0");
                af_packet_blocks: isolated, Veth::new("af_packet:eth0,batching=blocks");
                af_packet_adaptive: isolated, Veth::new("af_packet:eth0,batching=adaptive");
                af_xdp: isolated_as_root, Veth::new("af_xdp:eth0");
                tap: isolated_as_root, Tap::new();
                memif_server: anywhere, Rig::new("memif", "server");
                memif_client: anywhere, Rig::new("memif", "client");
                virtio_server: anywhere, Rig::new("virtio_user", "server");
                virtio_client: anywhere, Rig::new("virtio_user", "client");
                custom: anywhere, Custom::default();
            }
        }
    )*};
    (@ $body:ident: $($name:ident: $place:ident, $wiring:expr;)*) => {$(
        #[test]
        fn $name() {
            $place(|| super::$body(&$wiring));
        }
    )*};
}

#[allow(dead_code, reason = "the peers' own tests use the rest")]
#[path = "../peers/back_end.rs"]
mod back_end;
mod kinds;
#[allow(dead_code, reason = "the peers' own tests use the rest")]
#[path = "../peers/rig.rs"]
mod rig;
#[path = "../peers/socket.rs"]
mod socket;
mod suite;
#[path = "../support/mod.rs"]
mod support;
