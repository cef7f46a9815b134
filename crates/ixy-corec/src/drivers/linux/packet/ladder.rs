//! Chooses a block size for the arrival rate. It reads no clock, so that it can be tested.
//!
//! A ring's block size is fixed, so an adaptive port has one ring for each rung of a ladder.

use std::time::Duration;

/// The block size of each rung. The lowest hands over each frame at once.
pub(super) const RUNGS: [usize; 4] = [0, 4 << 10, 16 << 10, 64 << 10];
/// The rate is judged this often.
pub(super) const PERIOD: Duration = Duration::from_millis(5);
/// A rung is worth trying if its block would fill this fast, and is left at half that rate.
const FILL_TIME: Duration = Duration::from_micros(100);
/// A step up is taken back if less than this share of the rate remains: the senders are waiting
/// for our answers, and are too few to fill the block.
const TOLERANCE: f64 = 0.8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// What has arrived in a period, in bytes of ring.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Load {
    pub bytes: usize,
    pub longest: usize,
}

#[derive(Debug, Default)]
pub(super) struct Ladder {
    rung: usize,
    load: Load,
    period_start: Duration,
    /// Bytes a second before the last step, if that was up and has yet to prove itself.
    rate_below: Option<f64>,
    /// For each rung, when it may be tried again and how long its last pause was.
    barred: [(Duration, Duration); RUNGS.len()],
}

impl Ladder {
    pub fn rung(&self) -> usize {
        self.rung
    }

    pub fn add(&mut self, Load { bytes, longest }: Load) {
        self.load =
            Load { bytes: self.load.bytes + bytes, longest: self.load.longest.max(longest) };
    }

    /// Whether a frame has come that does not fit the present rung's block.
    pub fn is_outgrown(&self) -> bool {
        self.load.longest > RUNGS[self.rung]
    }

    /// Ends the period if it is over, and returns whether that changed the rung.
    pub fn update(&mut self, now: Duration) -> bool {
        let elapsed = now.saturating_sub(self.period_start);
        if elapsed < PERIOD {
            return false;
        }
        let Load { bytes, longest } = std::mem::take(&mut self.load);
        self.period_start = now;
        let rate = bytes as f64 / elapsed.as_secs_f64();
        let suits = |rung: usize, slack: f64| {
            let fills = rate * FILL_TIME.as_secs_f64() * slack >= RUNGS[rung] as f64;
            rung == 0 || (fills && longest <= RUNGS[rung])
        };
        let before = self.rung;
        let on_trial = self.rate_below.take();
        if !suits(before, 2.0) || on_trial.is_some_and(|below| rate < below * TOLERANCE) {
            if on_trial.is_some() {
                let pause = (self.barred[before].1 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                self.barred[before] = (now + pause, pause);
            }
            self.rung =
                (0..before).rfind(|&rung| on_trial.is_some() || suits(rung, 2.0)).unwrap_or(0);
        } else if on_trial.is_some() {
            self.barred[before] = Default::default();
        } else if self.barred.get(before + 1).is_some_and(|&(until, _)| until <= now)
            && suits(before + 1, 1.0)
        {
            (self.rung, self.rate_below) = (before + 1, Some(rate));
        }
        self.rung != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: usize = 650;

    /// The share of 20 s spent on each rung, given the frames a second that each lets arrive.
    fn shares(ladder: &mut Ladder, frame: usize, rate: impl Fn(usize) -> usize) -> Vec<f64> {
        let mut shares = vec![0.0; RUNGS.len()];
        for _ in 0..4000 {
            shares[ladder.rung()] += 1.0 / 4000.0;
            ladder.add(Load { bytes: rate(ladder.rung()) / 200 * frame, longest: frame });
            ladder.update(ladder.period_start + PERIOD);
        }
        shares
    }

    #[test]
    fn the_block_follows_the_rate_up_and_down() {
        let mut ladder = Ladder::default();
        for (rate, rung) in [(5_000, 0), (100_000, 1), (2_000_000, 3), (260_000, 2), (0, 0)] {
            assert!(shares(&mut ladder, REQUEST, |_| rate)[rung] > 0.99, "{rate}");
        }
    }

    #[test]
    fn a_block_that_waiting_clients_cannot_fill_is_rarely_tried() {
        for (clients, best) in [(2, 0), (16, 1), (64, 2)] {
            let stalls = |rung: usize| RUNGS[rung] / REQUEST >= clients;
            let rate = |rung| if stalls(rung) { clients * 1000 } else { 1_200_000 };
            assert!(shares(&mut Ladder::default(), REQUEST, rate)[best] > 0.99, "{clients}");
        }
    }

    #[test]
    fn frames_must_fit_the_block() {
        assert!(shares(&mut Ladder::default(), 9000, |_| 100_000)[0] > 0.99);
    }
}
