//! Ordered rules about protocols, prefixes and ports.

use std::net::IpAddr;
use std::ops::{Deref, RangeInclusive};
use std::str::FromStr;

use ixy_packet::{Packet, Prefix, protocol};

use super::settings_file::SettingsFile;
use crate::{Error, ErrorKind, Result};

const FORM: &str = "write `[PROTOCOL] [from PREFIX [port PORTS]] [to PREFIX [port PORTS]]`";
const PROTOCOLS: [(&str, u8); 7] = [
    ("tcp", protocol::TCP),
    ("udp", protocol::UDP),
    ("icmp", protocol::ICMP),
    ("icmpv6", protocol::ICMPV6),
    ("esp", protocol::ESP),
    ("gre", protocol::GRE),
    ("sctp", protocol::SCTP),
];

/// A description of packets. A field that is `None` matches all.
///
/// As text it is `[PROTOCOL] [from PREFIX [port PORTS]] [to PREFIX [port PORTS]]`, such as
/// `tcp from 10.0.0.0/8 to any port 8000-8080`. A protocol is a name or a number, and `any` stands
/// for every protocol or address. A `port` with no side before it is the destination's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// The IP protocol.
    pub protocol: Option<u8>,
    /// The sender's network.
    pub source: Option<Prefix>,
    /// The receiver's network.
    pub destination: Option<Prefix>,
    /// The sender's TCP or UDP ports.
    pub source_ports: Option<RangeInclusive<u16>>,
    /// The receiver's TCP or UDP ports.
    pub destination_ports: Option<RangeInclusive<u16>>,
}

impl Rule {
    /// Whether it describes such a packet. One without ports matches no rule that names ports.
    #[inline(always)]
    pub fn matches(
        &self,
        protocol: u8,
        (source, destination): (IpAddr, IpAddr),
        ports: Option<(u16, u16)>,
    ) -> bool {
        let holds = |range: &Option<RangeInclusive<u16>>, port: Option<u16>| {
            range.as_ref().is_none_or(|range| port.is_some_and(|port| range.contains(&port)))
        };
        self.protocol.is_none_or(|own| own == protocol)
            && holds(&self.destination_ports, ports.map(|ports| ports.1))
            && holds(&self.source_ports, ports.map(|ports| ports.0))
            && self.destination.is_none_or(|prefix| prefix.contains(destination))
            && self.source.is_none_or(|prefix| prefix.contains(source))
    }

    fn check(self, text: &str) -> Result<Self> {
        let has_ports = self.source_ports.is_some() || self.destination_ports.is_some();
        if has_ports && !matches!(self.protocol, None | Some(protocol::TCP | protocol::UDP)) {
            return Err(invalid(text, "only TCP and UDP rules can have ports"));
        }
        match self.source.zip(self.destination) {
            Some((from, to)) if from.address().is_ipv4() != to.address().is_ipv4() => {
                Err(invalid(text, "no packet is of both IP versions")
                    .with_remedy("write two rules"))
            }
            _ => Ok(self),
        }
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let (mut words, mut rule) = (lower.split_whitespace().peekable(), Self::default());
        if let Some(word) = words.next_if(|word| !matches!(*word, "from" | "to" | "port")) {
            rule.protocol = parse_protocol(word)?;
        }
        for (side, prefix, ports) in [
            ("from", &mut rule.source, &mut rule.source_ports),
            ("to", &mut rule.destination, &mut rule.destination_ports),
        ] {
            if words.next_if_eq(&side).is_some() {
                *prefix = parse_prefix(words.next().ok_or_else(|| incomplete(side))?)?;
            } else if side == "from" {
                continue;
            }
            if words.next_if_eq(&"port").is_some() {
                *ports = Some(parse_ports(words.next().ok_or_else(|| incomplete("port"))?)?);
            }
        }
        match words.next() {
            Some(word) => Err(invalid(word, "this is not understood here").with_remedy(FORM)),
            None => rule.check(text),
        }
    }
}

/// The text is cut short and escaped, so that the message is printable whatever the file is.
fn invalid(text: &str, cause: &str) -> Error {
    let text: String = text.chars().take(60).flat_map(char::escape_debug).collect();
    Error::new(ErrorKind::InvalidInput, format_args!("`{text}`"), cause)
}

fn incomplete(word: &str) -> Error {
    invalid(word, "its value is missing").with_remedy(FORM)
}

