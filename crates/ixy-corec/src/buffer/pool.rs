//! The handle to a pool, and its settings.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Batch, Frame, Store};
use crate::{Error, ErrorKind, Result};

/// Packet buffers that ports and threads share. Clones are handles to the same pool.
///
/// Frames pass between the ports of one pool without being copied.
///
/// ```
/// let pool = ixy_corec::Pool::builder().mtu(9000).buffers(1024).build()?;
/// let frame = pool.frame_from(&[0xff; 9014])?;
/// assert_eq!(pool.available(), 1023);
/// drop(frame);
/// assert_eq!(pool.available(), 1024);
/// # Ok::<(), ixy_corec::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Store>);

impl Pool {
    /// Starts from the default settings.
    pub fn builder() -> PoolBuilder {
        PoolBuilder { mtu: 1500, headroom: 128, buffers: 8192, large_buffers: 0 }
    }

    /// An empty batch, which each receive fills with up to `burst` frames.
    ///
    /// `burst` is brought into the range from 1 to [`Batch::CAPACITY`].
    pub fn batch(&self, burst: usize) -> Batch {
        Batch::new(self.clone(), burst)
    }

    /// A frame of `len` zeros. [`Batch::push_zeroed`] is faster, since it has a cache.
    ///
    /// # Errors
    ///
    /// If no buffer is free, or none is that long.
    pub fn frame(&self, len: usize) -> Result<Frame> {
        Frame::new(self, len, |bytes| bytes.fill(0))
    }

    /// A frame that holds a copy of `bytes`.
    ///
    /// # Errors
    ///
    /// As for [`frame`](Self::frame).
    pub fn frame_from(&self, bytes: &[u8]) -> Result<Frame> {
        Frame::new(self, bytes.len(), |frame| frame.copy_from_slice(bytes))
    }

    /// The longest payload of the pool's ports. The Ethernet header and two VLAN tags are on top.
    pub fn mtu(&self) -> usize {
        self.0.mtu()
    }

    /// How many buffers there are, large ones included.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// How many buffers are in no ring, frame, batch or batch's cache.
    pub fn available(&self) -> usize {
        self.0.available()
    }

    /// Whether the memory is on reserved hugepages.
    pub fn has_hugepages(&self) -> bool {
        self.0.region().has_hugepages()
    }

    #[inline]
    pub(crate) fn store(&self) -> &Store {
        &self.0
    }

    /// Refuses a batch that belongs to another pool.
    #[inline]
    pub(crate) fn expect_own(&self, batch: &Batch) -> Result<()> {
        if self == batch.pool() { Ok(()) } else { Err(foreign_batch()) }
    }
}

#[cold]
fn foreign_batch() -> Error {
    Error::new(ErrorKind::ForeignPool, "batch", "it belongs to another pool")
        .with_remedy("use one pool for all ports, or copy the frames with `Batch::push`")
}

/// Two handles are equal if they lead to the same pool.
impl PartialEq for Pool {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("mtu", &self.mtu())
            .field("capacity", &self.capacity())
            .field("available", &self.available())
            .finish()
    }
}

/// The settings of a [`Pool`], which may take up to 4 GiB.
#[derive(Debug, Clone)]
#[must_use]
pub struct PoolBuilder {
    mtu: usize,
    headroom: usize,
    buffers: usize,
    large_buffers: usize,
}

impl PoolBuilder {
    /// The longest payload, from 68 to 9000 bytes. Default 1500.
    pub fn mtu(self, mtu: usize) -> Self {
        Self { mtu, ..self }
    }

    /// How far a frame can grow at its front, up to 1024 bytes. Default 128.
    pub fn headroom(self, headroom: usize) -> Self {
        Self { headroom, ..self }
    }

    /// How many frames can exist at once. Default 8192.
    ///
    /// Allow [`PortConfig::buffers`](crate::PortConfig::buffers) for each port and
    /// [`Batch::buffers`] for each batch.
    pub fn buffers(self, buffers: usize) -> Self {
        Self { buffers, ..self }
    }

    /// How many more buffers hold 64 KiB, for the coalesced frames of Linux interfaces. Default 0.
    pub fn large_buffers(self, large_buffers: usize) -> Self {
        Self { large_buffers, ..self }
    }

    /// Allocates the pool, on hugepages if the machine has some reserved.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the memory cannot be had.
    pub fn build(self) -> Result<Pool> {
        within("an MTU", self.mtu, 68..=9000)?;
        within("a headroom", self.headroom, 0..=1024)?;
        within("a buffer count", self.buffers, 1..=2_000_000)?;
        let store = Store::new(self.mtu, self.headroom, self.buffers, self.large_buffers)?;
        Ok(Pool(Arc::new(store)))
    }
}

fn within(setting: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidInput,
        "pool",
        format!("{setting} of {value} is out of range"),
    )
    .with_remedy(format!("choose one from {} to {}", range.start(), range.end())))
}
