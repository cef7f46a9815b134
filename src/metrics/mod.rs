//! A run's report as Prometheus metrics, over HTTP.

mod text;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{Shutdown, shutdown};

use crate::{Error, Result, RunHandle};

/// How long reading a request, or writing an answer, may keep the next client waiting.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 16 << 10;

/// Serves a run's [`Report`](crate::Report) at `/metrics` in Prometheus's text format, until it is dropped.
///
/// It has one thread and no authentication, so give it an address that only the collector reaches.
#[derive(Debug)]
#[must_use = "dropping this stops the server"]
pub struct MetricsServer {
    listener: Arc<TcpListener>,
    address: SocketAddr,
    thread: Option<JoinHandle<()>>,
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
        let (address, listener) = (listener.local_addr().map_err(failed)?, Arc::new(listener));
        let accepting = listener.clone();
        let thread = thread::Builder::new().name("ixy-metrics".into());
        let thread = thread.spawn(move || serve(&accepting, &run)).map_err(failed)?;
        Ok(Self { listener, address, thread: Some(thread) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        // This makes `accept` fail with EINVAL.
        if shutdown(self.listener.as_raw_fd(), Shutdown::Both).is_ok() {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}

fn serve(listener: &TcpListener, run: &RunHandle) {
    for client in listener.incoming() {
        match client {
            Ok(client) => {
                answer(&client, run).unwrap_or_else(|error| tracing::debug!("metrics: {error}"));
            }
            Err(error) if error.raw_os_error() == Some(Errno::EINVAL as i32) => return,
            // Out of descriptors, most likely.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

fn answer(mut client: &TcpStream, run: &RunHandle) -> io::Result<()> {
    client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let request = Request { client, deadline: Instant::now() + CLIENT_TIMEOUT };
    let mut lines = BufReader::new(request.take(LONGEST_REQUEST)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}

    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics" | "/")) => ("200 OK", text::render(&run.report())),
        (Some("GET"), _) => ("404 Not Found", "the metrics are at /metrics\n".to_owned()),
        _ => ("405 Method Not Allowed", "only GET is served\n".to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(response.as_bytes())
}

/// A client's bytes, with one deadline for all of them.
struct Request<'a> {
    client: &'a TcpStream,
    deadline: Instant,
}

impl Read for Request<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // A timeout of zero is refused, which ends the request.
        let left = self.deadline.saturating_duration_since(Instant::now());
        self.client.set_read_timeout(Some(left))?;
        self.client.read(bytes)
    }
}
