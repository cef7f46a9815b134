//! Serving the clients of a listening socket so that none of them can hold up another.
//!
//! Each client has a thread and a deadline. When there are too many, the one that has waited longest
//! without making its request gives way.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use socket2::Socket;

const MOST_CLIENTS: usize = 64;
/// The time that a client has for its whole request, and again for taking the answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long answers that are under way may delay the server's end.
const FAREWELL: Duration = Duration::from_secs(1);

/// Dropping it closes the socket and ends the connections.
#[derive(Debug)]
pub(crate) struct Server {
    listener: Arc<Socket>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// `name` is that of its threads, and stands in the logs.
    pub fn start(
        name: &'static str,
        listener: Socket,
        answer: impl Fn(&mut Client) -> io::Result<()> + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener);
        let accepting = listener.clone();
        let thread = thread::Builder::new().name(name.into());
        let thread = thread.spawn(move || part_with(&accept(name, &accepting, &answer)))?;
        Ok(Self { listener, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This makes `accept` fail with EINVAL.
        if self.listener.shutdown(Shutdown::Both).is_ok() {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}

struct Connection {
    socket: Socket,
    has_asked: AtomicBool,
}

/// Returns when the listener is shut down, with the connections that may still be open.
fn accept(
    name: &'static str,
    listener: &Socket,
    answer: &(impl Fn(&mut Client) -> io::Result<()> + Clone + Send + 'static),
) -> Vec<Weak<Connection>> {
    let mut connections = Vec::new();
    loop {
        let socket = match listener.accept() {
            Ok((socket, _)) => socket,
            Err(error) if error.raw_os_error() == Some(Errno::EINVAL as i32) => return connections,
            // Out of descriptors, most likely.
            Err(_) => {
                thread::sleep(Duration::from_millis(100));
                continue;
            }
        };
        if !make_room(&mut connections) {
            tracing::debug!("{name}: turned a client away, as {MOST_CLIENTS} are being answered");
            continue;
        }
        let connection = Arc::new(Connection { socket, has_asked: AtomicBool::new(false) });
        connections.push(Arc::downgrade(&connection));
        let mut client = Client { connection, deadline: Some(Instant::now() + CLIENT_TIMEOUT) };
        let answer = answer.clone();
        let log = move |error: io::Error| tracing::debug!("{name}: {error}");
        let serve = move || answer(&mut client).unwrap_or_else(log);
        thread::Builder::new().name(name.into()).spawn(serve).map_or_else(log, drop);
    }
}

fn make_room(connections: &mut Vec<Weak<Connection>>) -> bool {
    connections.retain(|connection| connection.strong_count() > 0);
    if connections.len() >= MOST_CLIENTS
        && let Some(index) = connections.iter().position(hang_up_if_silent)
    {
        connections.remove(index);
    }
    connections.len() < MOST_CLIENTS
}

fn hang_up_if_silent(connection: &Weak<Connection>) -> bool {
    let silent = connection.upgrade().filter(|connection| !connection.has_asked.load(Relaxed));
    silent.map(|connection| connection.socket.shutdown(Shutdown::Both)).is_some()
}

fn part_with(connections: &[Weak<Connection>]) {
    let deadline = Instant::now() + FAREWELL;
    for connection in connections.iter().filter(|connection| !hang_up_if_silent(connection)) {
        while connection.strong_count() > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        drop(connection.upgrade().map(|connection| connection.socket.shutdown(Shutdown::Both)));
    }
}

/// A connection whose reads and writes fail with `TimedOut` after its deadline.
pub(crate) struct Client {
    connection: Arc<Connection>,
    deadline: Option<Instant>,
}

impl Client {
    /// Says that the request is complete, so that the client no longer gives way to others.
    pub fn note_request(&self) {
        self.connection.has_asked.store(true, Relaxed);
    }

    /// Sends `bytes`, within a deadline of their own.
    pub fn answer(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.deadline = Some(Instant::now() + CLIENT_TIMEOUT);
        self.write_all(bytes)
    }

    /// Sends `bytes`, however long the client takes.
    #[cfg(feature = "cli")]
    pub fn stream(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.deadline = None;
        self.write_all(bytes)
    }

    /// Whether the client has closed its side of the connection, or sent more. Does not wait.
    #[cfg(feature = "cli")]
    pub fn has_finished(&self) -> bool {
        let mut byte = [std::mem::MaybeUninit::uninit()];
        let read = self.connection.socket.recv_with_flags(&mut byte, nix::libc::MSG_DONTWAIT);
        !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            // A socket takes less than a microsecond for no timeout at all.
            Some(left) if left < Duration::from_millis(1) => Err(io::ErrorKind::TimedOut.into()),
            left => Ok(left),
        }
    }
}

fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::TimedOut.into() } else { error }
}

impl Read for Client {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut socket = &self.connection.socket;
        socket.set_read_timeout(self.time_left()?)?;
        socket.read(bytes).map_err(name_timeout)
    }
}

impl Write for Client {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let socket = &self.connection.socket;
        socket.set_write_timeout(self.time_left()?)?;
        socket.send_with_flags(bytes, nix::libc::MSG_NOSIGNAL).map_err(name_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
