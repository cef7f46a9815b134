//! The NAT's place in the network: what a packet asks of it, and how its answer changes the packet.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::ops::Deref;

use ixy_nf::net::{Host, HostConfig, Station};
use ixy_nf::packet::protocol::{ICMP, TCP, UDP};
use ixy_nf::packet::{Error, IcmpKind, Packet};

use super::state::{Decision, Passage};
use super::{INSIDE, OUTSIDE};

const UNTRANSLATABLE: Stop = Stop::Drop("untranslatable");

#[derive(Debug, Clone, Copy)]
pub struct Network {
    pub inside: Ipv4Addr,
    pub public: Ipv4Addr,
    /// Without one, every outside address is on the link.
    pub gateway: Option<Ipv4Addr>,
    /// The frames come from a capture or a generator, which neither knows the ports' Ethernet
    /// addresses nor answers ARP.
    pub is_replayed: bool,
}

/// Why a packet does not ask for a translation.
pub enum Stop {
    /// It is for the NAT itself.
    Local,
    TimeExceeded,
    Drop(&'static str),
}

impl Network {
    pub fn host(&self) -> Host {
        let own = [(INSIDE, self.inside), (OUTSIDE, self.public)];
        let mut config =
            HostConfig::new(own.map(|(port, address)| Station { port, address: address.into() }));
        config.promiscuous = self.is_replayed;
        Host::new(config)
    }

    /// Refuses a packet, or a fragment, by its addresses.
    #[inline(always)]
    pub fn screen(&self, packet: &Packet<&[u8]>, side: usize) -> Result<[Ipv4Addr; 2], Stop> {
        let ip = packet.ipv4().ok_or(UNTRANSLATABLE)?;
        if ip.source() == self.inside || ip.source() == self.public {
            Err(Stop::Drop("bad_source"))
        } else if side == OUTSIDE && ip.destination() != self.public {
            Err(Stop::Drop("not_for_us"))
        } else {
            Ok([ip.source(), ip.destination()])
        }
    }

    /// The event of a whole packet that has come from `side`.
    #[inline(always)]
    pub fn passage(&self, packet: &Packet<&[u8]>, side: usize) -> Result<Passage, Stop> {
        let [source, destination] = self.screen(packet, side)?;
        let (from_inside, to_public) = (side == INSIDE, destination == self.public);
        if !to_public && destination == self.inside {
            return Err(Stop::Local);
        }
        if !to_public && packet.hop_limit() <= 1 {
            return Err(Stop::TimeExceeded);
        }
        let between = |(source_port, destination_port), tcp_flags| Passage {
            source,
            destination,
            source_port,
            destination_port,
            protocol: packet.protocol(),
            tcp_flags,
            from_inside,
            to_public,
            is_error: false,
        };
        let truncated = Stop::Drop(Error::Truncated.cause());
        match packet.protocol() {
            TCP => packet.tcp().and_then(|tcp| Some(between(packet.ports()?, tcp.flags()))),
            UDP => packet.udp().and_then(|_| Some(between(packet.ports()?, 0))),
            ICMP => return icmp_passage(*packet, between((0, 0), 0)),
            _ => return Err(if to_public { Stop::Local } else { UNTRANSLATABLE }),
        }
        .ok_or(truncated)
    }

    /// Where a packet goes once it is translated. `None` if it is refused.
    #[inline(always)]
    pub fn next_hop(&self, destination: IpAddr, decision: Decision) -> Option<Station> {
        match decision {
            Decision::Out(_) => Some(Station {
                port: OUTSIDE,
                address: self.gateway.map_or(destination, From::from),
            }),
            Decision::In(to) | Decision::Hairpin(_, to) => {
                Some(Station { port: INSIDE, address: (*to.ip()).into() })
            }
            Decision::Refused(_) => None,
        }
    }

