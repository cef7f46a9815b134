//! Frames whose queue the chip has chosen, and that it has not yet written to memory.

use std::collections::VecDeque;
use std::time::Duration;

use crate::route::Route;

#[derive(Default)]
pub(crate) struct Transit {
    /// How long each frame stays. With zero, frames do not come here.
    pub delay: Duration,
    /// Each with the time at which it leaves, on the wire's clock.
    frames: VecDeque<(Duration, Box<[u8]>, Route)>,
}

impl Transit {
    #[inline(never)]
    pub fn push(&mut self, now: Duration, frame: &[u8], route: Route) {
        self.frames.push_back((now.saturating_add(self.delay), frame.into(), route));
    }

    #[inline]
    pub fn pop_due(&mut self, now: Duration) -> Option<(Box<[u8]>, Route)> {
        self.frames.pop_front_if(|frame| frame.0 <= now).map(|(_, bytes, route)| (bytes, route))
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.frames.front().map(|frame| frame.0)
    }
}
