//! The servers. As in the study, each sleeps when it has no request, and sends responses singly.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use ixy_nf::Pool;
use ixy_nf::udp::UdpEndpoint;
use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, recvmmsg};

use crate::REQUEST;

/// How soon an idle server sees that it is to stop.
const TIMEOUT: Option<Duration> = Some(Duration::from_millis(20));
const MESSAGES: usize = 64;

#[derive(Clone, Copy)]
pub enum Kind {
    RecvFrom,
    RecvMmsg,
    /// A label, and the port's name.
    Port(&'static str, &'static str),
}

pub enum Server {
    RecvFrom(UdpSocket),
    RecvMmsg(UdpSocket),
    Port(Box<UdpEndpoint>),
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::RecvFrom => "recvfrom",
            Self::RecvMmsg => "recvmmsg",
            Self::Port(label, _) => label,
        }
    }

    pub fn open(self, address: SocketAddr, mtu: usize) -> Result<Server> {
        let socket = || {
            let socket = UdpSocket::bind(address)?;
            socket.set_read_timeout(TIMEOUT).map(|()| socket)
        };
        Ok(match self {
            Self::RecvFrom => Server::RecvFrom(socket()?),
            Self::RecvMmsg => Server::RecvMmsg(socket()?),
            Self::Port(_, name) => {
                let pool = Pool::builder().mtu(mtu).buffers(2048).build()?;
                let mut endpoint = UdpEndpoint::bind(name, address, &pool)?;
                endpoint.set_read_timeout(TIMEOUT);
                Server::Port(Box::new(endpoint))
            }
        })
    }
}

impl Server {
    /// Returns how many requests it has answered.
    pub fn run(&mut self, response: usize, stop: &AtomicBool) -> Result<usize> {
        let (response, mut buffers) = (vec![2; response], [[0; REQUEST]; MESSAGES]);
        let mut headers = MultiHeaders::<SockaddrIn>::preallocate(MESSAGES, None);
        let mut step = || -> io::Result<usize> {
            match self {
                Self::RecvFrom(socket) => {
                    let (_, client) = socket.recv_from(&mut buffers[0])?;
                    socket.send_to(&response, client).map(|_| 1)
                }
                Self::RecvMmsg(socket) => {
                    let mut slices = buffers.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
                    let flags = MsgFlags::MSG_WAITFORONE;
                    let requests =
                        recvmmsg(socket.as_raw_fd(), &mut headers, &mut slices, flags, None)?;
                    let answer =
                        |client| socket.send_to(&response, SocketAddr::from(client)).map(|_| 1);
                    requests.filter_map(|request| request.address).map(answer).sum()
                }
                Self::Port(endpoint) => endpoint.recv()?.reply(&response).map(|()| 1),
            }
        };
        let mut requests = 0;
        while !stop.load(Relaxed) {
            match step() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                answered => requests += answered?,
            }
        }
        Ok(requests)
    }
}
