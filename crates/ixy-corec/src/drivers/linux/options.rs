//! The options in the names of Linux ports.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::flows::Flow;
use super::packet::{AfPacketConfig, Batching, open_af_packet};
use super::tap::open_tap;
use super::xdp::{self, AfXdpConfig, open_af_xdp};
use crate::drivers::name::{PortName, invalid};
use crate::{Pool, Port, PortConfig, Result};

/// Holds any coalesced frame of up to 64 KiB.
const DEFAULT_BLOCK: usize = 128 << 10;
const DEFAULT_TIMEOUT_MS: u64 = 1;

const FLOWS: [&str; 5] = ["udp", "tcp", "ethertype", "protocol", "address"];
const FRAGMENTS: &str = "fragments";
const EXCEPTIONS: [&str; 5] =
    ["except_udp", "except_tcp", "except_ethertype", "except_protocol", "except_address"];

pub(crate) fn open_af_packet_by_name(
    mut name: PortName,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    let (flows, except) = selection(&mut name)?;
    let options = AfPacketConfig { flows, except, batching: batching(&mut name)? };
    name.finish(
        &[&FLOWS[..], &EXCEPTIONS, &[FRAGMENTS, "batching", "block", "block_timeout"]].concat(),
    )?;
    open_af_packet(name.target(), pool, config, &options)
}

pub(crate) fn open_af_xdp_by_name(
    mut name: PortName,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    let options = xdp_options(&mut name)?;
    open_af_xdp(name.target(), pool, config, &options)
}

pub(crate) fn open_tap_by_name(name: PortName, pool: &Pool, config: &PortConfig) -> Result<Port> {
    name.finish(&[])?;
    open_tap(name.target(), pool, config)
}

impl PortName {
    /// For the runner: the buffers that this port needs beyond [`PortConfig::buffers`], and whether
    /// it would gain from a [page-aligned](crate::PoolBuilder::page_aligned) pool.
    #[doc(hidden)]
    pub fn pool_needs(&self, config: &PortConfig) -> (usize, bool) {
        // Whatever is wrong with the name is reported when the port is opened.
        let needs = self.label.strip_prefix("af_xdp:").and_then(|interface| {
            xdp::pool_needs(interface, config, &xdp_options(&mut self.clone()).ok()?)
        });
        needs.unwrap_or_default()
    }
}

fn xdp_options(name: &mut PortName) -> Result<AfXdpConfig> {
    let (flows, except) = selection(name)?;
    let mode = name.take("mode", "`best`, `copy` or `generic`", |mode| match mode.to_str()? {
        "best" => Some((false, false)),
        "copy" => Some((true, false)),
        "generic" => Some((true, true)),
        _ => None,
    })?;
    let (copy, generic) = mode.unwrap_or_default();
    let queues = list(name, "queues", "a list of queues, such as 0+4-7", |text| {
        range(text).filter(|queues| !queues.is_empty())
    })?;
    let queues = queues.into_iter().flatten().map(usize::from).collect();
    name.finish(&[&FLOWS[..], &EXCEPTIONS, &[FRAGMENTS, "mode", "queues"]].concat())?;
    Ok(AfXdpConfig { flows, except, copy, generic, queues })
}

/// The flows to take, and the exceptions. A service that stays with the kernel has its port at one
/// end or the other, depending on who has connected.
fn selection(name: &mut PortName) -> Result<(Vec<Flow>, Vec<Flow>)> {
    let mut taken = flows(name, FLOWS, [Flow::Udp, Flow::Tcp])?;
    taken.extend(name.take(FRAGMENTS, "`all`", |it| (it == "all").then_some(Flow::Fragments))?);
    Ok((taken, flows(name, EXCEPTIONS, [Flow::UdpEitherEnd, Flow::TcpEitherEnd])?))
}

fn flows(
    name: &mut PortName,
    [udp, tcp, ethertype, protocol, address]: [&str; 5],
    [of_udp, of_tcp]: [fn(RangeInclusive<u16>) -> Flow; 2],
) -> Result<Vec<Flow>> {
    const PORTS: &str = "a list of ports, such as 53+5000-5099";
    const NETWORKS: &str = "a list of addresses and networks, such as 192.0.2.1+2001:db8::/32";
    let flows = [
        list(name, udp, PORTS, |text| range(text).map(of_udp))?,
        list(name, tcp, PORTS, |text| range(text).map(of_tcp))?,
        list(name, ethertype, "a list such as 0x0806+0x88b5", |text| {
            u16::from_str_radix(text.strip_prefix("0x")?, 16).ok().map(Flow::EtherType)
        })?,
        list(name, protocol, "a list of protocol numbers, such as 58+89", |text| {
            text.parse().ok().map(Flow::Protocol)
        })?,
        list(name, address, NETWORKS, |text| text.parse().ok().map(Flow::Address))?,
    ];
    Ok(flows.concat())
}

fn list<T>(
    name: &mut PortName,
    key: &str,
    expected: &str,
    item: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let items = name.take(key, expected, |list| list.to_str()?.split('+').map(item).collect());
    items.map(Option::unwrap_or_default)
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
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
