//! The measurements behind the documentation's tables and plots.
//!
//! Each experiment is a program in `src/bin`, run by `cargo xtask experiment NAME`. It prints
//! [`Table`]s on stdout and saves [`Plot`]s. This library is what they share.

mod feeder;
mod machine;
mod plot;
pub mod simulation;
mod statistics;
mod table;

pub use feeder::Feeder;
pub use machine::{BusyWork, NEAR, cache_line_round_trip, cores, pin_to_core, thread_cpu_time};
pub use plot::{Plot, PlotFolder};
pub use statistics::{interleaved, interleaved_medians, median, percentile};
pub use table::Table;
