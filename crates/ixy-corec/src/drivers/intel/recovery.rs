//! When a port resets its chip by itself, which is where Linux's drivers do.

use std::collections::VecDeque;
use std::time::Duration;

/// How long a frame may wait on a link that is up; Linux's drivers allow the same.
const TX_DEADLINE: Duration = Duration::from_secs(5);
/// The same just after a lost link has come back, when a queue is likely to be stranded.
const TX_DEADLINE_AFTER_LOSS: Duration = Duration::from_millis(200);
/// Linux's i40e gives up after as many resets, each within 20 s of the last (`i40e_tx_timeout`).
pub(super) const MOST_RESETS: usize = 3;
/// The time within which they count, with room for a slow link after each.
const MEMORY: Duration = Duration::from_secs(90);

#[derive(Default)]
pub(super) struct Recovery {
    /// All resets that the port has made by itself.
    pub count: u64,
    /// When the latest of them for a fault were.
    recent: VecDeque<Duration>,
    link: LinkHistory,
}

/// What the link has done since the last start.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum LinkHistory {
    #[default]
    NeverUp,
    Up,
    Lost,
    BackSince(Duration),
}

impl Recovery {
    pub fn note_start(&mut self) {
        self.link = LinkHistory::NeverUp;
    }

    /// Only for a chip that strands frames when it loses its link.
    pub fn note_link(&mut self, up: bool, now: Duration) {
        use LinkHistory::{BackSince, Lost, NeverUp, Up};
        self.link = match (self.link, up) {
            (NeverUp, false) => NeverUp,
            (_, false) => Lost,
            (Lost, true) => BackSince(now),
            (BackSince(since), true) if now.saturating_sub(since) < TX_DEADLINE => BackSince(since),
            (_, true) => Up,
        };
    }

    /// Whether frames that have waited this long are lost to a link that went down
    /// (`ixgbe_watchdog_flush_tx`).
    pub fn is_stranded(&self, wait: Duration) -> bool {
        match self.link {
            LinkHistory::Lost => true,
            LinkHistory::BackSince(_) => wait >= TX_DEADLINE_AFTER_LOSS,
            LinkHistory::NeverUp | LinkHistory::Up => false,
        }
    }

    /// What to say of a queue whose oldest frame has waited this long, if that is too long.
    pub fn complaint(queue: usize, wait: Duration) -> Option<String> {
        let complaint = || format!("transmit queue {queue} has sent nothing for {TX_DEADLINE:?}");
        (wait >= TX_DEADLINE).then(complaint)
    }

    /// Whether another reset for a fault is worth trying.
    pub fn admit(&mut self, now: Duration) -> bool {
        self.recent.retain(|&then| now.saturating_sub(then) < MEMORY);
        let is_admitted = self.recent.len() < MOST_RESETS;
        self.recent.extend(is_admitted.then_some(now));
        is_admitted
    }

    /// The user has reset the port, and so gives it a new chance.
    pub fn forgive(&mut self) {
        self.recent.clear();
    }
}
