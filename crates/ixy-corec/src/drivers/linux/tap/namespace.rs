//! What only the network namespace of a TAP interface knows about it.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::thread;

use nix::sched::{CloneFlags, setns};

use crate::drivers::linux::request::{Command, Request};

/// The column of `/proc/net/dev` with the frames that were dropped on their way out.
const TX_DROPPED: usize = 11;

/// Descriptors into a namespace, which work from any thread and keep it alive.
pub(super) struct Namespace {
    inode: u64,
    socket: UnixDatagram,
    statistics: File,
}

impl Namespace {
    /// That of the calling thread.
    pub fn current() -> io::Result<Self> {
        Ok(Self {
            inode: fs::metadata("/proc/thread-self/ns/net")?.ino(),
            socket: UnixDatagram::unbound()?,
            statistics: File::open("/proc/thread-self/net/dev")?,
        })
    }

    /// Calls `ask` with `other`, or with this one if that is the same or unknown. `None` if it cannot
    /// be entered.
    pub fn or_other<T>(
        &self,
        other: Option<File>,
        ask: impl FnOnce(&Self) -> Option<T>,
    ) -> Option<T> {
        let is_another = |other: &File| other.metadata().is_ok_and(|it| it.ino() != self.inode);
        let Some(other) = other.filter(is_another) else { return ask(self) };
        // Nothing is kept, so that deleting the namespace deletes the interface.
        let enter =
            || setns(other, CloneFlags::CLONE_NEWNET).ok().and_then(|()| Self::current().ok());
        ask(&thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, enter).ok()?.join().ok()?
        })?)
    }

    pub fn submit(&self, request: Request, command: Command) -> nix::Result<Request> {
        request.submit(&self.socket, command)
    }

    /// The frames that the interface has dropped instead of queueing them for us.
    pub fn drops(&self, name: &str) -> Option<u64> {
        let (mut file, mut table) = (&self.statistics, Vec::new());
        file.rewind().and_then(|()| file.read_to_end(&mut table)).ok()?;
        let table = String::from_utf8_lossy(&table);
        let mut rows = table.lines().filter_map(|line| line.split_once(':'));
        let (_, counts) = rows.find(|(interface, _)| interface.trim_start() == name)?;
        counts.split_whitespace().nth(TX_DROPPED)?.parse().ok()
    }
}
