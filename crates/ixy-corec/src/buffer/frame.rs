//! A frame on its own, and views of one in a batch. All three dereference to the frame's bytes.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::time::Instant;
use std::{fmt, slice};

use super::columns::Notes;
use super::{Checksum, Entry, Pool, Store, flag};
use crate::{Error, ErrorKind, Result};

/// An Ethernet frame, without its CRC, that owns its buffer. Dropping it frees the buffer.
///
/// ```
/// let pool = ixy_corec::Pool::builder().build()?;
/// let mut frame = pool.frame_from(b"payload")?;
/// frame.grow_front(4)?.copy_from_slice(b"head");
/// frame.truncate(7);
/// assert_eq!(&frame[..], b"headpay");
/// # Ok::<(), ixy_corec::Error>(())
/// ```
pub struct Frame {
    pool: Pool,
    entry: Entry,
    /// It was made or copied, and has not been in a batch yet.
    is_new: bool,
}

/// A frame in a [`Batch`](super::Batch), to read.
#[derive(Clone, Copy)]
pub struct FrameRef<'a> {
    place: Place<'a>,
    start: u32,
    len: u32,
}

/// A frame in a [`Batch`](super::Batch), to read and change.
pub struct FrameMut<'a> {
    place: Place<'a>,
    start: &'a mut u32,
    len: &'a mut u32,
}

/// Where a view finds the rest of its frame.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub pool: &'a Pool,
    /// The pool's, copied so that a loop keeps it in a register.
    pub base: Base,
    pub notes: &'a Notes,
    pub row: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Base(NonNull<u8>);

// SAFETY: it is only followed into a buffer that the holder owns or has borrowed.
unsafe impl Send for Base {}
// SAFETY: as above.
unsafe impl Sync for Base {}

impl Base {
    #[inline]
    pub fn of(pool: &Pool) -> Self {
        Self(pool.store().base())
    }
}

impl Pool {
    /// A frame of `len` zeros. [`Batch::push_zeroed`](crate::Batch::push_zeroed) is faster, since it has a cache.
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
}

impl Frame {
    /// `fill` must write every byte.
    fn new(pool: &Pool, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let store = pool.store();
        let buffer = store.take_one(len).ok_or_else(|| store.shortage(len))?;
        let mut frame =
            Self { pool: pool.clone(), entry: Entry::new(store, buffer, len), is_new: true };
        fill(&mut frame);
        Ok(frame)
    }

    /// # Safety
    ///
    /// The entry must lie within a buffer of `pool`, which the caller owns and gives up.
    pub(super) unsafe fn from_entry(pool: Pool, entry: Entry) -> Self {
        Self { pool, entry, is_new: false }
    }

    /// Whether it was made or copied and has not been in a batch yet. The runner counts by this.
    #[doc(hidden)]
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Hands the buffer over to the caller.
    pub(super) fn into_entry(self) -> Entry {
        let frame = ManuallyDrop::new(self);
        // SAFETY: the frame is never dropped, so this is the handle's only drop.
        drop(unsafe { std::ptr::read(&frame.pool) });
        frame.entry
    }

    #[inline]
    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    pub(super) fn entry(&self) -> Entry {
        self.entry
    }

    #[inline]
    fn bounds(&self) -> (Base, u32, u32) {
        (Base::of(&self.pool), self.entry.start, self.entry.len)
    }

    #[inline]
    fn bounds_mut(&mut self) -> (&mut u32, &mut u32) {
        (&mut self.entry.start, &mut self.entry.len)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: the frame owns the buffer.
        unsafe { self.pool.store().give_one(self.entry.buffer) };
    }
}

