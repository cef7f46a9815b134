//! The messages of ARP (RFC 826) and neighbour discovery (RFC 4861), which do the same job.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ixy_nf::MacAddress;

use super::icmp::{HOP_LIMIT, Message};
use super::packet::{ARP, ETHERNET_LEN, Packet, field, is_group};

const ARP_LEN: usize = 28;
/// Ethernet and IPv4, with their address lengths, and the high byte of the operation.
const ARP_START: [u8; 7] = [0, 1, 0x08, 0, 6, 4, 0];
const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;

const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
const ROUTER_AND_OVERRIDE: u8 = 0xa0;
const SOLICITED: u8 = 0x40;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// What a station says of itself, and whom it is looking for.
pub struct Announcement {
    pub mac: MacAddress,
    /// All zeros from one that is checking whether `wanted` is free.
    pub address: IpAddr,
    pub wanted: Option<IpAddr>,
}

impl Announcement {
    /// The error is a drop cause.
    pub fn from_arp(frame: &[u8]) -> Result<Self, &'static str> {
        let arp = frame.get(ETHERNET_LEN..ETHERNET_LEN + ARP_LEN).ok_or("truncated")?;
        let mac = MacAddress(field(arp, 8));
        if field(arp, 0) != ARP_START || !matches!(arp[7], ARP_REQUEST | ARP_REPLY) || is_group(mac)
        {
            return Err("malformed");
        }
        let [address, target] = [14, 24].map(|at| Ipv4Addr::from(field::<4>(arp, at)).into());
        Ok(Self { mac, address, wanted: (arp[7] == ARP_REQUEST).then_some(target) })
    }

    /// `None` if it is another kind of message. The error is a drop cause.
    pub fn from_icmp(
        packet: &Packet<'_>,
        icmp: &Message<'_>,
    ) -> Result<Option<Self>, &'static str> {
        let (own_option, asks) = match icmp.kind {
            SOLICITATION if packet.source.is_ipv6() => (SOURCE_OPTION, true),
            ADVERTISEMENT if packet.source.is_ipv6() => (TARGET_OPTION, false),
            _ => return Ok(None),
        };
        let (target, mut options) = icmp.body.split_first_chunk::<16>().ok_or("truncated")?;
        let target = IpAddr::from(*target);
        let mut mac = packet.previous_hop;
        while let [kind, words, ..] = *options {
            let split = options.split_at_checked(usize::from(words) * 8).filter(|_| words > 0);
            let (option, rest) = split.ok_or("malformed")?;
            if kind == own_option {
                mac = MacAddress(field(option, 2));
            }
            options = rest;
        }
        // A lower hop limit shows that it comes from beyond the link.
        if packet.hops_left != HOP_LIMIT || icmp.code != 0 || target.is_multicast() || is_group(mac)
        {
            return Err("malformed");
        }
        let address = if asks { packet.source } else { target };
        Ok(Some(Self { mac, address, wanted: asks.then_some(target) }))
    }

    /// The frame that tells its sender that `mac` has the address it wants.
    pub fn answer(&self, mac: MacAddress) -> Option<Vec<u8>> {
        let asker = (self.mac, self.address);
        match (self.wanted?, self.address) {
            (IpAddr::V4(own), IpAddr::V4(to)) => Some(arp(ARP_REPLY, (mac, own), (self.mac, to))),
            (IpAddr::V6(own), IpAddr::V6(to)) => {
                let (to, flags) =
                    if to.is_unspecified() { (group(ALL_NODES), 0) } else { (asker, SOLICITED) };
                let word = [ROUTER_AND_OVERRIDE | flags, 0, 0, 0];
                let body = &body(own, TARGET_OPTION, mac);
                Message { kind: ADVERTISEMENT, code: 0, word, body }.frame((mac, own.into()), to)
            }
            _ => None,
        }
    }

    /// The frame that asks the link for the station that is wanted.
    pub fn question(&self) -> Option<Vec<u8>> {
        match (self.address, self.wanted?) {
            (IpAddr::V4(own), IpAddr::V4(wanted)) => {
                Some(arp(ARP_REQUEST, (self.mac, own), (MacAddress::default(), wanted)))
            }
            (IpAddr::V6(_), IpAddr::V6(wanted)) => {
                let to = group((SOLICITED_NODES.to_bits() | wanted.to_bits() & 0xff_ffff).into());
                let body = &body(wanted, SOURCE_OPTION, self.mac);
                Message { kind: SOLICITATION, code: 0, word: [0; 4], body }
                    .frame((self.mac, self.address), to)
            }
            _ => None,
        }
    }
}

fn arp(operation: u8, from: (MacAddress, Ipv4Addr), to: (MacAddress, Ipv4Addr)) -> Vec<u8> {
    let destination = if operation == ARP_REQUEST { [0xff; 6] } else { to.0.0 };
    let header = [&destination[..], &from.0.0, &ARP, &ARP_START, &[operation]];
    [&header.concat()[..], &from.0.0, &from.1.octets(), &to.0.0, &to.1.octets()].concat()
}

fn body(target: Ipv6Addr, option: u8, mac: MacAddress) -> Vec<u8> {
    [&target.octets()[..], &[option, 1], &mac.0].concat()
}

/// A multicast address with its Ethernet address (RFC 2464, section 7).
fn group(address: Ipv6Addr) -> (MacAddress, IpAddr) {
    let [.., a, b, c, d] = address.octets();
    (MacAddress([0x33, 0x33, a, b, c, d]), address.into())
}
