//! Route files, as people write them and as `ip route` prints them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ixy_nf::MacAddress;

use super::packet::{Station, is_link_local, is_routable};
use super::prefix_table::{Prefix, PrefixTable};
use super::route_line::{Kind, Line, is_netmask, quoted};

/// What becomes of the packets for a prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    /// The destination is on this port's link.
    Link(u8),
    Gateway(Station),
    Blackhole,
    Unreachable,
    Prohibit,
    /// The destination is the router.
    Local,
}

/// What a file says.
#[derive(Debug, Default)]
pub struct RouteFile {
    /// In order, and the best one only for each prefix.
    pub routes: Vec<(Prefix, Target)>,
    pub addresses: Vec<Station>,
    pub neighbours: Vec<(Station, MacAddress)>,
    /// What was left out, and the first line on which.
    pub warnings: BTreeMap<&'static str, usize>,
}

#[derive(Debug)]
pub struct BadLine {
    number: usize,
    cause: String,
}

impl RouteFile {
    /// `ports` has the name by which `dev` knows each port, besides its index.
    pub fn parse(bytes: &[u8], ports: &[String]) -> Result<Self, BadLine> {
        let mut reader = Reader { ports, ..Reader::default() };
        let text = decode(bytes);
        let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
        for (text, number) in lines.zip(1..) {
            let bad = |cause| BadLine { number, cause };
            if let Some(line) = Line::parse(text).map_err(bad)? {
                reader.read(line, number)?;
            }
        }
        reader.finish()
    }
}

/// UTF-8, or UTF-16 with a byte-order mark. Other encodings differ in comments only.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return String::from_utf8_lossy(bytes),
    };
    let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units).into()
}

struct Route {
    prefix: Prefix,
    metric: u32,
    line: usize,
    target: Target,
}

#[derive(Default)]
struct Reader<'a> {
    ports: &'a [String],
    file: RouteFile,
    routes: Vec<Route>,
    /// Routes, by index, whose gateway's port is known only when all links are.
    without_port: Vec<usize>,
    /// A route that has no path yet, which `nexthop` lines must give it.
    pathless: Option<(Line<'a>, usize)>,
    after_next_hop: bool,
}

impl<'a> Reader<'a> {
    fn read(&mut self, mut line: Line<'a>, number: usize) -> Result<(), BadLine> {
        let bad = |cause| BadLine { number, cause };
        let is_next_hop = line.kind == Kind::NextHop;
        let after_next_hop = std::mem::replace(&mut self.after_next_hop, is_next_hop);
        if is_next_hop {
            match self.pathless.take() {
                Some((route, _)) => line = Line { via: line.via, device: line.device, ..route },
                None if after_next_hop => {
                    self.warn("only the first path of a multipath route is used", number);
                    return Ok(());
                }
                None => return Err(bad("`nexthop` must follow a bare prefix".into())),
            }
        }
        self.check_pathless()?;
        if line.kind == Kind::Unicast && line.via.is_none() && line.device.is_none() {
            self.pathless = Some((line, number));
            return Ok(());
        }
        self.add(&line, number).map_err(bad)
    }

    fn check_pathless(&self) -> Result<(), BadLine> {
        let Some((_, number)) = self.pathless else { return Ok(()) };
        Err(BadLine { number, cause: "it leads nowhere; add `via GATEWAY` or `dev PORT`".into() })
    }

    fn add(&mut self, line: &Line<'_>, number: usize) -> Result<(), String> {
        if line.in_other_table {
            self.warn("routes of other tables than `main` are left out", number);
            return Ok(());
        }
        let (address, prefix) = line.destination.unwrap_or_else(|| default_route(line));
        if address != prefix.address() && line.kind != Kind::Address {
            return Err(format!("{address} has bits set past its length; write {prefix}"));
        }
        let station = || Ok::<_, String>(Station { port: self.port(line.device)?, address });
        let is_on_loopback = line.device == Some("lo") && self.port(line.device).is_err();
        let target = match (line.kind, line.mac) {
            (Kind::Unicast, Some(mac)) if prefix.is_host() && line.via.is_none() => {
                self.file.neighbours.push((station()?, mac));
                return Ok(());
            }
            (_, Some(_)) => return Err("write a neighbour as `ADDRESS dev PORT lladdr MAC`".into()),
            (Kind::Blackhole, _) => Target::Blackhole,
            (Kind::Unreachable, _) => Target::Unreachable,
            (Kind::Prohibit, _) => Target::Prohibit,
            (Kind::Housekeeping, _) => return Ok(()),
            _ if is_on_loopback => return Ok(()),
            (Kind::Address | Kind::Local, _) => {
                let station = station()?;
                if address.is_unspecified() || address.is_multicast() {
                    return Err(format!("{address} cannot be the router's address"));
                }
                self.file.addresses.push(station);
                if prefix.is_host() {
                    return Ok(());
                }
                Target::Link(station.port)
            }
            (Kind::Unicast | Kind::NextHop, _) => self.path(line, prefix)?,
        };
        if !is_link_local(address) {
            let metric = line.metric.unwrap_or(0);
            if matches!(target, Target::Gateway(_)) && line.device.is_none() {
                self.without_port.push(self.routes.len());
            }
            self.routes.push(Route { prefix, metric, line: number, target });
        }
        Ok(())
    }

