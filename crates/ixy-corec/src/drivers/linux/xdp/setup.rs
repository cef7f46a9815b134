//! Attaches the program, and gives a cause and a remedy for each way in which opening can fail.

use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use super::bpf::{Hook, Link, Program};
use super::loans::Loans;
use super::socket::Umem;
use crate::drivers::linux::interface::{Interface, missing_capability};
use crate::{Error, ErrorKind, Result};

/// The kernel frees a queue, and unlocks its memory, some time after its last user has gone.
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

pub(super) fn retry<T>(busy: Errno, mut attempt: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    let deadline = Instant::now() + RELEASE_DEADLINE;
    loop {
        match attempt() {
            Err(errno) if errno == busy && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}

pub(super) fn load(
    interface: &Interface,
    loans: &Loans,
    filter: &[libc::sock_filter],
    stamps: bool,
) -> Result<Program> {
    Program::load(filter, stamps, loans.needs_multi_buffer()).map_err(|errno| match errno {
        Errno::EPERM => missing_capability(
            &interface.label,
            "an XDP program needs CAP_BPF, CAP_NET_ADMIN and CAP_NET_RAW",
        ),
        Errno::EINVAL if loans.needs_multi_buffer() => needs_newer_kernel(interface, loans),
        _ => unsupported(interface, "load an XDP program", errno),
    })
}

/// Puts the program on the interface. It passes every frame on until it is given the sockets.
pub(super) fn attach(
    interface: &Interface,
    program: &Program,
    generic: bool,
) -> Result<(Link, Hook)> {
    let (port, name) = (&interface.label, &interface.device);
    // A bond runs a native program in its members' drivers, whose frames our sockets would refuse.
    let generic = generic || interface.driver().is_some_and(|driver| driver == "bonding");
    let attach = |hook| program.attach(interface.index, hook).map(|link| (link, hook));
    let attached = match attach(if generic { Hook::Generic } else { Hook::Native }) {
        // The driver has no XDP, none at this MTU, or too few queues for this many processors.
        Err(Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ERANGE | Errno::ENOMEM) => {
            attach(Hook::Generic)
        }
        attached => attached,
    };
    attached.map_err(|errno| match errno {
        Errno::EBUSY | Errno::EEXIST => {
            Error::new(ErrorKind::InUse, port, "the interface already has an XDP program")
                .with_remedy(format_args!("end its owner, or run `ip link set {name} xdp off`"))
        }
        _ => unsupported(interface, "attach an XDP program", errno),
    })
}

pub(super) fn needs_newer_kernel(interface: &Interface, loans: &Loans) -> Error {
    let mtu = loans.single_buffer_mtu();
    let cause = format!("an MTU over {mtu} needs multi-buffer AF_XDP, which came with Linux 6.6");
    Error::new(ErrorKind::Unsupported, &interface.label, cause)
        .with_remedy("lower the MTU, or use `af_packet:`")
}

pub(super) fn unsupported(interface: &Interface, action: &str, errno: Errno) -> Error {
    let error = interface.error(action, errno);
    match errno {
        Errno::EINVAL | Errno::ENOSYS | Errno::EAFNOSUPPORT => {
            error.with_remedy("use Linux 5.10 or later with CONFIG_XDP_SOCKETS, or `af_packet:`")
        }
        _ => error,
    }
}

pub(super) fn cannot_register(interface: &Interface, umem: Umem, errno: Errno) -> Error {
    let (Errno::ENOBUFS, Ok((limit, _))) = (errno, getrlimit(Resource::RLIMIT_MEMLOCK)) else {
        return interface.error("share the pool with the kernel", errno);
    };
    let (needed, limit) = (umem.memory.len() >> 10, limit >> 10);
    let cause =
        format!("each AF_XDP port locks the pool's {needed} KiB, and the limit is {limit} KiB");
    Error::new(ErrorKind::Exhausted, &interface.label, cause)
        .with_remedy("raise it with `ulimit -l` or LimitMEMLOCK=, or grant CAP_IPC_LOCK")
}
