//! What a peer written by hand needs: a socket that passes files, and access to shared memory.
#![allow(dead_code, reason = "the fuzzer uses a part")]

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{
    AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
    UnixAddr, accept4, bind, connect, listen, recvmsg, sendmsg, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeVal;

pub struct Socket(OwnedFd);

impl Socket {
    fn new(kind: SockType) -> Self {
        Self::patient(socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None).unwrap())
    }

    fn patient(socket: OwnedFd) -> Self {
        setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::new(60, 0)).unwrap();
        Self(socket)
    }

    /// Waits for the server to listen.
    pub fn connect(path: &Path, kind: SockType) -> Self {
        let (socket, start) = (Self::new(kind), Instant::now());
        while let Err(error) = connect(socket.0.as_raw_fd(), &UnixAddr::new(path).unwrap()) {
            assert!(start.elapsed().as_secs() < 60, "{error}");
            std::thread::sleep(Duration::from_micros(50));
        }
        socket
    }

    pub fn listen(path: &Path, kind: SockType) -> Self {
        let listener = Self::new(kind);
        bind(listener.0.as_raw_fd(), &UnixAddr::new(path).unwrap()).unwrap();
        listen(&listener.0, Backlog::new(1).unwrap()).unwrap();
        listener
    }

    pub fn accept(&self) -> Self {
        Self::patient(own(accept4(self.0.as_raw_fd(), SockFlag::SOCK_CLOEXEC).unwrap()))
    }

    pub fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], 0_u8) == Ok(1)
    }

    /// Does nothing if the other side has hung up.
    pub fn send(&self, message: &[u8], files: &[&File]) {
        let files: Vec<_> = files.iter().map(|file| file.as_raw_fd()).collect();
        let control = (!files.is_empty()).then_some(ControlMessage::ScmRights(&files));
        let (socket, parts) = (self.0.as_raw_fd(), [IoSlice::new(message)]);
        let _ = sendmsg::<()>(socket, &parts, control.as_slice(), MsgFlags::MSG_NOSIGNAL, None);
    }

    /// Up to `len` bytes and their file, or `None` if the other side has hung up.
    pub fn receive(&self, len: usize) -> Option<(Vec<u8>, Option<File>)> {
        let (mut bytes, mut control) = (vec![0; len], nix::cmsg_space!(RawFd));
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message = match recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut control), flags)
        {
            Err(nix::Error::ECONNRESET) => return None,
            outcome => outcome.expect("the port says something or hangs up"),
        };
        let file = message.cmsgs().unwrap().find_map(|control| match control {
            ControlMessageOwned::ScmRights(files) => Some(own(files[0]).into()),
            _ => None,
        });
        let len = message.bytes;
        (len > 0).then(|| (bytes[..len].to_vec(), file))
    }
}

#[allow(unsafe_code)]
fn own(new: RawFd) -> OwnedFd {
    // SAFETY: both callers have just got this descriptor from the kernel.
    unsafe { OwnedFd::from_raw_fd(new) }
}

pub fn event() -> File {
    OwnedFd::from(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).unwrap())
        .into()
}

pub fn signal(event: &File) {
    nix::unistd::write(event, &1_u64.to_ne_bytes()).unwrap();
}

/// Makes the next write to an eventfd block, for everybody who shares it.
pub fn jam(event: &File) {
    let _ = nix::unistd::read(event, &mut [0; 8]);
    nix::unistd::write(event, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    fcntl(event, FcntlArg::F_SETFL(OFlag::empty())).unwrap();
}

/// Shared memory, reached through its file.
pub struct Memory(pub File);

impl Memory {
    pub fn new(len: u64, flags: MFdFlags) -> Self {
        let file = File::from(memfd_create("peer", flags | MFdFlags::MFD_CLOEXEC).unwrap());
        file.set_len(len).unwrap();
        Self(file)
    }

    pub fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    /// A number of `len` bytes. A read of a file is not atomic, so it is repeated until two agree.
    pub fn number(&self, offset: u64, len: usize) -> u64 {
        loop {
            let bytes = self.read(offset, len);
            if bytes == self.read(offset, len) {
                return number(&bytes);
            }
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        self.0.write_all_at(bytes, offset).unwrap();
    }

    /// Stores an index in one access, which a write to the file does not promise.
    #[allow(unsafe_code)]
    pub fn publish(&self, offset: u64, index: u16) {
        use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

        use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

        assert!(offset.is_multiple_of(2) && offset < self.0.metadata().unwrap().len());
        let (page, len) = ((offset & !0xffff) as i64, 0x1_0000.try_into().unwrap());
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the index is aligned, inside the file and inside a mapping that is ours alone.
        unsafe {
            let start = mmap(None, len, access, MapFlags::MAP_SHARED, &self.0, page).unwrap();
            start
                .byte_add(offset as usize & 0xffff)
                .cast::<AtomicU16>()
                .as_ref()
                .store(index, SeqCst);
            munmap(start, len.get()).unwrap();
        }
    }
}

/// Up to eight little-endian bytes.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
