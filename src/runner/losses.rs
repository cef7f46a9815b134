//! Counting the packets that the library has copied to keep, and then had to drop.

use super::context::Context;

impl Context {
    /// Counts `count` copies as created, and as dropped under `cause`.
    pub(crate) fn lose(&mut self, cause: &'static str, count: usize) {
        if count > 0 {
            self.output.ledger.books.created.add(count as u64);
            self.output.ledger.dropped.add(cause, count as u64);
        }
    }
}