impl<'a> FrameRef<'a> {
    /// # Safety
    ///
    /// The bounds must be those of the row, whose bytes nobody changes during `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(place: Place<'a>, start: u32, len: u32) -> Self {
        Self { place, start, len }
    }

    /// The bytes, for as long as the batch is borrowed.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let len = (self.len & flag::LENGTH) as usize;
        // SAFETY: the promise made to `new`.
        unsafe { slice::from_raw_parts(self.place.base.0.as_ptr().add(self.start as usize), len) }
    }

    #[inline(always)]
    fn pool(&self) -> &Pool {
        self.place.pool
    }

    #[inline(always)]
    fn entry(&self) -> Entry {
        self.place.notes.entry(self.place.row, self.start, self.len)
    }

    #[inline(always)]
    fn bounds(&self) -> (Base, u32, u32) {
        (self.place.base, self.start, self.len)
    }
}

impl<'a> FrameMut<'a> {
    /// # Safety
    ///
    /// The bounds must be those of the row, whose buffer nobody else uses during `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(place: Place<'a>, start: &'a mut u32, len: &'a mut u32) -> Self {
        Self { place, start, len }
    }

    #[inline(always)]
    fn pool(&self) -> &Pool {
        self.place.pool
    }

    #[inline(always)]
    fn entry(&self) -> Entry {
        self.place.notes.entry(self.place.row, *self.start, *self.len)
    }

    #[inline(always)]
    fn bounds(&self) -> (Base, u32, u32) {
        (self.place.base, *self.start, *self.len)
    }

    #[inline(always)]
    fn bounds_mut(&mut self) -> (&mut u32, &mut u32) {
        (self.start, self.len)
    }
}

macro_rules! readable {
    ($($frame:ty),*) => {$(
        impl $frame {
            /// The id of the ring slot that it arrived in. A frame that was made here has none.
            #[inline]
            pub fn id(&self) -> Option<u64> {
                self.entry().id()
            }

            /// The hash that picked its queue, if the port computed one.
            #[inline]
            pub fn rss_hash(&self) -> Option<u32> {
                self.entry().rss_hash()
            }

            /// When it was received, with [`PortConfig::timestamps`](crate::PortConfig::timestamps).
            #[inline]
            pub fn arrival(&self) -> Option<Instant> {
                self.entry().arrival()
            }

            /// The state of its IPv4 header checksum on arrival.
            #[inline]
            pub fn ip_checksum(&self) -> Checksum {
                self.entry().checksums().0
            }

            /// The state of its TCP or UDP checksum on arrival.
            #[inline]
            pub fn transport_checksum(&self) -> Checksum {
                self.entry().checksums().1
            }

            /// Whether the port that sends it is to fill in its checksums.
            #[inline]
            pub fn checksums_requested(&self) -> bool {
                self.bounds().2 & flag::CHECKSUMS != 0
            }

            /// The payload of each segment, if this is a coalesced frame from a Linux interface.
            #[inline]
            pub fn segment_size(&self) -> Option<usize> {
                let entry = self.entry();
                (entry.len & flag::COALESCED != 0).then_some(entry.segment_size.into())
            }

            /// How far it can grow at the front.
            #[inline]
            pub fn headroom(&self) -> usize {
                let entry = self.entry();
                entry.start as usize - self.store().extent(entry.buffer).start
            }

            /// How far it can grow at the back.
            #[inline]
            pub fn tailroom(&self) -> usize {
                let entry = self.entry();
                self.store().extent(entry.buffer).end - entry.start as usize - entry.length()
            }

            /// A copy in a buffer of its own, with the same id, hash and requests.
            ///
            /// # Errors
            ///
            /// If the pool has no buffer for it.
            pub fn copy(&self) -> Result<Frame> {
                let mut copy = self.pool().frame_from(self)?;
                copy.entry = copy.entry.copy_of(self.entry());
                Ok(copy)
            }

            #[inline]
            fn store(&self) -> &Store {
                self.pool().store()
            }
        }

        impl Deref for $frame {
            type Target = [u8];

            #[inline(always)]
            fn deref(&self) -> &[u8] {
                let (base, start, len) = self.bounds();
                let len = (len & flag::LENGTH) as usize;
                // SAFETY: the bounds lie within a buffer that `self` owns or has borrowed.
                unsafe { slice::from_raw_parts(base.0.as_ptr().add(start as usize), len) }
            }
        }

        impl AsRef<[u8]> for $frame {
            #[inline]
            fn as_ref(&self) -> &[u8] {
                self
            }
        }

        impl fmt::Debug for $frame {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = f.debug_struct("Frame");
                fields.field("id", &self.id()).field("len", &self.len()).finish_non_exhaustive()
            }
        }
    )*};
}

