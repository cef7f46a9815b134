//! Adds up short stretches of time or, under callgrind, of instructions.

use std::time::Instant;

use crate::instructions;

pub struct Stopwatch {
    is_counting: bool,
    /// The second is the start, and their difference is the cost of a reading.
    readings: [Instant; 2],
    nanoseconds: f64,
}

impl Stopwatch {
    pub fn new() -> Self {
        Self {
            is_counting: instructions::is_counting(),
            readings: [Instant::now(); 2],
            nanoseconds: 0.0,
        }
    }

    #[inline(always)]
    pub fn start(&mut self) {
        if self.is_counting {
            return instructions::toggle();
        }
        // The first reading also waits for the NIC's work to retire.
        let _ = std::hint::black_box(Instant::now());
        self.readings = [Instant::now(), Instant::now()];
    }

    #[inline(always)]
    pub fn stop(&mut self) {
        if self.is_counting {
            return instructions::toggle();
        }
        let (end, [before, start]) = (Instant::now(), self.readings);
        self.nanoseconds += (end - start).as_nanos() as f64 - (start - before).as_nanos() as f64;
    }

    /// The time so far, less the cost of reading the clock.
    pub fn nanoseconds(&self) -> f64 {
        self.nanoseconds
    }
}
