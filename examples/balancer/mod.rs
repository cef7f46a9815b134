//! The balancer's handler, and what its workers share with the control thread.

mod backends;
mod connections;
mod packet;

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use backends::Backends;
use connections::Choice;
pub use connections::Connections;
use ixy_nf::scr::packet::{Address, Flow};
use ixy_nf::{Batch, Context, Handler, HandlerResult, MacAddress, Verdict};
use packet::Packet;

const CLIENT_PORT: usize = 0;

/// The back ends between two changes.
struct Edition {
    number: u64,
    backends: Backends,
}

pub struct Cluster {
    services: Vec<Address>,
    connections: Connections,
    edition: Mutex<Arc<Edition>>,
    /// Spares the workers the lock while nothing changes.
    edition_number: AtomicU64,
}

impl Cluster {
    /// Without `services`, every destination is one.
    pub fn new(services: &[IpAddr], backends: Backends, connections: Connections) -> Self {
        Self {
            services: services.iter().map(|&address| address.into()).collect(),
            connections,
            edition: Mutex::new(Arc::new(Edition { number: 0, backends })),
            edition_number: AtomicU64::new(0),
        }
    }

    /// Takes effect with each worker's next batch.
    pub fn set_backends(&self, backends: Backends) {
        let mut edition = self.edition();
        *edition = Arc::new(Edition { number: edition.number + 1, backends });
        self.edition_number.store(edition.number, Ordering::Release);
    }

    fn edition(&self) -> MutexGuard<'_, Arc<Edition>> {
        self.edition.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serves(&self, flow: &Flow) -> bool {
        self.services.is_empty() || self.services.contains(&flow.destination)
    }
}

pub struct Balancer {
    cluster: Arc<Cluster>,
    edition: Arc<Edition>,
}

impl Balancer {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let edition = cluster.edition().clone();
        Self { cluster, edition }
    }

    /// Decides on a frame from the clients' side, by the back ends as this worker last saw them.
    pub fn judge(&self, frame: &mut [u8], now: Duration, cx: &mut Context) -> Verdict {
        let (cluster, edition) = (&*self.cluster, &*self.edition);
        let backend = match Packet::parse(frame) {
            Err(cause) => return Verdict::Drop(cause),
            Ok(Packet::Of(flow, stage)) if cluster.serves(&flow) => {
                cluster.connections.assign((flow, stage), edition, now).map(|(backend, choice)| {
                    match choice {
                        Choice::Remembered => {}
                        Choice::New => cx.count("connections", 1),
                        Choice::Moved => cx.count("moved_connections", 1),
                        Choice::Untracked => cx.count("untracked_packets", 1),
                    }
                    backend
                })
            }
            Ok(Packet::About(flow)) if cluster.serves(&flow) => {
                cluster.connections.peek(&flow, now).or_else(|| edition.backends.choose(&flow))
            }
            Ok(_) => return self.bridge(frame, cx),
        };
        let Some(backend) = backend else { return Verdict::Drop("no_backend") };
        frame[..6].copy_from_slice(&backend.mac.0);
        Verdict::Send(backend.port)
    }

    /// Passes on what is not for a service, such as ARP, to its back end or else to every port.
    fn bridge(&self, frame: &[u8], cx: &mut Context) -> Verdict {
        let addressee = frame.first_chunk().map(|&mac| MacAddress(mac));
        if let Some(backend) = addressee.and_then(|mac| self.edition.backends.find(mac)) {
            return Verdict::Send(backend.port);
        }
        let last = cx.ports().len() - 1;
        (CLIENT_PORT + 1..last).for_each(|port| cx.create(port, frame));
        Verdict::Send(last)
    }
}

impl Handler for Balancer {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        if cx.port() != CLIENT_PORT {
            cx.send(CLIENT_PORT, batch);
            return Ok(());
        }
        if self.cluster.edition_number.load(Ordering::Acquire) != self.edition.number {
            self.edition = self.cluster.edition().clone();
        }
        let now = cx.now();
        cx.dispatch(batch, |frame, cx| self.judge(frame, now, cx));
        Ok(())
    }
}
