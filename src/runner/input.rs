//! The receive queues of a run.

use crate::RxQueue;

/// A receive queue.
#[derive(Clone)]
pub(super) struct Input {
    pub rx: RxQueue,
    pub origin: Origin,
}

impl Input {
    /// Its worker, where each has queues of its own.
    pub fn owner(&self, workers: usize) -> usize {
        usize::from(self.origin.queue) % workers
    }
}

/// Where a batch has come from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub port: u8,
    pub paired_port: u8,
    pub queue: u16,
}

impl Origin {
    pub fn new(port: usize, queue: usize, ports: usize) -> Self {
        let paired_port = if port ^ 1 < ports { port ^ 1 } else { port };
        Self { port: port as u8, paired_port: paired_port as u8, queue: queue as u16 }
    }
}
