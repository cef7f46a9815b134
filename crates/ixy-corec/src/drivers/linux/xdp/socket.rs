//! An AF_XDP socket and its four rings.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{SOL_XDP, xdp_ring_offset};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::drivers::linux::sys::{Plain, SharedMemory, Socket, page_size};

/// A ring with one producer and one consumer, of which the kernel is one. Positions wrap.
pub(super) struct XdpRing {
    memory: SharedMemory,
    offsets: xdp_ring_offset,
    entry_len: usize,
    pub size: u32,
}

impl XdpRing {
    fn map(
        socket: &Socket,
        page: u64,
        offsets: xdp_ring_offset,
        entry_len: usize,
        size: u32,
    ) -> nix::Result<Self> {
        let memory = socket.map(page, offsets.desc as usize + entry_len * size as usize);
        let memory = memory.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
        Ok(Self { memory, offsets, entry_len, size })
    }

    pub fn produced(&self) -> u32 {
        self.memory.word(self.offsets.producer as usize).load(Acquire)
    }

    pub fn consumed(&self) -> u32 {
        self.memory.word(self.offsets.consumer as usize).load(Acquire)
    }

    pub fn set_produced(&self, position: u32) {
        self.memory.word(self.offsets.producer as usize).store(position, Release);
    }

    pub fn set_consumed(&self, position: u32) {
        self.memory.word(self.offsets.consumer as usize).store(position, Release);
    }

    /// Whether the kernel looks at this ring only after a system call.
    pub fn needs_wakeup(&self) -> bool {
        let flags = self.memory.word(self.offsets.flags as usize).load(Relaxed);
        flags & libc::XDP_RING_NEED_WAKEUP != 0
    }

    #[inline]
    fn word(&self, position: u32, index: usize) -> &AtomicU32 {
        let entry = (position & (self.size - 1)) as usize * self.entry_len;
        self.memory.word(self.offsets.desc as usize + entry + index * 4)
    }

    /// The offset into the UMEM that an entry names.
    #[inline]
    pub fn address(&self, position: u32) -> usize {
        let half = |index| u64::from(self.word(position, index).load(Relaxed));
        let address = half(1 - LOW_HALF) << 32 | half(LOW_HALF);
        // With unaligned chunks, the top bits hold a further offset.
        let further = address >> libc::XSK_UNALIGNED_BUF_OFFSET_SHIFT;
        ((address & libc::XSK_UNALIGNED_BUF_ADDR_MASK) + further) as usize
    }

    #[inline]
    pub fn set_address(&self, position: u32, address: usize) {
        self.word(position, LOW_HALF).store(address as u32, Relaxed);
        self.word(position, 1 - LOW_HALF).store((address as u64 >> 32) as u32, Relaxed);
    }

    /// The frame length of a receive or transmit entry.
    #[inline]
    pub fn len(&self, position: u32) -> usize {
        self.word(position, 2).load(Relaxed) as usize
    }

    /// Whether the frame goes on in the next entry.
    #[inline]
    pub fn is_continued(&self, position: u32) -> bool {
        self.word(position, 3).load(Relaxed) & libc::XDP_PKT_CONTD != 0
    }

    #[inline]
    pub fn set_len(&self, position: u32, len: usize, is_continued: bool) {
        self.word(position, 2).store(len as u32, Relaxed);
        self.word(position, 3).store(if is_continued { libc::XDP_PKT_CONTD } else { 0 }, Relaxed);
    }
}

const LOW_HALF: usize = cfg!(target_endian = "big") as usize;

/// Memory for frames, in chunks that may start anywhere.
#[derive(Clone, Copy)]
pub(super) struct Umem {
    pub memory: NonNull<[u8]>,
    pub chunk_size: usize,
}

impl Umem {
    pub fn first_page(self) -> Self {
        Self { memory: NonNull::slice_from_raw_parts(self.memory.cast(), page_size()), ..self }
    }
}

pub(super) struct XdpSocket {
    pub socket: Socket,
    pub fill: XdpRing,
    pub rx: XdpRing,
    pub tx: XdpRing,
    pub completion: XdpRing,
}

