//! What receive and transmit rings have in common: descriptors, their buffers, and a doorbell.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::chip::RingLayout;
use super::format::Descriptor;
use super::path::Run;
use crate::buffer::{BLOCK, Columns, ETHERNET_HEADER};
use crate::bus::{DmaMemory, barrier};
use crate::port::PortState;
use crate::{Device, Pool, Result};

/// A mapped register that the data path writes.
pub(super) struct Doorbell {
    register: NonNull<AtomicU32>,
    _device: Arc<dyn Device>,
}

// SAFETY: the pointer is a shared reference to an atomic, borrowed from the device held beside it.
unsafe impl Send for Doorbell {}
// SAFETY: as above.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    pub fn new(device: &Arc<dyn Device>, offset: u32) -> Result<Self> {
        Ok(Self { register: device.doorbell(offset)?.into(), _device: device.clone() })
    }

    /// Stores `value`, after everything that was written to descriptors and buffers.
    #[inline(always)]
    pub fn ring(&self, value: u32) {
        barrier::before_register_write();
        // SAFETY: the device is alive, and shared, so it cannot have withdrawn the register.
        unsafe { self.register.as_ref() }.store(value, Ordering::Release);
    }

    /// Reads the register, which on a card takes a round trip over PCIe.
    pub fn read(&self) -> u32 {
        // SAFETY: as in `ring`.
        unsafe { self.register.as_ref() }.load(Ordering::Acquire)
    }
}

/// What the rings of one port share.
#[derive(Clone, Copy)]
pub(super) struct Backing<'a> {
    pub device: &'a Arc<dyn Device>,
    pub pool: &'a Pool,
    pub port: &'a Arc<PortState>,
    /// Where the device sees the pool.
    pub pool_address: u64,
}

/// Aligned, so that threads on neighbouring claims do not share a cache line.
#[repr(C, align(64))]
struct ShadowBlock {
    _buffers: UnsafeCell<[u32; BLOCK]>,
}

pub(super) struct Descriptors {
    pub memory: DmaMemory,
    /// The buffer in each slot. Only the slot's present owner touches its entry.
    shadow: Box<[ShadowBlock]>,
    pub tail: Doorbell,
    pub pool: Pool,
    pub port: Arc<PortState>,
    pub pool_address: u64,
    /// The longest frame that is within the MTU whatever it holds.
    pub plain_len: u32,
}

// SAFETY: the shadow is reached only through raw pointers, by a slot's owner.
unsafe impl Sync for Descriptors {}

impl Descriptors {
    /// `size` is a multiple of a block.
    pub fn new(backing: Backing<'_>, size: usize, tail: u32) -> Result<Self> {
        Ok(Self {
            memory: DmaMemory::new(backing.device, size * size_of::<Descriptor>())?,
            shadow: (0..size / BLOCK)
                .map(|_| ShadowBlock { _buffers: UnsafeCell::new([0; BLOCK]) })
                .collect(),
            tail: Doorbell::new(backing.device, tail)?,
            pool: backing.pool.clone(),
            port: backing.port.clone(),
            pool_address: backing.pool_address,
            plain_len: (backing.pool.mtu() + ETHERNET_HEADER) as u32,
        })
    }

    pub fn layout(&self) -> RingLayout {
        RingLayout { address: self.memory.address(), size: self.all().len() }
    }

    #[inline(always)]
    pub fn all(&self) -> &[Descriptor] {
        self.memory.words().as_chunks().0
    }

    /// The shadow entry of a slot.
    #[inline(always)]
    pub fn shadow(&self, index: usize) -> *mut u32 {
        self.shadow.as_ptr().cast::<u32>().cast_mut().wrapping_add(index)
    }

    /// `count` slots from `index`, and as many rows from `row`. Nothing is checked.
    #[inline(always)]
    pub fn run(&self, index: usize, columns: *mut Columns, row: usize, count: usize) -> Run {
        Run {
            descriptors: self.all().as_ptr().wrapping_add(index),
            shadow: self.shadow(index),
            columns,
            row,
            count,
            pool_address: self.pool_address,
            plain_len: self.plain_len,
            command: 0,
        }
    }
}
