//! Checksums and segmentation in software, for ports that cannot do them.

mod checksum;
mod frames;
mod headers;
mod segments;
#[cfg(test)]
mod tests;

pub(crate) use checksum::{finish_checksums, finish_partial_checksum};
pub(crate) use headers::{Headers, IpVersion, Transport};
pub(crate) use segments::Segments;

fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn write_u16(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}
