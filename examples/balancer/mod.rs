//! The balancer's handler, and what its workers share with the control thread.

mod backends;
mod connections;
mod request;

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use backends::Backend;
pub use backends::Backends;
pub use connections::Connections;
use ixy_nf::net::{FragmentFlows, Setting};
use ixy_nf::packet::{Error, Ethernet, Packet};
use ixy_nf::scr::packet::Address;
use ixy_nf::{Batch, Context, Handler, HandlerResult, MacAddress, Verdict};
use request::{Request, flow_in_error, ip_packet};

const CLIENT_PORT: usize = 0;
const TICK: Duration = Duration::from_millis(250);

/// The back ends between two changes.
struct Edition {
    number: u64,
    backends: Backends,
}

pub struct Cluster {
    services: Vec<Address>,
    connections: Connections,
    fragments: FragmentFlows<Way>,
    /// Workers have clones, so the lock only puts changes in order.
    edition: Mutex<Setting<Edition>>,
}

impl Cluster {
    /// Without `services`, every destination is one.
    pub fn new(services: &[IpAddr], backends: Backends, connections: Connections) -> Self {
        Self {
            services: services.iter().map(|&address| address.into()).collect(),
            connections,
            fragments: FragmentFlows::default(),
            edition: Mutex::new(Setting::new(Edition { number: 0, backends })),
        }
    }

    /// Takes effect with each worker's next batch.
    pub fn set_backends(&self, backends: Backends) {
        let mut edition = self.edition();
        edition.replace(Edition { number: edition.number + 1, backends });
        edition.refresh();
    }

    fn edition(&self) -> MutexGuard<'_, Setting<Edition>> {
        self.edition.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    fn serves(&self, destination: Address) -> bool {
        self.services.is_empty() || self.services.contains(&destination)
    }
}

/// Where a client's frame goes.
#[derive(Clone, Copy)]
enum Way {
    To(Backend),
    NoBackend,
    /// It is no packet of a service's connection.
    Bridged,
}

impl From<Option<Backend>> for Way {
    #[inline(always)]
    fn from(backend: Option<Backend>) -> Self {
        backend.map_or(Self::NoBackend, Self::To)
    }
}

pub struct Balancer {
    cluster: Arc<Cluster>,
    edition: Setting<Edition>,
    /// For each shard of the table, the batch's requests with the rows of their frames.
    requests: Vec<Vec<(Request, usize)>>,
    /// For each frame of the batch that has an ordinary request.
    ways: Vec<Option<Way>>,
    ticks: usize,
}

impl Balancer {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let edition = cluster.edition().clone();
        let requests = vec![Vec::new(); cluster.connections.shards()];
        Self { cluster, edition, requests, ways: Vec::new(), ticks: 0 }
    }

    /// The fast path: finds the ways of a batch's ordinary packets, all at once.
    #[inline(never)]
    fn look_up(&mut self, batch: &Batch, now: Duration, cx: &mut Context) {
        let (cluster, edition) = (&*self.cluster, &*self.edition);
        for (row, frame) in batch.iter().enumerate() {
            if let Some(request) = Request::of_frame(&frame)
                && cluster.serves(request.flow.destination)
            {
                self.requests[cluster.connections.shard_of(&request.flow)].push((request, row));
            }
        }
        self.ways.clear();
        self.ways.resize(batch.len(), None);
        // Each worker begins with another shard, so that they seldom meet.
        let shards = self.requests.len();
        let first = 2 * cx.worker() % shards;
        for shard in (first..shards).chain(0..first) {
            let requests = &mut self.requests[shard];
            if requests.is_empty() {
                continue;
            }
            let mut table = cluster.connections.lock(shard, now);
            table.prefetch(requests.iter().map(|(request, _)| request));
            for (request, row) in &*requests {
                let backend = table.assign(request, edition, |name| cx.count(name, 1));
                self.ways[*row] = Some(backend.into());
            }
            requests.clear();
        }
    }

    /// Decides on any frame from the clients' side, by the back ends as this worker last saw them.
    #[inline(never)]
    pub fn judge(&self, frame: &mut [u8], now: Duration, cx: &mut Context) -> Verdict {
        let fragments = &self.cluster.fragments;
        let way = match ip_packet(frame) {
            Ok(None) => Ok(Way::Bridged),
            Ok(Some(packet)) if !self.cluster.serves(packet.destination().into()) => {
                Ok(Way::Bridged)
            }
            Ok(Some(packet)) if packet.transport_offset().is_none() => {
                fragments.follow(&packet, cx)
            }
            Ok(Some(packet)) => self.way_of(&packet, now, cx).map_err(dropped).inspect(|&way| {
                fragments.lead(&packet, way, cx, |early, cx| self.go(way, early, cx));
            }),
            Err(error) => Err(dropped(error)),
        };
        way.map_or_else(|verdict| verdict, |way| self.go(way, frame, cx))
    }

    /// The way of a packet for a service, or of its first fragment.
    fn way_of(
        &self,
        packet: &Packet<&[u8]>,
        now: Duration,
        cx: &mut Context,
    ) -> Result<Way, Error> {
        let connections = &self.cluster.connections;
        let shard = |flow| connections.lock(connections.shard_of(flow), now);
        if let Some(request) = Request::of(packet)? {
            let count = |name| cx.count(name, 1);
            return Ok(shard(&request.flow).assign(&request, &self.edition, count).into());
        }
        let Some(flow) = flow_in_error(packet)? else { return Ok(Way::Bridged) };
        let known = shard(&flow).peek(&flow);
        Ok(known.or_else(|| self.edition.backends.choose(&flow)).into())
    }

    #[inline(always)]
    fn go(&self, way: Way, frame: &mut [u8], cx: &mut Context) -> Verdict {
        match (way, Ethernet::parse(&mut *frame)) {
            (Way::To(backend), Ok(mut link)) => {
                link.set_destination(backend.mac.0);
                Verdict::Send(backend.port.into())
            }
            (Way::Bridged, Ok(link)) => self.bridge(MacAddress(link.destination()), frame, cx),
            (Way::NoBackend, _) => Verdict::Drop("no_backend"),
            (_, Err(error)) => dropped(error),
        }
    }

    /// Passes on what is not for a service, such as ARP, to its back end or else to every port.
    #[inline(never)]
    fn bridge(&self, addressee: MacAddress, frame: &[u8], cx: &mut Context) -> Verdict {
        if let Some(backend) = self.edition.backends.find(addressee) {
            return Verdict::Send(backend.port.into());
        }
        let last = cx.ports().len() - 1;
        (CLIENT_PORT + 1..last).for_each(|port| cx.create(port, frame));
        Verdict::Send(last)
    }
}

fn dropped(error: Error) -> Verdict {
    Verdict::Drop(error.cause())
}

impl Handler for Balancer {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        if cx.port() != CLIENT_PORT {
            cx.send(CLIENT_PORT, batch);
            return Ok(());
        }
        let now = cx.now();
        self.edition.refresh();
        self.look_up(batch, now, cx);
        let mut ways = self.ways.iter();
        cx.dispatch(batch, |frame, cx| match ways.next() {
            Some(&Some(way)) => self.go(way, frame, cx),
            _ => self.judge(frame, now, cx),
        });
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(TICK)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        let Cluster { connections, fragments, .. } = &*self.cluster;
        self.ticks += 1;
        connections.lock((self.ticks + cx.worker()) % connections.shards(), cx.now()).expire();
        fragments.tick(cx);
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.cluster.fragments.finish(cx);
        Ok(())
    }
}
