//! A network function's presence on its links.

mod receiving;
mod sending;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ixy_packet::Packet;

use super::addresses::HostConfig;
use super::hop::HopCache;
use super::icmp::{IcmpErrors, Problem};
use super::neighbours::Neighbours;
use super::reassembly::Reassembly;
use super::station::is_link_local;
use crate::{Context, MacAddress, lock};

/// What Linux does below a router, a NAT or a tunnel: it has addresses, answers ARP, neighbour
/// solicitations and pings, finds its neighbours, keeps to each port's MTU, and sends ICMP errors.
///
/// Give each worker a clone, and call [`tick`](Self::tick) and [`finish`](Self::finish) from the
/// handler's. This forwards everything to one gateway:
///
/// ```
/// use std::time::Duration;
///
/// use ixy_nf::net::{Host, Problem, Station};
/// use ixy_nf::{Batch, Context, Handler, HandlerResult};
///
/// struct Uplink(Host, Station);
///
/// impl Handler for Uplink {
///     fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
///         let Self(host, gateway) = self;
///         cx.dispatch(batch, |frame, cx| match host.admit(frame, cx) {
///             Err(verdict) => verdict,
///             Ok(packet) if host.owns(packet.destination()) => host.receive(&packet, cx),
///             Ok(mut packet) => match packet.decrement_hop_limit() {
///                 true => host.send(frame, *gateway, cx),
///                 false => host.refuse(Problem::TimeExceeded, &packet, cx),
///             },
///         });
///         Ok(())
///     }
///
///     fn tick_interval(&self) -> Option<Duration> {
///         Some(Host::TICK)
///     }
///
///     fn tick(&mut self, cx: &mut Context) -> HandlerResult {
///         Ok(self.0.tick(cx))
///     }
///
///     fn finish(&mut self, cx: &mut Context) -> HandlerResult {
///         Ok(self.0.finish(cx))
///     }
/// }
/// ```
#[derive(Debug, Clone)]
pub struct Host {
    config: Arc<HostConfig>,
    shared: Arc<Mutex<Shared>>,
    fragments: Reassembly,
    hops: HopCache,
    errors: IcmpErrors,
}

#[derive(Debug, Default)]
struct Shared {
    neighbours: Neighbours,
    next_ageing: Duration,
}

impl Host {
    /// How often [`tick`](Self::tick) must be called.
    pub const TICK: Duration = Duration::from_millis(250);

    /// A host that knows no neighbours but the fixed ones.
    pub fn new(config: impl Into<Arc<HostConfig>>) -> Self {
        Self {
            config: config.into(),
            shared: Arc::default(),
            fragments: Reassembly::default(),
            hops: HopCache::new(),
            errors: IcmpErrors::default(),
        }
    }

    /// Changes the settings of this worker's clone. What it has learnt stays.
    pub fn reconfigure(&mut self, config: impl Into<Arc<HostConfig>>) {
        self.config = config.into();
        self.hops.clear();
    }

    /// Whether `address` is one of its own, on whichever port. Link-local addresses do not count.
    #[inline]
    pub fn owns(&self, address: IpAddr) -> bool {
        self.config.addresses.iter().any(|own| own.address == address) && !is_link_local(address)
    }

    /// Asks silent neighbours again, and gives up on those that stay silent.
    pub fn tick(&mut self, cx: &mut Context) {
        let now = cx.now();
        self.hops.clear();
        self.fragments.tick(cx);
        let (silent, failed) = {
            let shared = &mut *lock(&self.shared);
            // One worker in each round is enough.
            if now < shared.next_ageing {
                return;
            }
            shared.next_ageing = now + Self::TICK / 2;
            shared.neighbours.age(now)
        };
        silent.into_iter().for_each(|station| self.ask(station, cx));
        cx.lose(Problem::NoNeighbour.cause(), failed.len());
        for (port, start) in failed.into_iter().filter_map(|held| held.origin) {
            if let Ok(packet) = Packet::parse_lax(&start[..]) {
                self.report(Problem::NoNeighbour, &packet, port, cx);
            }
        }
    }

    /// Counts the packets that still wait as dropped.
    pub fn finish(&mut self, cx: &mut Context) {
        let abandoned = lock(&self.shared).neighbours.abandon();
        cx.lose(Problem::NoNeighbour.cause(), abandoned.len());
        self.fragments.finish(cx);
    }
}

fn own_mac(port: usize, cx: &Context) -> MacAddress {
    cx.ports()[port].mac_address()
}
