//! The socket on which a port waits for its peer, or the address at which it looks for one.
#![allow(unsafe_code)]

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, accept4, bind, connect, getsockopt,
    listen, socket, sockopt,
};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{getegid, geteuid};

use crate::drivers::name::{PortName, invalid};
use crate::{Error, ErrorKind, Result};

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);
const PRIVATE: u32 = 0o600;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Server,
    Client,
}

/// The socket that a port's name stands for.
pub(crate) struct Address {
    pub role: Role,
    socket: UnixAddr,
    /// Who may be the peer, in the terms of a file's permissions.
    mode: u32,
}

impl Address {
    /// Takes the target, `role` and `mode`. A target that begins with `@` is an abstract name.
    pub fn parse(name: &mut PortName, default_role: Role) -> Result<Self> {
        let role = name.take("role", "`server` or `client`", |text| match text.to_str()? {
            "server" => Some(Role::Server),
            "client" => Some(Role::Client),
            _ => None,
        })?;
        let role = role.unwrap_or(default_role);
        let mode = name.take("mode", "a set of permissions such as 660", |text| {
            u32::from_str_radix(text.to_str()?, 8).ok().filter(|&mode| mode <= 0o777)
        })?;
        let socket = match (name.target(), name.target().strip_prefix('@')) {
            ("" | "@", _) => Err(Errno::EINVAL),
            (_, Some(name)) => UnixAddr::new_abstract(name.as_bytes()),
            (path, None) => UnixAddr::new(path),
        };
        let socket = socket.map_err(|_| {
            invalid(&name.label, "this is not the name of a socket")
                .with_remedy("put a path of 1 to 107 bytes after the colon, or @NAME")
        })?;
        Ok(Self { role, socket, mode: mode.unwrap_or(PRIVATE) })
    }
}

pub(super) struct Endpoint {
    port: String,
    address: Address,
    kind: SockType,
    listener: Option<OwnedFd>,
    /// The socket's file and its inode, so that a successor's is not removed.
    file: Option<(PathBuf, u64)>,
}

impl Endpoint {
    /// A server listens from now on.
    pub fn new(port: &str, address: Address, kind: SockType) -> Result<Self> {
        let mut endpoint = Self { port: port.into(), address, kind, listener: None, file: None };
        if endpoint.address.role == Role::Server {
            endpoint.listen().map_err(|error| match error.kind() {
                std::io::ErrorKind::AddrInUse => {
                    Error::new(ErrorKind::InUse, port, "another server or a file has this name")
                        .with_remedy("choose another, or add `role=client` to connect to it")
                }
                _ => Error::os(port, "make the socket", error)
                    .with_remedy("name one in a folder that exists and that you may write to"),
            })?;
        }
        Ok(endpoint)
    }

    fn listen(&mut self) -> std::io::Result<()> {
        let address = self.address.socket;
        let listener = socket(AddressFamily::Unix, self.kind, FLAGS, None)?;
        // The file is born with this mode, so there is no moment at which others could connect.
        fchmod(&listener, Mode::from_bits_truncate(PRIVATE))?;
        if let Some(path) = address.path().filter(|path| is_left_over(path, &address)) {
            fs::remove_file(path)?;
        }
        bind(listener.as_raw_fd(), &address)?;
        if let Some(path) = address.path() {
            self.file = Some((std::path::absolute(path)?, path.symlink_metadata()?.ino()));
            fs::set_permissions(path, Permissions::from_mode(self.address.mode))?;
        }
        listen(&listener, Backlog::new(16)?)?;
        self.listener = Some(listener);
        Ok(())
    }

    /// A server's socket, which is readable while a peer is waiting.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// A connection, if a peer is there now.
    pub fn meet(&self) -> Result<Option<OwnedFd>> {
        match self.listener().map_or_else(|| self.connect(), accept) {
            Ok(socket) if self.admits(&socket) => Ok(Some(socket)),
            Ok(_) => {
                let cause = "a peer of another user is refused";
                Err(Error::new(ErrorKind::PermissionDenied, &self.port, cause)
                    .with_remedy("allow it with `mode=666`, or put the socket in a private folder"))
            }
            Err(Errno::EAGAIN | Errno::ENOENT | Errno::ECONNREFUSED | Errno::ECONNABORTED) => {
                Ok(None)
            }
            Err(Errno::EPROTOTYPE) => {
                Err(invalid(&self.port, "the server on this socket speaks another protocol")
                    .with_remedy("use memif: for a memif socket, and virtio_user: for vhost-user"))
            }
            Err(errno @ Errno::EACCES) => Err(Error::os(&self.port, "connect", errno)
                .with_remedy("run as the socket's owner, or have the server widen its mode")),
            Err(errno) => Err(Error::os(&self.port, "connect", errno)),
        }
    }

    fn connect(&self) -> nix::Result<OwnedFd> {
        let socket = socket(AddressFamily::Unix, self.kind, FLAGS, None)?;
        connect(socket.as_raw_fd(), &self.address.socket).map(|()| socket)
    }

    /// Applies the mode where file permissions do not vouch for the peer. An abstract socket has
    /// none, and in a folder such as `/tmp` anybody may have taken the server's name.
    fn admits(&self, socket: &OwnedFd) -> bool {
        let Address { role, mode, socket: address } = &self.address;
        address.path().is_some_and(|path| *role == Role::Server || !is_in_public_folder(path))
            || getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|peer| {
                [0, geteuid().as_raw()].contains(&peer.uid())
                    || (mode & 0o020 != 0 && peer.gid() == getegid().as_raw())
                    || mode & 0o002 != 0
            })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Some((path, inode)) = &self.file
            && path.symlink_metadata().is_ok_and(|file| file.ino() == *inode)
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn is_in_public_folder(path: &Path) -> bool {
    let folder = std::path::absolute(path).and_then(|path| path.with_file_name(".").metadata());
    !folder.is_ok_and(|folder| folder.mode() & 0o002 == 0)
}

fn accept(listener: BorrowedFd) -> nix::Result<OwnedFd> {
    // SAFETY: the kernel has just opened this descriptor for us.
    accept4(listener.as_raw_fd(), FLAGS).map(|socket| unsafe { OwnedFd::from_raw_fd(socket) })
}

/// Whether `path` is the socket of a server that has died. A live server refuses a datagram socket
/// for its type, and so is not disturbed by the question.
fn is_left_over(path: &Path, address: &UnixAddr) -> bool {
    let probe = socket(AddressFamily::Unix, SockType::Datagram, FLAGS, None);
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && probe.and_then(|probe| connect(probe.as_raw_fd(), address)) == Err(Errno::ECONNREFUSED)
}
