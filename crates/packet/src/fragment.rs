//! Cutting a datagram into fragments, and making it whole again (RFC 791; RFC 8200, section 4.5).

use std::ops::Deref;

use crate::bytes::{read_u16, read_u32, write_u16};
use crate::error::Error;
use crate::ip::{v4, v6};
use crate::layout::Layout;
use crate::numbers::protocol::{
    AUTHENTICATION, DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING,
};
use crate::packet::Packet;

/// Offsets count in units of this many bytes.
const UNIT: usize = 8;
const MAX_LEN: usize = u16::MAX as usize;
/// The bit in the type of an IPv4 option that every fragment must have.
const COPIED: u8 = 0x80;
const NO_OPERATION: u8 = 1;

/// A part of a datagram.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fragment<'a> {
    /// The number that the parts share. In IPv4 it has 16 bits, and each protocol has its own.
    pub identification: u32,
    /// Where `data` belongs, in bytes.
    pub offset: usize,
    /// Whether other parts follow this one.
    pub more: bool,
    /// This part.
    pub data: &'a [u8],
}

impl<B: Deref<Target = [u8]>> Packet<B> {
    /// Which part of its datagram the packet is, unless it is all of it.
    #[inline]
    pub fn fragment(&self) -> Option<Fragment<'_>> {
        if !self.is_fragment() {
            return None;
        }
        let Layout { network, fragment_header, present, .. } = self.layout;
        Some(if let Some(header) = self.ipv4() {
            let word = read_u16(&self.bytes, network + v4::FRAGMENTATION);
            Fragment {
                identification: header.identification().into(),
                offset: usize::from(word & v4::OFFSET) * UNIT,
                more: word & v4::MORE_FRAGMENTS != 0,
                data: self.payload(),
            }
        } else {
            let word = read_u16(&self.bytes, fragment_header + 2);
            Fragment {
                identification: read_u32(&self.bytes, fragment_header + 4),
                offset: (word & v6::OFFSET).into(),
                more: word & v6::MORE_FRAGMENTS != 0,
                data: &self.bytes[fragment_header + v6::FRAGMENT_LEN..present],
            }
        })
    }

    /// Cuts the packet into fragments of at most `mtu` bytes, and gives each to `emit` behind a copy
    /// of the link header. A packet that fits is given as it is.
    ///
    /// This is what a packet's source may do. A router must not do it to IPv6, nor to IPv4 with DF.
    /// `identification` is for IPv6, since an IPv4 packet has its own.
    ///
    /// # Errors
    ///
    /// If the packet is cut short, is an IPv6 fragment, or has headers that fill the MTU. Nothing has
    /// been emitted then.
    pub fn split(
        &self,
        mtu: usize,
        identification: u32,
        mut emit: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        if !self.is_whole() {
            return Err(Error::Truncated);
        }
        if self.ip_len() <= mtu {
            emit(&self.bytes[..self.layout.end]);
            return Ok(());
        }
        let (mut frame, data) = self.fragment_headers(identification)?;
        let (headers, network) = (frame.len(), self.layout.network);
        let room = mtu.saturating_sub(headers - network) / UNIT * UNIT;
        let (start, more) = self.fragment().map_or((0, false), |part| (part.offset, part.more));
        if room == 0 || start + self.ip_len() > MAX_LEN + if self.is_ipv4() { 0 } else { v6::LEN } {
            return Err(Error::TooBig);
        }
        for (index, part) in data.chunks(room).enumerate() {
            let offset = (start + index * room) as u16;
            let more = u16::from(more || (index + 1) * room < data.len());
            frame.truncate(headers);
            frame.extend_from_slice(part);
            if self.is_ipv4() {
                let word = (offset / UNIT as u16) | (more * v4::MORE_FRAGMENTS);
                write_u16(&mut frame, network + v4::FRAGMENTATION, word);
            } else {
                write_u16(&mut frame, headers - v6::FRAGMENT_LEN + 2, offset | more);
            }
            self.mend(&mut frame);
            emit(&frame);
            if index == 0 {
                self.blank_uncopied_options(&mut frame);
            }
        }
        Ok(())
    }

    /// The frame of the whole datagram, given its first fragment and the data of all fragments.
    ///
    /// # Errors
    ///
    /// If this is no first fragment, or the datagram would be too long for IP.
    pub fn join(&self, data: &[u8]) -> Result<Vec<u8>, Error> {
        self.fragment().filter(|part| part.offset == 0).ok_or(Error::OtherProtocol)?;
        let Layout { network, fragment_header, transport, .. } = self.layout;
        let (counted_from, headers) = if self.is_ipv4() {
            (network, transport)
        } else {
            (network + v6::LEN, fragment_header)
        };
        if headers - counted_from + data.len() > MAX_LEN {
            return Err(Error::TooBig);
        }
        let mut frame = [&self.bytes[..headers], data].concat();
        if self.is_ipv4() {
            let flags = read_u16(&frame, network + v4::FRAGMENTATION) & v4::DONT_FRAGMENT;
            write_u16(&mut frame, network + v4::FRAGMENTATION, flags);
        } else {
            let announcement = self.extensions().find(|&(_, at)| at == fragment_header);
            frame[announcement.ok_or(Error::Malformed)?.0] = self.bytes[fragment_header];
        }
        self.mend(&mut frame);
        Ok(frame)
    }

    /// What every fragment begins with, and the data to share out.
    fn fragment_headers(&self, identification: u32) -> Result<(Vec<u8>, &[u8]), Error> {
        if self.is_ipv4() {
            return Ok((self.bytes[..self.layout.transport].to_vec(), self.payload()));
        }
        if self.layout.fragment_header != 0 {
            return Err(Error::TooBig);
        }
        // Routers on the way read everything up to the last hop-by-hop or routing header.
        let places: Vec<_> = self.extensions().collect();
        let last_read = places[..places.len() - 1].iter().rposition(|&(announcement, _)| {
            matches!(self.bytes[announcement], HOP_BY_HOP | ROUTING)
        });
        let (announcement, at) = places[last_read.map_or(0, |index| index + 1)];
        let header = [self.bytes[announcement], 0, 0, 0];
        let mut headers = [&self.bytes[..at], &header, &identification.to_be_bytes()].concat();
        headers[announcement] = FRAGMENT;
        Ok((headers, &self.bytes[at..self.layout.end]))
    }

    /// For each header after the fixed one of IPv6: where its type is announced, and where it begins.
    fn extensions(&self) -> impl Iterator<Item = (usize, usize)> {
        let Layout { network, transport, .. } = self.layout;
        let first = (network + v6::NEXT_HEADER, network + v6::LEN);
        std::iter::successors(Some(first), move |&(announcement, at)| {
            let units = usize::from(*self.bytes[..transport].get(at + 1)?);
            let len = match self.bytes[announcement] {
                HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => 8 + 8 * units,
                AUTHENTICATION => 8 + 4 * units,
                _ => v6::FRAGMENT_LEN,
            };
            (at + len <= transport).then_some((at, at + len))
        })
    }

    /// Sets the lengths and the header checksum of a frame that begins with this packet's headers.
    fn mend(&self, frame: &mut [u8]) {
        let mut layout = self.layout;
        layout.resize(frame);
        Packet { bytes: frame, layout }.fill_header_checksum();
    }

    /// As in Linux, the header keeps its length, and what only the first fragment has turns to padding.
    fn blank_uncopied_options(&self, frame: &mut [u8]) {
        let Some(header) = self.ipv4() else { return };
        let options = &mut frame[self.layout.network + v4::LEN..self.layout.transport];
        let copied = header.options().flatten().filter(|option| option[0] & COPIED != 0);
        let bytes = copied.flatten().copied().chain(std::iter::repeat(NO_OPERATION));
        options.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    }
}
