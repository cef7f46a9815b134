//! Checksums in software, for ports that cannot compute them.

mod checksum;
mod frames;

pub(crate) use checksum::{finish_checksums, finish_partial_checksum};
