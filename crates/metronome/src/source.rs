//! What the scheduler polls.

use std::io;
use std::time::Duration;

/// One thread's handle to a set of queues, numbered from 0.
///
/// Only [`poll`](Self::poll) is required. [`backlog`](Self::backlog) enables joining in, and the
/// other three methods enable parking.
pub trait Source {
    /// Why polling failed.
    type Error;

    /// Takes one batch from a queue, handles it and says how many items it had. Never blocks.
    ///
    /// Unless [`backlog`](Self::backlog) is implemented, one thread at a time polls a queue.
    ///
    /// # Errors
    ///
    /// The worker gives up the queue and passes the error on.
    fn poll(&mut self, queue: usize) -> Result<usize, Self::Error>;

    /// About how many items are waiting in a queue that several threads may poll at once, or
    /// `None` if they must not.
    fn backlog(&mut self, queue: usize) -> Option<usize> {
        let _ = queue;
        None
    }

    /// Whether [`park`](Self::park) works.
    fn can_park(&self) -> bool {
        false
    }

    /// Blocks until a queue has an item, [`wake_peers`](Self::wake_peers) is called or the timeout
    /// passes. It must not block if an item arrived after the last poll.
    ///
    /// # Errors
    ///
    /// Whatever keeps it from waiting.
    fn park(&mut self, timeout: Duration) -> io::Result<()> {
        let _ = timeout;
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Ends the other threads' parks, so that they stand by as backups again. It is called when
    /// items arrive while threads are parked, and is needed if an arrival may wake only one.
    fn wake_peers(&mut self) {}
}
