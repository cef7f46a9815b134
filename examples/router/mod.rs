//! The router's handler. It needs no command line, so tests and experiments include it as a module.

mod discovery;
mod icmp;
mod neighbours;
mod network;
mod packet;
pub mod prefix_table;
mod route_file;
mod route_line;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use discovery::Announcement;
use icmp::{Message, Problem};
use ixy_nf::{Batch, Context, Handler, HandlerResult, MacAddress, Verdict};
pub use neighbours::HELD_FRAMES;
use neighbours::{Cache, Held, Hold};
pub use network::Network;
use packet::{Packet, Station, is_group, is_link_local, is_routable};
pub use route_file::RouteFile;
use route_file::Target;

const TICK: Duration = Duration::from_millis(250);
const ERRORS_PER_TICK: u32 = 250;

/// A verdict, or the cause under which to drop the frame.
type Outcome = Result<Verdict, &'static str>;

pub struct Router {
    network: Arc<Network>,
    promiscuous: bool,
    next_hops: Cache,
    /// The next hop of each frame that stays in the batch.
    unresolved: Vec<Station>,
    errors_left: u32,
}

impl Handler for Router {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let port = cx.port() as u8;
        self.network
            .routes
            .warm_up(batch.iter().filter_map(|frame| packet::likely_destination(&frame)));
        cx.dispatch(batch, |frame, cx| self.route(frame, port, cx).unwrap_or_else(Verdict::Drop));
        let kept = std::iter::from_fn(|| batch.take(0));
        for (station, frame) in std::mem::take(&mut self.unresolved).into_iter().zip(kept) {
            self.hold(station, Held { frame, port }, cx);
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(TICK)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.errors_left = ERRORS_PER_TICK;
        self.next_hops.clear();
        let (silent, failed) = self.network.neighbours.age(cx.now());
        for station in silent {
            self.ask(station, cx);
        }
        for Held { frame, port } in failed {
            if let Ok(packet) = Packet::parse(&frame) {
                self.refuse(Problem::NoNeighbour, &packet, port, cx);
            }
            cx.discard_frame(frame, Problem::NoNeighbour.drop_cause());
        }
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        for held in self.network.neighbours.abandon() {
            cx.discard_frame(held.frame, Problem::NoNeighbour.drop_cause());
        }
        Ok(())
    }
}

impl Router {
    /// A `promiscuous` router also routes frames for the Ethernet addresses of others.
    pub fn new(network: Arc<Network>, promiscuous: bool) -> Self {
        let (next_hops, unresolved) = (Cache::new(), Vec::new());
        Self { network, promiscuous, next_hops, unresolved, errors_left: ERRORS_PER_TICK }
    }

    #[inline]
    fn route(&mut self, frame: &mut [u8], port: u8, cx: &mut Context) -> Outcome {
        let header = frame.first_chunk::<{ packet::ETHERNET_LEN }>().ok_or("truncated")?;
        let addressee = MacAddress(packet::field(header, 0));
        if addressee != self.network.mac(port) && !is_group(addressee) && !self.promiscuous {
            return Err("other_host");
        }
        if header.ends_with(&packet::ARP) {
            return self.hear(&Announcement::from_arp(frame)?, port, cx);
        }
        let packet = Packet::parse(frame)?;
        if is_group(addressee) || !is_routable(packet.destination) {
            return self.receive_on_link(&packet, port, cx);
        }
        let next_hop = match self.network.routes.get(packet.destination) {
            Some(Target::Local) => return self.receive(&packet, port, cx),
            _ if !is_routable(packet.source) => return Err("bad_source"),
            Some(&Target::Link(port)) => Station { port, address: packet.destination },
            Some(&Target::Gateway(gateway)) => gateway,
            Some(Target::Blackhole) => return Err("blackhole"),
            Some(Target::Prohibit) => {
                return Ok(self.refuse(Problem::Prohibited, &packet, port, cx));
            }
            Some(Target::Unreachable) | None => {
                return Ok(self.refuse(Problem::NoRoute, &packet, port, cx));
            }
        };
        if packet.hops_left <= 1 {
            return Ok(self.refuse(Problem::TimeExceeded, &packet, port, cx));
        }
        let Some(mac) = self.next_hops.get(next_hop, &self.network.neighbours) else {
            self.unresolved.push(next_hop);
            return Ok(Verdict::Keep);
        };
        packet::pass_on(frame, self.network.mac(next_hop.port), mac);
        Ok(Verdict::Send(next_hop.port.into()))
    }

