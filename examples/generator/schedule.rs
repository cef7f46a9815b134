//! When each frame is due.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Pace {
    /// Frames a second.
    pub rate: f64,
    pub poisson: bool,
}

/// Departure times since the start. They do not depend on when frames really left, so a sender
/// that was held up catches up.
pub struct Schedule {
    pace: Pace,
    random: fastrand::Rng,
    /// In units of the mean gap, so that even spacing gathers no rounding error.
    position: f64,
}

impl Schedule {
    pub fn new(pace: Pace, seed: u64) -> Self {
        Self { pace, random: fastrand::Rng::with_seed(seed), position: 0.0 }
    }

    pub fn due(&self) -> Duration {
        Duration::from_nanos((self.position * 1e9 / self.pace.rate) as u64)
    }

    pub fn advance(&mut self) {
        self.position += if self.pace.poisson { -(1.0 - self.random.f64()).ln() } else { 1.0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean and the standard deviation of the gaps at 1,000 frames a second, in milliseconds.
    fn gaps(poisson: bool) -> (f64, f64) {
        let mut schedule = Schedule::new(Pace { rate: 1000.0, poisson }, 1);
        let gaps = (0..100_000).map(|_| {
            let before = schedule.due();
            schedule.advance();
            (schedule.due() - before).as_secs_f64() * 1e3
        });
        let gaps: Vec<_> = gaps.collect();
        let mean = gaps.iter().sum::<f64>() / 1e5;
        (mean, (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 1e5).sqrt())
    }

    #[test]
    fn gaps_are_even_or_exponential() {
        assert_eq!(gaps(false), (1.0, 0.0));
        let (mean, deviation) = gaps(true);
        assert!((mean - 1.0).abs() < 0.02 && (deviation - 1.0).abs() < 0.02, "{mean} {deviation}");
    }
}
