//! Ports and their queues, whatever is behind them.

mod config;
mod status;

pub use config::{PortConfig, Rss, RssFields, Simd};
pub(crate) use status::cause;
pub use status::{Counters, Drops, Link, MacAddress};
