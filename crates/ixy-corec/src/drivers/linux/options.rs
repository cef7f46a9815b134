//! The options in the names of Linux ports.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::flows::Flow;
use super::packet::{AfPacketConfig, Batching, open_af_packet};
use super::xdp::{AfXdpConfig, open_af_xdp};
use crate::drivers::name::{PortName, invalid};
use crate::{Pool, Port, PortConfig, Result};

/// Holds any coalesced frame.
const DEFAULT_BLOCK: usize = 128 << 10;
const DEFAULT_TIMEOUT_MS: u64 = 1;

pub(crate) fn open_af_packet_by_name(
    mut name: PortName,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    let options = AfPacketConfig { flows: flows(&mut name)?, batching: batching(&mut name)? };
    name.finish(&["udp", "tcp", "ethertype", "batching", "block", "block_timeout"])?;
    open_af_packet(name.target(), pool, config, &options)
}

pub(crate) fn open_af_xdp_by_name(
    mut name: PortName,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    let flows = flows(&mut name)?;
    let mode = name.take("mode", "`best`, `copy` or `generic`", |mode| match mode.to_str()? {
        "best" => Some((false, false)),
        "copy" => Some((true, false)),
        "generic" => Some((true, true)),
        _ => None,
    })?;
    let (copy, generic) = mode.unwrap_or_default();
    let options = AfXdpConfig { flows, copy, generic };
    name.finish(&["udp", "tcp", "ethertype", "mode"])?;
    open_af_xdp(name.target(), pool, config, &options)
}

fn flows(name: &mut PortName) -> Result<Vec<Flow>> {
    const PORTS: &str = "a list of ports, such as 53+5000-5099";
    let mut list = |key, expected, flow: fn(&str) -> Option<Flow>| {
        let flows = name.take(key, expected, |list| list.to_str()?.split('+').map(flow).collect());
        flows.map(Option::<Vec<_>>::unwrap_or_default)
    };
    let udp = list("udp", PORTS, |text| ports(text).map(Flow::Udp))?;
    let tcp = list("tcp", PORTS, |text| ports(text).map(Flow::Tcp))?;
    let ethertypes = list("ethertype", "a list such as 0x0806+0x88b5", |text| {
        u16::from_str_radix(text.strip_prefix("0x")?, 16).ok().map(Flow::EtherType)
    })?;
    Ok([udp, tcp, ethertypes].concat())
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

fn batching(name: &mut PortName) -> Result<Batching> {
    let size = name.take("block", "a number of bytes", |size| size.to_str()?.parse().ok())?;
    let timeout = name.take("block_timeout", "milliseconds", |time| time.to_str()?.parse().ok())?;
    let blocks = Batching::Blocks {
        size: size.unwrap_or(DEFAULT_BLOCK),
        timeout: Duration::from_millis(timeout.unwrap_or(DEFAULT_TIMEOUT_MS)),
    };
    let choices = "`immediate`, `blocks` or `adaptive`";
    let chosen = name.take("batching", choices, |choice| match choice.to_str()? {
        "immediate" => Some(Batching::Immediate),
        "blocks" => Some(blocks),
        "adaptive" => Some(Batching::Adaptive),
        _ => None,
    })?;
    match chosen {
        _ if size.is_none() && timeout.is_none() => Ok(chosen.unwrap_or_default()),
        None | Some(Batching::Blocks { .. }) => Ok(blocks),
        Some(_) => {
            Err(invalid(&name.label, "`block` and `block_timeout` go with `batching=blocks`"))
        }
    }
}
