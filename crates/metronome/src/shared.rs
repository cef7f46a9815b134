//! What the threads share.

use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::queue::{AtomicDuration, Queue};
use crate::{Clock, Config};

pub(crate) struct Shared {
    pub config: Config,
    pub long_timeout: AtomicDuration,
    pub clock: Box<dyn Clock>,
    pub queues: Box<[CachePadded<Queue>]>,
    pub started: Duration,
    /// When a worker last left a queue that had items.
    pub last_work: AtomicDuration,
    /// Workers that are parked now.
    pub parked: AtomicUsize,
    pub parks: AtomicU64,
    pub sleeps: AtomicU64,
    pub cpu_time: AtomicDuration,
}
