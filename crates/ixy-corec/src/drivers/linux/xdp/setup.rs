//! Attaches the program and binds the sockets, with a cause and a remedy for each way to fail.
#![allow(unsafe_code)]

use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use super::AfXdpConfig;
use super::bpf::{Hook, Link, Program};
use super::socket::{Binding, Umem, XdpSocket};
use crate::drivers::linux::interface::{Interface, missing_capability};
use crate::{Error, ErrorKind, PortConfig, Result};

/// The kernel frees a queue, and unlocks its memory, some time after its last user has gone.
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

fn retry<T>(busy: Errno, mut attempt: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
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

/// Puts the program on the interface. It passes every frame on until it is given the sockets.
pub(super) fn attach(
    interface: &Interface,
    options: &AfXdpConfig,
    queues: usize,
) -> Result<(Program, Link, Hook)> {
    let (port, name) = (&interface.label, &interface.device);
    let program = Program::load(&options.flows, queues as u32).map_err(|errno| match errno {
        Errno::EPERM => {
            missing_capability(port, "an XDP program needs CAP_BPF, CAP_NET_ADMIN and CAP_NET_RAW")
        }
        _ => unsupported(interface, "load an XDP program", errno),
    })?;
    let attach = |hook| program.attach(interface.index, hook).map(|link| (link, hook));
    let attached = match attach(if options.generic { Hook::Generic } else { Hook::Native }) {
        // The driver has no XDP, or none at this MTU.
        Err(Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ERANGE) => attach(Hook::Generic),
        attached => attached,
    };
    let (link, hook) = attached.map_err(|errno| match errno {
        Errno::EBUSY | Errno::EEXIST => {
            Error::new(ErrorKind::InUse, port, "the interface already has an XDP program")
                .with_remedy(format_args!("end its owner, or run `ip link set {name} xdp off`"))
        }
        _ => unsupported(interface, "attach an XDP program", errno),
    })?;
    Ok((program, link, hook))
}

fn unsupported(interface: &Interface, action: &str, errno: Errno) -> Error {
    let error = interface.error(action, errno);
    match errno {
        Errno::EINVAL | Errno::ENOSYS | Errno::EAFNOSUPPORT => {
            error.with_remedy("use Linux 5.10 or later with CONFIG_XDP_SOCKETS, or `af_packet:`")
        }
        _ => error,
    }
}

/// A socket for each queue. They share the memory, which is thereby locked only once.
pub(super) fn bind_all(
    interface: &Interface,
    umem: Umem,
    config: &PortConfig,
    queues: usize,
    may_zero_copy: bool,
) -> Result<Vec<XdpSocket>> {
    let mut sockets: Vec<XdpSocket> = Vec::new();
    for queue in 0..queues as u32 {
        let socket = XdpSocket::new(config.rx_ring_size as u32, config.tx_ring_size as u32)
            .map_err(|errno| unsupported(interface, "open an XDP socket", errno))?;
        let binding = if let Some(owner) = sockets.first() {
            Binding::SharedWith(owner)
        } else {
            // SAFETY: `XdpSource` fills the rings, with buffers that `Loans` has lent.
            retry(Errno::ENOBUFS, || unsafe { socket.register(umem) })
                .map_err(|errno| cannot_register(interface, umem, errno))?;
            // Without a flag, the kernel tries zero-copy and falls back.
            Binding::Own(if may_zero_copy { 0 } else { libc::XDP_COPY })
        };
        let bound = retry(Errno::EBUSY, || socket.bind(interface.index, queue, binding));
        bound.map_err(|errno| match errno {
            Errno::EBUSY => {
                let cause = format!("queue {queue} belongs to another AF_XDP socket");
                Error::new(ErrorKind::InUse, &interface.label, cause).with_remedy("end its owner")
            }
            _ => interface.error(&format!("bind queue {queue}"), errno),
        })?;
        sockets.push(socket);
    }
    Ok(sockets)
}

fn cannot_register(interface: &Interface, umem: Umem, errno: Errno) -> Error {
    let (Errno::ENOBUFS, Ok((limit, _))) = (errno, getrlimit(Resource::RLIMIT_MEMLOCK)) else {
        return interface.error("share the pool with the kernel", errno);
    };
    let (needed, limit) = (umem.memory.len() >> 10, limit >> 10);
    let cause =
        format!("each AF_XDP port locks the pool's {needed} KiB, and the limit is {limit} KiB");
    Error::new(ErrorKind::Exhausted, &interface.label, cause)
        .with_remedy("raise it with `ulimit -l` or LimitMEMLOCK=, or grant CAP_IPC_LOCK")
}

/// Tells when a driver has stopped using the buffers of closed sockets: their queues can then be
/// bound again. Made with the port, since the thread that drops it may be in another namespace.
pub(super) struct ReleaseProbes(Vec<XdpSocket>);

impl ReleaseProbes {
    pub fn new(interface: &Interface, umem: Umem, queues: usize) -> Result<Self> {
        let probe = |_| {
            let socket = XdpSocket::new(1, 1)?;
            // SAFETY: nothing is put on its fill ring.
            unsafe { socket.register(umem.first_page()) }.map(|()| socket)
        };
        let probes = (0..queues).map(probe).collect::<nix::Result<_>>();
        probes.map(Self).map_err(|errno| cannot_register(interface, umem, errno))
    }

    /// False if a queue is still in use at the deadline.
    pub fn wait(&self, interface: &Interface) -> bool {
        (0..).zip(&self.0).all(|(queue, probe)| {
            let bind = || probe.bind(interface.index, queue, Binding::Own(libc::XDP_COPY));
            matches!(retry(Errno::EBUSY, bind), Ok(()) | Err(Errno::ENODEV))
        })
    }
}
