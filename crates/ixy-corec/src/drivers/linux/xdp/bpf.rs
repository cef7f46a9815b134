//! The `bpf()` calls that put an XDP program on an interface.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use super::program::{self, Maps};
use crate::drivers::linux::sys::Socket;

// From `linux/bpf.h` and `linux/if_link.h`.
const MAP_CREATE: u32 = 0;
const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const LINK_DETACH: u32 = 34;
const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const XDP_HAS_FRAGS: u32 = 1 << 5;

/// The size of the socket map, which is made before the queues can be counted.
pub(super) const MOST_QUEUES: usize = 1024;

/// Where the program runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hook {
    /// In the stack, for any interface.
    Generic = 1 << 1,
    /// In the driver.
    Native = 1 << 2,
}

/// A loaded program, with its [`Maps`].
pub(super) struct Program {
    sockets: OwnedFd,
    unbound: OwnedFd,
    program: OwnedFd,
}

/// The attributes of a command on one element of a map.
#[repr(C)]
struct Element {
    map: [u32; 2],
    key: u64,
    value: u64,
    flags: u64,
}

impl Element {
    fn new<T>(map: &OwnedFd, key: &u32, value: *const T) -> Self {
        let key = std::ptr::from_ref(key) as u64;
        Self { map: [map.as_raw_fd() as u32, 0], key, value: value as u64, flags: 0 }
    }
}

impl Program {
    pub fn load(
        filter: &[libc::sock_filter],
        stamps: bool,
        multi_buffer: bool,
    ) -> nix::Result<Self> {
        #[repr(C)]
        struct Load {
            kind: u32,
            len: u32,
            instructions: u64,
            license: u64,
            log_and_version: [u32; 5],
            flags: u32,
            name: [u8; 16],
        }
        // SAFETY: the type, key size, value size and capacity are no pointers.
        let map = |attributes: [u32; 4]| unsafe { create(MAP_CREATE, &attributes) };
        let sockets = map([MAP_TYPE_XSKMAP, 4, 4, MOST_QUEUES as u32])?;
        let unbound = map([MAP_TYPE_ARRAY, 4, 8, 1])?;
        let maps = Maps { sockets: sockets.as_raw_fd(), unbound: unbound.as_raw_fd() };
        let code = program::assemble(filter, &maps, stamps);
        let load = Load {
            kind: PROG_TYPE_XDP,
            len: code.len() as u32,
            instructions: code.as_ptr() as u64,
            license: c"MIT OR Apache-2.0".as_ptr() as u64,
            log_and_version: [0; 5],
            flags: if multi_buffer { XDP_HAS_FRAGS } else { 0 },
            name: *b"ixy_redirect\0\0\0\0",
        };
        // SAFETY: the kernel reads `len` instructions and a C string, which outlive the call.
        Ok(Self { sockets, unbound, program: unsafe { create(PROG_LOAD, &load) }? })
    }

    /// Without a socket, the queue's frames go to the kernel.
    pub fn set_socket(&self, queue: u32, socket: Option<&Socket>) -> nix::Result<()> {
        let fd = socket.map(Socket::raw);
        let (command, value) = match &fd {
            Some(fd) => (MAP_UPDATE_ELEM, std::ptr::from_ref(fd)),
            None => (MAP_DELETE_ELEM, std::ptr::null()),
        };
        // SAFETY: the kernel reads four bytes each of key and value, which outlive the call.
        unsafe { bpf(command, &Element::new(&self.sockets, &queue, value)) }.map(drop)
    }

    /// How many of the chosen frames have gone to the kernel because their queue had no socket.
    pub fn unbound_frames(&self) -> u64 {
        let mut frames = 0_u64;
        let element = Element::new(&self.unbound, &0, (&raw mut frames).cast_const());
        // SAFETY: the kernel reads the key and writes eight bytes of value, which outlive the call.
        let _ = unsafe { bpf(MAP_LOOKUP_ELEM, &element) };
        frames
    }

    pub fn attach(&self, interface: u32, hook: Hook) -> nix::Result<Link> {
        let link = [self.program.as_raw_fd() as u32, interface, ATTACH_XDP, hook as u32];
        // SAFETY: these are no pointers.
        unsafe { create(LINK_CREATE, &link) }.map(Link)
    }
}

/// Keeps a program on an interface until it is dropped, or the process ends in whatever way.
pub(super) struct Link(OwnedFd);

impl Drop for Link {
    /// Closing is not enough: a child has a copy of the descriptor until it calls `exec`.
    fn drop(&mut self) {
        // SAFETY: a descriptor is no pointer.
        let _ = unsafe { bpf(LINK_DETACH, &self.0.as_raw_fd()) };
    }
}

/// # Safety
///
/// `attributes` is the start of `union bpf_attr` for `command`, and its pointers are valid.
unsafe fn bpf<T>(command: u32, attributes: &T) -> nix::Result<i32> {
    let attributes = std::ptr::from_ref(attributes);
    // SAFETY: the caller's promise. The kernel takes the rest of the union as zero.
    Errno::result(
        unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } as i32
    )
}

/// # Safety
///
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn create<T>(command: u32, attributes: &T) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}
