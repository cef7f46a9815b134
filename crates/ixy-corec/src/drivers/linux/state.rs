//! What the queues and the control handle of a Linux port share, and the thread that keeps it true.

use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};

use crossbeam_utils::CachePadded;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::SigSet;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

use super::interface::Interface;
use crate::port::Health;
use crate::{Counters, Drops, Error, ErrorKind, FlowDirector, Pool, PortConfig, Result};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The frames and bytes that have passed one queue.
#[derive(Default)]
pub(super) struct Traffic {
    packets: AtomicU64,
    bytes: AtomicU64,
}

impl Traffic {
    pub fn add(&self, packets: usize, bytes: usize) {
        self.packets.fetch_add(packets as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

pub(super) struct State {
    pub interface: Interface,
    pub pool: Pool,
    pub health: Health,
    /// Readable while the port has failed or stopped, which wakes those who sleep on its queues.
    pub failure: EventFd,
    pub rx: Box<[CachePadded<Traffic>]>,
    pub tx: Box<[CachePadded<Traffic>]>,
    pub pool_empty: AtomicU64,
    rx_dropped: Mutex<Drops>,
    tx_dropped: Mutex<Drops>,
    link_up: AtomicBool,
    /// Held over each refresh, so that an older answer never replaces a newer one.
    link_changes: Mutex<u64>,
    /// Counts the kernel's notices about any link. Each may have left an error on our sockets.
    pub notices: AtomicU64,
    /// A warning that is given once. It is noted during a claim, when no subscriber may run.
    pub advice: OnceLock<String>,
    advised: AtomicBool,
}

impl State {
    pub fn drop_rx(&self, cause: &'static str, frames: u64) {
        lock(&self.rx_dropped).add(cause, frames);
    }

    pub fn drop_tx(&self, cause: &'static str, frames: u64) {
        lock(&self.tx_dropped).add(cause, frames);
    }

    pub fn give_advice(&self) {
        if let Some(advice) = self.advice.get()
            && !self.advised.swap(true, Relaxed)
        {
            tracing::warn!("{}: {advice}", self.interface.label);
        }
    }

    pub fn is_link_up(&self) -> bool {
        self.link_up.load(Relaxed)
    }

    /// Whether frames can leave. The last notice may be on its way, so "down" is asked again.
    pub fn can_send(&self) -> Result<bool> {
        if !self.is_link_up() {
            self.refresh();
        }
        self.health.check().map(|()| self.is_link_up())
    }

    /// Asks the kernel about the link, and fails the port if the interface has vanished.
    pub fn refresh(&self) {
        let mut changes = lock(&self.link_changes);
        match self.interface.is_running() {
            Ok(up) => *changes += u64::from(self.link_up.swap(up, Relaxed) != up),
            Err(error) => self.fail(error),
        }
    }

    pub fn fail(&self, error: Error) {
        self.health.fail(error);
        let _ = self.failure.write(1);
    }

    pub fn counters(&self) -> Counters {
        let packets = |queues: &[CachePadded<Traffic>]| -> Vec<u64> {
            queues.iter().map(|queue| queue.packets.load(Relaxed)).collect()
        };
        let (rx_queue_packets, tx_queue_packets) = (packets(&self.rx), packets(&self.tx));
        let link_changes = *lock(&self.link_changes);
        Counters {
            rx_packets: rx_queue_packets.iter().sum(),
            rx_bytes: self.rx.iter().map(|queue| queue.bytes.load(Relaxed)).sum(),
            tx_packets: tx_queue_packets.iter().sum(),
            tx_bytes: self.tx.iter().map(|queue| queue.bytes.load(Relaxed)).sum(),
            rx_dropped: lock(&self.rx_dropped).clone(),
            tx_dropped: lock(&self.tx_dropped).clone(),
            rx_queue_packets,
            tx_queue_packets,
            pool_empty: self.pool_empty.load(Relaxed),
            link_changes,
        }
    }

    fn watch(&self, notices: &OwnedFd, quit: &EventFd) {
        // Signals are for the program's own threads.
        let _ = SigSet::all().thread_block();
        loop {
            let mut fds =
                [notices.as_fd(), quit.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut fds, PollTimeout::NONE).is_ok() && fds[1].any() == Some(true) {
                return;
            }
            // Asking afresh is simpler than reading the notices, and survives their loss.
            let discard = || socket::recv(notices.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
            while matches!(discard(), Ok(_) | Err(Errno::ENOBUFS)) {}
            self.notices.fetch_add(1, Relaxed);
            self.refresh();
        }
    }
}

/// A [`State`] with its thread, which sleeps until a link changes and ends with the port.
pub(super) struct Watched {
    state: Arc<State>,
    quit: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Watched {
    pub fn open(kind: &str, name: &str, pool: &Pool, config: &PortConfig) -> Result<Arc<Self>> {
        let port = format!("{kind}:{name}");
        config.validate(&port)?;
        let refuse = |cause, remedy| {
            Err(Error::new(ErrorKind::Unsupported, &port, cause).with_remedy(remedy))
        };
        if config.loopback {
            return refuse("only a NIC has a loopback mode", "open `lo` or a veth pair");
        }
        if config.flow_director != FlowDirector::Off {
            return refuse("its flow steering belongs to the kernel", "set it with `ethtool -N`");
        }
        let interface = Interface::open(port.clone(), name)?;
        let cannot_watch = |errno| Error::os(&port, "watch the link", errno);
        let notices = link_notices().map_err(cannot_watch)?;
        let event = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let quit = Arc::new(event().map_err(cannot_watch)?);
        let traffic = |queues| (0..queues).map(|_| CachePadded::default()).collect();
        let state = Arc::new(State {
            link_up: interface.is_running()?.into(),
            interface,
            pool: pool.clone(),
            health: Health::default(),
            failure: event().map_err(cannot_watch)?,
            rx: traffic(config.rx_queues),
            tx: traffic(config.tx_queues),
            pool_empty: AtomicU64::default(),
            rx_dropped: Mutex::default(),
            tx_dropped: Mutex::default(),
            link_changes: Mutex::default(),
            notices: AtomicU64::default(),
            advice: OnceLock::new(),
            advised: AtomicBool::default(),
        });
        let shared = (state.clone(), quit.clone());
        let thread = thread::Builder::new().name("ixy-link".into());
        let thread = thread.spawn(move || shared.0.watch(&notices, &shared.1));
        let thread = thread.map_err(|error| Error::os(&port, "start a thread", error))?;
        Ok(Arc::new(Self { state, quit, thread: Some(thread) }))
    }
}

fn link_notices() -> nix::Result<OwnedFd> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    let notices = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    socket::bind(notices.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
    Ok(notices)
}

impl Deref for Watched {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let (Ok(_), Some(thread)) = (self.quit.write(1), self.thread.take()) {
            let _ = thread.join();
        }
    }
}
