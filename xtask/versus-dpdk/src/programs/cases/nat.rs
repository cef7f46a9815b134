//! The NAT, on established TCP connections that take up its whole pool of ports.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use etherparse::PacketHeaders;
use ixy_nf::scr::{Config, log};

use crate::programs::contest::{Samples, Stage};
use crate::programs::play::{Play, Side};
use crate::programs::traffic::{Segment, Traffic, arp_request, port_mac, tcp};
use crate::programs::under_runner::UnderRunner;
use crate::rival::{LinkAddresses, Mac, Mapping, Rival};

#[allow(dead_code, unused_imports, reason = "the command line's parts are not needed")]
#[path = "../../../../../examples/nat/mod.rs"]
mod example;

const INSIDE: usize = 0;
const OUTSIDE: usize = 1;
const ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 168, 0, 1), Ipv4Addr::new(203, 0, 113, 1)];
const GATEWAY: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);
const GATEWAY_MAC: Mac = [2, 0, 0, 0, 2, 1];
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 80), 443);
const HOSTS: usize = 128;
const MAPPINGS: usize = 32_768;

/// Starts the NAT as the example's `main` does, with a pool of so many ports.
fn start(stage: &Stage, mappings: usize) -> Result<UnderRunner> {
    let pool = (u16::MAX - (mappings - 1) as u16)..=u16::MAX;
    let nat = example::Nat::new(pool, example::Timeouts::default());
    let [inside, public] = ADDRESSES;
    let network = example::Network { inside, public, gateway: Some(GATEWAY), is_replayed: false };
    let (mut replicas, _) = log::replicate(nat, 1, &Config::default())?;
    stage.ours(2, |_| Ok(example::Translator::factory(network)(replicas.remove(0))))
}

fn client(connection: usize) -> SocketAddrV4 {
    let (host, port) = (connection % HOSTS, connection / HOSTS);
    SocketAddrV4::new([192, 168, 0, 2 + host as u8].into(), 20_000 + port as u16)
}

fn client_mac(connection: usize) -> Mac {
    [2, 0, 0, 0, 1, (connection % HOSTS) as u8]
}

/// Frame `n` is this segment of connection `n`.
fn outbound(segment: Segment) -> Traffic {
    Traffic::new(INSIDE, move |connection| {
        let link = LinkAddresses { destination: port_mac(INSIDE), source: client_mac(connection) };
        tcp(link, client(connection), SERVER, segment)
    })
}

fn inbound(segment: Segment, public: Arc<[SocketAddrV4]>) -> Traffic {
    let link = LinkAddresses { destination: port_mac(OUTSIDE), source: GATEWAY_MAC };
    Traffic::new(OUTSIDE, move |connection| tcp(link, SERVER, public[connection], segment))
}

/// Introduces the neighbours, and opens the connections. Returns the public end of each.
fn connect(ours: &mut UnderRunner, mappings: usize) -> Result<Arc<[SocketAddrV4]>> {
    let hosts = |host| arp_request(client_mac(host), *client(host).ip(), ADDRESSES[INSIDE]);
    ours.play(Play::new(&Traffic::new(INSIDE, hosts), 0..HOSTS))?;
    let gateway = |_| arp_request(GATEWAY_MAC, GATEWAY, ADDRESSES[OUTSIDE]);
    ours.play(Play::new(&Traffic::new(OUTSIDE, gateway), 0..1))?;

    let opened = ours.play(Play::new(&outbound(Segment::Syn), 0..mappings).keeping())?;
    ensure!(opened.sent == mappings, "only {} of {mappings} connections got a port", opened.sent);
    let public = opened.kept.iter().map(|frame| {
        let header = PacketHeaders::from_ethernet_slice(frame).ok()?.transport?.tcp()?;
        Some(SocketAddrV4::new(ADDRESSES[OUTSIDE], header.source_port))
    });
    let public: Arc<[_]> = public.collect::<Option<_>>().context("a SYN came out garbled")?;
    ours.play(Play::new(&inbound(Segment::SynAck, public.clone()), 0..mappings))?;
    ours.play(Play::new(&outbound(Segment::Ack), 0..mappings))?;
    Ok(public)
}

/// DPDK's NAT is given the ports that ours has chosen, so that both send the same bytes.
pub fn translate(stage: &Stage, is_outbound: bool) -> Result<Samples> {
    let count = stage.scale(MAPPINGS);
    let mut ours = start(stage, count)?;
    let public = connect(&mut ours, count)?;

    let mappings = public.iter().enumerate().map(|(connection, &public)| {
        let (old, new, hop) = match is_outbound {
            true => (client(connection), public, HOSTS),
            false => (public, client(connection), connection % HOSTS),
        };
        Mapping {
            address: old.ip().octets(),
            new_address: new.ip().octets(),
            port: old.port().to_be_bytes(),
            new_port: new.port().to_be_bytes(),
            hop: hop as u16,
        }
    });
    let hops = (0..HOSTS).map(|host| (client_mac(host), INSIDE)).chain([(GATEWAY_MAC, OUTSIDE)]);
    let hops =
        hops.map(|(destination, port)| LinkAddresses { destination, source: port_mac(port) });
    let (mappings, hops): (Vec<_>, Vec<_>) = (mappings.collect(), hops.collect());
    let dpdk = stage.dpdk(&Rival::Nat { is_outbound, mappings: &mappings, hops: &hops })?;
    let traffic = if is_outbound { outbound(Segment::Ack) } else { inbound(Segment::Ack, public) };
    Ok(stage.contest(ours, dpdk, &traffic.uniform(count))?.0)
}
