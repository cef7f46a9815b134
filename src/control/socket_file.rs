//! The control socket's file.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::{Error, ErrorKind, Result};

const BACKLOG: i32 = 128;

/// Dropping it removes the file, unless another has taken its place.
#[derive(Debug)]
pub(super) struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl SocketFile {
    pub fn listen(path: &Path) -> Result<(Self, Socket)> {
        let failed = |error| {
            Error::os(path.display(), "make the control socket", error)
                .with_remedy("give a path of at most 107 bytes, in a folder that you may write to")
        };
        let address = SockAddr::unix(path).map_err(failed)?;
        clear_place(path, &address)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).map_err(failed)?;
        socket.bind(&address).map_err(failed)?;
        let identity = identity(&path.symlink_metadata().map_err(failed)?);
        let file = Self { path: std::path::absolute(path).map_err(failed)?, identity };
        // Nobody can connect before `listen`, so the socket is never open to others.
        fs::set_permissions(path, Permissions::from_mode(0o600)).map_err(failed)?;
        socket.listen(BACKLOG).map_err(failed)?;
        Ok((file, socket))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|file| identity(&file) == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Removes a socket that nobody listens on, as a killed program leaves it.
fn clear_place(path: &Path, address: &SockAddr) -> Result<()> {
    let Ok(file) = path.symlink_metadata() else { return Ok(()) };
    let taken = |cause| {
        Error::new(ErrorKind::InUse, path.display(), cause).with_remedy("name another path")
    };
    if !file.file_type().is_socket() {
        return Err(taken("it exists, and is not a socket"));
    }
    // A listener whose backlog is full would keep a blocking call waiting.
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)
        .and_then(|probe| probe.set_nonblocking(true).and_then(|()| probe.connect(address)));
    match probe {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)
            .map_err(|error| Error::os(path.display(), "remove the old socket", error)),
        _ => Err(taken("another program is using this socket")),
    }
}
