//! The file of tunnels, keys and rules. No error quotes it, since any word might be a key.

use std::collections::HashSet;
use std::net::IpAddr;

use ixy_nf::scr::packet::{ICMP, TCP, UDP};

use super::esp::Association;
use super::ip::{Endpoints, ICMPV6};
use super::policy::{Action, Network, Rule};

const TUNNEL_FORM: &str = "write `tunnel NAME LOCAL_ADDRESS PEER_ADDRESS`";
const RULE_FORM: &str = "write `protect|bypass|discard INSIDE OUTSIDE [PROTOCOL [port N]]`, \
                         and `via TUNNEL` at the end of `protect`";

pub struct Tunnel {
    pub endpoints: Endpoints,
    pub outbound: Association,
    pub inbound: Association,
}

pub struct Config {
    pub tunnels: Vec<Tunnel>,
    pub rules: Vec<Rule>,
}

/// A tunnel that may still lack its keys.
struct Draft<'a> {
    line: usize,
    name: &'a str,
    endpoints: Endpoints,
    outbound: Option<Association>,
    inbound: Option<Association>,
}

#[derive(Default)]
struct Parser<'a> {
    tunnels: Vec<Draft<'a>>,
    rules: Vec<Rule>,
    keys: HashSet<u64>,
    inbound_spis: HashSet<u32>,
}

pub fn parse(file: &[u8]) -> Result<Config, String> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = file {
        return Err("it is in UTF-16; save it as UTF-8".into());
    }
    let text = String::from_utf8_lossy(file).to_lowercase();
    let mut parser = Parser::default();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let words: Vec<_> = line.split('#').next().unwrap_or(line).split_whitespace().collect();
        parser.line(number, &words).map_err(|fault| format!("line {number}: {fault}"))?;
    }
    let tunnels = parser.tunnels.into_iter().map(|draft| match draft {
        Draft { endpoints, outbound: Some(outbound), inbound: Some(inbound), .. } => {
            Ok(Tunnel { endpoints, outbound, inbound })
        }
        Draft { line, .. } => {
            Err(format!("line {line}: the tunnel lacks a key; add `out SPI KEY` and `in SPI KEY`"))
        }
    });
    let tunnels = tunnels.collect::<Result<_, _>>()?;
    if parser.rules.is_empty() {
        return Err(format!("without a rule every packet would be discarded; {RULE_FORM}"));
    }
    Ok(Config { tunnels, rules: parser.rules })
}

impl<'a> Parser<'a> {
    fn line(&mut self, number: usize, words: &[&'a str]) -> Result<(), &'static str> {
        match *words {
            [] => Ok(()),
            ["tunnel", name, local, peer] => self.tunnel(number, name, local, peer),
            ["tunnel", ..] => Err(TUNNEL_FORM),
            [direction @ ("in" | "out"), spi, ref key @ ..] => {
                self.key(direction == "in", spi, key)
            }
            ["protect", ref selectors @ .., "via", name] => {
                let index = self.tunnels.iter().position(|tunnel| tunnel.name == name);
                let index = index.ok_or("no tunnel above this line has that name")?;
                self.rule(Action::Protect(index), selectors)
            }
            ["protect", ..] => Err(RULE_FORM),
            ["bypass", ref selectors @ ..] => self.rule(Action::Bypass, selectors),
            ["discard", ref selectors @ ..] => self.rule(Action::Discard("discarded"), selectors),
            _ => Err(
                "expected `tunnel`, `out SPI KEY`, `in SPI KEY`, `protect`, `bypass` or `discard`",
            ),
        }
    }

    fn tunnel(
        &mut self,
        line: usize,
        name: &'a str,
        local: &str,
        peer: &str,
    ) -> Result<(), &'static str> {
        let endpoints = match (local.parse(), peer.parse()) {
            (Ok(IpAddr::V4(local)), Ok(IpAddr::V4(peer))) => Endpoints::V4 { local, peer },
            (Ok(IpAddr::V6(local)), Ok(IpAddr::V6(peer))) => Endpoints::V6 { local, peer },
            (Ok(_), Ok(_)) => return Err("a tunnel's addresses must be both IPv4 or both IPv6"),
            _ => return Err(TUNNEL_FORM),
        };
        if self.tunnels.iter().any(|tunnel| tunnel.name == name) {
            return Err("an earlier tunnel has that name; choose another");
        }
        self.tunnels.push(Draft { line, name, endpoints, outbound: None, inbound: None });
        Ok(())
    }

    fn key(&mut self, is_inbound: bool, spi: &str, key: &[&str]) -> Result<(), &'static str> {
        let tunnel = self.tunnels.last_mut().ok_or("a key needs a `tunnel` line above it")?;
        let spi = spi.strip_prefix("0x").map_or(spi.parse(), |hex| u32::from_str_radix(hex, 16));
        let spi = spi.ok().filter(|&spi| spi >= 256);
        let spi = spi.ok_or("an SPI is a 32-bit number from 256 up, such as 4097 or 0x1001")?;
        let association = hexadecimal(key).and_then(|key| Association::new(spi, &key)).ok_or(
            "a key is 40 or 72 hexadecimal digits, of which the last 8 are the salt; \
             make one with `openssl rand -hex 20`",
        )?;
        if !self.keys.insert(association.fingerprint()) {
            return Err("this key is used twice, which breaks AES-GCM; give each line its own");
        }
        if is_inbound && !self.inbound_spis.insert(spi) {
            return Err("an earlier `in` line has that SPI; choose another");
        }
        let place = if is_inbound { &mut tunnel.inbound } else { &mut tunnel.outbound };
        match place.replace(association) {
            Some(_) => Err("the tunnel has a key for this direction already; remove one"),
            None => Ok(()),
        }
    }

