//! Counters that any thread adds to without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::status::Drops;

/// The frames and bytes that have passed one queue.
#[derive(Default)]
pub(crate) struct Traffic {
    packets: AtomicU64,
    bytes: AtomicU64,
}

impl Traffic {
    #[inline]
    pub fn add(&self, packets: usize, bytes: usize) {
        self.packets.fetch_add(packets as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn packets(&self) -> u64 {
        self.packets.load(Relaxed)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// Dropped frames by cause: a list that only grows, so that each driver can name its own causes.
#[derive(Default)]
pub(super) struct DropCounters(OnceBox<Cause>);

struct Cause {
    name: &'static str,
    frames: AtomicU64,
    rest: DropCounters,
}

impl DropCounters {
    pub fn add(&self, name: &'static str, frames: u64) {
        let new = || Box::new(Cause { name, frames: AtomicU64::new(0), rest: Self::default() });
        let mut cause = self.0.get_or_init(new);
        while cause.name != name {
            cause = cause.rest.0.get_or_init(new);
        }
        cause.frames.fetch_add(frames, Relaxed);
    }

    pub fn read(&self) -> Drops {
        let mut drops = Drops::default();
        for cause in std::iter::successors(self.0.get(), |cause| cause.rest.0.get()) {
            drops.add(cause.name, cause.frames.load(Relaxed));
        }
        drops
    }
}

#[cfg(test)]
mod tests {
    use super::DropCounters;

    #[test]
    fn threads_that_meet_new_causes_at_once_lose_no_count() {
        const CAUSES: [&str; 4] = ["a", "b", "c", "d"];
        for _ in 0..100 {
            let counters = DropCounters::default();
            std::thread::scope(|scope| {
                scope.spawn(|| CAUSES.iter().for_each(|cause| counters.add(cause, 1)));
                CAUSES.iter().rev().for_each(|cause| counters.add(cause, 2));
            });
            assert!(counters.read().iter().eq(CAUSES.map(|cause| (cause, 3))));
        }
    }
}
