//! The binary search for RFC 2544's throughput: the highest rate at which no frame is lost.

/// The search ends when a rate that passed is within this share of one that failed.
const RESOLUTION: f64 = 0.01;
/// It gives up on a path that fails at this share of the first rate.
const FLOOR: f64 = 1e-4;

pub struct Search {
    ceiling: f64,
    passed: f64,
    failed: f64,
}

impl Search {
    /// The first trial is at `ceiling`.
    pub fn new(ceiling: f64) -> Self {
        Self { ceiling, passed: 0.0, failed: ceiling }
    }

    /// The rate to try after this outcome, if any.
    pub fn after(&mut self, rate: f64, passed: bool) -> Option<f64> {
        *if passed { &mut self.passed } else { &mut self.failed } = rate;
        let is_open = self.passed < self.failed * (1.0 - RESOLUTION);
        (is_open && self.failed > self.ceiling * FLOOR).then(|| self.passed.midpoint(self.failed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_just_below_the_capacity() {
        for (capacity, lowest) in [(2e6, 1e6), (777e3, 769e3), (5e3, 4.95e3), (0.0, 0.0)] {
            let mut search = Search::new(1e6);
            let rates = std::iter::successors(Some(1e6), |&it| search.after(it, it <= capacity));
            assert!(rates.take(100).count() <= 16);
            assert!((lowest..=capacity).contains(&search.passed), "{capacity}: {}", search.passed);
        }
    }
}