macro_rules! writable {
    ($($frame:ty),*) => {$(
        impl $frame {
            /// Puts `count` zeros before the first byte, and returns them.
            ///
            /// # Errors
            ///
            /// If that is more than the [`headroom`](Self::headroom), or would make room for a
            /// tunnel's IP and UDP headers before a [coalesced](Self::segment_size) frame.
            #[inline]
            pub fn grow_front(&mut self, count: usize) -> Result<&mut [u8]> {
                if count > self.headroom() {
                    return Err(no_room(count, self.headroom(), "headroom"));
                }
                if self.bounds().2 & flag::COALESCED != 0 {
                    check_coalesced_growth(self.entry(), count)?;
                }
                let (start, len) = self.bounds_mut();
                *start -= count as u32;
                *len += count as u32;
                let added = &mut self[..count];
                added.fill(0);
                Ok(added)
            }

            /// Puts `count` zeros after the last byte, and returns them.
            ///
            /// # Errors
            ///
            /// If that is more than the [`tailroom`](Self::tailroom).
            #[inline]
            pub fn grow_back(&mut self, count: usize) -> Result<&mut [u8]> {
                if count > self.tailroom() {
                    return Err(no_room(count, self.tailroom(), "MTU"));
                }
                let end = self.len();
                *self.bounds_mut().1 += count as u32;
                let added = &mut self[end..];
                added.fill(0);
                Ok(added)
            }

            /// Removes the first `count` bytes, or all if there are fewer.
            #[inline]
            pub fn shrink_front(&mut self, count: usize) {
                let count = count.min(self.len()) as u32;
                let (start, len) = self.bounds_mut();
                *start += count;
                *len -= count;
            }

            /// Removes all but the first `len` bytes.
            #[inline]
            pub fn truncate(&mut self, len: usize) {
                let surplus = self.len().saturating_sub(len) as u32;
                *self.bounds_mut().1 -= surplus;
            }

            /// Has the port that sends it fill in its IPv4 header checksum and its TCP or UDP
            /// checksum, in hardware where it can. The fields may hold anything.
            #[inline]
            pub fn request_checksums(&mut self) {
                *self.bounds_mut().1 |= flag::CHECKSUMS;
            }
        }

        impl DerefMut for $frame {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut [u8] {
                let (base, start, len) = self.bounds();
                let len = (len & flag::LENGTH) as usize;
                // SAFETY: the bounds lie within a buffer that `self` alone can reach.
                unsafe { slice::from_raw_parts_mut(base.0.as_ptr().add(start as usize), len) }
            }
        }

        impl AsMut<[u8]> for $frame {
            #[inline]
            fn as_mut(&mut self) -> &mut [u8] {
                self
            }
        }
    )*};
}

readable!(Frame, FrameRef<'_>, FrameMut<'_>);
writable!(Frame, FrameMut<'_>);

/// A port would take a tunnel's UDP header for the one to repeat in each segment, and send nonsense.
/// It can tell other tunnels from what it may cut, and drops them.
#[cold]
fn check_coalesced_growth(entry: Entry, count: usize) -> Result<()> {
    const IPV4_AND_UDP_HEADERS: usize = 28;
    if entry.buffer as usize + count < entry.start as usize + IPV4_AND_UDP_HEADERS {
        return Ok(());
    }
    let cause = "it is coalesced, and cannot be cut into segments once it is in a tunnel";
    Err(Error::new(ErrorKind::InvalidInput, "frame", cause)
        .with_remedy("cut it with `packet::Segments` first, or do not ask for coalesced frames"))
}

#[cold]
fn no_room(wanted: usize, room: usize, setting: &str) -> Error {
    Error::new(ErrorKind::NoRoom, "frame", format!("{wanted} more bytes do not fit in {room}"))
        .with_remedy(format!("raise the pool's {setting}"))
}
