//! A strict software NIC with flow steering that keeps packets in order.

pub mod steering;
pub mod wire;
