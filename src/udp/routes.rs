//! Where a datagram goes next.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use super::netlink::Netlink;
use crate::{Error, ErrorKind, MacAddress, Result};

/// A table that reaches this size is started afresh.
pub(super) const MAX_PEERS: usize = 65_536;
/// How long a change in the kernel may go unseen.
const NOTICE_INTERVAL: Duration = Duration::from_millis(10);
/// The kernel gives no notice of a path's MTU.
const LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub(super) struct Hop {
    pub source: MacAddress,
    pub destination: MacAddress,
    pub mtu: usize,
}

/// The kernel's routes and neighbours on one interface.
pub(super) struct KernelRoutes {
    /// Holds our address, so that the kernel neither lends it out nor answers "port unreachable".
    /// It also sends what we have no hop for, which makes the kernel look for the neighbour.
    pub socket: UdpSocket,
    netlink: Netlink,
    interface: u32,
    source: IpAddr,
    hops: HashMap<IpAddr, Hop>,
    checked: Instant,
    emptied: Instant,
}

impl KernelRoutes {
    pub fn open(interface: &str, address: SocketAddr) -> Result<Self> {
        let socket = UdpSocket::bind(address).map_err(|error| match error.kind() {
            io::ErrorKind::AddrNotAvailable => {
                let remedy =
                    format!("run `ip address add {}/PREFIX dev {interface}`", address.ip());
                Error::new(ErrorKind::NotFound, address, "no interface has this address")
                    .with_remedy(remedy)
            }
            io::ErrorKind::AddrInUse => {
                Error::new(ErrorKind::InUse, address, "a socket is bound to it")
                    .with_remedy("`ss -uap` shows whose")
            }
            _ => Error::os(address, "reserve the address", error),
        })?;
        let failed = |errno| Error::os(interface, "read the kernel's routes", errno);
        socket
            .set_nonblocking(true)
            .map_err(|error| Error::os(address, "set up a socket", error))?;
        Ok(Self {
            socket,
            netlink: Netlink::open().map_err(failed)?,
            interface: nix::net::if_::if_nametoindex(interface).map_err(failed)?,
            source: address.ip(),
            hops: HashMap::new(),
            checked: Instant::now(),
            emptied: Instant::now(),
        })
    }

    /// `None` if this datagram must go through the kernel.
    pub fn hop(&mut self, destination: IpAddr) -> Option<Hop> {
        let now = Instant::now();
        if now - self.checked >= NOTICE_INTERVAL {
            self.checked = now;
            let expired = now - self.emptied >= LIFETIME || self.hops.len() >= MAX_PEERS;
            if self.netlink.has_changed() || expired {
                self.hops.clear();
                self.emptied = now;
            }
        }
        self.hops.get(&destination).copied().or_else(|| {
            let hop = self.look_up(destination)?;
            self.hops.insert(destination, hop);
            Some(hop)
        })
    }

    fn look_up(&self, destination: IpAddr) -> Option<Hop> {
        let route = self.netlink.route(self.source, destination);
        let route = route.filter(|route| route.interface == self.interface)?;
        let (destination, is_stale) = self.netlink.neighbour(self.interface, route.next_hop)?;
        let (source, mtu) = self.netlink.link(self.interface)?;
        (!is_stale).then_some(Hop { source, destination, mtu: mtu.min(route.mtu.unwrap_or(mtu)) })
    }
}
