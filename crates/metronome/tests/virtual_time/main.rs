//! The scheduler in virtual time.

mod extensions;
mod published;
mod simulation;
mod worker;

use std::time::Duration;

const fn micros(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
