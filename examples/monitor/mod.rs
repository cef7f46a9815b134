//! The flow monitor without its command line.

pub mod findings;
pub mod flows;
pub mod view;
pub mod watcher;
