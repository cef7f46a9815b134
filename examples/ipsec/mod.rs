//! The IPsec gateway without its command line.

pub mod esp;
pub mod gateway;
pub mod ip;
pub mod key_file;
pub mod policy;
pub mod replay;
pub mod state_file;
