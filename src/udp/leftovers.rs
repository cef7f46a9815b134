//! The datagrams that an AF_XDP port leaves to the kernel, which are mostly those in fragments.
//!
//! XDP cannot tell whose a later fragment is, and to take them all would rob other sockets. So the
//! kernel puts them together, and they arrive on the socket that holds our address.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::RxQueue;

/// While the port is busy, the socket gets a look after this many batches.
const BATCHES_PER_LOOK: u32 = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(i32::MAX as u64);

pub(super) struct Leftovers {
    socket: UdpSocket,
    /// Readable when the socket or the port's queue is.
    either: Epoll,
    batches: u32,
}

impl Leftovers {
    pub fn new(socket: &UdpSocket, rx: &RxQueue) -> io::Result<Self> {
        let (socket, either) = (socket.try_clone()?, Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        for source in [socket.as_fd(), rx.as_fd()] {
            either.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        }
        Ok(Self { socket, either, batches: 0 })
    }

    /// Call it for each batch. If a datagram waits, it goes into `buffer`, and its length is returned.
    pub fn recv(&mut self, is_idle: bool, buffer: &mut Vec<u8>) -> Option<(usize, SocketAddr)> {
        self.batches += 1;
        if !is_idle && self.batches < BATCHES_PER_LOOK {
            return None;
        }
        buffer.resize(u16::MAX.into(), 0);
        // A socket that is not connected has no error to report but that it is empty.
        self.socket.recv_from(buffer).inspect_err(|_| self.batches = 0).ok()
    }

    /// As [`RxQueue::wait`], for the socket too.
    pub fn wait(&self, rx: &RxQueue, timeout: Duration) -> io::Result<()> {
        if !rx.arm().map_err(io::Error::other)? {
            return Ok(());
        }
        let either = PollFd::new(self.as_fd(), PollFlags::POLLIN);
        match ppoll(&mut [either], Some(timeout.min(LONGEST_WAIT).into()), None) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Leftovers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.either.0.as_fd()
    }
}