    fn rule(&mut self, action: Action, selectors: &[&str]) -> Result<(), &'static str> {
        let [inside, outside, ref rest @ ..] = *selectors else { return Err(RULE_FORM) };
        let (protocol, port) = match *rest {
            [] => (None, None),
            [name] => (Some(protocol(name)?), None),
            [name @ ("tcp" | "udp"), "port", port] => {
                (Some(protocol(name)?), Some(port.parse().map_err(|_| "a port is 0 to 65535")?))
            }
            _ => return Err(RULE_FORM),
        };
        let networks = network(inside).zip(network(outside));
        let (inside, outside) =
            networks.ok_or("a network is `any`, an address, or a prefix such as 10.1.0.0/16")?;
        if let (Network::Prefix(inside, _), Network::Prefix(outside, _)) = (inside, outside)
            && inside.is_ipv4() != outside.is_ipv4()
        {
            return Err("a rule's networks must be both IPv4 or both IPv6");
        }
        self.rules.push(Rule { inside, outside, protocol, port, action });
        Ok(())
    }
}

/// Digits, with or without quotes, `0x`, and spaces, colons or hyphens between them.
fn hexadecimal(words: &[&str]) -> Option<Vec<u8>> {
    let groups = words.iter().flat_map(|word| word.trim_matches(['"', '\'']).split([':', '-']));
    let digits = groups.flat_map(|group| group.strip_prefix("0x").unwrap_or(group).chars());
    let digits: Vec<_> = digits.map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    let (pairs, []) = digits.as_chunks() else { return None };
    Some(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}

fn protocol(name: &str) -> Result<u8, &'static str> {
    match name {
        "tcp" => Ok(TCP),
        "udp" => Ok(UDP),
        "icmp" => Ok(ICMP),
        "icmpv6" => Ok(ICMPV6),
        _ => name.parse().map_err(|_| "a protocol is tcp, udp, icmp, icmpv6 or a number up to 255"),
    }
}

fn network(text: &str) -> Option<Network> {
    if text == "any" {
        return Some(Network::Any);
    }
    let (address, len) = text.split_once('/').map_or((text, None), |(a, len)| (a, Some(len)));
    let address: IpAddr = address.parse().ok()?;
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let len = len.map_or(Ok(bits), str::parse).ok().filter(|&len| len <= bits)?;
    Some(Network::Prefix(address, len))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "00112233445566778899aabbccddeeff01020304";
    const OTHER: &str = "ff112233445566778899aabbccddeeff01020304";

    fn file(key: &str, rest: &str) -> String {
        format!("tunnel t 192.0.2.1 192.0.2.2\nout 4097 {key}\nin 0x1002 {OTHER}\n{rest}")
    }

    #[test]
    fn keys_are_read_as_people_type_them() {
        let fingerprint =
            |text: String| parse(text.as_bytes()).unwrap().tunnels[0].outbound.fingerprint();
        let plain = fingerprint(file(KEY, "protect any any via t"));
        for key in [
            "0X00112233445566778899AABBCCDDEEFF01020304",
            "\"0x00112233445566778899aabbccddeeff01020304\" # ours",
            "00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff:01:02:03:04",
            "0x00112233 0x44556677\t0x8899aabb 0xccddeeff  0x01020304 ",
        ] {
            let text = file(key, "\n  # Büro\n\tProtect 10.0.0.0/8 any udp port 53 via T");
            assert_eq!(fingerprint(format!("\u{feff}{}", text.replace('\n', "\r\n"))), plain);
        }
    }

    #[test]
    fn a_bad_line_is_named_and_never_quoted() {
        for (text, words) in [
            (file(&KEY[1..], ""), "line 2: a key is"),
            (file(&KEY[8..], ""), "line 2: a key is"),
            (file(OTHER, ""), "line 3: this key is used twice"),
            (file(KEY, KEY), "line 4: expected"),
            (file(KEY, &format!("in {KEY} 4099")), "line 4: an SPI"),
            (file(KEY, &format!("in 4099 {KEY}{}", &KEY[8..])), "line 4: the tunnel has a key"),
            (file(KEY, &format!("protect any any via {KEY}")), "line 4: no tunnel"),
            (file(KEY, "protect any any"), "line 4: write"),
            (file(KEY, "bypass 10.0.0.0/33 any"), "line 4: a network"),
            (file(KEY, "bypass 10.0.0.0/8 ::1"), "line 4: a rule's networks"),
            (file(KEY, "discard any any icmp port 1"), "line 4: write"),
            (file(KEY, "tunnel u ::1 ::2"), "line 4: the tunnel lacks a key"),
            (file(KEY, "tunnel t ::1 ::2"), "line 4: an earlier tunnel"),
            (file(KEY, ""), "without a rule"),
            (format!("out 4097 {KEY}"), "line 1: a key needs"),
        ] {
            let error = parse(text.as_bytes()).err().unwrap();
            assert!(error.starts_with(words) && !error.contains("aabbcc"), "{error}");
        }
    }
}
