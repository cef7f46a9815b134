//! The real drivers, receive queues, scheduler and steering, with any number of workers, on one
//! thread in virtual time.
//!
//! Only the workers' time is simulated: a [`Workload`] says when each frame arrives and how long it
//! takes to handle. Receiving and sending take none, so nothing here measures the cost of sharing a
//! queue. The same seed gives the same result.

mod bench;
pub mod migration;
pub mod queueing;
#[cfg(test)]
mod tests;

pub use bench::{Bench, Polling, Replies, Workload};

/// A random time with this mean, as between Poisson arrivals.
fn exponential(random: &mut fastrand::Rng, mean: std::time::Duration) -> std::time::Duration {
    mean.mul_f64(-(1.0 - random.f64()).ln())
}