    /// Changes the ends of a packet of TCP, UDP or ping.
    #[inline(always)]
    pub fn rewrite(&self, packet: &mut Packet<&mut [u8]>, decision: Decision) -> Result<(), Error> {
        let public = |port| SocketAddrV4::new(self.public, port);
        match decision {
            Decision::Out(port) => set_source(packet, public(port)),
            Decision::In(to) => set_destination(packet, to),
            Decision::Hairpin(port, to) => {
                set_source(packet, public(port))?;
                set_destination(packet, to)
            }
            Decision::Refused(_) => Ok(()),
        }
    }

    /// Changes the ends of an ICMP error, and the opposite ones of the packet that it quotes.
    pub fn rewrite_error(
        &self,
        error: &mut Packet<&mut [u8]>,
        decision: Decision,
    ) -> Result<(), Error> {
        if let Decision::Out(port) | Decision::Hairpin(port, _) = decision {
            let public = SocketAddrV4::new(self.public, port);
            error.edit_quoted(|quoted| set_destination(quoted, public))??;
            error.set_source(self.public)?;
        }
        if let Decision::In(to) | Decision::Hairpin(_, to) = decision {
            error.edit_quoted(|quoted| set_source(quoted, to))??;
            error.set_destination(*to.ip())?;
        }
        Ok(())
    }
}

/// Adds the ports to a `passage` that has the packet's addresses.
#[inline(never)]
fn icmp_passage(packet: Packet<&[u8]>, passage: Passage) -> Result<Passage, Stop> {
    let icmp = packet.icmp().ok_or(Stop::Drop(Error::Truncated.cause()))?;
    if !icmp.is_error() || icmp.kind() == IcmpKind::Redirect {
        let is_wanted = passage.from_inside != passage.to_public;
        let identifier = query_identifier(&packet, passage.from_inside).filter(|_| is_wanted);
        let port =
            identifier.ok_or(if passage.to_public { Stop::Local } else { UNTRANSLATABLE })?;
        return Ok(Passage { source_port: port, destination_port: port, ..passage });
    }
    // RFC 5508, REQ-3.
    let quoted = icmp.quoted().map_err(|error| Stop::Drop(error.cause()))?;
    if !packet.transport_checksum_is_valid() || !quoted.header_checksum_is_valid() {
        return Err(Stop::Drop(Error::BadChecksum.cause()));
    }
    // Otherwise one mapping would get errors through to any address.
    let ip = quoted.ipv4().filter(|ip| ip.source() == passage.destination).ok_or(UNTRANSLATABLE)?;
    let identifier = query_identifier(&quoted, !passage.from_inside);
    let (destination_port, source_port) =
        quoted.ports().or(identifier.zip(identifier)).ok_or(UNTRANSLATABLE)?;
    let (source, protocol) = (ip.destination(), quoted.protocol());
    Ok(Passage { source, source_port, destination_port, protocol, is_error: true, ..passage })
}

/// The identifier of an ICMP query if `is_request`, and otherwise of an answer to one.
fn query_identifier(packet: &Packet<impl Deref<Target = [u8]>>, is_request: bool) -> Option<u16> {
    let kind = if is_request { IcmpKind::EchoRequest } else { IcmpKind::EchoReply };
    packet.icmp().filter(|icmp| icmp.kind() == kind)?.echo_identifier()
}

#[inline(always)]
fn set_source(packet: &mut Packet<&mut [u8]>, to: SocketAddrV4) -> Result<(), Error> {
    packet.set_source(*to.ip())?;
    match packet.protocol() {
        ICMP => packet.set_echo_identifier(to.port()),
        _ => packet.set_source_port(to.port()),
    }
}

#[inline(always)]
fn set_destination(packet: &mut Packet<&mut [u8]>, to: SocketAddrV4) -> Result<(), Error> {
    packet.set_destination(*to.ip())?;
    match packet.protocol() {
        ICMP => packet.set_echo_identifier(to.port()),
        _ => packet.set_destination_port(to.port()),
    }
}
