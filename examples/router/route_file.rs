//! Route files, as people write them and as `ip route` prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ixy_nf::MacAddress;
use ixy_nf::net::{PrefixTable, SettingsFile, Station, is_routable};
use ixy_nf::packet::Prefix;

use super::route_line::{Kind, Line, mask_len, quoted};

const DEAD: &str = "routes whose paths are all dead are left out";
const ELSEWHERE: &str = "routes over interfaces that are not ports are left out";
const NO_MEMORY: &str = "there is no memory for more routes; allow more, or use fewer";

/// What becomes of the packets for a prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Target {
    /// The destination is on this port's link.
    Link(u8),
    /// A router on this port's link takes them on.
    Gateway(u8, IpAddr),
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

struct BadLine {
    number: usize,
    cause: String,
}

impl RouteFile {
    /// `ports` has the name by which `dev` knows each port, besides its index.
    pub fn parse(file: &SettingsFile, ports: &[String]) -> ixy_nf::Result<Self> {
        let read = || {
            let mut reader = Reader { ports, ..Reader::default() };
            for (number, text) in file.lines() {
                for line in Line::parse_all(text) {
                    reader.read(line.map_err(|cause| BadLine { number, cause })?, number)?;
                }
            }
            reader.finish()
        };
        read().map_err(|BadLine { number, cause }| file.error(number, cause))
    }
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
    /// Interfaces that are no ports. Each is an error, unless some line shows that Linux has it.
    strangers: BTreeMap<&'a str, Option<usize>>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, mut line: Line<'a>, number: usize) -> Result<(), BadLine> {
        let bad = |cause| BadLine { number, cause };
        let is_next_hop = line.kind == Kind::NextHop;
        if !is_next_hop {
            self.end_route()?;
        }
        let after_next_hop = std::mem::replace(&mut self.after_next_hop, is_next_hop);
        if is_next_hop {
            if line.is_dead && self.pathless.is_some() {
                return Ok(());
            }
            match self.pathless.take() {
                Some((route, _)) => {
                    let left_out = line.left_out.or(route.left_out);
                    let is_from_linux = line.is_from_linux || route.is_from_linux;
                    line = Line {
                        via: line.via,
                        device: line.device,
                        left_out,
                        is_from_linux,
                        ..route
                    };
                }
                None if after_next_hop => {
                    self.warn("only the first path of a multipath route is used", number);
                    return Ok(());
                }
                None => return Err(bad("`nexthop` must follow a bare prefix".into())),
            }
        }
        if line.kind == Kind::Unicast && line.via.is_none() && line.device.is_none() {
            self.after_next_hop = false;
            self.pathless = Some((line, number));
            return Ok(());
        }
        self.add(&line, number).map_err(bad)
    }

    /// Deals with a route that the `nexthop` lines after it, if any, have given no path.
    fn end_route(&mut self) -> Result<(), BadLine> {
        let Some((route, number)) = self.pathless.take() else { return Ok(()) };
        let why = match route.left_out {
            Some(why) => why,
            None if self.after_next_hop => DEAD,
            None if route.has_next_hop_id => "routes that name only a next-hop object are left out",
            None => {
                let cause = "it leads nowhere; add `via GATEWAY` or `dev PORT`".into();
                return Err(BadLine { number, cause });
            }
        };
        self.warn(why, number);
        Ok(())
    }

    /// Why a line that is right is of no use here.
    fn left_out(&mut self, line: &Line<'a>, number: usize) -> Option<&'static str> {
        let why = line.left_out.or(line.is_dead.then_some(DEAD));
        let has_path = matches!(line.kind, Kind::Unicast | Kind::Local);
        let is_stranger = |name: &&str| has_path && *name != "lo" && self.find_port(name).is_none();
        let Some(name) = line.device.filter(is_stranger) else { return why };
        if line.is_from_linux {
            self.strangers.insert(name, None);
        } else if why.is_none() {
            self.strangers.entry(name).or_insert(Some(number));
        }
        why.or(Some(ELSEWHERE))
    }

    fn add(&mut self, line: &Line<'a>, number: usize) -> Result<(), String> {
        if let Some(why) = self.left_out(line, number) {
            self.warn(why, number);
            return Ok(());
        }
        if line.has_mtu {
            self.warn("the `mtu` of a route is left out, and that of its port holds", number);
        }
        let (address, prefix) = line.destination.unwrap_or_else(|| default_route(line));
        if address != prefix.address() && line.kind != Kind::Address {
            return Err(format!("{address} has bits set past its length; write {prefix}"));
        }
        let station = || Ok::<_, String>(Station { port: self.port(line.device)?.into(), address });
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
            _ if is_on_loopback => {
                if is_routable(address) {
                    self.warn(ELSEWHERE, number);
                }
                return Ok(());
            }
            (Kind::Address | Kind::Local, _) => {
                let station = station()?;
                if address.is_unspecified() || address.is_multicast() {
                    return Err(format!("{address} cannot be the router's address"));
                }
                self.file.addresses.push(station);
                if prefix.is_host() {
                    return Ok(());
                }
                Target::Link(self.port(line.device)?)
            }
            (Kind::Unicast | Kind::NextHop, _) => self.path(line, prefix)?,
        };
        if !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()) {
            let metric = line.metric.unwrap_or(0);
            if matches!(target, Target::Gateway(..)) && line.device.is_none() {
                self.without_port.try_reserve(1).map_err(|_| NO_MEMORY)?;
                self.without_port.push(self.routes.len());
            }
            self.routes.try_reserve(1).map_err(|_| NO_MEMORY)?;
            self.routes.push(Route { prefix, metric, line: number, target });
        }
        Ok(())
    }

    fn path(&mut self, line: &Line<'_>, prefix: Prefix) -> Result<Target, String> {
        // Other tools print a gateway of zeros for a route that has none.
        let Some(address) = line.via.filter(|gateway| !gateway.is_unspecified()) else {
            let port = self.port(line.device)?;
            let source = line.source.filter(|&address| is_routable(address));
            self.file
                .addresses
                .extend(source.map(|address| Station { port: port.into(), address }));
            return Ok(Target::Link(port));
        };
        if mask_len(address).is_some() || address.is_multicast() {
            return Err(format!("{address} cannot be a gateway; write PREFIX/LENGTH via GATEWAY"));
        }
        if address.is_ipv4() && prefix.address().is_ipv6() {
            return Err(format!("{prefix} needs an IPv6 gateway, which {address} is not"));
        }
        let port = if line.device.is_some() { self.port(line.device)? } else { 0 };
        Ok(Target::Gateway(port, address))
    }

    fn port(&self, device: Option<&str>) -> Result<u8, String> {
        let device = device.ok_or("the port is missing; add `dev PORT`")?;
        self.find_port(device).ok_or_else(|| {
            let (device, names) = (quoted(device), self.ports.join(", "));
            format!("there is no port {device}; use an index from 0, --names, or one of {names}")
        })
    }

    fn find_port(&self, device: &str) -> Option<u8> {
        let by_name = self.ports.iter().position(|name| name == device);
        by_name.or_else(|| device.parse().ok().filter(|&at| at < self.ports.len()))?.try_into().ok()
    }

    fn warn(&mut self, what: &'static str, line: usize) {
        self.file.warnings.entry(what).or_insert(line);
    }

    fn finish(mut self) -> Result<RouteFile, BadLine> {
        self.end_route()?;
        let mistyped = self.strangers.iter().filter_map(|(&name, &line)| Some((line?, name))).min();
        if let Some((number, name)) = mistyped {
            self.port(Some(name)).map_err(|cause| BadLine { number, cause })?;
        }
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
        let number = routes.iter().map(|route| route.line).max().unwrap_or(0);
        let reserved = self.file.routes.try_reserve_exact(routes.len());
        reserved.map_err(|_| BadLine { number, cause: NO_MEMORY.into() })?;
        self.file.routes.extend(routes.iter().map(|route| (route.prefix, route.target)));
        self.file.addresses.sort_unstable();
        self.file.addresses.dedup();
        Ok(self.file)
    }

    fn find_ports(&mut self) -> Result<(), BadLine> {
        let Some(&first) = self.without_port.first() else { return Ok(()) };
        let mut links: Vec<_> =
            self.routes.iter().filter(|route| matches!(route.target, Target::Link(_))).collect();
        links.sort_unstable_by_key(|route| std::cmp::Reverse((route.metric, route.line)));
        let links =
            PrefixTable::new(links.iter().map(|route| (route.prefix, route.target))).map_err(
                |error| BadLine { number: self.routes[first].line, cause: error.to_string() },
            )?;
        for &index in &self.without_port {
            let Route { target: Target::Gateway(port, gateway), line, .. } =
                &mut self.routes[index]
            else {
                continue;
            };
            let Some(&Target::Link(link)) = links.get(*gateway) else {
                let cause = format!("{gateway} is on no port's network; add `dev PORT`");
                return Err(BadLine { number: *line, cause });
            };
            *port = link;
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
                Target::Gateway(port, address) => writeln!(f, "{prefix} via {address} dev {port}"),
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
