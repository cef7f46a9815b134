//! The IPsec gateway without its command line.

pub mod database;
pub mod esp;
pub mod gateway;
mod inbound;
pub mod key_file;
mod outbound;
mod path_mtu;
mod policy;
mod replay;
pub mod state_file;
pub mod tunnel;
pub mod wire;
