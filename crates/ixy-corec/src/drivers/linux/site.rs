//! What a Linux port keeps when its interface goes: its state, its settings and its place.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::thread;

use nix::sched::{CloneFlags, setns};

use super::interface::{missing_capability, vanished};
use super::request::{Command, Request};
use super::waiter::Waiter;
use crate::drivers::listed::{ListedQueue, Source};
use crate::port::{Filters, PortState};
use crate::ring::Ids;
use crate::{Error, Pool, PortConfig, Result};

pub(super) struct Site {
    pub port: Arc<PortState>,
    /// The interface's name when the port was opened.
    pub name: String,
    pub config: PortConfig,
    pub filters: Filters,
    /// For each receive queue, the ids that its next claim takes over from an earlier interface.
    pub untold: Vec<Ids>,
    waiters: Vec<Waiter>,
    /// The network namespace in which the name counts. `None` without `/proc`.
    home: Option<File>,
}

impl Site {
    pub fn new(kind: &str, name: &str, pool: &Pool, config: &PortConfig) -> Result<Self> {
        let label = format!("{kind}:{name}");
        config.validate(&label)?;
        config.refuse_card_features(&label)?;
        let port = Arc::new(PortState::new(&label, pool, config)?);
        let waiters = (0..config.rx_queues).map(|queue| Waiter::new(&port, queue));
        Ok(Self {
            waiters: waiters.collect::<Result<_>>()?,
            port,
            name: name.to_owned(),
            config: config.clone(),
            filters: Filters { promiscuous: config.promiscuous, addresses: Vec::new() },
            untold: vec![Ids::none_at(config.first_id); config.rx_queues],
            home: own_namespace(),
        })
    }

    /// The descriptor of a receive queue, for sockets that it does not watch yet.
    pub fn waiter(&self, queue: usize) -> Waiter {
        self.waiters[queue].for_new_sockets()
    }

    /// A receive queue for each source, whose ids go on where those of the last ones ended.
    pub fn queues<S: Source>(&self, sources: Vec<S>) -> Vec<Arc<ListedQueue<S>>> {
        let queue = |(number, source)| {
            ListedQueue::resume(&self.port, number, &self.config, source, self.untold[number])
        };
        sources.into_iter().enumerate().map(queue).collect()
    }

    /// Calls `open` in the port's own namespace, if an interface there has the name.
    pub fn if_present<T: Send>(&self, open: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let label = &self.port.name;
        let at_home = || {
            let socket = UnixDatagram::unbound()
                .map_err(|error| Error::os(label, "open a socket", error))?;
            let found =
                Request::named(&self.name).and_then(|it| it.submit(socket, Command::GetIndex).ok());
            found.ok_or_else(|| vanished(label)).and_then(|_| open())
        };
        let home = self.home.as_ref().ok_or_else(|| vanished(label))?;
        let inode = |namespace: &File| Some(namespace.metadata().ok()?.ino());
        if own_namespace().and_then(|own| inode(&own)).is_some_and(|own| Some(own) == inode(home)) {
            return at_home();
        }
        let enter = || match setns(home, CloneFlags::CLONE_NEWNET) {
            Ok(()) => at_home(),
            Err(_) => {
                Err(missing_capability(label, "a reset from another namespace needs CAP_SYS_ADMIN"))
            }
        };
        thread::scope(|scope| {
            let visitor = thread::Builder::new().spawn_scoped(scope, enter);
            let visitor = visitor.map_err(|error| Error::os(label, "start a thread", error))?;
            visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

fn own_namespace() -> Option<File> {
    File::open("/proc/thread-self/ns/net").ok()
}
