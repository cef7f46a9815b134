//! A transmit queue that waits for room.

use std::thread;
use std::time::Duration;

use crate::{Batch, Result, TxQueue};

/// Attempts after which a waiting thread stops yielding and sleeps.
const EAGER_ATTEMPTS: u32 = 200;
const NAP: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(crate) struct PatientTx {
    queue: TxQueue,
    timeout: Duration,
    /// A wait has run out and nothing has left since, so a dead port costs one timeout in all.
    stuck: bool,
}

impl PatientTx {
    pub fn new(queue: TxQueue, timeout: Duration) -> Self {
        Self { queue, timeout, stuck: false }
    }

    /// Sends what fits now.
    #[inline]
    pub fn try_send(&mut self, batch: &mut Batch) -> Result<usize> {
        let sent = self.queue.send(batch)?;
        self.stuck &= sent == 0;
        Ok(sent)
    }

    /// Sends until the batch is empty, or the ring has stayed full for the timeout. `meanwhile` is
    /// called before each wait.
    pub fn send(&mut self, batch: &mut Batch, meanwhile: impl Fn()) -> Result<()> {
        let mut wait = Wait::new(self.timeout);
        while !batch.is_empty() {
            if self.try_send(batch)? > 0 {
                wait = Wait::new(self.timeout);
            } else if self.stuck || !wait.a_little(&meanwhile) {
                self.stuck = true;
                break;
            }
        }
        Ok(())
    }

    /// Frees the buffers of what has left, into the cache of `batch`. Returns the slots in use.
    pub fn reclaim(&mut self, batch: &mut Batch) -> Result<usize> {
        self.queue.reclaim(batch)
    }

    /// Waits until everything has left, or for the timeout.
    pub fn flush(&mut self, batch: &mut Batch, meanwhile: impl Fn()) -> Result<()> {
        let mut wait = Wait::new(self.timeout);
        while self.reclaim(batch)? > 0 && !self.stuck && wait.a_little(&meanwhile) {}
        Ok(())
    }
}

/// Counts naps and reads no clock: time in which the whole process stood still is not a timeout.
struct Wait {
    attempts: u32,
    left: Duration,
}

impl Wait {
    fn new(timeout: Duration) -> Self {
        Self { attempts: 0, left: timeout }
    }

    /// Returns false, at once, if the time is up.
    fn a_little(&mut self, meanwhile: impl Fn()) -> bool {
        if self.left.is_zero() {
            return false;
        }
        if self.attempts < EAGER_ATTEMPTS {
            self.attempts += 1;
            thread::yield_now();
        } else {
            meanwhile();
            let nap = NAP.min(self.left);
            self.left -= nap;
            thread::sleep(nap);
        }
        true
    }
}