fn parse_protocol(word: &str) -> Result<Option<u8>> {
    let named = PROTOCOLS.iter().find(|(name, _)| *name == word).map(|&(_, number)| number);
    match named.or(word.parse().ok()) {
        None if word != "any" => {
            let names = PROTOCOLS.map(|(name, _)| name).join(", ");
            Err(invalid(word, "this is no protocol")
                .with_remedy(format!("write {names}, any or a number")))
        }
        protocol => Ok(protocol),
    }
}

fn parse_prefix(word: &str) -> Result<Option<Prefix>> {
    let prefix = (word != "any").then(|| word.parse::<Prefix>()).transpose();
    prefix.map_err(|error| Error::new(ErrorKind::InvalidInput, "prefix", error))
}

fn parse_ports(word: &str) -> Result<RangeInclusive<u16>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or_else(|| {
        invalid(word, "this is no port")
            .with_remedy("write a number up to 65535, or a range like 80-89")
    })
}

/// Rules in order, each with an action. The first that matches a packet decides.
///
/// They are tried one by one. With a long list, ask only about the first packet of each flow.
///
/// ```
/// use ixy_nf::net::{Rules, SettingsFile};
///
/// let file = SettingsFile::new("rules", "deny tcp port 23\nallow from 10.0.0.0/8");
/// let rules = Rules::parse(&file, &[("allow", true), ("deny", false)])?;
/// let addresses = ([10, 0, 0, 1].into(), [192, 0, 2, 1].into());
/// assert_eq!(rules.action_for(6, addresses, Some((4000, 23))), Some(&false));
/// assert_eq!(rules.action_for(6, addresses, Some((4000, 22))), Some(&true));
/// # Ok::<(), ixy_nf::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rules<A>(Vec<(Rule, A)>);

impl<A> Rules<A> {
    /// Reads lines of the form `ACTION RULE`, where `actions` has the word or words for each action.
    ///
    /// # Errors
    ///
    /// For the first line that is not understood.
    pub fn parse(file: &SettingsFile, actions: &[(&str, A)]) -> Result<Self>
    where
        A: Clone,
    {
        let parse = |line: &str| {
            let mut begun = actions.iter().filter_map(|(name, it)| Some((after(name, line)?, it)));
            let Some((rule, action)) = begun.next() else {
                let names = actions.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(" or ");
                let word = line.split_whitespace().next().unwrap_or_default();
                return Err(
                    invalid(word, "this is no action").with_remedy(format!("begin with {names}"))
                );
            };
            Ok((rule.parse()?, action.clone()))
        };
        file.lines()
            .map(|(number, line)| parse(line).map_err(|error| file.error(number, error)))
            .collect()
    }

    /// The action of the first rule that matches a packet.
    #[inline]
    pub fn action(&self, packet: &Packet<impl Deref<Target = [u8]>>) -> Option<&A> {
        self.action_for(packet.protocol(), (packet.source(), packet.destination()), packet.ports())
    }

    /// The actions of all rules that match a packet, in order.
    #[inline]
    pub fn matching(&self, packet: &Packet<impl Deref<Target = [u8]>>) -> impl Iterator<Item = &A> {
        let (addresses, ports) = ((packet.source(), packet.destination()), packet.ports());
        let rules =
            self.0.iter().filter(move |it| it.0.matches(packet.protocol(), addresses, ports));
        rules.map(|(_, action)| action)
    }

    /// The action of the first rule that [`matches`](Rule::matches) these fields.
    #[inline(always)]
    pub fn action_for(
        &self,
        protocol: u8,
        addresses: (IpAddr, IpAddr),
        ports: Option<(u16, u16)>,
    ) -> Option<&A> {
        // Unlike `find`, a loop is sure to be inlined, where the IP version is often known.
        for (rule, action) in &self.0 {
            if rule.matches(protocol, addresses, ports) {
                return Some(action);
            }
        }
        None
    }
}

/// The rest of `line`, if it begins with these `words` in any case and spacing.
fn after<'a>(words: &str, line: &'a str) -> Option<&'a str> {
    words.split_whitespace().try_fold(line, |line, wanted| {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        word.eq_ignore_ascii_case(wanted).then_some(rest.trim_start())
    })
}

impl<A> Default for Rules<A> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<A> FromIterator<(Rule, A)> for Rules<A> {
    fn from_iter<I: IntoIterator<Item = (Rule, A)>>(rules: I) -> Self {
        Self(rules.into_iter().collect())
    }
}
