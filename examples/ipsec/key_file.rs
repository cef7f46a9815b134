//! The file of tunnels, keys and rules. No error quotes it, since any word might be a key.

use std::collections::HashSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ixy_nf::net::{Rule, SettingsFile};
use ixy_nf::packet::Prefix;
use ixy_nf::packet::protocol::{ICMP, ICMPV6, TCP, UDP};
use ixy_nf::{Error, ErrorKind};

use super::esp::Association;
use super::path_mtu;
use super::policy::{Action, Policy};
use super::tunnel::Tunnel;

const TUNNEL_FORM: &str = "write `tunnel NAME LOCAL_ADDRESS PEER_ADDRESS`";
const RULE_FORM: &str = "write `protect|bypass|discard INSIDE OUTSIDE [PROTOCOL]`, after tcp or udp \
                         perhaps `inside-port PORTS` and `outside-port PORTS`, \
                         and `via TUNNEL` at the end of `protect`";
const EITHER_PORT: &str = "`port` matches either end, so a sender who picks it as its own port \
                           can reach any other; write `inside-port PORTS` and `outside-port PORTS`";

pub struct Config {
    pub tunnels: Vec<Tunnel>,
    pub policy: Policy,
    /// About a line that is accepted, and may not mean what its writer thinks.
    pub warning: Option<Error>,
}

/// A tunnel that may still lack its keys.
struct Draft<'a> {
    line: usize,
    name: &'a str,
    ends: (IpAddr, IpAddr),
    mtu: Option<usize>,
    outbound: Option<Association>,
    inbound: Option<Association>,
}

#[derive(Default)]
struct Parser<'a> {
    tunnels: Vec<Draft<'a>>,
    rules: Vec<(Rule, Action)>,
    keys: HashSet<u64>,
    inbound_spis: HashSet<u32>,
    first_with_either_port: Option<usize>,
}

pub fn parse(file: &SettingsFile) -> ixy_nf::Result<Config> {
    let lines: Vec<_> = file.lines().map(|(number, line)| (number, line.to_lowercase())).collect();
    let mut parser = Parser::default();
    for (number, line) in &lines {
        let words: Vec<_> = line.split_whitespace().collect();
        parser.line(*number, &words).map_err(|fault| file.error(*number, fault))?;
    }
    let tunnels = parser.tunnels.into_iter().map(|draft| match draft {
        Draft {
            ends: (local, peer),
            mtu,
            outbound: Some(outbound),
            inbound: Some(inbound),
            ..
        } => Ok(Tunnel { local, peer, mtu, outbound, inbound }),
        Draft { line, .. } => {
            Err(file.error(line, "the tunnel lacks a key; add `out SPI KEY` and `in SPI KEY`"))
        }
    });
    let tunnels = tunnels.collect::<Result<_, _>>()?;
    if parser.rules.is_empty() {
        let cause = "without a rule every packet would be discarded";
        return Err(Error::new(ErrorKind::InvalidInput, file, cause).with_remedy(RULE_FORM));
    }
    let warning = parser.first_with_either_port.map(|line| file.error(line, EITHER_PORT));
    Ok(Config { tunnels, policy: Policy::new(parser.rules), warning })
}

