//! The router's handler. It needs no command line, so tests and experiments include it as a module.

mod network;
mod route_file;
mod route_line;

use std::net::IpAddr;
use std::time::Duration;

use ixy_nf::net::{Hop, Host, Intake, Problem, Setting, Station};
use ixy_nf::packet::Packet;
use ixy_nf::{Batch, Checksum, Context, FrameMut, Handler, HandlerResult, Verdict};
pub use network::Network;
pub use route_file::RouteFile;
use route_file::Target;

/// Each worker has a clone.
#[derive(Clone)]
pub struct Router {
    network: Setting<Network>,
    host: Host,
    /// For each target of the routes, its gateway if a packet has gone there since the last tick.
    gateways: Vec<Hop>,
    /// For each frame of the batch, the index of its target.
    targets: [u32; Batch::CAPACITY],
}

impl Handler for Router {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        self.refresh();
        let Self { network, host, gateways, targets } = self;
        network.routes.look_up(batch.iter().map(|frame| plain_destination(&frame)), targets);
        let (intake, mut targets) = (host.intake(cx), targets.iter());
        cx.dispatch(batch, |frame, cx| {
            let target = targets.next().map_or(usize::MAX, |&index| index as usize);
            let quick = gateways.get(target).and_then(|gateway| pass_on(frame, intake, gateway));
            quick.unwrap_or_else(|| route(frame, network, host, gateways.get_mut(target), cx))
        });
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Host::TICK)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.refresh();
        self.gateways.fill(Hop::default());
        self.host.tick(cx);
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.host.finish(cx);
        Ok(())
    }
}

impl Router {
    pub fn new(network: Setting<Network>) -> Self {
        let (host, gateways) = (Host::new(network.host.clone()), unknown_gateways(&network));
        Self { network, host, gateways, targets: [0; _] }
    }

    /// Takes up the routes of a reload.
    #[inline]
    fn refresh(&mut self) {
        if self.network.refresh() {
            self.host.reconfigure(self.network.host.clone());
            self.gateways = unknown_gateways(&self.network);
        }
    }
}

fn unknown_gateways(network: &Network) -> Vec<Hop> {
    vec![Hop::default(); network.routes.values().len()]
}

#[inline(always)]
fn plain_destination(frame: &[u8]) -> Option<IpAddr> {
    match Packet::plain_ipv4(frame) {
        Some(packet) => Some(packet.destination()),
        None => Some(Packet::plain_ipv6(frame)?.destination()),
    }
}

/// The fast path, for an ordinary packet to a known gateway. It leaves any other as it is.
#[inline(always)]
fn pass_on(frame: &mut FrameMut<'_>, intake: Intake, gateway: &Hop) -> Option<Verdict> {
    #[inline(always)]
    fn plain(
        mut packet: Packet<&mut [u8]>,
        checksum: Checksum,
        intake: Intake,
        gateway: &Hop,
    ) -> Option<Verdict> {
        let goes_on = intake.passes(&packet, checksum) && gateway.fits(&packet);
        (goes_on && packet.decrement_hop_limit()).then(|| gateway.carry(&mut packet))?
    }
    let checksum = frame.ip_checksum();
    match Packet::plain_ipv4(&mut frame[..]) {
        Some(packet) => plain(packet, checksum, intake, gateway),
        None => plain(Packet::plain_ipv6(&mut frame[..])?, checksum, intake, gateway),
    }
}

/// The whole of routing. `gateway` is where the fast path has looked for this frame.
#[inline(never)]
fn route(
    frame: &mut FrameMut<'_>,
    network: &Network,
    host: &mut Host,
    gateway: Option<&mut Hop>,
    cx: &mut Context,
) -> Verdict {
    let mut packet = match host.admit(frame, cx) {
        Ok(packet) => packet,
        Err(verdict) => return verdict,
    };
    let next_hop = match network.routes.get(packet.destination()) {
        Some(&Target::Link(port)) => Station { port: port.into(), address: packet.destination() },
        Some(&Target::Gateway(port, address)) => {
            let station = Station { port: port.into(), address };
            // Only a plain packet's destination has been looked up.
            if let Some(gateway) = gateway.filter(|_| plain_destination(packet.frame()).is_some()) {
                *gateway = host.hop(station, cx).unwrap_or_default();
            }
            station
        }
        Some(Target::Local) => return host.receive(&packet, cx),
        Some(Target::Blackhole) => return Verdict::Drop("blackhole"),
        Some(Target::Prohibit) => return host.refuse(Problem::Prohibited, &packet, cx),
        Some(Target::Unreachable) | None => return host.refuse(Problem::NoRoute, &packet, cx),
    };
    if !packet.decrement_hop_limit() {
        return host.refuse(Problem::TimeExceeded, &packet, cx);
    }
    host.send(frame, next_hop, cx)
}
