//! The descriptor on which workers sleep until one of a queue's sockets has a frame.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::port::PortState;
use crate::{Error, Result};

pub(super) struct Waiter {
    epoll: Arc<Epoll>,
    /// How many sockets have joined `epoll`. They do so only when somebody wants to sleep, since it
    /// costs the kernel time on each frame.
    watched: AtomicUsize,
}

impl Waiter {
    pub fn new(port: &PortState, queue: usize) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .and_then(|epoll| epoll.add(&port.bells[queue], readable()).map(|()| epoll))
            .map_err(|errno| Error::os(&port.name, "make a descriptor to wait on", errno))?;
        Ok(Self { epoll: Arc::new(epoll), watched: AtomicUsize::new(0) })
    }

    /// The same descriptor. Earlier sockets leave it as they are closed.
    pub fn for_new_sockets(&self) -> Self {
        Self { epoll: self.epoll.clone(), watched: AtomicUsize::new(0) }
    }

    /// The sockets are readable while one of their frames has not been released. From one call to
    /// the next they may grow in number, but keep their order.
    pub fn arm(&self, port: &PortState, sockets: impl Iterator<Item = impl AsFd>) -> Result<()> {
        for (index, socket) in sockets.enumerate().skip(self.watched.load(Acquire)) {
            match self.epoll.add(socket, readable()) {
                Ok(()) | Err(Errno::EEXIST) => _ = self.watched.fetch_max(index + 1, AcqRel),
                Err(errno) => return Err(Error::os(&port.name, "watch a socket", errno)),
            }
        }
        Ok(())
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

fn readable() -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, 0)
}
