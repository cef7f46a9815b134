//! The memory of large look-up tables.
#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, io, slice};

use memmap2::{Advice, MmapOptions, MmapRaw};

const HUGE_PAGE: usize = 2 << 20;

/// A vector of fixed capacity on transparent huge pages, which spare random reads their TLB misses.
///
/// It reserves addresses for its whole capacity and takes memory as it fills, so it never copies
/// its items. One whose capacity is less than a huge page uses ordinary pages.
pub struct HugeVec<T> {
    /// Aligned for `T`, and followed within `_map` by room for `capacity` items.
    start: NonNull<T>,
    /// So many items from `start` are initialised.
    len: usize,
    capacity: usize,
    _map: MmapRaw,
    _items: PhantomData<T>,
}

// SAFETY: the vector alone owns its items and their memory, as a `Vec` does.
unsafe impl<T: Send> Send for HugeVec<T> {}
// SAFETY: a shared vector gives out only shared references to its items.
unsafe impl<T: Sync> Sync for HugeVec<T> {}

impl<T> HugeVec<T> {
    /// An empty vector with room for `capacity` items. It fails as a `Vec` does without memory.
    pub fn with_capacity(capacity: usize) -> Self {
        Self::try_with_capacity(capacity).unwrap_or_else(|_| {
            handle_alloc_error(Layout::array::<T>(capacity).expect("capacity overflow"))
        })
    }

    /// The same, but a lack of memory or of address space is an error.
    pub fn try_with_capacity(capacity: usize) -> io::Result<Self> {
        let items = Layout::array::<T>(capacity).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let is_huge = items.size() >= HUGE_PAGE;
        let align = if is_huge { items.align().max(HUGE_PAGE) } else { items.align() };
        let bytes = items.size().next_multiple_of(align) + align;
        let map = MmapRaw::from(MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?);
        if is_huge {
            // The table works without them, so a kernel that has none may refuse.
            let _ = map.advise(Advice::HugePage);
        }
        let start = map.as_mut_ptr().map_addr(|address| address.next_multiple_of(align));
        let start = NonNull::new(start.cast()).expect("mmap does not return null");
        Ok(Self { start, len: 0, capacity, _map: map, _items: PhantomData })
    }

    /// The most items that it holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Appends an item. Panics if the vector is full.
    #[inline]
    pub fn push(&mut self, item: T) {
        assert!(self.len < self.capacity, "the vector is full");
        // SAFETY: the place is within the capacity, as just checked, and holds no item yet.
        unsafe { self.start.add(self.len).write(item) };
        self.len += 1;
    }

    /// Takes the last item out.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: this was the last initialised item, and the shorter length keeps it from being
        // read or dropped again.
        Some(unsafe { self.start.add(self.len).read() })
    }

    /// Appends all items to `other`, in their order. Panics past its capacity.
    pub(crate) fn move_into(mut self, other: &mut Self) {
        self.reverse();
        while let Some(item) = self.pop() {
            other.push(item);
        }
    }

    /// Appends copies of `item`, or drops items, until there are `len`. Panics past the capacity.
    pub fn resize(&mut self, len: usize, item: T)
    where
        T: Clone,
    {
        (len..self.len).for_each(|_| drop(self.pop()));
        (self.len..len).for_each(|_| self.push(item.clone()));
    }
}

impl<T> Deref for HugeVec<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `len` items from `start` are initialised, and stay mapped while `self` lives.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for HugeVec<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the items are initialised and mapped, and `&mut self` excludes other references.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for HugeVec<T> {
    fn drop(&mut self) {
        // SAFETY: the slice is exactly the initialised items. Nothing uses them afterwards, and the
        // mapping is removed only when this has returned.
        unsafe { std::ptr::drop_in_place::<[T]>(&mut **self) };
    }
}

impl<T: Clone> Clone for HugeVec<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::with_capacity(self.capacity);
        self.iter().for_each(|item| copy.push(item.clone()));
        copy
    }
}

impl<T> fmt::Debug for HugeVec<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "HugeVec({} of {})", self.len, self.capacity)
    }
}
