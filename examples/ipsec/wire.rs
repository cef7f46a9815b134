//! The gateway as a bump in the wire: its two ports, and what belongs to the wire itself.

use ixy_nf::packet::{Error, Ethernet, IcmpKind, Link, Packet, ether_type};
use ixy_nf::{Context, Verdict};

pub const INSIDE: usize = 0;
pub const OUTSIDE: usize = 1;
const IPV6_HEADER_LEN: usize = 40;

/// A frame's packet, or `None` for ARP and neighbour discovery, which always pass.
#[inline(always)]
pub fn parse(frame: &[u8]) -> Result<Option<Packet<&[u8]>>, Error> {
    match Packet::parse(frame) {
        Ok(packet) if !matches!(packet.link(), Link::Ethernet | Link::Vlan) => Err(Error::NotIp),
        Ok(packet) => Ok((packet.is_ipv4() || !is_discovery(&packet)).then_some(packet)),
        Err(Error::NotIp) if Ethernet::parse(frame)?.ether_type() == Some(ether_type::ARP) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Only what no router has forwarded counts, and nothing with extension headers.
fn is_discovery(packet: &Packet<&[u8]>) -> bool {
    packet.hop_limit() == u8::MAX
        && packet.icmp().is_some_and(|icmp| icmp.kind() == IcmpKind::Discovery)
        && packet.ip_len() - packet.payload().len() == IPV6_HEADER_LEN
}

pub fn mtu(port: usize, cx: &Context) -> usize {
    cx.ports()[port].mtu().min(cx.pool().mtu())
}

/// Sends a packet that takes the place of a frame of the batch, in fragments if it is over `mtu`.
pub fn send_instead(
    frame: &[u8],
    mtu: usize,
    identification: u32,
    cx: &mut Context,
) -> Result<Verdict, Error> {
    Packet::parse(frame)?.split(mtu, identification, |part| cx.create(cx.paired_port(), part))?;
    Ok(Verdict::Consume)
}