impl XdpSocket {
    pub fn new(rx_size: u32, tx_size: u32) -> nix::Result<Self> {
        let socket = Socket::new(libc::AF_XDP)?;
        socket.set(SOL_XDP, libc::XDP_UMEM_FILL_RING, rx_size)?;
        socket.set(SOL_XDP, libc::XDP_RX_RING, rx_size)?;
        socket.set(SOL_XDP, libc::XDP_TX_RING, tx_size)?;
        socket.set(SOL_XDP, libc::XDP_UMEM_COMPLETION_RING, tx_size)?;
        let at: libc::xdp_mmap_offsets = socket.get(SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let (address, descriptor) = (size_of::<u64>(), size_of::<libc::xdp_desc>());
        let map = |page, offsets, len, size| XdpRing::map(&socket, page, offsets, len, size);
        Ok(Self {
            fill: map(libc::XDP_UMEM_PGOFF_FILL_RING, at.fr, address, rx_size)?,
            rx: map(libc::XDP_PGOFF_RX_RING as u64, at.rx, descriptor, rx_size)?,
            tx: map(libc::XDP_PGOFF_TX_RING as u64, at.tx, descriptor, tx_size)?,
            completion: map(libc::XDP_UMEM_PGOFF_COMPLETION_RING, at.cr, address, tx_size)?,
            socket,
        })
    }

    /// # Safety
    ///
    /// Only chunks that nobody else uses are put on the fill ring of this socket, or of one that
    /// shares its memory.
    pub unsafe fn register(&self, umem: Umem) -> nix::Result<()> {
        #[repr(C)]
        struct Registration([u64; 2], [u32; 4]);
        let place =
            [umem.memory.cast::<u8>().expose_provenance().get() as u64, umem.memory.len() as u64];
        let flags = libc::XDP_UMEM_UNALIGNED_CHUNK_FLAG;
        let value = Registration(place, [umem.chunk_size as u32, 0, flags, 0]);
        // SAFETY: the kernel pins the pages, and writes only to chunks from a fill ring.
        unsafe { self.socket.set_with_pointers(SOL_XDP, libc::XDP_UMEM_REG, &value) }
    }

    /// Binds to a queue, with `flags` or else with the memory and the flags of `owner`.
    pub fn bind(&self, interface: u32, queue: u32, how: Binding) -> nix::Result<()> {
        let (sxdp_flags, owner) = match how {
            Binding::Own(flags) => (flags | libc::XDP_USE_NEED_WAKEUP, 0),
            Binding::SharedWith(owner) => (libc::XDP_SHARED_UMEM, owner.socket.raw()),
        };
        self.socket.bind(libc::sockaddr_xdp {
            sxdp_family: libc::AF_XDP as u16,
            sxdp_flags,
            sxdp_ifindex: interface,
            sxdp_queue_id: queue,
            sxdp_shared_umem_fd: owner as u32,
        })
    }

    pub fn is_zero_copy(&self) -> bool {
        self.option::<u32>(libc::XDP_OPTIONS) & libc::XDP_OPTIONS_ZEROCOPY != 0
    }

    pub fn statistics(&self) -> libc::xdp_statistics {
        self.option(libc::XDP_STATISTICS)
    }

    fn option<T: Plain>(&self, option: c_int) -> T {
        self.socket.get(SOL_XDP, option).unwrap_or(T::zeroed())
    }

    /// Has a driver that has run out of buffers look at the fill ring again. Linux 5.10 does that
    /// only for `poll`.
    #[inline]
    pub fn wake_receiver(&self) {
        if self.fill.needs_wakeup() {
            let _ =
                poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO);
        }
    }

    pub fn wake_transmitter(&self) -> nix::Result<()> {
        nix::sys::socket::send(self.socket.raw(), &[], DONT_WAIT).map(drop)
    }
}

const DONT_WAIT: nix::sys::socket::MsgFlags = nix::sys::socket::MsgFlags::MSG_DONTWAIT;

#[derive(Clone, Copy)]
pub(super) enum Binding<'a> {
    Own(u16),
    SharedWith(&'a XdpSocket),
}
