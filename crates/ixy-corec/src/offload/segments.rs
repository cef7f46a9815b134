//! Cutting a coalesced frame into wire-sized ones.

use super::headers::IPV6_HEADER;
use super::{Headers, IpVersion, Transport, write_u16};

const TCP_SEQUENCE: usize = 4;
const TCP_FLAGS: usize = 13;
const FIN_AND_PSH: u8 = 0x09;
const CWR: u8 = 0x80;

/// The frames that a coalesced TCP or UDP frame stands for. They can be written in any order.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Segments<'a> {
    frame: &'a [u8],
    headers: Headers,
    size: usize,
}

impl<'a> Segments<'a> {
    /// Segments of `size` bytes of payload. `None` if that is zero or the frame is not TCP or UDP.
    pub fn new(frame: &'a [u8], size: usize) -> Option<Self> {
        let headers = Headers::locate(frame)?;
        (headers.transport.is_some() && size > 0).then_some(Self { frame, headers, size })
    }

    /// How many there are: at least one.
    pub fn count(&self) -> usize {
        (self.headers.end - self.headers.payload).div_ceil(self.size).max(1)
    }

    /// The length of frame `index`. None is longer than the first.
    pub fn frame_len(&self, index: usize) -> usize {
        self.headers.payload + self.payload(index).len()
    }

    fn payload(&self, index: usize) -> &'a [u8] {
        let rest = &self.frame[self.headers.payload + index * self.size..self.headers.end];
        &rest[..rest.len().min(self.size)]
    }

    /// Writes frame `index` with finished checksums, and returns its length, which `out` must have.
    pub fn write(&self, index: usize, out: &mut [u8]) -> usize {
        let headers = Headers { end: self.frame_len(index), ..self.headers };
        let Headers { l3, l4, payload, end, .. } = headers;
        out[..payload].copy_from_slice(&self.frame[..payload]);
        out[payload..end].copy_from_slice(self.payload(index));
        match headers.ip {
            IpVersion::V4 => {
                let id = u16::from_be_bytes([out[l3 + 4], out[l3 + 5]]);
                write_u16(out, l3 + 2, (end - l3) as u16);
                write_u16(out, l3 + 4, id.wrapping_add(index as u16));
            }
            IpVersion::V6 => write_u16(out, l3 + 4, (end - l3 - IPV6_HEADER) as u16),
        }
        if headers.transport == Some(Transport::Tcp) {
            self.adjust_tcp(index, &mut out[l4..payload]);
        } else {
            write_u16(out, l4 + 4, (end - l4) as u16);
        }
        headers.finish_ip_checksum(out);
        headers.finish_transport_checksum(out);
        end
    }

    fn adjust_tcp(&self, index: usize, header: &mut [u8]) {
        let field = header[TCP_SEQUENCE..].first_chunk_mut().expect("a located header is whole");
        *field = u32::from_be_bytes(*field).wrapping_add((index * self.size) as u32).to_be_bytes();
        if index > 0 {
            header[TCP_FLAGS] &= !CWR;
        }
        if index + 1 < self.count() {
            header[TCP_FLAGS] &= !FIN_AND_PSH;
        }
    }
}
