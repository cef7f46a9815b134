//! The descriptor on which workers sleep until one of a queue's sockets has a frame.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::attachment::Attachment;
use super::sys::Socket;
use crate::Result;

pub(super) struct Waiter {
    epoll: Epoll,
    /// The sockets join `epoll` on the first `arm`, since that costs the kernel time on each frame.
    watching: AtomicBool,
    notices_seen: AtomicU64,
}

impl Waiter {
    pub fn new(state: &Attachment, queue: usize) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .and_then(|epoll| epoll.add(&state.bells[queue], readable()).map(|()| epoll))
            .map_err(|errno| state.interface.error("make a descriptor to wait on", errno))?;
        Ok(Self { epoll, watching: AtomicBool::new(false), notices_seen: AtomicU64::new(0) })
    }

    /// The sockets are readable while one of their frames has not been released.
    pub fn arm<'a>(
        &self,
        state: &Attachment,
        sockets: impl Iterator<Item = &'a Socket> + Clone,
    ) -> Result<()> {
        if !self.watching.load(Acquire) {
            for socket in sockets.clone() {
                match self.epoll.add(socket, readable()) {
                    Ok(()) | Err(Errno::EEXIST) => {}
                    Err(errno) => return Err(state.interface.error("watch a socket", errno)),
                }
            }
            self.watching.store(true, Release);
        }
        let notices = state.notices.load(Relaxed);
        if self.notices_seen.swap(notices, Relaxed) != notices || !state.link().up {
            sockets.for_each(Socket::clear_error);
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