    fn path(&mut self, line: &Line<'_>, prefix: Prefix) -> Result<Target, String> {
        // Other tools print a gateway of zeros for a route that has none.
        let Some(address) = line.via.filter(|gateway| !gateway.is_unspecified()) else {
            let port = self.port(line.device)?;
            let source = line.source.filter(|&address| is_routable(address));
            self.file.addresses.extend(source.map(|address| Station { port, address }));
            return Ok(Target::Link(port));
        };
        if is_netmask(address) || address.is_multicast() {
            return Err(format!("{address} cannot be a gateway; write PREFIX/LENGTH via GATEWAY"));
        }
        if address.is_ipv4() && prefix.address().is_ipv6() {
            return Err(format!("{prefix} needs an IPv6 gateway, which {address} is not"));
        }
        let port = if line.device.is_some() { self.port(line.device)? } else { 0 };
        Ok(Target::Gateway(Station { port, address }))
    }

    fn port(&self, device: Option<&str>) -> Result<u8, String> {
        let device = device.ok_or("the port is missing; add `dev PORT`")?;
        let by_name = self.ports.iter().position(|name| name == device);
        let index = by_name.or_else(|| device.parse().ok().filter(|&at| at < self.ports.len()));
        index.and_then(|index| index.try_into().ok()).ok_or_else(|| {
            let (device, names) = (quoted(device), self.ports.join(", "));
            format!("there is no port {device}; use an index from 0, --names, or one of {names}")
        })
    }

    fn warn(&mut self, what: &'static str, line: usize) {
        self.file.warnings.entry(what).or_insert(line);
    }

    fn finish(mut self) -> Result<RouteFile, BadLine> {
        self.check_pathless()?;
        self.find_ports()?;
        let mut routes = std::mem::take(&mut self.routes);
        routes.sort_unstable_by_key(|route| (route.prefix, route.metric, route.line));
        routes.dedup_by(|later, first| {
            let is_rival = later.prefix == first.prefix;
            if is_rival && later.metric == first.metric && later.target != first.target {
                self.warn(
                    "of routes with the same prefix and metric, the first is used",
                    later.line,
                );
            }
            is_rival
        });
        self.file.routes = routes.iter().map(|route| (route.prefix, route.target)).collect();
        self.file.addresses.sort_unstable();
        self.file.addresses.dedup();
        Ok(self.file)
    }

    fn find_ports(&mut self) -> Result<(), BadLine> {
        let mut links: Vec<_> =
            self.routes.iter().filter(|route| matches!(route.target, Target::Link(_))).collect();
        links.sort_unstable_by_key(|route| std::cmp::Reverse((route.metric, route.line)));
        let links = PrefixTable::new(links.iter().map(|route| (route.prefix, route.target)));
        for &index in &self.without_port {
            let Route { target: Target::Gateway(gateway), line, .. } = &mut self.routes[index]
            else {
                continue;
            };
            let Some(&Target::Link(port)) = links.get(gateway.address) else {
                let cause = format!("{} is on no port's network; add `dev PORT`", gateway.address);
                return Err(BadLine { number: *line, cause });
            };
            gateway.port = port;
        }
        Ok(())
    }
}

fn default_route(line: &Line<'_>) -> (IpAddr, Prefix) {
    let is_ipv6 = line.is_ipv6.unwrap_or(line.via.or(line.source).is_some_and(|ip| ip.is_ipv6()));
    let any = if is_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    (any, Prefix::containing(any, 0).expect("no length is shorter"))
}

/// A route file that says the same, with ports by index.
impl fmt::Display for RouteFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Station { port, address } in &self.addresses {
            writeln!(f, "address {address} dev {port}")?;
        }
        for (prefix, target) in &self.routes {
            match target {
                Target::Link(port) => writeln!(f, "{prefix} dev {port}"),
                Target::Gateway(to) => writeln!(f, "{prefix} via {} dev {}", to.address, to.port),
                Target::Blackhole => writeln!(f, "blackhole {prefix}"),
                Target::Unreachable => writeln!(f, "unreachable {prefix}"),
                Target::Prohibit => writeln!(f, "prohibit {prefix}"),
                Target::Local => writeln!(f, "local {prefix}"),
            }?;
        }
        for (Station { port, address }, mac) in &self.neighbours {
            writeln!(f, "{address} dev {port} lladdr {mac}")?;
        }
        Ok(())
    }
}

impl fmt::Display for BadLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.number, self.cause)
    }
}

impl std::error::Error for BadLine {}
