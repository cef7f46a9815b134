//! What makes a network function a good host or router.
//!
//! | To | Use |
//! |---|---|
//! | Have addresses, answer ARP, NDP and pings, find neighbours, keep to each link's MTU | [`Host`] |
//! | Send ICMP errors without having an address | [`IcmpErrors`] |
//! | Route | [`PrefixTable`] |
//! | Handle fragments | [`Reassembly`], [`FragmentFlows`] |
//! | Filter | [`Rules`] |
//! | Read settings, and change them while traffic flows | [`SettingsFile`], [`Setting`] |
//!
//! A type with state that workers share is cloned for each worker. Every table and queue is bounded.
//!
//! A packet that must wait, for a neighbour or for other fragments, is copied, so it holds no buffer
//! of the pool. The frame counts as consumed. The copy counts as created when it is sent or dropped.

mod addresses;
mod datagrams;
pub(crate) mod discovery;
mod fragment_flows;
mod hop;
mod host;
mod icmp;
mod intake;
mod neighbours;
mod prefix_table;
mod reassembly;
mod rules;
mod setting;
mod settings_file;
mod station;
mod waiting;

pub use addresses::HostConfig;
pub use fragment_flows::FragmentFlows;
pub use hop::Hop;
pub use host::Host;
pub use icmp::{IcmpErrors, Problem};
pub use intake::Intake;
pub use prefix_table::PrefixTable;
pub use reassembly::Reassembly;
pub use rules::{Rule, Rules};
pub use setting::Setting;
pub use settings_file::SettingsFile;
pub use station::{Station, is_routable};
