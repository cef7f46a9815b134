//! A set of back ends: its file, and the consistent hash that chooses among them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ixy_nf::MacAddress;
use ixy_nf::net::SettingsFile;
use ixy_nf::scr::packet::Flow;

use super::CLIENT_PORT;

/// A server, which is known by its Ethernet address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backend {
    pub port: u8,
    pub mac: MacAddress,
}

/// Back ends with their weights. One of weight 0 keeps its connections and gets no new ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backends(BTreeMap<[u8; 6], (Backend, u16)>);

impl Backends {
    /// Reads lines of `PORT MAC [WEIGHT]`, for a balancer with so many `ports`.
    pub fn read(file: &SettingsFile, ports: usize) -> Result<Self, String> {
        let mut backends = Self(BTreeMap::new());
        for (number, line) in file.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            backends.add(&words, ports).map_err(|error| format!("line {number}: {error}"))?;
        }
        if backends.0.is_empty() {
            return Err("it has no back ends; add a line such as `1 02:00:00:00:00:01`".into());
        }
        Ok(backends)
    }

    pub fn parse(text: &str, ports: usize) -> Result<Self, String> {
        Self::read(&SettingsFile::new("back ends", text), ports)
    }

    fn add(&mut self, words: &[&str], ports: usize) -> Result<(), String> {
        let (port, mac, weight) = match *words {
            [port, mac] => (port, mac, "1"),
            [port, mac, weight] => (port, mac, weight),
            _ => return Err("expected `PORT MAC [WEIGHT]`".into()),
        };
        let number =
            port.parse().ok().filter(|&port| (CLIENT_PORT + 1..ports).contains(&usize::from(port)));
        let port = number
            .ok_or_else(|| format!("{port:?} is no back-end port; use 1 to {}", ports - 1))?;
        let mac = parse_mac(mac)
            .ok_or_else(|| format!("{mac:?} is no host's address, such as 02:00:00:00:00:01"))?;
        let weight =
            weight.parse().map_err(|_| format!("{weight:?} is no weight; use 0 to 65535"))?;
        if self.find(mac).is_some() {
            return Err(format!("{mac} is listed twice; remove one"));
        }
        self.0.insert(mac.0, (Backend { port, mac }, weight));
        Ok(())
    }

    pub fn find(&self, mac: MacAddress) -> Option<Backend> {
        self.0.get(&mac.0).map(|&(backend, _)| backend)
    }

    /// Weighted rendezvous hashing: each back end draws a waiting time for the flow, exponential
    /// with its weight as the rate, and the shortest wins. No draw depends on the other back ends,
    /// so a change moves only flows from or to the one that has changed.
    pub fn choose(&self, flow: &Flow) -> Option<Backend> {
        let flow = hash(flow);
        let draws = self.0.values().filter(|(_, weight)| *weight > 0).map(|&(backend, weight)| {
            let name = backend.mac.0.iter().fold(0, |name, &byte| name << 8 | u64::from(byte));
            let uniform = (mix(flow ^ mix(name)) as f64 + 1.0) / u64::MAX as f64;
            (-uniform.ln() / f64::from(weight), backend)
        });
        draws.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, backend)| backend)
    }
}

impl fmt::Display for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let draining = self.0.values().filter(|(_, weight)| *weight == 0).count();
        write!(f, "{} serving and {draining} draining", self.0.len() - draining)
    }
}

fn parse_mac(text: &str) -> Option<MacAddress> {
    text.parse().ok().filter(|mac: &MacAddress| mac.0[0] & 1 == 0)
}

/// The same in every process, so that a restarted or a second balancer chooses alike.
fn hash(flow: &Flow) -> u64 {
    let [source, destination] = [flow.source, flow.destination].map(|address| match address.ip() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    });
    let ports = u128::from(flow.source_port) << 16 | u128::from(flow.destination_port);
    let words = [source >> 64, source, destination >> 64, destination, ports];
    words
        .into_iter()
        .fold(flow.protocol.into(), |hash, word| mix(hash.rotate_left(32) ^ word as u64))
}

/// The finaliser of SplitMix64.
fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
