//! The anti-replay window, as a ring of words in the manner of RFC 6479.

const WORDS: usize = 1024;

/// Which sequence numbers have been accepted.
pub struct Window {
    highest: u32,
    seen: Box<[u64; WORDS]>,
    /// Numbers up to this one belong to an earlier run.
    floor: u32,
}

impl Window {
    /// How far a packet may be behind. It is wide because the workers at both ends of a tunnel
    /// overtake each other.
    pub const SIZE: u32 = (WORDS as u32 - 1) * 64;

    /// Accepts only numbers above `floor`.
    pub fn above(floor: u32) -> Self {
        Self { highest: floor, seen: Box::new([0; WORDS]), floor }
    }

    pub fn highest(&self) -> u32 {
        self.highest
    }

    /// Whether `sequence` is new. Ask only for packets that have been authenticated.
    pub fn accept(&mut self, sequence: u32) -> bool {
        if sequence <= self.floor || self.highest.saturating_sub(sequence) > Self::SIZE {
            return false;
        }
        let word = sequence as usize / 64;
        for entered in (self.highest as usize / 64 + 1..=word).take(WORDS) {
            self.seen[entered % WORDS] = 0;
        }
        self.highest = self.highest.max(sequence);
        let (word, bit) = (&mut self.seen[word % WORDS], 1 << (sequence % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_window_agrees_with_a_set() {
        let mut random = fastrand::Rng::with_seed(6479);
        for floor in [0, 1000, u32::MAX - 300_000] {
            let (mut window, mut seen, mut highest) = (Window::above(floor), HashSet::new(), floor);
            for _ in 0..100_000 {
                let sequence = match random.u32(..5000) {
                    0 => highest.saturating_add(random.u32(..3 * Window::SIZE)),
                    1..1000 => highest.saturating_sub(Window::SIZE - 70 + random.u32(..140)),
                    _ => highest.saturating_sub(100).saturating_add(random.u32(..120)),
                };
                let is_recent =
                    sequence > floor && sequence >= highest.saturating_sub(Window::SIZE);
                assert_eq!(window.accept(sequence), is_recent && seen.insert(sequence));
                highest = highest.max(sequence);
            }
        }
    }
}
