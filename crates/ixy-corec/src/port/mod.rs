//! Ports and their queues, and the core that every kind of port shares. Nothing here names a driver.
//!
//! A driver keeps a [`PortState`], which its queues update without a lock, and hands
//! [`PortParts`] to [`Port::new`]. The core then supplies the lock around the control plane, the
//! watching thread, and the order of steps in a failure, a stop and a reset.

mod backend;
mod bell;
mod checksums;
mod config;
mod control;
mod counting;
mod flow_rules;
mod health;
mod open_port;
mod queue;
mod state;
mod status;
mod supervisor;
mod watcher;

pub(crate) use backend::{Driver, Filters, PortParts, RxBackend, Traits, TxBackend, Watch};
pub(crate) use bell::Bell;
pub use config::{PortConfig, Rss, RssFields, Simd};
pub use control::PortControl;
pub(crate) use flow_rules::RuleKey;
pub use flow_rules::{FlowAction, FlowDirector, FlowRule};
pub use open_port::Port;
pub use queue::{RxQueue, TxQueue};
pub(crate) use state::PortState;
pub(crate) use status::cause;
pub use status::{Capabilities, Counters, Drops, Link, MacAddress};