impl<'a> Parser<'a> {
    fn line(&mut self, number: usize, words: &[&'a str]) -> Result<(), &'static str> {
        match *words {
            ["tunnel", name, local, peer] => self.tunnel(number, name, local, peer),
            ["tunnel", ..] => Err(TUNNEL_FORM),
            ["mtu", ref bytes @ ..] => self.mtu(bytes),
            [direction @ ("in" | "out"), spi, ref key @ ..] => {
                self.key(direction == "in", spi, key)
            }
            ["protect", ref selectors @ .., "via", name] => {
                let index = self.tunnels.iter().position(|tunnel| tunnel.name == name);
                let index = index.ok_or("no tunnel above this line has that name")?;
                self.rule(number, Action::Protect(index), selectors)
            }
            ["protect", ..] => Err(RULE_FORM),
            ["bypass", ref selectors @ ..] => self.rule(number, Action::Bypass, selectors),
            ["discard", ref selectors @ ..] => {
                self.rule(number, Action::Discard("discarded"), selectors)
            }
            _ => Err(
                "expected `tunnel`, `out SPI KEY`, `in SPI KEY`, `mtu`, `protect`, `bypass` or `discard`",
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
        let (Ok(local), Ok(peer)) = (local.parse::<IpAddr>(), peer.parse::<IpAddr>()) else {
            return Err(TUNNEL_FORM);
        };
        if local.is_ipv4() != peer.is_ipv4() {
            return Err("a tunnel's addresses must be both IPv4 or both IPv6");
        }
        if self.tunnels.iter().any(|tunnel| tunnel.name == name) {
            return Err("an earlier tunnel has that name; choose another");
        }
        let ends = (local, peer);
        self.tunnels.push(Draft { line, name, ends, mtu: None, outbound: None, inbound: None });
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

    fn mtu(&mut self, bytes: &[&str]) -> Result<(), &'static str> {
        let tunnel = self.tunnels.last_mut().ok_or("an MTU needs a `tunnel` line above it")?;
        let allowed = path_mtu::least(tunnel.ends.0.is_ipv4())..=usize::from(u16::MAX);
        let mtu = if let [bytes] = bytes { bytes.parse().ok() } else { None };
        let mtu = mtu.filter(|mtu| allowed.contains(mtu));
        let mtu =
            mtu.ok_or("write `mtu BYTES`, from 576 (1280 between IPv6 addresses) to 65535")?;
        match tunnel.mtu.replace(mtu) {
            Some(_) => Err("the tunnel has an MTU already; remove one"),
            None => Ok(()),
        }
    }

    fn rule(&mut self, line: usize, action: Action, words: &[&str]) -> Result<(), &'static str> {
        let [inside, outside, ref rest @ ..] = *words else { return Err(RULE_FORM) };
        let mut rule = Rule::default();
        (rule.source, rule.destination) = (network(inside)?, network(outside)?);
        if let (Some(inside), Some(outside)) = (rule.source, rule.destination)
            && inside.address().is_ipv4() != outside.address().is_ipv4()
        {
            return Err("a rule's networks must be both IPv4 or both IPv6");
        }
        rule.protocol = rest.first().map(|name| protocol(name)).transpose()?;
        let (inside, outside) = match *rest {
            [] | [_] => (None, None),
            ["tcp" | "udp", "inside-port", inside] => (Some(inside), None),
            ["tcp" | "udp", "outside-port", outside] => (None, Some(outside)),
            ["tcp" | "udp", "inside-port", inside, "outside-port", outside]
            | ["tcp" | "udp", "outside-port", outside, "inside-port", inside] => {
                (Some(inside), Some(outside))
            }
            ["tcp" | "udp", "port", either] => {
                self.first_with_either_port.get_or_insert(line);
                let mut at_inside = rule.clone();
                at_inside.source_ports = Some(ports(either)?);
                self.rules.push((at_inside, action));
                (None, Some(either))
            }
            _ => return Err(RULE_FORM),
        };
        rule.source_ports = inside.map(ports).transpose()?;
        rule.destination_ports = outside.map(ports).transpose()?;
        self.rules.push((rule, action));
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

/// `None` stands for any. Bits past the prefix's length are ignored.
fn network(text: &str) -> Result<Option<Prefix>, &'static str> {
    let prefix = || match text.split_once('/') {
        Some((address, len)) => {
            Prefix::containing(address.parse::<IpAddr>().ok()?, len.parse().ok()?)
        }
        None => text.parse().ok(),
    };
    let wrong = "a network is `any`, an address, or a prefix such as 10.1.0.0/16";
    (text != "any").then(|| prefix().ok_or(wrong)).transpose()
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("a port is 0 to 65535, or a range such as 1024-65535"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "00112233445566778899aabbccddeeff01020304";
    const OTHER: &str = "ff112233445566778899aabbccddeeff01020304";

    fn file(key: &str, rest: &str) -> String {
        format!("tunnel t 192.0.2.1 192.0.2.2\nout 4097 {key}\nin 0x1002 {OTHER}\n{rest}")
    }

    fn parse(text: &[u8]) -> Result<Config, String> {
        let config = super::parse(&SettingsFile::new("keys", text));
        config.map_err(|error| error.to_string().replacen("keys: ", "", 1))
    }

    #[test]
    fn keys_are_read_as_people_type_them() {
        let fingerprint =
            |text: String| parse(text.as_bytes()).unwrap().tunnels[0].outbound.fingerprint();
        let plain = fingerprint(file(KEY, "protect any any via t"));
        // State files know a key by this, so it can never change. OpenSSL gives the same tag.
        assert_eq!(plain, 0x3525_e7ee_af30_fd06);
        for key in [
            "0X00112233445566778899AABBCCDDEEFF01020304",
            "\"0x00112233445566778899aabbccddeeff01020304\" # ours",
            "00:11:22:33:44:55:66:77:88:99:aa:bb:cc:dd:ee:ff:01:02:03:04",
            "0x00112233 0x44556677\t0x8899aabb 0xccddeeff  0x01020304 ",
        ] {
            let text = file(key, "\n  # Büro\n\tProtect 10.0.0.0/8 any udp port 53 via T");
            for line_end in ["\r\n", "\r"] {
                assert_eq!(fingerprint(format!("\u{feff}{}", text.replace('\n', line_end))), plain);
            }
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
            (file(KEY, "bypass any any udp inside-port 9-1"), "line 4: a port is"),
            (file(KEY, "bypass any any udp inside-port 1 inside-port 2"), "line 4: write"),
            (file(KEY, "mtu 575"), "line 4: write `mtu"),
            (file(KEY, "mtu 1400\nmtu 1400"), "line 5: the tunnel has an MTU"),
            (file(KEY, ""), "without a rule"),
            (format!("out 4097 {KEY}"), "line 1: a key needs"),
        ] {
            let error = parse(text.as_bytes()).err().unwrap();
            assert!(error.starts_with(words) && !error.contains("aabbcc"), "{error}");
        }
    }
}
