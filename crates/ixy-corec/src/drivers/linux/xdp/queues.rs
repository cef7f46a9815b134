//! The interface's queues that the port has bound. More may join while it runs.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use nix::errno::Errno;

use super::bpf::MOST_QUEUES;
use super::loans::Loans;
use super::setup::{cannot_register, needs_newer_kernel, retry, unsupported};
use super::socket::{Binding, XdpSocket};
use crate::drivers::linux::interface::Interface;
use crate::{Error, ErrorKind, PortConfig, Result};

/// The fewest buffers that one of the interface's queues is lent.
const SMALLEST_SHARE: usize = 64;
/// How many queues are tried on an interface that does not say how many it has, such as a bond.
const MOST_UNCOUNTED: usize = 64;

/// The buffers for each of `bound` queues, besides those that a device holds.
pub(super) fn share(config: &PortConfig, bound: usize) -> usize {
    (config.rx_ring_size * config.rx_queues.min(bound) / bound).max(SMALLEST_SHARE)
}

pub(super) struct Queue {
    pub number: usize,
    pub rings: XdpSocket,
    /// One thread at a time hands it buffers, and nobody waits for a turn.
    pub refilling: AtomicBool,
    /// Tells when the device has stopped using the buffers of the closed socket: the queue can then
    /// be bound again. It is made now, since the port may be dropped in another namespace.
    probe: Option<XdpSocket>,
}

pub(super) struct Queues {
    slots: Box<[OnceLock<Queue>]>,
    bound: AtomicUsize,
    /// The buffers that each is lent.
    share: AtomicU32,
    /// In zero-copy mode the driver fills its own ring from ours.
    device_ring_size: usize,
    config: PortConfig,
    pub zero_copy: bool,
}

impl Queues {
    /// Binds the `chosen` queues, which are sorted, or else all. The sockets share the memory, which
    /// is thereby locked only once.
    pub fn bind(
        interface: &Interface,
        loans: &Loans,
        config: &PortConfig,
        chosen: &[usize],
        may_zero_copy: bool,
    ) -> Result<Self> {
        let channels = interface.channels();
        let slots = match chosen.len() {
            0 => channels.map_or(MOST_UNCOUNTED, |channels| channels.most_rx.min(MOST_QUEUES)),
            chosen => chosen,
        };
        let mut queues = Self {
            slots: (0..slots).map(|_| OnceLock::new()).collect(),
            bound: AtomicUsize::new(0),
            share: AtomicU32::new(0),
            device_ring_size: if may_zero_copy { interface.device_ring_size() } else { 0 },
            config: config.clone(),
            zero_copy: may_zero_copy,
        };
        let mut numbers = (0..slots).map(|index| chosen.get(index).copied().unwrap_or(index));
        queues.add(interface, loans, numbers.next().unwrap_or(0), |_| ())?;
        if !queues.get(0).rings.is_zero_copy() {
            (queues.zero_copy, queues.device_ring_size) = (false, 0);
        }
        for number in numbers {
            if chosen.is_empty() && channels.is_some_and(|channels| number >= channels.rx) {
                break;
            }
            match queues.add(interface, loans, number, |_| ()) {
                Err(error) if chosen.is_empty() && error.kind() == ErrorKind::NotFound => break,
                added => added?,
            }
        }
        queues.set_share(queues.len());
        Ok(queues)
    }

    /// Binds one more queue, which workers get to see after `prepare`. One thread at a time may call
    /// this, and only while the queues are not [full](Self::is_full).
    pub fn add(
        &self,
        interface: &Interface,
        loans: &Loans,
        number: usize,
        prepare: impl FnOnce(&Queue),
    ) -> Result<()> {
        let (index, umem) = (self.len(), loans.umem());
        let rx_size = (share(&self.config, 1) + self.device_ring_size).next_power_of_two();
        let open = |rx_size: usize, tx_size: usize| {
            let socket = XdpSocket::new(rx_size as u32, tx_size as u32);
            socket.map_err(|errno| unsupported(interface, "open an XDP socket", errno))
        };
        let register = |socket: &XdpSocket, part| {
            // SAFETY: only chunks that `Loans` has lent are put on the fill rings.
            let registered = retry(Errno::ENOBUFS, || unsafe { socket.register(part) });
            registered.map_err(|errno| cannot_register(interface, umem, errno))
        };
        let rings = open(rx_size, self.config.tx_ring_size)?;
        let binding = if index > 0 {
            Binding::SharedWith(&self.get(0).rings)
        } else {
            register(&rings, umem)?;
            // Without a flag, the kernel tries zero-copy and falls back.
            let mode = if self.zero_copy { 0 } else { libc::XDP_COPY };
            Binding::Own(mode | if loans.needs_multi_buffer() { libc::XDP_USE_SG } else { 0 })
        };
        let bound = retry(Errno::EBUSY, || rings.bind(interface.index, number as u32, binding));
        bound.map_err(|errno| cannot_bind(interface, loans, number, errno))?;
        let new_probe = || open(1, 1).and_then(|it| register(&it, umem.first_page()).map(|()| it));
        let probe = rings.is_zero_copy().then(new_probe).transpose()?;
        let refilling = AtomicBool::new(false);
        self.set_share(index + 1);
        prepare(self.slots[index].get_or_init(|| Queue { number, rings, refilling, probe }));
        self.bound.store(index + 1, Release);
        Ok(())
    }

    fn set_share(&self, bound: usize) {
        self.share.store((share(&self.config, bound) + self.device_ring_size) as u32, Relaxed);
    }

    #[inline]
    pub fn share(&self) -> u32 {
        self.share.load(Relaxed)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bound.load(Acquire)
    }

    /// How many there can come to be.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() == self.capacity()
    }

    /// `index` is below a [`len`](Self::len) that this thread has seen.
    #[inline]
    pub fn get(&self, index: usize) -> &Queue {
        self.slots[index].get().expect("a queue is counted only once it is bound")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Queue> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Closes the sockets. False if a device still has their buffers at the deadline.
    pub fn close(&mut self, interface: &Interface) -> bool {
        *self.bound.get_mut() = 0;
        let queues = self.slots.iter_mut().filter_map(OnceLock::take);
        let probes: Vec<_> =
            queues.filter_map(|queue| Some((queue.number, queue.probe?))).collect();
        probes.iter().all(|(number, probe)| {
            let bind = || probe.bind(interface.index, *number as u32, Binding::Own(libc::XDP_COPY));
            matches!(retry(Errno::EBUSY, bind), Ok(()) | Err(Errno::ENODEV))
        })
    }
}

fn cannot_bind(interface: &Interface, loans: &Loans, number: usize, errno: Errno) -> Error {
    let refuse = |kind, cause: String| Error::new(kind, &interface.label, cause);
    match errno {
        Errno::EBUSY => {
            refuse(ErrorKind::InUse, format!("queue {number} belongs to another AF_XDP socket"))
                .with_remedy("end its owner")
        }
        Errno::EINVAL if number > 0 && interface.channels().is_none_or(|all| number >= all.rx) => {
            refuse(ErrorKind::NotFound, format!("the interface has no queue {number}"))
                .with_remedy(format_args!("`ethtool -l {}` counts them", interface.device))
        }
        Errno::EINVAL if loans.needs_multi_buffer() => needs_newer_kernel(interface, loans),
        _ => interface.error(&format!("bind queue {number}"), errno),
    }
}
