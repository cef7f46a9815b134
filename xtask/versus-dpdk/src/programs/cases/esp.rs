//! The IPsec gateway, encrypting with AES-128-GCM.

#[allow(dead_code, unused_imports, reason = "the command line's parts are not needed")]
#[path = "../../../../../examples/ipsec/mod.rs"]
mod example;

use std::sync::Arc;

use anyhow::{Context, Result};
use example::database::Database;
use example::gateway::Gateway;
use example::key_file;
use ixy_nf::net::SettingsFile;

use crate::programs::contest::{Samples, Stage};
use crate::programs::play::{Play, Side};
use crate::programs::traffic::udp_flows;
use crate::rival::{Rival, Tunnel};

const KEY: u128 = 0x0011_2233_4455_6677_8899_aabb_ccdd_eeff;
/// Where an ESP frame's IV starts: after Ethernet, IPv4, the SPI and the sequence number.
const IV: usize = 14 + 20 + 8;

/// Frames of `len` bytes go into the tunnel.
pub fn protect(stage: &Stage, len: usize) -> Result<Samples> {
    let file = format!(
        "tunnel office 203.0.113.1 198.51.100.7
           out 0x1001 {KEY:032x} 00000001
           in  0x1002 {:032x} 00000002
         protect 10.0.0.0/8 192.0.2.0/24 via office",
        !KEY
    );
    let config = key_file::parse(&SettingsFile::new("keys", file))?;
    let database = Arc::new(Database::new(config, None)?);
    let mut ours = stage.ours(2, |_| Ok(Gateway::new(database)))?;

    // DPDK's tunnel goes on from our first packet, whose IV is partly random.
    let traffic = udp_flows(len);
    let first = ours.play(Play::new(&traffic, 0..1).keeping())?.kept.pop();
    let epoch = first.and_then(|frame| frame.get(IV..)?.first_chunk().copied());
    let tunnel = Tunnel {
        local: [203, 0, 113, 1],
        peer: [198, 51, 100, 7],
        spi: 0x1001u32.to_be_bytes(),
        epoch: epoch.context("the gateway sent no ESP packet")?,
        salt: 1u32.to_be_bytes(),
        key: KEY.to_be_bytes(),
        sequence: 1,
    };
    Ok(stage.contest(ours, stage.dpdk(&Rival::Gateway(&tunnel))?, &traffic)?.0)
}
