//! The receive and transmit queues of a TAP port.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::poll::PollFlags;

use super::device::Device;
use crate::buffer::Received;
use crate::drivers::linux::cause;
use crate::drivers::linux::site::Site;
use crate::drivers::linux::vnet::{Arrival, Message, Outlet, Plan, Stage, Unpacker};
use crate::drivers::linux::waiter::Waiter;
use crate::drivers::listed::Source;
use crate::port::PortState;
use crate::ring::Cursor;
use crate::{Batch, Result};

/// A TAP interface coalesces up to 64 KiB, and the Ethernet header and tags come on top.
const LONGEST_FRAME: usize = (64 << 10) + 128;
const STAGED_FRAMES: usize = 64;

/// After the unpacker's words, a cursor has the number of its frame.
const FRAME: usize = Unpacker::WORDS;

pub(super) struct TapSource {
    port: Arc<PortState>,
    device: Arc<Device>,
    queue: usize,
    stage: Stage,
    unpacker: Unpacker,
    waiter: Waiter,
}

pub(super) struct Item {
    frame: u64,
    ends_frame: bool,
    plan: Plan,
}

impl TapSource {
    pub fn new(site: &Site, device: &Arc<Device>, queue: usize) -> Result<Self> {
        let port = &site.port;
        Ok(Self {
            port: port.clone(),
            device: device.clone(),
            queue,
            stage: Stage::new(&port.name, STAGED_FRAMES, LONGEST_FRAME)?,
            unpacker: Unpacker::new(port, &site.config),
            waiter: site.waiter(queue),
        })
    }
}

impl Source for TapSource {
    type Item = Item;
    const COPIES: bool = true;

    fn cursor_words(&self) -> usize {
        FRAME + 1
    }

    fn backlog(&self, cursor: &Cursor, limit: usize) -> usize {
        match self.stage.ahead_of(cursor.get(FRAME)) {
            // The kernel says only whether it has any.
            0 => self.device.is_ready(self.queue, PollFlags::POLLIN).into(),
            staged => staged.min(limit),
        }
    }

    fn next(&self, cursor: &Cursor, batch: &mut Batch) -> Option<Item> {
        let frame = cursor.get(FRAME);
        let fetched = self.stage.fetch(frame, self.device.queues[self.queue].as_fd());
        if fetched == Err(Errno::EINVAL) {
            self.port.drop_rx(cause::RX_OFFLOAD, 1);
        }
        fetched.ok()?.then_some(())?;
        let plan = self.unpacker.plan(self.stage.glimpse(frame), cursor, batch);
        let ends_frame = !Unpacker::is_cutting(cursor);
        cursor.set(FRAME, frame + u64::from(ends_frame));
        Some(Item { frame, ends_frame, plan })
    }

    unsafe fn forget(&self, item: Item, batch: &mut Batch) {
        // SAFETY: the plan is from `next`, and the batch of the port's pool.
        unsafe { item.plan.forget(batch) };
    }

    unsafe fn take(&self, item: Item, notes: Received, batch: &mut Batch) -> u32 {
        // SAFETY: `next` has fetched the frame, which is released only with its last item.
        let frame = Arrival::of(unsafe { self.stage.message(item.frame) });
        // SAFETY: the plan is from `next`, and the batch of the port's pool.
        unsafe { self.unpacker.take(&frame, item.plan, notes, batch) };
        item.ends_frame.into()
    }

    fn release(&self, ends_frame: u32) {
        if ends_frame != 0 {
            self.stage.release();
        }
    }

    fn arm(&self) -> Result<bool> {
        self.waiter.arm(&self.port, [&self.device.queues[self.queue]].into_iter()).map(|()| true)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.waiter.fd()
    }
}

/// Transmit queues share the interface's, if they are more.
pub(super) struct TapOutlet {
    pub port: Arc<PortState>,
    pub device: Arc<Device>,
    pub queue: usize,
}

impl Outlet for TapOutlet {
    /// An interface that is down refuses each frame by itself.
    fn can_send(&self) -> Result<bool> {
        self.port.health.check().map(|()| true)
    }

    fn send(&self, messages: &[Message]) -> nix::Result<usize> {
        let queue = &self.device.queues[self.queue % self.device.queues.len()];
        nix::sys::uio::writev(queue, &messages[0]).map(|_| 1)
    }
}