    /// Takes a packet that cannot leave its link.
    #[cold]
    fn receive_on_link(&mut self, packet: &Packet<'_>, port: u8, cx: &mut Context) -> Outcome {
        if self.network.owns(Station { port, address: packet.destination }) {
            return self.receive(packet, port, cx);
        }
        let Ok(Some(message)) = Message::parse(packet) else { return Err("not_routable") };
        self.hear(&Announcement::from_icmp(packet, &message)?.ok_or("not_routable")?, port, cx)
    }

    /// Takes a packet for one of the router's addresses.
    #[cold]
    fn receive(&mut self, packet: &Packet<'_>, port: u8, cx: &mut Context) -> Outcome {
        let Some(message) = Message::parse(packet)? else {
            return Ok(self.refuse(Problem::NoListener, packet, port, cx));
        };
        if let Some(announcement) = Announcement::from_icmp(packet, &message)? {
            return self.hear(&announcement, port, cx);
        }
        let reply = message.echo_reply(packet).ok_or(Problem::NoListener.drop_cause())?;
        self.reply(&reply, packet.destination, packet, port, cx).ok_or("bad_source")?;
        Ok(Verdict::Consume)
    }

    /// Tells the sender of a packet why it goes no further, if it may be told.
    #[cold]
    fn refuse(
        &mut self,
        problem: Problem,
        packet: &Packet<'_>,
        port: u8,
        cx: &mut Context,
    ) -> Verdict {
        let own = || match problem {
            Problem::NoListener => Some(packet.destination),
            _ => self.network.address_for(Station { port, address: packet.source }),
        };
        if self.errors_left > 0
            && let Some((error, own)) = Message::error(problem, packet).zip(own())
            && self.reply(&error, own, packet, port, cx).is_some()
        {
            self.errors_left -= 1;
        }
        Verdict::Drop(problem.drop_cause())
    }

    /// Sends `message` back the way that `packet` came, unless that names no single sender.
    fn reply(
        &self,
        message: &Message<'_>,
        own: IpAddr,
        packet: &Packet<'_>,
        port: u8,
        cx: &mut Context,
    ) -> Option<()> {
        let Packet { previous_hop, source, .. } = *packet;
        if is_group(previous_hop) || !(is_routable(source) || is_link_local(source)) {
            return None;
        }
        let frame = message.frame((self.network.mac(port), own), (previous_hop, source))?;
        cx.create(port.into(), &frame);
        Some(())
    }

    #[cold]
    fn hear(&self, heard: &Announcement, port: u8, cx: &mut Context) -> Outcome {
        let station = Station { port, address: heard.address };
        for held in self.network.neighbours.learn(station, heard.mac, cx.now()) {
            self.release(held, port, heard.mac, cx);
        }
        if let Some(address) = heard.wanted {
            if !self.network.owns(Station { port, address }) {
                return Err("other_host");
            }
            cx.create(port.into(), &heard.answer(self.network.mac(port)).ok_or("malformed")?);
        }
        Ok(Verdict::Consume)
    }

    fn hold(&self, station: Station, held: Held, cx: &mut Context) {
        match self.network.neighbours.hold(station, held, cx.now()) {
            Hold::Known(mac, held) => self.release(held, station.port, mac, cx),
            Hold::Ask => self.ask(station, cx),
            Hold::Waiting => {}
            Hold::Full(held) => cx.discard_frame(held.frame, "neighbour_queue_full"),
        }
    }

    fn release(&self, Held { mut frame, .. }: Held, port: u8, to: MacAddress, cx: &mut Context) {
        packet::pass_on(&mut frame, self.network.mac(port), to);
        cx.send_frame(port.into(), frame);
    }

    fn ask(&self, station: Station, cx: &mut Context) {
        let mac = self.network.mac(station.port);
        let address = match station.address {
            // With no address of its own it asks as a probe does (RFC 5227), which hosts answer.
            IpAddr::V4(_) => {
                self.network.address_for(station).unwrap_or(Ipv4Addr::UNSPECIFIED.into())
            }
            IpAddr::V6(_) => network::link_local(mac).into(),
        };
        if let Some(frame) =
            (Announcement { mac, address, wanted: Some(station.address) }).question()
        {
            cx.create(station.port.into(), &frame);
        }
    }
}
