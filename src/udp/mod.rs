//! UDP requests and responses on any port, with calls shaped like those of a socket.
//!
//! ```no_run
//! use ixy_nf::{Pool, udp::UdpEndpoint};
//!
//! let pool = Pool::builder().build()?;
//! let mut server = UdpEndpoint::bind("af_packet:eth0", "192.0.2.1:7".parse()?, &pool)?;
//! let mut buffer = [0; 1500];
//! let (len, client) = server.recv_from(&mut buffer)?;
//! server.send_to(&buffer[..len], client)?;
//!
//! // The same without copies.
//! let mut request = server.recv()?;
//! let question = request.payload();
//! request.reply_with(1, |answer| answer[0] = u8::from(question.is_ascii()))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod leftovers;
mod netlink;
mod parse;
mod routes;
mod sender;

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{fmt, io};

use nix::sys::socket::{setsockopt, sockopt};

use self::leftovers::Leftovers;
use self::parse::{FRAGMENT, Incoming, NOT_FOR_US, Request};
use self::sender::Sender;
use crate::net::Reassembly;
use crate::{
    Batch, Checksum, Error, ErrorKind, Pool, Port, PortConfig, PortControl, Result, RxQueue,
};

const BURST: usize = 32;

/// A UDP address that is served through a port instead of a socket.
///
/// On a Linux interface the address must be one of the interface's own. Next hops then come from
/// the kernel's routes and neighbours, and follow their changes. On a NIC the endpoint answers ARP
/// and neighbour solicitations itself, and can send to the peers that it has heard from.
///
/// Datagrams over the MTU are sent in fragments. Those that arrive in fragments are put together, within
/// the limits of [`Reassembly`].
pub struct UdpEndpoint {
    rx: RxQueue,
    control: PortControl,
    received: Batch,
    /// The first frame of `received` that has not been looked at.
    next: usize,
    read_timeout: Option<Duration>,
    sender: Sender,
    ignored: BTreeMap<&'static str, u64>,
    fragments: Reassembly,
    opened: Instant,
    leftovers: Option<Leftovers>,
    /// The last datagram that was in no frame of `received`.
    joined: Vec<u8>,
}

/// Where a datagram lies: in this row of `received`, or else in `joined`.
struct Found {
    source: SocketAddr,
    payload: Range<usize>,
    row: Option<usize>,
}

impl UdpEndpoint {
    /// Opens the port with this [name](crate::open) for `address`. A Linux interface leaves all
    /// other traffic to the kernel.
    ///
    /// # Errors
    ///
    /// As for [`open`](crate::open) and [`on_port`](Self::on_port).
    pub fn bind(port: &str, address: SocketAddr, pool: &Pool) -> Result<Self> {
        let name = match linux_interface(port) {
            Some(_) if port.starts_with("af_xdp:") => format!("{port},udp={}", address.port()),
            Some(_) => format!("{port},udp={},fragments=all", address.port()),
            None => port.to_owned(),
        };
        let mut config = PortConfig::default();
        config.promiscuous = false;
        Self::on_port(crate::open(&name, pool, &config)?, address, pool)
    }

