//! The traffic generator without its command line.

pub mod preamble;
pub mod reordering;
pub mod schedule;
pub mod search;
pub mod tester;
pub mod traffic;
pub mod trial;
