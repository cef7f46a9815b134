//! The papers' claims, on the virtual-time bench.

mod migration;
mod queueing;
