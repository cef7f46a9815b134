//! The messages of ARP (RFC 826) and neighbour discovery (RFC 4861), which do the same job.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{ArpEthIpv4Packet, ArpOperation, ArpPacket};
use ixy_packet::{Error, Ethernet, Packet, ether_type};

use super::icmp::{HOP_LIMIT, Message};
use super::station::is_group;
use crate::MacAddress;

const BROADCAST: MacAddress = MacAddress([0xff; 6]);
const ARP_LEN: usize = 28;

const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
const ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// What a station says of itself, and whom it is looking for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Announcement {
    pub mac: MacAddress,
    /// All zeros from one that is checking whether `wanted` is free.
    pub address: IpAddr,
    pub wanted: Option<IpAddr>,
}

impl Announcement {
    /// Reads what follows the Ethernet header of an ARP frame.
    pub fn from_arp(bytes: &[u8]) -> Result<Self, Error> {
        let packet = ArpPacket::from_slice(bytes.get(..ARP_LEN).ok_or(Error::Truncated)?);
        let arp =
            packet.ok().and_then(|packet| packet.try_eth_ipv4().ok()).ok_or(Error::Malformed)?;
        let asks = arp.operation == ArpOperation::REQUEST;
        if !(asks || arp.operation == ArpOperation::REPLY) || is_group(arp.sender_mac) {
            return Err(Error::Malformed);
        }
        let wanted = asks.then_some(arp.target_ipv4.into());
        Ok(Self { mac: MacAddress(arp.sender_mac), address: arp.sender_ipv4.into(), wanted })
    }

    /// `None` if the packet is no neighbour solicitation or advertisement.
    pub fn from_icmp(packet: &Packet<&[u8]>) -> Result<Option<Self>, Error> {
        let Some(icmp) = packet.icmp().filter(|_| !packet.is_ipv4()) else { return Ok(None) };
        let (own_option, asks) = match icmp.message_type() {
            SOLICITATION => (SOURCE_OPTION, true),
            ADVERTISEMENT => (TARGET_OPTION, false),
            _ => return Ok(None),
        };
        // Fragments fail here too, as RFC 6980 wants.
        if !packet.transport_checksum_is_valid() {
            return Err(Error::BadChecksum);
        }
        let (target, mut options) =
            icmp.body().split_first_chunk::<16>().ok_or(Error::Truncated)?;
        let target = IpAddr::from(*target);
        let mut mac = Ethernet::parse(packet.frame())?.source();
        while let [kind, words, ..] = *options {
            let split = options.split_at_checked(usize::from(words) * 8).filter(|_| words > 0);
            let (option, rest) = split.ok_or(Error::Malformed)?;
            if kind == own_option {
                mac.copy_from_slice(&option[2..8]);
            }
            options = rest;
        }
        // A lower hop limit shows that it comes from beyond the link.
        if packet.hop_limit() != HOP_LIMIT
            || icmp.code() != 0
            || target.is_multicast()
            || is_group(mac)
        {
            return Err(Error::Malformed);
        }
        let address = if asks { packet.source() } else { target };
        Ok(Some(Self { mac: MacAddress(mac), address, wanted: asks.then_some(target) }))
    }

    /// The frame that tells its sender that `mac` has the address it wants.
    pub fn answer(&self, mac: MacAddress, is_router: bool) -> Option<Vec<u8>> {
        match (self.wanted?, self.address) {
            (IpAddr::V4(own), IpAddr::V4(to)) => {
                Some(arp(ArpOperation::REPLY, (mac, own), (self.mac, to)))
            }
            (IpAddr::V6(own), IpAddr::V6(to)) => {
                let (to, flags) = if to.is_unspecified() {
                    (group(ALL_NODES), 0)
                } else {
                    ((self.mac, to), SOLICITED)
                };
                let flags = flags | OVERRIDE | if is_router { ROUTER } else { 0 };
                ndp([ADVERTISEMENT, flags, TARGET_OPTION], own, (mac, own), to)
            }
            _ => None,
        }
    }

    /// The frame that asks the link for the station that is wanted.
    pub fn question(&self) -> Option<Vec<u8>> {
        match (self.address, self.wanted?) {
            (IpAddr::V4(own), IpAddr::V4(wanted)) => {
                Some(arp(ArpOperation::REQUEST, (self.mac, own), (MacAddress::default(), wanted)))
            }
            (IpAddr::V6(own), IpAddr::V6(wanted)) => {
                let to = solicited_group(wanted);
                ndp([SOLICITATION, 0, SOURCE_OPTION], wanted, (self.mac, own), to)
            }
            _ => None,
        }
    }
}

fn link_header(from: MacAddress, to: MacAddress, ether_type: u16) -> Vec<u8> {
    [&to.0[..], &from.0, &ether_type.to_be_bytes()].concat()
}

fn arp(
    operation: ArpOperation,
    from: (MacAddress, Ipv4Addr),
    to: (MacAddress, Ipv4Addr),
) -> Vec<u8> {
    let destination = if operation == ArpOperation::REQUEST { BROADCAST } else { to.0 };
    let packet = ArpEthIpv4Packet {
        operation,
        sender_mac: from.0.0,
        sender_ipv4: from.1.octets(),
        target_mac: to.0.0,
        target_ipv4: to.1.octets(),
    };
    [&link_header(from.0, destination, ether_type::ARP)[..], &packet.to_bytes()].concat()
}

/// A message about `target`, with the sender's Ethernet address in an option.
fn ndp(
    [kind, flags, option]: [u8; 3],
    target: Ipv6Addr,
    from: (MacAddress, Ipv6Addr),
    to: (MacAddress, Ipv6Addr),
) -> Option<Vec<u8>> {
    let body = &[&target.octets()[..], &[option, 1], &from.0.0].concat();
    let link = link_header(from.0, to.0, ether_type::IPV6);
    Message { kind, code: 0, word: [flags, 0, 0, 0], body }.frame(link, from.1.into(), to.1.into())
}

/// The multicast group in which IPv6 neighbours ask for `address`.
pub(crate) fn solicited_group(address: Ipv6Addr) -> (MacAddress, Ipv6Addr) {
    group((SOLICITED_NODES.to_bits() | address.to_bits() & 0xff_ffff).into())
}

/// A multicast address with its Ethernet address (RFC 2464, section 7).
fn group(address: Ipv6Addr) -> (MacAddress, Ipv6Addr) {
    let [.., a, b, c, d] = address.octets();
    (MacAddress([0x33, 0x33, a, b, c, d]), address)
}
