//! An eventfd on which we notify a peer.
//!
//! The peer shares the open file, so it can turn blocking on and fill the counter, and Linux has no
//! flag for a single write that would not wait then. The port's thread therefore watches for a full
//! counter, and frees whoever is stuck.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::drivers::copying::Doorbell;

const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

pub(super) struct Event {
    file: OwnedFd,
    is_closed: AtomicBool,
    writers: AtomicUsize,
}

impl Event {
    pub fn new(file: OwnedFd) -> Self {
        Self { file, is_closed: AtomicBool::new(false), writers: AtomicUsize::new(0) }
    }

    /// Whether the counter is full, which honest use would take centuries to achieve.
    pub fn is_jammed(&self) -> bool {
        let mut descriptors = [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)];
        // A counter that has overflowed reports an error in place of nothing.
        poll(&mut descriptors, PollTimeout::ZERO).is_ok() && descriptors[0].all() != Some(true)
    }

    /// Makes later rings do nothing, and frees the threads that are stuck in one.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let deadline = Instant::now() + CLOSE_DEADLINE;
        while self.writers.load(SeqCst) > 0 && Instant::now() < deadline {
            let mut count = 0_u64;
            let target = libc::iovec { iov_base: (&raw mut count).cast(), iov_len: 8 };
            // SAFETY: the one vector describes `count`, which outlives the call.
            unsafe { libc::preadv2(self.file.as_raw_fd(), &target, 1, -1, libc::RWF_NOWAIT) };
            thread::sleep(Duration::from_micros(100));
        }
    }
}

impl Doorbell for Event {
    fn ring(&self) {
        self.writers.fetch_add(1, SeqCst);
        if !self.is_closed.load(SeqCst) {
            let _ = nix::unistd::write(&self.file, &1_u64.to_ne_bytes());
        }
        self.writers.fetch_sub(1, SeqCst);
    }
}
