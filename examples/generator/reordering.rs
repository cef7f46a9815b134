//! The reordering metrics of RFC 4737, for a stream that is numbered from zero.

use std::collections::BTreeMap;
use std::time::Duration;

/// Bounds the memory. Beyond it the oldest gap is forgotten, and its packets stay lost.
const MOST_GAPS: usize = 1 << 20;

/// What a packet's number says about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    InOrder,
    /// A packet with a higher number came before it.
    Reordered,
    Duplicate,
    /// Too old to tell a late packet from a copy.
    Forgotten,
}

/// The metrics so far. Only the first copy of a packet counts in them.
#[derive(Debug, Clone, Copy, Default, PartialEq, serde::Serialize)]
pub struct Reordering {
    pub received: u64,
    pub duplicates: u64,
    /// Packets that came after one with a higher number.
    pub reordered: u64,
    /// Those that came straight after three with higher numbers, which makes TCP retransmit.
    pub three_reordered: u64,
    /// A reordered packet's extent is the number of arrivals since the first that overtook it.
    pub max_extent: u64,
    pub total_extent: u64,
    /// The longest time for which a packet had been overtaken.
    pub max_late_ns: u64,
}

impl Reordering {
    /// The share of packets that were reordered.
    pub fn ratio(&self) -> f64 {
        self.reordered as f64 / self.received.max(1) as f64
    }
}

/// Numbers that are missing up to `end`, and the arrival that first overtook them.
#[derive(Clone, Copy)]
struct Gap {
    end: u64,
    position: u64,
    time: Duration,
}

/// Takes the packets' numbers in the order of their arrival.
#[derive(Default)]
pub struct ReorderingMeter {
    totals: Reordering,
    next_expected: u64,
    /// By their first number.
    gaps: BTreeMap<u64, Gap>,
    forgotten_below: u64,
    last_three: [u64; 3],
}

impl ReorderingMeter {
    pub fn record(&mut self, number: u64, time: Duration) -> Arrival {
        let position = self.totals.received;
        let arrival = if number >= self.next_expected {
            self.add_gap(self.next_expected, Gap { end: number, position, time });
            self.next_expected = number.saturating_add(1);
            Arrival::InOrder
        } else if let Some(gap) = self.fill(number) {
            let (totals, extent) = (&mut self.totals, position - gap.position);
            totals.reordered += 1;
            totals.three_reordered += u64::from(self.last_three.iter().all(|&last| last > number));
            totals.max_extent = totals.max_extent.max(extent);
            totals.total_extent += extent;
            let late = time.saturating_sub(gap.time).as_nanos() as u64;
            totals.max_late_ns = totals.max_late_ns.max(late);
            Arrival::Reordered
        } else if number < self.forgotten_below {
            return Arrival::Forgotten;
        } else {
            self.totals.duplicates += 1;
            return Arrival::Duplicate;
        };
        self.last_three[(position % 3) as usize] = number;
        self.totals.received += 1;
        arrival
    }

    pub fn totals(&self) -> Reordering {
        self.totals
    }

    /// Takes `number` out of its gap, if it is in one.
    fn fill(&mut self, number: u64) -> Option<Gap> {
        let (&start, &gap) =
            self.gaps.range(..=number).next_back().filter(|(_, gap)| number < gap.end)?;
        self.gaps.remove(&start);
        self.add_gap(start, Gap { end: number, ..gap });
        self.add_gap(number + 1, gap);
        Some(gap)
    }

    fn add_gap(&mut self, start: u64, gap: Gap) {
        if start < gap.end {
            self.gaps.insert(start, gap);
            if self.gaps.len() > MOST_GAPS
                && let Some((_, oldest)) = self.gaps.pop_first()
            {
                self.forgotten_below = oldest.end;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arrivals are a nanosecond apart.
    fn measure(numbers: &[u64]) -> Reordering {
        let mut meter = ReorderingMeter::default();
        for (time, &number) in (0..).map(Duration::from_nanos).zip(numbers) {
            meter.record(number, time);
        }
        meter.totals()
    }

    #[test]
    fn a_late_packet_is_reordered_and_those_that_overtook_it_are_not() {
        let totals = measure(&[0, 1, 2, 4, 5, 6, 7, 3, 8, 9]);
        assert_eq!((totals.reordered, totals.three_reordered, totals.ratio()), (1, 1, 0.1));
        assert_eq!((totals.max_extent, totals.max_late_ns), (4, 4));
    }

    #[test]
    fn losses_and_copies_are_not_reordering() {
        let totals = measure(&[1, 5, 5, 9, 1]);
        assert_eq!((totals.received, totals.duplicates, totals.reordered), (3, 2, 0));
    }

    #[test]
    fn the_meter_agrees_with_the_definitions() {
        let mut random = fastrand::Rng::with_seed(4737);
        for _ in 0..200 {
            let numbers: Vec<u64> = (0..300).map(|at| at + random.u64(..12)).collect();
            let mut firsts = Vec::new();
            let mut expected = Reordering::default();
            for (time, &number) in (0_u64..).zip(&numbers) {
                if firsts.iter().any(|&(earlier, _)| earlier == number) {
                    expected.duplicates += 1;
                    continue;
                }
                if let Some(at) = firsts.iter().position(|&(earlier, _)| earlier > number) {
                    let extent = (firsts.len() - at) as u64;
                    let higher = firsts.iter().rev().take_while(|&&(earlier, _)| earlier > number);
                    expected.reordered += 1;
                    expected.three_reordered += u64::from(higher.count() >= 3);
                    expected.max_extent = expected.max_extent.max(extent);
                    expected.total_extent += extent;
                    expected.max_late_ns = expected.max_late_ns.max(time - firsts[at].1);
                }
                firsts.push((number, time));
                expected.received += 1;
            }
            assert_eq!(measure(&numbers), expected);
        }
    }

    #[test]
    fn memory_is_bounded() {
        let mut meter = ReorderingMeter::default();
        for number in 0..=MOST_GAPS as u64 {
            meter.record(2 * number + 1, Duration::ZERO);
        }
        assert_eq!(meter.gaps.len(), MOST_GAPS);
        assert_eq!(meter.record(0, Duration::ZERO), Arrival::Forgotten);
        assert_eq!(meter.record(2, Duration::ZERO), Arrival::Reordered);
    }
}