    /// Serves `address` on the first receive and transmit queue of a port of `pool`.
    ///
    /// # Errors
    ///
    /// If the address is a wildcard or has port 0, or on Linux is foreign or in use.
    pub fn on_port(mut port: Port, address: SocketAddr, pool: &Pool) -> Result<Self> {
        if address.ip().is_unspecified() || address.ip().is_multicast() || address.port() == 0 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                address,
                "it is not one host and port",
            )
            .with_remedy("name both, as in 192.0.2.1:7"));
        }
        let (control, rx) = (port.control(), port.rx_queue(0)?);
        let sender = Sender::new(port.tx_queue(0)?, &control, address, pool)?;
        let watch = |socket: &UdpSocket| match control.name().starts_with("af_xdp:") {
            true => Leftovers::new(socket, &rx).map(Some),
            // A packet socket gets copies. Nobody reads the originals, so they need no room.
            false => Ok(setsockopt(socket, sockopt::RcvBuf, &0).map(|()| None)?),
        };
        let leftovers = sender.socket().map_or(Ok(None), watch);
        Ok(Self {
            leftovers: leftovers.map_err(|error| Error::os(address, "set up a socket", error))?,
            rx,
            sender,
            control,
            received: pool.batch(BURST),
            next: 0,
            read_timeout: None,
            ignored: BTreeMap::new(),
            fragments: Reassembly::default(),
            opened: Instant::now(),
            joined: Vec::new(),
        })
    }

    /// Waits for a datagram, and copies as much of it as fits. Returns that length and the source.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_from(&mut self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let datagram = self.recv()?;
        let len = datagram.payload.len().min(buffer.len());
        buffer[..len].copy_from_slice(&datagram.payload[..len]);
        Ok((len, datagram.source))
    }

    /// Waits for a datagram, and lends it where it lies.
    ///
    /// # Errors
    ///
    /// [`WouldBlock`](io::ErrorKind::WouldBlock) at the read timeout, after which the endpoint's
    /// descriptor turns readable with the next frame. Otherwise the port's [`Error`].
    pub fn recv(&mut self) -> io::Result<Datagram<'_>> {
        let mut waiting_since = None;
        let Found { source, payload, row } = loop {
            if let Some(found) = self.next_request()? {
                break found;
            }
            self.received.clear();
            self.next = 0;
            let fresh = waiting_since.is_none();
            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            let left = self.read_timeout.unwrap_or(Duration::MAX).saturating_sub(waited);
            if left.is_zero() && !fresh {
                self.rx.arm().map_err(io::Error::other)?;
                return Err(io::ErrorKind::WouldBlock.into());
            }
            let is_idle = self.rx.recv(&mut self.received).map_err(io::Error::other)? == 0;
            if let Some(leftovers) = &mut self.leftovers
                && let Some((len, source)) = leftovers.recv(is_idle, &mut self.joined)
            {
                break Found { source, payload: 0..len, row: None };
            }
            if is_idle && !left.is_zero() {
                self.sender.reclaim()?;
                match &self.leftovers {
                    Some(leftovers) => leftovers.wait(&self.rx, left)?,
                    None => _ = self.rx.wait(left).map_err(io::Error::other)?,
                }
                // What woke us deserves a look, even if the time is up.
                self.rx.recv(&mut self.received).map_err(io::Error::other)?;
            }
        };
        let frame = row.and_then(|row| self.received.get(row));
        let bytes = frame.map_or(&self.joined[..], |frame| frame.bytes());
        Ok(Datagram { payload: &bytes[payload], source, sender: &mut self.sender })
    }

    fn next_request(&mut self) -> io::Result<Option<Found>> {
        let (address, ignored) = (self.sender.address(), &mut self.ignored);
        let mut ignore = |cause, count: usize| {
            if count > 0 {
                *ignored.entry(cause).or_default() += count as u64;
            }
        };
        while let Some(frame) = self.received.get(self.next) {
            let mut row = Some(self.next);
            self.next += 1;
            let checked = frame.transport_checksum() == Checksum::Good;
            let mut incoming = parse::classify(&frame, address, checked);
            if let Incoming::Fragment(packet) = &incoming {
                let progress = self.fragments.insert(packet, 0, self.opened.elapsed());
                ignore(FRAGMENT, progress.lost + usize::from(progress.outcome.is_err()));
                let Ok(Some(whole)) = progress.outcome else { continue };
                (self.joined, row) = (whole, None);
                incoming = parse::classify(&self.joined, address, false);
            }
            match incoming {
                Incoming::Request(Request { source, mac, payload }) => {
                    self.sender.heard_from(source.ip(), mac);
                    return Ok(Some(Found { source, payload, row }));
                }
                Incoming::Question(question) if self.sender.answer(&question)? => {}
                Incoming::Question(_) => ignore(NOT_FOR_US, 1),
                Incoming::Fragment(_) => ignore(FRAGMENT, 1),
                Incoming::Ignored(cause) => ignore(cause, 1),
            }
        }
        Ok(None)
    }

    /// Sends a datagram at once, and returns its length.
    ///
    /// # Errors
    ///
    /// If it is too long for UDP, the destination is unreachable, or the port fails or stays full.
    pub fn send_to(&mut self, payload: &[u8], destination: SocketAddr) -> io::Result<usize> {
        self.sender.send(payload, destination).map(|()| payload.len())
    }

    /// Sends a datagram of `len` zeros, which `fill` changes in the frame that goes out.
    ///
    /// # Errors
    ///
    /// As for [`send_to`](Self::send_to).
    pub fn send_with(
        &mut self,
        len: usize,
        destination: SocketAddr,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<()> {
        self.sender.send_with(len, destination, fill)
    }

    /// Limits how long a receive waits. Default `None`, for no limit; with zero it never waits.
    pub fn set_read_timeout(&mut self, timeout: Option<Duration>) {
        self.read_timeout = timeout;
    }

    /// The address that it serves.
    pub fn local_addr(&self) -> SocketAddr {
        self.sender.address()
    }

    /// The port's link and counters.
    pub fn control(&self) -> &PortControl {
        &self.control
    }

    /// The frames that the port delivered and that were no datagram for us, by cause: `not_for_us`,
    /// `bad_checksum`, `malformed`, or `fragment` for one that became part of no whole datagram.
    pub fn ignored(&self) -> &BTreeMap<&'static str, u64> {
        &self.ignored
    }
}

impl AsFd for UdpEndpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.leftovers.as_ref().map_or(self.rx.as_fd(), Leftovers::as_fd)
    }
}

impl fmt::Debug for UdpEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UdpEndpoint").field(&self.control.name()).field(&self.local_addr()).finish()
    }
}

/// A received datagram, which borrows its endpoint and can be answered through it.
pub struct Datagram<'a> {
    payload: &'a [u8],
    source: SocketAddr,
    sender: &'a mut Sender,
}

impl<'a> Datagram<'a> {
    /// Its bytes, which stay readable while a reply is made.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Where it came from.
    pub fn source(&self) -> SocketAddr {
        self.source
    }

    /// [`UdpEndpoint::send_to`] its source.
    ///
    /// # Errors
    ///
    /// As there.
    pub fn reply(&mut self, payload: &[u8]) -> io::Result<()> {
        self.sender.send(payload, self.source)
    }

    /// [`UdpEndpoint::send_with`] its source.
    ///
    /// # Errors
    ///
    /// As there.
    pub fn reply_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        self.sender.send_with(len, self.source, fill)
    }
}

impl fmt::Debug for Datagram<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Datagram")
            .field("source", &self.source)
            .field("len", &self.payload.len())
            .finish()
    }
}

/// What follows the kind in the name of a Linux port.
fn linux_interface(port: &str) -> Option<&str> {
    port.strip_prefix("af_packet:").or_else(|| port.strip_prefix("af_xdp:"))
}
