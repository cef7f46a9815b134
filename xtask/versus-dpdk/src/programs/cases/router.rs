//! The router, on the internet's prefixes.

#[allow(dead_code, unused_imports, reason = "the command line's parts are not needed")]
#[path = "../../../../../examples/router/mod.rs"]
mod example;

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use example::{Network, RouteFile, Router};
use ixy_nf::MacAddress;
use ixy_nf::net::{Setting, SettingsFile};

use crate::programs::contest::{Samples, Stage};
use crate::programs::prefixes::{self, Prefix};
use crate::programs::traffic::{SHORTEST, Traffic, port_mac, udp};
use crate::rival::{LinkAddresses, Rival, Route};

const HOPS: usize = 200;
/// More destinations than one measurement has frames.
const DESTINATIONS: usize = 1 << 21;

/// The handler, as the example's `main` makes it.
fn handler(route_file: &str) -> Result<Router> {
    let file = RouteFile::parse(&SettingsFile::new("routes", route_file), &["0".to_owned()])?;
    let network = Network::new(file, false)?;
    eprintln!("Our routing table takes {} MiB.", network.routes.bytes() >> 20);
    Ok(Router::new(Setting::new(network)))
}

pub fn route(stage: &Stage, is_ipv6: bool) -> Result<Samples> {
    let all = prefixes::announced(is_ipv6)?;
    let step = all.len() / stage.scale(all.len());
    let prefixes: Vec<_> = all.into_iter().step_by(step).collect();
    let routes = prefixes.iter().map(|prefix| Route {
        address: prefix.bits.to_be_bytes(),
        len: prefix.len,
        hop: hop_of(prefix),
    });
    let (routes, hops): (Vec<_>, Vec<_>) = (routes.collect(), (0..HOPS as u8).map(hop).collect());
    let dpdk = stage.dpdk(&Rival::Router { is_ipv6, routes: &routes, hops: &hops })?;
    let file = route_file(&prefixes, is_ipv6)?;
    let ours = stage.ours(1, |_| handler(&file))?;
    let traffic = traffic(&prefixes, is_ipv6, stage.scale(DESTINATIONS));
    Ok(stage.contest(ours, dpdk, &traffic)?.0)
}

/// The prefixes of one origin go one way.
fn hop_of(prefix: &Prefix) -> u8 {
    (prefix.origin % HOPS) as u8
}

fn hop(hop: u8) -> LinkAddresses {
    LinkAddresses { destination: [2, 0, 0, 0, 1, hop], source: port_mac(0) }
}

fn address(bits: u128, is_ipv6: bool) -> IpAddr {
    if is_ipv6 { Ipv6Addr::from(bits).into() } else { Ipv4Addr::from((bits >> 96) as u32).into() }
}

fn route_file(prefixes: &[Prefix], is_ipv6: bool) -> Result<String> {
    let gateway = |hop: u8| match is_ipv6 {
        true => IpAddr::from([0xfe80, 0, 0, 0, 0, 0, 1, hop.into()]),
        false => IpAddr::from([100, 64, 0, hop + 1]),
    };
    let mut file = String::new();
    for number in 0..HOPS as u8 {
        writeln!(file, "{} dev 0 lladdr {}", gateway(number), MacAddress(hop(number).destination))?;
    }
    for prefix in prefixes {
        let (network, via) = (address(prefix.bits, is_ipv6), gateway(hop_of(prefix)));
        writeln!(file, "{network}/{} via {via} dev 0", prefix.len)?;
    }
    Ok(file)
}

/// Each frame goes to a random address in a random prefix. They are drawn beforehand, so that the
/// list of prefixes does not crowd the tables out of the caches.
fn traffic(prefixes: &[Prefix], is_ipv6: bool, count: usize) -> Traffic {
    let mut random = fastrand::Rng::with_seed(1);
    let destinations = std::iter::repeat_with(|| {
        let prefix = &prefixes[random.usize(..prefixes.len())];
        let host = random.u128(..).checked_shr(prefix.len.into()).unwrap_or(0);
        address(prefix.bits | host, is_ipv6)
    });
    let destinations: Vec<_> = destinations.take(count).collect();
    let source =
        if is_ipv6 { [0x2001, 0xdb8, 0, 0, 0, 0, 0, 1].into() } else { [10, 0, 0, 1].into() };
    Traffic::new(0, move |number| udp(source, destinations[number % count], 10_000, SHORTEST))
}
