//! The words of one line of a route file.

use std::iter::Peekable;
use std::net::IpAddr;
use std::str::FromStr;

use ixy_nf::MacAddress;
use ixy_nf::packet::Prefix;

/// What `ip route` and `ip neighbour` print that makes no difference here: with a value, and alone.
const IGNORED_SETTINGS: &str = "weight expires error advmss hoplimit realm realms window rtt \
    rttvar cwnd initcwnd initrwnd ssthresh reordering rto_min features quickack congctl \
    fastopen_no_cookie ttl-propagate";
const IGNORED_FLAGS: &str = "onlink linkdown pervasive offload trap notify rt_offload rt_trap \
    rt_offload_failed unresolved tcp_usec_ts router permanent reachable stale delay probe noarp \
    extern_learn managed \\";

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
    /// Why the router cannot follow this route.
    pub left_out: Option<&'static str>,
    /// Linux does not use this path, since its interface is down.
    pub is_dead: bool,
    pub has_mtu: bool,
    /// It refers to one of Linux's next-hop objects, which may not be spelt out.
    pub has_next_hop_id: bool,
    /// It has words that Linux prints and people seldom write.
    pub is_from_linux: bool,
    /// Whether `default` is that of IPv6, if something other than the gateway shows it.
    pub is_ipv6: Option<bool>,
}

impl<'a> Line<'a> {
    /// The route in `text`, and then each `nexthop` that it has on the same line.
    pub fn parse_all(text: &'a str) -> impl Iterator<Item = Result<Self, String>> {
        let is_space = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
        let mut words = text.split(is_space).filter(|word| !word.is_empty()).peekable();
        std::iter::from_fn(move || words.peek().is_some().then(|| Self::parse(&mut words)))
    }

    fn parse(words: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Self, String> {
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
        while let Some(word) = words.next_if(|word| !is_one_of(word, "nexthop")) {
            line.read_setting(word, words)?;
        }
        Ok(line)
    }

    fn read_setting(
        &mut self,
        word: &str,
        rest: &mut Peekable<impl Iterator<Item = &'a str>>,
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
            if !is_one_of(value()?, "main local 254 255") {
                self.left_out = Some("routes of other tables than `main` are left out");
            }
        } else if is("from tos dsfield") {
            if !is_one_of(value()?, "all any default 0 0x00") {
                self.left_out =
                    Some("routes for some sources or types of service only are left out");
            }
        } else if is("encap as") {
            self.left_out = Some("routes that encapsulate are left out");
            while rest.next_if(|word| !is_one_of(word, "via dev nexthop")).is_some() {}
        } else if is("dead") {
            self.is_dead = true;
        } else if is("failed incomplete") {
            self.kind = Kind::Housekeeping;
        } else if is("pref") {
            value()?;
            (self.is_ipv6, self.is_from_linux) = (Some(true), true);
        } else if is("proto protocol scope mtu nhid") || is(IGNORED_SETTINGS) {
            if value()? == "lock" {
                value()?;
            }
            self.is_from_linux |= is("proto scope");
            self.has_mtu |= is("mtu");
            self.has_next_hop_id |= is("nhid");
        } else if let Ok(gateway) = word.parse() {
            set_once(&mut self.via, gateway, "gateway")?;
        } else if is(IGNORED_FLAGS) {
            self.is_from_linux |= is("onlink linkdown");
        } else {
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
        // With no other table to go on to, such a route ends the search.
        ("throw", Kind::Unreachable),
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
    let bits = Prefix::host(address).length();
    let len =
        len.map_or(Some(bits), |len| len.parse().ok().or_else(|| mask_len(len.parse().ok()?)));
    let prefix = len.and_then(|len| Prefix::containing(address, len));
    Ok((address, prefix.ok_or_else(|| format!("{} needs a length of 0 to {bits}", quoted(word)))?))
}

/// The length that `address` stands for, if it is a netmask.
pub fn mask_len(address: IpAddr) -> Option<u8> {
    let (leading, all) = match address {
        IpAddr::V4(mask) => (mask.to_bits().leading_ones(), mask.to_bits().count_ones()),
        IpAddr::V6(mask) => (mask.to_bits().leading_ones(), mask.to_bits().count_ones()),
    };
    (leading == all).then_some(all as u8)
}

fn parse<T: FromStr>(word: &str, what: &str) -> Result<T, String> {
    word.parse().map_err(|_| format!("{} is not {what}", quoted(word)))
}

/// A word for a message, short and printable even if the file is not text.
pub fn quoted(word: &str) -> String {
    format!("`{}`", word.chars().take(60).flat_map(char::escape_debug).collect::<String>())
}
