//! The words of one line of a route file.

use std::net::IpAddr;
use std::str::FromStr;

use ixy_nf::MacAddress;

use super::prefix_table::{Prefix, address_bits, left_aligned};

/// What `ip route` and `ip neighbour` print that makes no difference here: with a value, and alone.
const IGNORED_SETTINGS: &str = "proto protocol scope weight expires error mtu advmss hoplimit \
    realm realms nhid window rtt rttvar cwnd initcwnd initrwnd ssthresh reordering rto_min \
    features quickack congctl fastopen_no_cookie";
const IGNORED_FLAGS: &str = "onlink linkdown pervasive offload trap notify rt_offload rt_trap \
    router permanent reachable stale delay probe noarp \\";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Unicast,
    Blackhole,
    Unreachable,
    Prohibit,
    /// One of the router's addresses, with the length of its network.
    Address,
    /// One of the router's addresses, as Linux's local table has it.
    Local,
    /// One path of the route above.
    NextHop,
    /// An entry that Linux keeps for itself.
    Housekeeping,
}

#[derive(Debug, Default)]
pub struct Line<'a> {
    pub kind: Kind,
    /// The address as written, and its network. `None` is `default`.
    pub destination: Option<(IpAddr, Prefix)>,
    pub via: Option<IpAddr>,
    pub device: Option<&'a str>,
    pub source: Option<IpAddr>,
    pub mac: Option<MacAddress>,
    pub metric: Option<u32>,
    pub in_other_table: bool,
    /// Whether `default` is that of IPv6, if something other than the gateway shows it.
    pub is_ipv6: Option<bool>,
}

impl<'a> Line<'a> {
    /// `None` for a line with nothing but space and a comment.
    pub fn parse(text: &'a str) -> Result<Option<Self>, String> {
        let text = text.split(['#', ';']).next().unwrap_or_default();
        let is_space = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
        let mut words = text.split(is_space).filter(|word| !word.is_empty()).peekable();
        if words.peek().is_none() {
            return Ok(None);
        }
        let mut line = Self::default();
        while let Some(word) = words.next_if(|word| is_one_of(word, "ip -4 -6 route add replace")) {
            line.is_ipv6 = word.strip_prefix('-').map(|version| version == "6").or(line.is_ipv6);
        }
        if let Some(kind) = words.peek().and_then(|word| kind(word)) {
            line.kind = kind;
            words.next();
        }
        if line.kind != Kind::NextHop {
            let word = words.next().ok_or("the destination is missing")?;
            if !word.eq_ignore_ascii_case("default") {
                line.destination = Some(network(word)?);
            }
        }
        while let Some(word) = words.next() {
            line.read_setting(word, &mut words)?;
        }
        Ok(Some(line))
    }

    fn read_setting(
        &mut self,
        word: &str,
        rest: &mut impl Iterator<Item = &'a str>,
    ) -> Result<(), String> {
        let mut value = || rest.next().ok_or_else(|| format!("{} needs a value", quoted(word)));
        let is = |names| is_one_of(word, names);
        if is("via gw") {
            let mut gateway = value()?;
            if is_one_of(gateway, "inet inet6") {
                self.is_ipv6 = Some(false);
                gateway = value()?;
            }
            set_once(&mut self.via, parse(gateway, "an IP address")?, "gateway")?;
        } else if is("dev") {
            set_once(&mut self.device, value()?, "`dev`")?;
        } else if is("src") {
            set_once(&mut self.source, parse(value()?, "an IP address")?, "`src`")?;
        } else if is("lladdr") {
            set_once(&mut self.mac, parse(value()?, "an Ethernet address")?, "`lladdr`")?;
        } else if is("metric") {
            set_once(&mut self.metric, parse(value()?, "a metric")?, "`metric`")?;
        } else if is("table") {
            self.in_other_table = !is_one_of(value()?, "main local 254 255");
        } else if is("pref") {
            value()?;
            self.is_ipv6 = Some(true);
        } else if is("nexthop") && self.via.is_none() {
            // `ip -oneline route` has the paths on the route's own line.
        } else if is(IGNORED_SETTINGS) {
            if value()? == "lock" {
                value()?;
            }
        } else if let Ok(gateway) = word.parse() {
            set_once(&mut self.via, gateway, "gateway")?;
        } else if !is(IGNORED_FLAGS) {
            let form = "PREFIX [via GATEWAY] [dev PORT] [metric N]";
            return Err(format!("{} is not understood; write `{form}`", quoted(word)));
        }
        Ok(())
    }
}

fn is_one_of(word: &str, names: &str) -> bool {
    names.split(' ').any(|name| name.eq_ignore_ascii_case(word))
}

fn kind(word: &str) -> Option<Kind> {
    let kinds = [
        ("unicast", Kind::Unicast),
        ("blackhole", Kind::Blackhole),
        ("unreachable", Kind::Unreachable),
        ("prohibit", Kind::Prohibit),
        ("address", Kind::Address),
        ("local", Kind::Local),
        ("nexthop", Kind::NextHop),
        ("broadcast", Kind::Housekeeping),
        ("multicast", Kind::Housekeeping),
        ("anycast", Kind::Housekeeping),
    ];
    kinds.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, kind)| kind)
}

fn set_once<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<(), String> {
    slot.replace(value).map_or(Ok(()), |_| Err(format!("there is a second {what}; keep one")))
}

/// `ADDRESS`, `ADDRESS/LENGTH` or `ADDRESS/NETMASK`.
fn network(word: &str) -> Result<(IpAddr, Prefix), String> {
    let (address, len) = word.split_once('/').map_or((word, None), |(net, len)| (net, Some(len)));
    let address: IpAddr = address
        .parse()
        .map_err(|_| format!("{} is not `default` or a prefix such as 10.0.0.0/8", quoted(word)))?;
    let bits = address_bits(address);
    let len = len.map_or(Some(bits), |len| len.parse().ok().or_else(|| netmask_len(len)));
    let prefix = len.and_then(|len| Prefix::containing(address, len));
    Ok((address, prefix.ok_or_else(|| format!("{} needs a length of 0 to {bits}", quoted(word)))?))
}

pub fn is_netmask(address: IpAddr) -> bool {
    let bits = left_aligned(address);
    bits.leading_ones() == bits.count_ones()
}

fn netmask_len(word: &str) -> Option<u8> {
    let mask = word.parse().ok().filter(|&mask| is_netmask(mask))?;
    Some(left_aligned(mask).count_ones() as u8)
}

fn parse<T: FromStr>(word: &str, what: &str) -> Result<T, String> {
    word.parse().map_err(|_| format!("{} is not {what}", quoted(word)))
}

/// A word for a message, short and printable even if the file is not text.
pub fn quoted(word: &str) -> String {
    format!("`{}`", word.chars().take(60).flat_map(char::escape_debug).collect::<String>())
}
