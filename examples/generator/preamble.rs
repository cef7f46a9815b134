//! What comes before each trial: the wait for the links, and the learning frames and pauses of
//! RFC 2544, section 23.

use std::time::Duration;

use ixy_nf::Context;

/// A 10GBASE-T link can take half of this to negotiate.
const LINK_PATIENCE: Duration = Duration::from_secs(30);

/// What the tester is to do now.
pub enum Step {
    Wait,
    SendLearningFrames,
    Begin,
}

#[derive(Default)]
pub struct Preamble {
    not_before: Duration,
    has_taught: bool,
}

impl Preamble {
    /// The one for a trial that must not begin before `time`.
    pub fn after(time: Duration) -> Self {
        Self { not_before: time, has_taught: false }
    }

    /// `learning` is the time that the device gets for learning frames, if it is to get any.
    pub fn step(
        &mut self,
        learning: Option<Duration>,
        now: Duration,
        cx: &Context,
    ) -> Result<Step, String> {
        if now < self.not_before {
            return Ok(Step::Wait);
        }
        // A port that has failed ends the run by itself.
        if let Some(port) = cx.ports().iter().find(|port| !port.link().is_ok_and(|link| link.up)) {
            if now < self.not_before + LINK_PATIENCE {
                return Ok(Step::Wait);
            }
            let remedy = "check the cable and the other end";
            return Err(format!("{}: no link after {LINK_PATIENCE:?}; {remedy}", port.name()));
        }
        let Some(time) = learning.filter(|_| !self.has_taught) else { return Ok(Step::Begin) };
        *self = Self { not_before: now + time, has_taught: true };
        Ok(Step::SendLearningFrames)
    }
}
