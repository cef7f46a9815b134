//! A run's report as Prometheus metrics, and its health, over HTTP.

mod text;

use std::io::{self, BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};

use crate::server::{Client, Server};
use crate::{Error, Result, RunHandle};

const LONGEST_REQUEST: u64 = 16 << 10;

/// Serves a run's [`Report`](crate::Report) at `/metrics` in Prometheus's text format, until it is dropped.
/// `/healthz` answers 200, or 503 while a worker hangs and after the run.
///
/// It has no authentication, so give it an address that only the collector reaches.
#[derive(Debug)]
#[must_use = "dropping this stops the server"]
pub struct MetricsServer {
    server: Option<Server>,
    address: SocketAddr,
}

impl MetricsServer {
    /// Listens on `address`, such as `127.0.0.1:9100`. Port 0 takes any free port.
    ///
    /// # Errors
    ///
    /// The address is malformed, in use, or not one of this machine's.
    pub fn start(address: &str, run: RunHandle) -> Result<Self> {
        let failed = |error| Error::os(address, "serve metrics", error);
        let listener = TcpListener::bind(address).map_err(|error| {
            failed(error).with_remedy("name a free address and port, such as 127.0.0.1:9100")
        })?;
        let address = listener.local_addr().map_err(failed)?;
        let server =
            Server::start("ixy-metrics", listener.into(), move |client| answer(client, &run));
        Ok(Self { server: Some(server.map_err(failed)?), address })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        drop(self.server.take());
    }
}

fn answer(client: &mut Client, run: &RunHandle) -> io::Result<()> {
    let mut lines = BufReader::new(Read::by_ref(client).take(LONGEST_REQUEST)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
    client.note_request();

    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics" | "/")) => ("200 OK", text::render(&run.report())),
        (Some("GET"), Some("/healthz")) => health(run),
        (Some("GET"), _) => ("404 Not Found", "there are /metrics and /healthz\n".to_owned()),
        _ => ("405 Method Not Allowed", "only GET is served\n".to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    client.answer(response.as_bytes())
}

fn health(run: &RunHandle) -> (&'static str, String) {
    const UNAVAILABLE: &str = "503 Service Unavailable";
    match run.hung_workers().as_slice() {
        _ if run.wait_for_stop(std::time::Duration::ZERO) => {
            (UNAVAILABLE, "the run is over\n".to_owned())
        }
        [] => ("200 OK", "ok\n".to_owned()),
        hung => (UNAVAILABLE, hung.iter().map(|index| format!("worker {index} hangs\n")).collect()),
    }
}
