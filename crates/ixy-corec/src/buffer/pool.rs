//! The handle to a pool, and its settings.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::store::Store;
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
        PoolBuilder {
            mtu: 1500,
            headroom: 128,
            buffers: 8192,
            large_buffers: 0,
            page_aligned: false,
        }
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
    page_aligned: bool,
}

impl PoolBuilder {
    /// The longest payload, from 68 to 9216 bytes. Default 1500.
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
    /// [`Batch::buffers`](crate::Batch::buffers) for each batch.
    pub fn buffers(self, buffers: usize) -> Self {
        Self { buffers, ..self }
    }

    /// How many more buffers hold 64 KiB, for the coalesced frames of Linux interfaces. Default 0.
    pub fn large_buffers(self, large_buffers: usize) -> Self {
        Self { large_buffers, ..self }
    }

    /// Whether each buffer starts a 4 KiB page, as AF_XDP's zero-copy mode needs. That takes more
    /// memory, and a headroom of at least 256. Default off.
    pub fn page_aligned(self, page_aligned: bool) -> Self {
        Self { page_aligned, ..self }
    }

    /// Allocates the pool, on hugepages if the machine has some reserved.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the memory cannot be had.
    pub fn build(self) -> Result<Pool> {
        within("an MTU", self.mtu, 68..=9216)?;
        within("a headroom", self.headroom, 0..=1024)?;
        within("a buffer count", self.buffers, 1..=2_000_000)?;
        let store = Store::new(
            self.mtu,
            self.headroom,
            self.buffers,
            self.large_buffers,
            self.page_aligned,
        )?;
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
