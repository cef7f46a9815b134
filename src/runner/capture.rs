//! Copies of the frames that pass the workers, for a reader on another thread.
//!
//! A worker never waits for the reader. When the copies that wait have used up their memory,
//! further ones are only counted.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use crate::{Batch, Error, ErrorKind, Result, lock};

const MOST_WAITING_BYTES: usize = 16 << 20;
/// Far fewer than the control socket has clients, so that captures shut no command out.
const MOST_CAPTURES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    In,
    Out,
}

/// Where a frame was seen, and why it was dropped if it was.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sighting {
    pub port: usize,
    pub direction: Direction,
    pub cause: Option<&'static str>,
}

pub(crate) struct CapturedFrame {
    pub sighting: Sighting,
    pub time: SystemTime,
    pub bytes: Vec<u8>,
}

fn memory_for(bytes: &[u8]) -> usize {
    bytes.len() + size_of::<CapturedFrame>()
}

/// Which frames a reader wants.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Selection {
    pub port: Option<usize>,
    pub only_dropped: bool,
}

/// The workers' end of one capture.
struct Funnel {
    selection: Selection,
    frames: Sender<CapturedFrame>,
    waiting_bytes: AtomicUsize,
    /// For each port, the copies for which there was no room.
    lost: Vec<AtomicU64>,
}

impl Funnel {
    fn wants(&self, sighting: Sighting) -> bool {
        let Selection { port, only_dropped } = self.selection;
        port.is_none_or(|port| port == sighting.port) && (sighting.cause.is_some() || !only_dropped)
    }

    fn is_full(&self) -> bool {
        self.waiting_bytes.load(Relaxed) >= MOST_WAITING_BYTES
    }

    fn offer(&self, sighting: Sighting, time: SystemTime, bytes: &[u8]) {
        if self.is_full() {
            self.lost[sighting.port].fetch_add(1, Relaxed);
            return;
        }
        self.waiting_bytes.fetch_add(memory_for(bytes), Relaxed);
        // The reader may just have left.
        let _ = self.frames.send(CapturedFrame { sighting, time, bytes: bytes.to_vec() });
    }
}

/// The captures in progress on a run.
#[derive(Default)]
pub(super) struct Captures {
    funnels: Mutex<Vec<Arc<Funnel>>>,
    /// Grows with each change, so that a worker takes the lock only then.
    edition: AtomicU64,
}

impl Captures {
    pub fn start(self: &Arc<Self>, selection: Selection, ports: usize) -> Result<Capture> {
        let (sender, frames) = channel();
        let lost = (0..ports).map(|_| AtomicU64::new(0)).collect();
        let funnel = Arc::new(Funnel {
            selection,
            frames: sender,
            waiting_bytes: AtomicUsize::new(0),
            lost,
        });
        let add = |funnels: &mut Vec<_>| {
            (funnels.len() < MOST_CAPTURES).then(|| funnels.push(funnel.clone()))
        };
        self.change(add).ok_or_else(|| {
            Error::new(
                ErrorKind::Exhausted,
                "capture",
                format!("{MOST_CAPTURES} are running already"),
            )
            .with_remedy("end one of them")
        })?;
        Ok(Capture { captures: self.clone(), funnel, frames })
    }

    pub fn edition(&self) -> u64 {
        self.edition.load(Relaxed)
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<Arc<Funnel>>) -> T) -> T {
        let mut funnels = lock(&self.funnels);
        self.edition.fetch_add(1, Relaxed);
        change(&mut funnels)
    }
}

/// The reader's end of one capture, which lasts until this is dropped.
pub(crate) struct Capture {
    captures: Arc<Captures>,
    funnel: Arc<Funnel>,
    frames: Receiver<CapturedFrame>,
}

impl Capture {
    /// Never waits, since waking the reader would cost the workers a system call.
    pub fn next_frame(&self) -> Option<CapturedFrame> {
        let frame = self.frames.try_recv().ok()?;
        self.funnel.waiting_bytes.fetch_sub(memory_for(&frame.bytes), Relaxed);
        Some(frame)
    }

    /// For each port, the copies that were lost because the reader was too slow.
    pub fn lost(&self) -> Vec<u64> {
        self.funnel.lost.iter().map(|lost| lost.load(Relaxed)).collect()
    }

    /// Tells the workers to make no more copies. Those that wait can still be read.
    pub fn stop(&self) {
        self.captures.change(|funnels| funnels.retain(|other| !Arc::ptr_eq(other, &self.funnel)));
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.stop();
    }
}

/// One worker's view of the captures.
#[derive(Default)]
pub(super) struct Camera {
    funnels: Vec<Arc<Funnel>>,
    pub edition: u64,
}

impl Camera {
    /// Catches up with `captures`, unless that would mean waiting. Returns whether it has changed.
    pub fn follow(&mut self, captures: &Captures) -> bool {
        if captures.edition() == self.edition {
            return false;
        }
        let Ok(funnels) = captures.funnels.try_lock() else { return false };
        (self.funnels, self.edition) = (funnels.clone(), captures.edition());
        true
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        !self.funnels.is_empty()
    }

    /// Whether a copy would be wanted, and would find room.
    pub fn wants(&self, sighting: Sighting) -> bool {
        self.funnels.iter().any(|funnel| funnel.wants(sighting) && !funnel.is_full())
    }

    /// Counts frames of which no copy was made as lost to the captures that select them.
    pub fn miss(&self, sighting: Sighting, frames: usize) {
        for funnel in self.funnels.iter().filter(|funnel| funnel.wants(sighting)) {
            funnel.lost[sighting.port].fetch_add(frames as u64, Relaxed);
        }
    }

    #[inline]
    pub fn record_batch(&self, sighting: Sighting, batch: &Batch) {
        if self.is_on() {
            self.record(sighting, &mut batch.iter().map(|frame| frame.bytes()));
        }
    }

    #[cold]
    pub fn record(&self, sighting: Sighting, frames: &mut dyn Iterator<Item = &[u8]>) {
        let time = SystemTime::now();
        for frame in frames {
            let funnels = self.funnels.iter().filter(|funnel| funnel.wants(sighting));
            funnels.for_each(|funnel| funnel.offer(sighting, time, frame));
        }
    }
}
